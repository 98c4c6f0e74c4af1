// Darknet's gradients for [region] (YOLOv2).
//
// Layout: `table` holds the anchors as fractions of the image, then three values for each class:
// its parent or -1, and the start and end of the classes in its softmax.
//
// Work division: an item is one anchor of one cell.
//
// Defines, besides those of loss_boxes.cl:
//   CLASS_COUNT  classes
//   SOFTMAX, THRESH, BIAS_MATCH, FOCAL_LOSS, CLASSFIX, RESCORE, COORD_SCALE, OBJECT_SCALE,
//   NOOBJECT_SCALE, CLASS_SCALE
//                the cfg keys of the same names
#include "train/loss_boxes.cl"

#define ENTRY_COUNT (5 + CLASS_COUNT)
#define PRIOR_IMAGE_COUNT 12800
#define ANCHOR(n) vload2(n, table)
#define TREE(label) convert_int3(vload3(label, table + 2 * ANCHORS_PER_CELL))

INLINE float2 decode_size(__global const source_TYPE* inputs, float2 anchor) {
  return exp((float2)(INPUT(2), INPUT(3))) * anchor;
}

static void store_class_gradients(__global const source_TYPE* inputs, __global float* gradients,
                                  __global const float* table, int label, float scale) {
  for (; label >= 0; label = TREE(label).x) {
    const int first = 5 + TREE(label).y, end = 5 + TREE(label).z;
    float maximum = -INFINITY, sum = 0.0f;
    for (int c = first; c < end; c++) maximum = fmax(maximum, INPUT(c));
    for (int c = first; c < end; c++) sum += exp(INPUT(c) - maximum);
#define PROBABILITY(c) (SOFTMAX ? exp(INPUT(c) - maximum) / sum : INPUT(c))
    const float weight = FOCAL_LOSS ? scale * compute_focal_weight(PROBABILITY(5 + label)) : scale;
    for (int c = first; c < end; c++) gradients[c] = weight * ((c == 5 + label) - PROBABILITY(c));
  }
}

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS) {
  DECLARE_ANCHOR_VARIABLES(item, ENTRY_COUNT);
  const float4 coordinates = (float4)(sigmoid(INPUT(0)), sigmoid(INPUT(1)), INPUT(2), INPUT(3));
  const float4 derivative = (float4)(coordinates.lo * (1.0f - coordinates.lo), 1.0f, 1.0f);
  const float4 prediction =
      (float4)((cell + coordinates.lo) / GRID, decode_size(inputs, ANCHOR(anchor_index)));
  const float objectness = sigmoid(INPUT(4)),
              objectness_derivative = objectness * (1.0f - objectness);

  float best_iou = 0.0f;
  __global const float* best = 0;
  FOR_EACH_GROUND_TRUTH(ground_truth, image) {
    const float box_iou = compute_iou(prediction, BOX_OF(ground_truth), iou);
    if (box_iou > best_iou) best = ground_truth, best_iou = box_iou;
  }
  bool has_classes = false;
  float objectness_gradient = NOOBJECT_SCALE * ((CLASSFIX == -1 ? best_iou : 0.0f) - objectness);
  if (CLASSFIX != -1 && best && best_iou > THRESH) {
    objectness_gradient = 0.0f;
    has_classes = CLASSFIX > 0;
    if (has_classes)
      store_class_gradients(inputs, gradients, table, CLASS_OF(best),
                            CLASS_SCALE * (CLASSFIX == 2 ? objectness : 1.0f));
  }
  float4 box = 0.0f;
  if (parameters->index < CEIL_DIV(PRIOR_IMAGE_COUNT, source_BATCH))
    box = 0.01f * ((float4)(0.5f, 0.5f, 0.0f, 0.0f) - coordinates);

  FOR_EACH_GROUND_TRUTH(row, image) {
    const float4 ground_truth = BOX_OF(row);
    if (!is_in_cell(ground_truth.lo, cell, GRID)) continue;
    int best_anchor = 0;
    float best_anchor_iou = 0.0f;
    for (int n = 0; n < ANCHORS_PER_CELL; n++) {
      const float2 size = BIAS_MATCH
                              ? ANCHOR(n)
                              : decode_size(inputs + (n - anchor_index) * ENTRY_COUNT, ANCHOR(n));
      const float box_iou =
          compute_iou(center_at_origin(size), center_at_origin(ground_truth.hi), iou);
      if (box_iou > best_anchor_iou) best_anchor = n, best_anchor_iou = box_iou;
    }
    if (best_anchor != anchor_index) continue;
    box = COORD_SCALE *
          ((float4)(ground_truth.lo * GRID - cell, log(ground_truth.hi / ANCHOR(anchor_index))) -
           coordinates);
    objectness_gradient =
        OBJECT_SCALE * ((RESCORE ? compute_iou(prediction, ground_truth, iou) : 1.0f) - objectness);
    store_class_gradients(inputs, gradients, table, CLASS_OF(row), CLASS_SCALE);
    has_classes = true;
  }

  vstore4(box * derivative, 0, gradients);
  gradients[4] = objectness_gradient * objectness_derivative;
  float cost = 0.0f;
  for (int entry = 0; entry < (has_classes ? ENTRY_COUNT : 5); entry++)
    cost += gradients[entry] * gradients[entry];
  return (LossTerms){cost, 0.0f, 0.0f};
}
