// Batch normalization's statistics, and the per-channel arithmetic between its passes over a
// tensor.
//
// Work division: `sum_moments` loops over the tensor. In the other kernels, a work-group reduces
// the partial sums of one vector of channels.
//
// Defines, besides those of channelwise.cl:
//   EPSILON  added to the variance
#include "train/channelwise.cl"
#include "train/state.cl"

#define PARAMETER(name) __global float* name, const int name##_offset
#define VECTOR_OF(name) ((__global floatv*)(name + name##_offset))[vector]
#define ZERO_PADDING(value) zero_padding_lanes(value, vector * VECTOR_SIZE, channel_count)
#define TOTAL(row) \
  ZERO_PADDING(WORK_GROUP_SUM(sum_strided(partial_sums + (row) * CHANNEL_VECTORS + vector, \
                                          partial_count, 2 * CHANNEL_VECTORS)))

// Values are shifted by the first pixel, so that a large mean does not cancel a small variance.
WORK_GROUP_KERNEL void sum_moments(SHAPE_PARAMETERS, TENSOR(z), PARTIAL_SUMS) {
  INITIALIZE_PARTIAL_SUMS;
  FOR_EACH_VECTOR {
    const floatv pivot = LOAD_VECTOR(z, 0);
    floatv sum = 0.0f, squares = 0.0f;
    FOR_EACH_PIXEL(p) {
      const floatv value = LOAD_VECTOR(z, p) - pivot;
      sum += value;
      squares += value * value;
    }
    STORE_PARTIAL_SUM(0, sum)
    STORE_PARTIAL_SUM(1, squares)
  }
}

INLINE void set_coefficients(__global floatv* coefficients, int vector, int channel_count,
                             floatv mean, floatv variance, floatv scale, floatv bias) {
  const floatv inverse = 1.0f / sqrt(variance + EPSILON);
  COEFFICIENT(GAIN) = scale * inverse;
  COEFFICIENT(SHIFT) = bias - mean * scale * inverse;
  COEFFICIENT(MEAN) = mean;
  COEFFICIENT(INVERSE_DEVIATION) = inverse;
}

// The running statistics change only in the optimizer step, which may be skipped or reduced over
// ranks.
WORK_GROUP_KERNEL void use_batch_statistics(SHAPE_PARAMETERS, __global floatv* coefficients,
                                            PARAMETER(scale), PARAMETER(bias),
                                            PARAMETER(mean_update), PARAMETER(variance_update),
                                            TENSOR(z), PARTIAL_SUMS, const int partial_count,
                                            const float weight, STEP_PARAMETERS) {
  DECLARE_SCRATCH;
  const int vector = get_group_id(0);
  const floatv offset = TOTAL(0) / (float)pixel_count;
  const floatv raw_variance = TOTAL(1) / (float)pixel_count - offset * offset;
  if (get_local_id(0)) return;
  const floatv mean = ZERO_PADDING(LOAD_VECTOR(z, 0)) + offset,
               variance = MAX((floatv)0.0f, raw_variance);
  set_coefficients(coefficients, vector, channel_count, mean, variance, VECTOR_OF(scale),
                   VECTOR_OF(bias));
  VECTOR_OF(mean_update) += weight * parameters->running_stat_weight * mean;
  VECTOR_OF(variance_update) +=
      weight * parameters->running_stat_weight * pixel_count / max(pixel_count - 1, 1) * variance;
}

WORK_GROUP_KERNEL void use_running_statistics(SHAPE_PARAMETERS, __global floatv* coefficients,
                                              PARAMETER(scale), PARAMETER(bias), PARAMETER(mean),
                                              PARAMETER(variance)) {
  const int vector = get_group_id(0);
  if (get_local_id(0)) return;
  set_coefficients(coefficients, vector, channel_count, VECTOR_OF(mean), VECTOR_OF(variance),
                   VECTOR_OF(scale), VECTOR_OF(bias));
}

WORK_GROUP_KERNEL void compute_norm_gradient(SHAPE_PARAMETERS, __global floatv* coefficients,
                                             PARAMETER(scale), PARAMETER(bias), PARTIAL_SUMS,
                                             const int partial_count) {
  DECLARE_SCRATCH;
  const int vector = get_group_id(0);
  const floatv sum = TOTAL(0);
  const floatv moment = TOTAL(1);
  if (get_local_id(0)) return;
  const floatv inverse = COEFFICIENT(INVERSE_DEVIATION),
               weight = COEFFICIENT(GAIN) / (float)pixel_count;
  VECTOR_OF(bias) += sum;
  VECTOR_OF(scale) += moment * inverse;
  COEFFICIENT(Z_FACTOR) = -weight * inverse * inverse * moment;
  COEFFICIENT(GRADIENT_OFFSET) = -weight * sum - COEFFICIENT(Z_FACTOR) * COEFFICIENT(MEAN);
}

WORK_GROUP_KERNEL void compute_bias_gradient(SHAPE_PARAMETERS, PARAMETER(bias), PARTIAL_SUMS,
                                             const int partial_count) {
  DECLARE_SCRATCH;
  const int vector = get_group_id(0);
  const floatv sum = TOTAL(0);
  if (!get_local_id(0)) VECTOR_OF(bias) += sum;
}
