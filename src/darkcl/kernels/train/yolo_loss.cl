// Darknet's gradients for [yolo] and [Gaussian_yolo].
//
// Layout: `table` holds all anchors as fractions of the image, then the mask, then a multiplier for
// each class.
//
// Work division: an item is one anchor of one cell. It visits the ground truth in order, because
// later boxes overwrite the gradients of earlier ones.
//
// Defines, besides those of loss_boxes.cl:
//   CLASS_COUNT, ANCHOR_COUNT  classes, and anchors of all heads
//   GAUSSIAN                   the head is [Gaussian_yolo]
//   CORNER                     from the center to the predicted point, as a fraction of the box's
//                              size
//   SCALE_X_Y, NEW_COORDS, IGNORE_THRESH, TRUTH_THRESH, IOU_THRESH, IOU_THRESH_KIND, IOU_LOSS,
//   IOU_NORMALIZER, OBJ_NORMALIZER, CLS_NORMALIZER, UC_NORMALIZER, MAX_DELTA, LABEL_SMOOTH_EPS,
//   OBJECTNESS_SMOOTH, FOCAL_LOSS
//                              the cfg keys of the same names
#include "train/loss_boxes.cl"

#define SPACING (GAUSSIAN ? 2 : 1)  // each coordinate is followed by its uncertainty
#define OBJECTNESS (4 * SPACING)
#define FIRST_CLASS (OBJECTNESS + 1)
#define OUTPUT(entry) (NEW_COORDS ? INPUT(entry) : sigmoid(INPUT(entry)))
#define ANCHOR(n) vload2(n, table)  // as a fraction of the image
#define MASK(anchor_index) (int)table[2 * ANCHOR_COUNT + (anchor_index)]
#define MULTIPLIER(label) table[2 * ANCHOR_COUNT + ANCHORS_PER_CELL + (label)]
#define POINT_OF(box) ((box).lo + CORNER * (box).hi)

typedef struct {
  float2 cell, anchor;
  float4 coordinates, uncertainty, box;
} Prediction;

INLINE float4 clip_gradient(float4 gradient) {
  return clamp(isfinite(gradient) ? gradient : (float4)0.0f, -MAX_DELTA, MAX_DELTA);
}

// Return the gradients of the coordinates, then those of their uncertainties.
static float8 compute_box_gradients(const Prediction* prediction, float4 ground_truth,
                                    float multiplier) {
  const float2 ratio = ground_truth.hi / prediction->anchor;
  const float4 expected = (float4)(POINT_OF(ground_truth) * GRID - prediction->cell,
                                   NEW_COORDS ? sqrt(0.25f * ratio) : log(ratio));
  const float4 error = expected - prediction->coordinates;
  const float weight = 2.0f - compute_area(ground_truth.hi);
  float4 gradient = weight * error, uncertainty_gradient = 0.0f;
#if GAUSSIAN
  const float4 u = prediction->uncertainty, score = error / u;
  const float4 density = exp(-0.5f * score * score) / (2.5066283f * (u + 0.3f));
  const float4 gain = 0.5f * weight * density / (density + 1e-9f);
  gradient = gain * score / u;
  uncertainty_gradient =
      clip_gradient(UC_NORMALIZER * gain * (score * score / u - 1.0f / (u + 0.3f)));
#endif
  if (IOU_LOSS != mse) {
    const float4 box = (float4)(prediction->box.lo,
                                prediction->box.hi == 0.0f ? (float2)1.0f : prediction->box.hi);
    gradient = compute_iou_gradient(box, ground_truth, IOU_LOSS, false);
    if (CORNER != 0.0f) gradient.lo += CORNER * gradient.hi;
    if (!NEW_COORDS) gradient.hi *= exp(prediction->coordinates.hi);
  }
  gradient *= IOU_NORMALIZER * multiplier;
  return (float8)(IOU_LOSS == mse && !GAUSSIAN ? gradient : clip_gradient(gradient),
                  uncertainty_gradient);
}

static void store_class_gradients(__global const source_TYPE* inputs, __global float* gradients,
                                  int label, float multiplier) {
  const float positive_target = 1.0f - 0.5f * LABEL_SMOOTH_EPS,
              prediction = OUTPUT(FIRST_CLASS + label);
  gradients += FIRST_CLASS;
  if (gradients[GAUSSIAN ? 0 : label] != 0.0f) {
    gradients[label] = multiplier * (positive_target - prediction);
  } else if (FOCAL_LOSS) {
    const float weight = compute_focal_weight(prediction);
    for (int c = 0; c < CLASS_COUNT; c++)
      gradients[c] = weight * ((c == label) - OUTPUT(FIRST_CLASS + c));
  } else {
    for (int c = 0; c < CLASS_COUNT; c++)
      gradients[c] = 0.5f * LABEL_SMOOTH_EPS - OUTPUT(FIRST_CLASS + c);
    gradients[label] = multiplier * CLS_NORMALIZER * (positive_target - prediction);
  }
}

static bool is_responsible(__global const float* table, int anchor, float2 size) {
  const float4 ground_truth = center_at_origin(size);
  if (IOU_THRESH < 1.0f &&
      compute_iou(center_at_origin(ANCHOR(anchor)), ground_truth, IOU_THRESH_KIND) > IOU_THRESH)
    return true;
  int best = 0;
  float best_iou = 0.0f;
  for (int n = 0; n < ANCHOR_COUNT; n++) {
    const float box_iou = compute_iou(center_at_origin(ANCHOR(n)), ground_truth, iou);
    if (box_iou > best_iou) best = n, best_iou = box_iou;
  }
  return best == anchor;
}

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS) {
  DECLARE_ANCHOR_VARIABLES(item, FIRST_CLASS + CLASS_COUNT);
  Prediction prediction = {cell, ANCHOR(MASK(anchor_index))};
  const float2 shift = SCALE_X_Y * (float2)(OUTPUT(0), OUTPUT(SPACING)) - 0.5f * (SCALE_X_Y - 1.0f);
  const float2 raw_size = (float2)(INPUT(2 * SPACING), INPUT(3 * SPACING));
  const float2 size = (NEW_COORDS ? 4.0f * raw_size * raw_size : exp(raw_size)) * prediction.anchor;
  prediction.coordinates = (float4)(shift, raw_size);
  prediction.box = (float4)((cell + shift) / GRID, size);
  if (CORNER != 0.0f) prediction.box.lo -= CORNER * size;
  if (GAUSSIAN) prediction.uncertainty = (float4)(OUTPUT(1), OUTPUT(3), OUTPUT(5), OUTPUT(7));
  const float objectness = OUTPUT(OBJECTNESS);

  float best_iou = 0.0f;
  __global const float* best = 0;
  FOR_EACH_GROUND_TRUTH(ground_truth, image) {
    const float box_iou = compute_iou(prediction.box, BOX_OF(ground_truth), iou);
    if (box_iou > best_iou) best = ground_truth, best_iou = box_iou;
  }

  float8 box = 0.0f;
  float objectness_gradient = -OBJ_NORMALIZER * objectness;
  bool has_classes = false, is_ignored = false;
  if (best && best_iou > IGNORE_THRESH)
    for (int c = 0; c < CLASS_COUNT && !is_ignored; c++)
      is_ignored = OUTPUT(FIRST_CLASS + c) > 0.25f;
  if (is_ignored) {
    const float expected = GAUSSIAN ? best_iou * best_iou : best_iou;
    objectness_gradient = OBJECTNESS_SMOOTH ? OBJ_NORMALIZER * (expected - objectness) : 0.0f;
    has_classes = GAUSSIAN && OBJECTNESS_SMOOTH;
    if (has_classes)
      store_class_gradients(inputs, gradients, CLASS_OF(best), MULTIPLIER(CLASS_OF(best)));
  }
  if (TRUTH_THRESH < 1.0f && best && best_iou > TRUTH_THRESH) {
    const int label = CLASS_OF(best);
    const float expected = OBJECTNESS_SMOOTH ? best_iou * best_iou : 1.0f;
    objectness_gradient = OBJ_NORMALIZER * (expected - objectness);
    store_class_gradients(inputs, gradients, label, MULTIPLIER(label));
    if (OBJECTNESS_SMOOTH)
      gradients[FIRST_CLASS + label] = MULTIPLIER(label) * (expected - OUTPUT(FIRST_CLASS + label));
    box += compute_box_gradients(&prediction, BOX_OF(best), MULTIPLIER(label));
    has_classes = true;
  }

  LossTerms terms = {0.0f, 0.0f, 0.0f};
  FOR_EACH_GROUND_TRUTH(row, image) {
    const float4 ground_truth = BOX_OF(row);
    if (!is_in_cell(POINT_OF(ground_truth), cell, GRID) ||
        !is_responsible(table, MASK(anchor_index), ground_truth.hi))
      continue;
    const float multiplier = MULTIPLIER(CLASS_OF(row));
    box += compute_box_gradients(&prediction, ground_truth, multiplier);
    if (GAUSSIAN || !OBJECTNESS_SMOOTH || objectness_gradient == 0.0f)
      objectness_gradient = multiplier * OBJ_NORMALIZER * (1.0f - objectness);
    store_class_gradients(inputs, gradients, CLASS_OF(row), multiplier);
    has_classes = true;
    terms.match_cost += IOU_NORMALIZER * (1.0f - compute_iou(prediction.box, ground_truth,
                                                             IOU_LOSS == giou ? giou : iou));
    terms.match_count++;
  }

  terms.cost = objectness_gradient * objectness_gradient;
  gradients[OBJECTNESS] = objectness_gradient;
  if (has_classes) {
    int label_count = 0;
    for (int c = FIRST_CLASS; c < FIRST_CLASS + CLASS_COUNT; c++) {
      label_count += gradients[c] > 0.0f;
      terms.cost += gradients[c] * gradients[c];
    }
    if (label_count && (GAUSSIAN || (IOU_THRESH < 1.0f && objectness_gradient != 0.0f)))
      box /= (float)label_count;
    if (GAUSSIAN) vstore8(box.s04152637, 0, gradients);
    else vstore4(box.lo, 0, gradients);
  }
  if (IOU_LOSS != mse && !GAUSSIAN)
    return (LossTerms){OBJ_NORMALIZER * terms.cost, terms.match_cost, terms.match_count};
  return (LossTerms){terms.cost + dot(box.lo, box.lo) + dot(box.hi, box.hi), 0.0f, 0.0f};
}
