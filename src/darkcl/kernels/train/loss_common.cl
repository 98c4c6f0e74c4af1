// The four kernels that every loss consists of.
// A loss's template includes this file and defines `compute_gradients`. That function handles one
// item of `source`, writes the nonzero gradients to the float32 tensor `unscaled`, and returns its
// LossTerms. Gradients have Darknet's sign: they point in the direction of descent.
//
// Defines:
//   source             the network output that the loss reads
//   unscaled           a dense float32 tensor of the target's shape
//   ITEM_COUNT         calls of `compute_gradients`
//   LOSS_WEIGHT        the factor of this loss in the reported one
//   GRADIENT_WEIGHT    a factor of the gradient
//   MEAN_OVER_MATCHES  if defined, divide all but the objectness gradient by the number of matches
//   target, residual   see destination.cl
//   WORK_GROUP_SIZE    1 on a CPU
#include "include/destination.cl"
#include "include/work_group_sums.cl"
#include "train/state.cl"

typedef struct {
  float cost;
  float match_cost;  // averaged over the matches
  float match_count;
} LossTerms;

// The index of value i of an image, flattened in CHW order.
#define FLAT_INDEX(t, image, i) \
  (INDEX(t, image, (i) / t##_WIDTH % t##_HEIGHT, (i) % t##_WIDTH) + (i) / (t##_HEIGHT * t##_WIDTH))
#define LOSS_PARAMETERS \
  INPUT_TENSOR(source), __global const float* restrict ground_truths, \
      __global const float* restrict table, __global float* restrict unscaled, STEP_PARAMETERS

INLINE LossTerms compute_gradients(int item, LOSS_PARAMETERS);

WORK_GROUP_KERNEL void clear_gradients(__global floatv* unscaled) {
  FOR_EACH_INDEX(i, unscaled_BATCH * unscaled_BATCH_STRIDE / VECTOR_SIZE) unscaled[i] = 0.0f;
}

WORK_GROUP_KERNEL void compute_loss(LOSS_PARAMETERS, __global floatv* restrict partial_sums) {
  DECLARE_SCRATCH;
  floatv sum = 0.0f;
  FOR_EACH_INDEX(item, ITEM_COUNT) {
    const LossTerms terms =
        compute_gradients(item, source, ground_truths, table, unscaled, parameters);
    sum.s012 += (float3)(terms.cost, terms.match_cost, terms.match_count);
  }
  sum = WORK_GROUP_SUM(sum);
  if (!get_local_id(0)) partial_sums[get_group_id(0)] = sum;
}

// Add to the loss, and store the totals in partial_sums[0].
WORK_GROUP_KERNEL void reduce_loss(__global floatv* partial_sums, const int count,
                                   __global float* loss) {
  DECLARE_SCRATCH;
  const floatv total = WORK_GROUP_SUM(sum_strided(partial_sums, count, 1));
  if (get_local_id(0)) return;
  partial_sums[0] = total;
  *loss += LOSS_WEIGHT * (total.s0 + total.s1 / max(total.s2, 1.0f));
}

WORK_GROUP_KERNEL void scale_loss_gradient(__global const float* restrict unscaled,
                                           __global const floatv* restrict partial_sums,
                                           STEP_STATUS, DESTINATION_PARAMETERS) {
  FOR_EACH_INDEX(item, unscaled_BATCH * unscaled_BATCH_STRIDE / VECTOR_SIZE) {
    DECLARE_COORDINATES(unscaled, VECTOR_SIZE, item);
    floatv gradient =
        LOAD(VECTOR_SIZE, unscaled, item * VECTOR_SIZE) * (GRADIENT_WEIGHT * status->loss_scale);
#ifdef MEAN_OVER_MATCHES
    gradient = (LANE_INDICES + channel) % (5 + CLASS_COUNT) == 4
                   ? gradient
                   : gradient / max(partial_sums[0].s2, 1.0f);
#endif
    STORE_RESULT(VECTOR_SIZE, gradient);
  }
}
