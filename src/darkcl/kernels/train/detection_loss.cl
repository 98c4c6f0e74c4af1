// Darknet's gradients for [detection] (YOLOv1).
//
// Layout: an image, flattened in CHW order, holds the classes of every cell, then the confidences,
// then the boxes.
//
// Work division: an item is one cell. Only the first ground-truth box in it is used.
//
// Defines, besides those of loss_boxes.cl:
//   CLASS_COUNT  classes
//   SIDE, SQRT, SOFTMAX, FORCED, RESCORE, COORD_SCALE, OBJECT_SCALE, NOOBJECT_SCALE, CLASS_SCALE
//                the cfg keys of the same names
#include "train/loss_boxes.cl"

#define CELL_COUNT (SIDE * SIDE)
#define VALUE(i) LOAD(1, source, FLAT_INDEX(source, image, i))
#define SET_GRADIENT(i, gradient) (unscaled[FLAT_INDEX(unscaled, image, i)] = (gradient))
#define CONFIDENCE(anchor_index) \
  (CELL_COUNT * CLASS_COUNT + cell_index * ANCHORS_PER_CELL + (anchor_index))
#define COORDINATE(anchor_index, axis) \
  (CELL_COUNT * (CLASS_COUNT + ANCHORS_PER_CELL) + \
   4 * (cell_index * ANCHORS_PER_CELL + (anchor_index)) + (axis))
#define MIN_BOX_SIZE 0.001f

INLINE float square(float value) { return value * value; }

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS) {
  const int image = item / CELL_COUNT, cell_index = item % CELL_COUNT;
  const float2 cell = (float2)(cell_index % SIDE, cell_index / SIDE);
  __global const float* match = 0;
  FOR_EACH_GROUND_TRUTH(row, image)
    if (!match && is_in_cell(BOX_OF(row).lo, cell, (float2)SIDE) &&
        all(BOX_OF(row).hi >= MIN_BOX_SIZE))
      match = row;

  float cost = 0.0f, confidence = 0.0f;
  int best_anchor = -1;
  if (match) {
    const int first = cell_index * CLASS_COUNT;
    float maximum = -INFINITY, sum = 0.0f;
    for (int c = first; c < first + CLASS_COUNT; c++) maximum = fmax(maximum, VALUE(c));
    for (int c = first; c < first + CLASS_COUNT; c++) sum += exp(VALUE(c) - maximum);
    for (int c = first; c < first + CLASS_COUNT; c++) {
      const float probability = SOFTMAX ? exp(VALUE(c) - maximum) / sum : VALUE(c);
      cost += square(SET_GRADIENT(c, CLASS_SCALE * ((c - first == CLASS_OF(match)) - probability)));
    }

    const float4 ground_truth = (float4)(BOX_OF(match).lo - cell / SIDE, BOX_OF(match).hi);
    const float4 expected =
        (float4)(ground_truth.lo * SIDE, SQRT ? sqrt(ground_truth.hi) : ground_truth.hi);
    float best_score = -INFINITY;
    float4 error = 0.0f;
    for (int anchor_index = 0; anchor_index < ANCHORS_PER_CELL; anchor_index++) {
      const float4 prediction =
          (float4)(VALUE(COORDINATE(anchor_index, 0)), VALUE(COORDINATE(anchor_index, 1)),
                   VALUE(COORDINATE(anchor_index, 2)), VALUE(COORDINATE(anchor_index, 3)));
      const float4 box =
          (float4)(prediction.lo / SIDE, SQRT ? prediction.hi * prediction.hi : prediction.hi);
      const float box_iou = compute_iou(box, ground_truth, iou);
      const float score = FORCED           ? anchor_index == (compute_area(ground_truth.hi) < 0.1f)
                          : box_iou > 0.0f ? box_iou
                                           : -distance(box, ground_truth);
      if (best_anchor >= 0 && score <= best_score) continue;
      best_anchor = anchor_index, best_score = score, error = expected - prediction,
      confidence = RESCORE ? box_iou : 1.0f;
    }
    error *= COORD_SCALE;
    SET_GRADIENT(COORDINATE(best_anchor, 0), error.x),
        SET_GRADIENT(COORDINATE(best_anchor, 1), error.y);
    SET_GRADIENT(COORDINATE(best_anchor, 2), error.z),
        SET_GRADIENT(COORDINATE(best_anchor, 3), error.w);
    cost += dot(error, error);
  }
  for (int anchor_index = 0; anchor_index < ANCHORS_PER_CELL; anchor_index++) {
    const float prediction = VALUE(CONFIDENCE(anchor_index));
    cost +=
        square(SET_GRADIENT(CONFIDENCE(anchor_index), anchor_index == best_anchor
                                                          ? OBJECT_SCALE * (confidence - prediction)
                                                          : -NOOBJECT_SCALE * prediction));
  }
  return (LossTerms){cost, 0.0f, 0.0f};
}
