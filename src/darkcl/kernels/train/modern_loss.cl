// A YOLOv5-style loss and its exact gradient, from logits.
// Each ground-truth box matches every anchor of a similar size, in the cell of its center and the
// two nearest cells. An anchor that matches several boxes regresses the one with the highest CIoU.
// Lengths are in cells.
//
// Layout: `table` holds all anchors as fractions of the image, then the mask. An item is one anchor
// of one cell.
//
// Defines, besides those of loss_boxes.cl:
//   CLASS_COUNT, ANCHOR_COUNT  classes, and anchors of all heads
//   BOX_WEIGHT, CLASS_WEIGHT, OBJECTNESS_WEIGHT
//                              the factors of the three terms
//   LABEL_SMOOTH_EPS           the cfg key
#include "train/loss_boxes.cl"

#define MAX_ANCHOR_RATIO 4.0f

INLINE float compute_cross_entropy(float logit, float expected) {
  return max(logit, 0.0f) - logit * expected + log(1.0f + exp(-fabs(logit)));
}

INLINE bool is_matching_cell(float2 center, float2 cell) {
  const float2 center_cell = clamp(floor(center), (float2)0.0f, GRID - 1.0f);
  const float2 neighbor =
      center_cell + (center - center_cell < 0.5f ? (float2)-1.0f : (float2)1.0f);
  return (cell.x == center_cell.x && (cell.y == center_cell.y || cell.y == neighbor.y)) ||
         (cell.y == center_cell.y && cell.x == neighbor.x);
}

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS) {
  DECLARE_ANCHOR_VARIABLES(item, 5 + CLASS_COUNT);
  const float2 anchor = vload2((int)table[2 * ANCHOR_COUNT + anchor_index], table) * GRID;
  LossTerms terms = {0.0f, 0.0f, 0.0f};
  __global const float* best = 0;
  float best_iou = 0.0f;
  float4 activated, box;
  FOR_EACH_GROUND_TRUTH(row, image) {
    const float4 ground_truth = BOX_OF(row) * (float4)(GRID, GRID);
    if (!is_matching_cell(ground_truth.lo, cell)) continue;
    if (any(fmax(ground_truth.hi / anchor, anchor / ground_truth.hi) >= MAX_ANCHOR_RATIO)) continue;
    activated = 1.0f / (1.0f + exp(-(float4)(INPUT(0), INPUT(1), INPUT(2), INPUT(3))));
    box = (float4)(cell + 2.0f * activated.lo - 0.5f,
                   4.0f * activated.hi * activated.hi * anchor + 1e-7f);
    const float box_iou = compute_iou(box, ground_truth, ciou);
    if (!best || box_iou > best_iou) best = row, best_iou = box_iou;
  }
  if (best) {
    const float4 ground_truth = BOX_OF(best) * (float4)(GRID, GRID);
    const float4 box_derivative =
        (float4)(2.0f, 2.0f, 8.0f * activated.hi * anchor) * activated * (1.0f - activated);
    vstore4(BOX_WEIGHT * box_derivative * compute_iou_gradient(box, ground_truth, ciou, true), 0,
            gradients);
    terms.match_cost = BOX_WEIGHT * (1.0f - best_iou);
    terms.match_count = 1;
    for (int c = 0; c < CLASS_COUNT; c++) {
      const float class_target =
          c == CLASS_OF(best) ? 1.0f - 0.5f * LABEL_SMOOTH_EPS : 0.5f * LABEL_SMOOTH_EPS;
      gradients[5 + c] = CLASS_WEIGHT * (class_target - sigmoid(INPUT(5 + c)));
      terms.match_cost += CLASS_WEIGHT * compute_cross_entropy(INPUT(5 + c), class_target);
    }
  }
  const float expected = max(best_iou, 0.0f);
  gradients[4] = OBJECTNESS_WEIGHT * (expected - sigmoid(INPUT(4)));
  terms.cost = OBJECTNESS_WEIGHT * compute_cross_entropy(INPUT(4), expected);
  return terms;
}
