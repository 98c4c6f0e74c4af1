// Normalize the learned weights of a weighted shortcut into factors, and the backward pass of that.
// The factors are applied by batch normalization's kernels, as the GAIN of values with mean 0 and
// variance 1.
//
// Layout: weights are [INPUT_COUNT][COLUMN_COUNT].
//
// Defines:
//   FORWARD                if defined, selects `mix_factors`
//   INPUT_COUNT, CHANNELS  inputs of the shortcut, and the channels of each
//   COLUMN_COUNT           1, or CHANNELS for a weight per channel
//   NORMALIZATION          a name of the enum below
//   MIN_WEIGHT, EPSILON    the lower bound of relu normalization; the term added to the sum
#include "train/batch_norm_coefficients.cl"

enum { none, relu, softmax };
#define PADDED_CHANNELS ROUND_UP(CHANNELS, VECTOR_SIZE)
#define WEIGHT_PARAMETERS __global const float* restrict weights, const int offset
#define WEIGHT(input) weights[offset + (input) * COLUMN_COUNT + column]

// Fill `factors`, and return the divisor that normalized them.
INLINE float compute_factors(WEIGHT_PARAMETERS, int column, float* factors) {
  float maximum = -INFINITY, sum = EPSILON;
  for (int i = 0; i < INPUT_COUNT; i++) maximum = fmax(maximum, factors[i] = WEIGHT(i));
  if (NORMALIZATION == none) return 1.0f;
  for (int i = 0; i < INPUT_COUNT; i++)
    sum += factors[i] =
        NORMALIZATION == relu ? max(factors[i], MIN_WEIGHT) : exp(factors[i] - maximum);
  for (int i = 0; i < INPUT_COUNT; i++) factors[i] /= sum;
  return sum;
}

#ifdef FORWARD
ELEMENTWISE_KERNEL void mix_factors(WEIGHT_PARAMETERS, const int input,
                                    __global float* coefficients) {
  FOR_EACH_ITEM(channel) {
    float factors[INPUT_COUNT];
    compute_factors(weights, offset, min((int)channel, COLUMN_COUNT - 1), factors);
    coefficients[GAIN * PADDED_CHANNELS + channel] = factors[input];
    coefficients[SHIFT * PADDED_CHANNELS + channel] =
        coefficients[MEAN * PADDED_CHANNELS + channel] = 0.0f;
    coefficients[INVERSE_DEVIATION * PADDED_CHANNELS + channel] = 1.0f;
  }
}
#else
// `factor_gradients` is [INPUT_COUNT][PADDED_CHANNELS]. It is read and then zeroed.
ELEMENTWISE_KERNEL void mix_gradient(WEIGHT_PARAMETERS, __global float* factor_gradients,
                                     __global float* weight_gradient, const int gradient_offset) {
  FOR_EACH_ITEM(column) {
    float factors[INPUT_COUNT], gradients[INPUT_COUNT], dot_product = 0.0f;
    const float divisor = compute_factors(weights, offset, column, factors);
    for (int i = 0; i < INPUT_COUNT; i++) {
      gradients[i] = 0.0f;
      for (int channel = column; channel < CHANNELS; channel += COLUMN_COUNT) {
        gradients[i] += factor_gradients[i * PADDED_CHANNELS + channel];
        factor_gradients[i * PADDED_CHANNELS + channel] = 0.0f;
      }
      dot_product += NORMALIZATION == none ? 0.0f : gradients[i] * factors[i];
    }
    for (int i = 0; i < INPUT_COUNT; i++) {
      const float derivative = NORMALIZATION == softmax
                                   ? factors[i]
                                   : (NORMALIZATION == none || WEIGHT(i) > MIN_WEIGHT) / divisor;
      weight_gradient[gradient_offset + i * COLUMN_COUNT + column] +=
          derivative * (gradients[i] - dot_product);
    }
  }
}
#endif
