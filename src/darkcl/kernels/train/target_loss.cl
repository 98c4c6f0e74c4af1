// The losses that compare each output with a target value: cross-entropy after a softmax, and
// [cost].
// As in Darknet, both gradients go to the softmax's input unchanged.
//
// Layout: `ground_truths` has one float per output, in CHW order. An item is one output.
//
// Defines, besides those of loss_common.cl:
//   COST, COST_SCALE  the type and scale of [cost], or `none`
//   CROSS_ENTROPY     add the cross-entropy
//   MASKED_TARGET     the target value that gives no loss
#include "train/loss_common.cl"

enum { none, sse, masked, smooth, l1 };
#define OUTPUT_COUNT (ITEM_COUNT / source_BATCH)

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS) {
  const int image = item / OUTPUT_COUNT, i = item % OUTPUT_COUNT;
  const float expected = ground_truths[item],
              output = LOAD(1, source, FLAT_INDEX(source, image, i));
  if (expected == MASKED_TARGET) return (LossTerms){0.0f, 0.0f, 0.0f};
  const float error = expected - output;
  const bool is_linear = COST == l1 || (COST == smooth && fabs(error) > 1.0f);
  float gradient = COST_SCALE * (is_linear ? sign(error) : error);
  float cost = COST == l1 ? fabs(error) : is_linear ? 2.0f * fabs(error) - 1.0f : error * error;
  if (COST == none) cost = gradient = 0.0f;
  if (CROSS_ENTROPY) {
    gradient += error;
    cost -= expected * log(output + FLT_MIN);
  }
  unscaled[FLAT_INDEX(unscaled, image, i)] = gradient;
  return (LossTerms){cost, 0.0f, 0.0f};
}
