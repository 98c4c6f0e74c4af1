// Reductions along the channels of each pixel: maximum, normalization and local response
// normalization.
//
// Work division: an item is one pixel.
//
// Defines:
//   source, target            tensors
//   CHANNEL_MAX, NORMALIZE_CHANNELS or LOCAL_RESPONSE
//                             selects the kernel
//   L2, RELU                  normalize_channels: the norm; with neither, exponentials are
//                             normalized
//   SUBTRACT_MAX, EPSILON     normalize_channels: shift by the maximum; the term added to the sum
//   SIZE, ALPHA, BETA, KAPPA  local_response: the cfg keys of [lrn]
#include "include/activations.cl"

#define DECLARE_PIXEL_INDICES(item) \
  const int x = (item) % target_WIDTH, y = (item) / target_WIDTH % target_HEIGHT, \
            image = (item) / (target_WIDTH * target_HEIGHT), \
            source_index = INDEX(source, image, y, x), target_index = INDEX(target, image, y, x)
#define SOURCE(channel) LOAD(1, source, source_index + (channel))
#define STORE_TARGET(channel, value) STORE(1, target, target_index + (channel), value)
#define ZERO_PADDING_LANES() \
  for (int c = target_CHANNELS; c < ROUND_UP(target_CHANNELS, VECTOR_SIZE); c++) \
  STORE_TARGET(c, 0.0f)

#ifdef CHANNEL_MAX
ELEMENTWISE_KERNEL void channel_max(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_PIXEL_INDICES(item);
    for (int first = 0; first < target_CHANNELS; first++) {
      float maximum = SOURCE(first);
      for (int c = first + target_CHANNELS; c < source_CHANNELS; c += target_CHANNELS) {
        const float value = SOURCE(c);
        maximum = MAX_KEEPING_NAN(1, maximum, value);
      }
      STORE_TARGET(first, maximum);
    }
    ZERO_PADDING_LANES();
  }
}
#endif

#ifdef NORMALIZE_CHANNELS
// The result is NUMERATOR(x) / DIVISOR(the sum of TERM(x)).
#if L2
#define NUMERATOR(value) (value)
#define TERM(value) ((value) * (value))
#define DIVISOR(sum) sqrt(MAX_KEEPING_NAN(1, sum, 1e-30f))
#else
#define NUMERATOR(value) (RELU ? f_relu(value) : exp(value))
#define TERM NUMERATOR
#define DIVISOR(sum) ((sum) + EPSILON)
#endif

ELEMENTWISE_KERNEL void normalize_channels(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_PIXEL_INDICES(item);
    float shift = SUBTRACT_MAX ? SOURCE(0) : 0.0f, sum = 0.0f;
    for (int c = 1; SUBTRACT_MAX && c < source_CHANNELS; c++) shift = fmax(shift, SOURCE(c));
    for (int c = 0; c < source_CHANNELS; c++) {
      const float value = SOURCE(c) - shift;
      sum += TERM(value);
    }
    const float divisor = DIVISOR(sum);
    for (int c = 0; c < source_CHANNELS; c++) {
      const float value = SOURCE(c) - shift;
      STORE_TARGET(c, NUMERATOR(value) / divisor);
    }
    ZERO_PADDING_LANES();
  }
}
#endif

#ifdef LOCAL_RESPONSE
#define SQUARE(c) (IN_RANGE(c, source_CHANNELS) ? ALPHA * SOURCE(c) * SOURCE(c) : 0.0f)

// The running sum never adds channel SIZE / 2, as in Darknet.
ELEMENTWISE_KERNEL void local_response(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_PIXEL_INDICES(item);
    float norm = KAPPA;
    for (int c = 0; c < SIZE / 2; c++) norm += SQUARE(c);
    for (int c = 0; c < source_CHANNELS; c++) {
      if (c > 0) norm += SQUARE(c + SIZE / 2) - SQUARE(c - (SIZE - 1) / 2 - 1);
      STORE_TARGET(c, SOURCE(c) * pow(norm, -BETA));
    }
    ZERO_PADDING_LANES();
  }
}
#endif
