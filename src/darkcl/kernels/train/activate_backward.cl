// The backward pass of activate.cl: the gradient of z from that of y. It may overwrite z, and its
// padding lanes become zero.
// With batch normalization it has two passes: `sum_norm_gradients` and, after
// `compute_norm_gradient` of batch_norm.cl, `norm_backward`.
//
// Defines, besides those of channelwise.cl:
//   ACTIVATION  an activation name
//   NORMALIZE   selects the kernels for batch normalization
#include "train/channelwise.cl"

#if NORMALIZE
INLINE floatv backpropagate_activation(floatv gradient, floatv z, floatv gain, floatv shift) {
  const floatv normalized = z * gain + shift;
  return gradient * DERIVATIVE(ACTIVATION, normalized);
}

WORK_GROUP_KERNEL void sum_norm_gradients(SHAPE_PARAMETERS, TENSOR(z), TENSOR(y_gradient),
                                          __global const floatv* restrict coefficients,
                                          PARTIAL_SUMS) {
  INITIALIZE_PARTIAL_SUMS;
  FOR_EACH_VECTOR {
    const floatv gain = COEFFICIENT(GAIN), shift = COEFFICIENT(SHIFT), mean = COEFFICIENT(MEAN);
    floatv sum = 0.0f, moment = 0.0f;
    FOR_EACH_PIXEL(p) {
      const floatv value = LOAD_VECTOR(z, p), gradient = backpropagate_activation(
                                                  LOAD_VECTOR(y_gradient, p), value, gain, shift);
      sum += gradient;
      moment += gradient * (value - mean);
    }
    STORE_PARTIAL_SUM(0, sum)
    STORE_PARTIAL_SUM(1, moment)
  }
}

WORK_GROUP_KERNEL void norm_backward(SHAPE_PARAMETERS, TENSOR(z), TENSOR(y_gradient),
                                     __global const floatv* restrict coefficients) {
  FOR_EACH_VECTOR {
    const floatv gain = COEFFICIENT(GAIN), shift = COEFFICIENT(SHIFT);
    const floatv z_factor = COEFFICIENT(Z_FACTOR), gradient_offset = COEFFICIENT(GRADIENT_OFFSET);
    FOR_EACH_PIXEL(p) {
      const floatv value = LOAD_VECTOR(z, p), gradient = backpropagate_activation(
                                                  LOAD_VECTOR(y_gradient, p), value, gain, shift);
      STORE_VECTOR(z, p, gain * gradient + z_factor * value + gradient_offset);
    }
  }
}
#else
// The partial sums add up to the gradient of a bias.
WORK_GROUP_KERNEL void activate_backward(SHAPE_PARAMETERS, TENSOR(z), TENSOR(y_gradient),
                                         TENSOR(z_gradient), PARTIAL_SUMS) {
  INITIALIZE_PARTIAL_SUMS;
  FOR_EACH_VECTOR {
    floatv sum = 0.0f;
    FOR_EACH_PIXEL(p) {
      const floatv value = LOAD_VECTOR(z, p);
      const floatv gradient =
          zero_padding_lanes(LOAD_VECTOR(y_gradient, p) * DERIVATIVE(ACTIVATION, value),
                             vector * VECTOR_SIZE, channel_count);
      sum += gradient;
      STORE_VECTOR(z_gradient, p, gradient);
    }
    STORE_PARTIAL_SUM(0, sum)
  }
}
#endif
