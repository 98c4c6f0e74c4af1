// A softmax or a reduction over each group of consecutive channels of a pixel.
//
// Work division: an item is one pixel. Groups of whole vectors, and a single group, are read in
// vectors; other groups one channel at a time.
//
// Defines:
//   source, target  tensors
//   GROUP_SIZE      channels in a group
//   SCALE           a factor of the softmax's input, or of the reduction's result
//   SOFTMAX         selects the kernel
//   MAXIMUM         reduce to the maximum instead of the sum
#include "include/activations.cl"
#include "include/vector_lanes.cl"

#define GROUP_COUNT (source_CHANNELS / GROUP_SIZE)
#if GROUP_COUNT == 1 || GROUP_SIZE % VECTOR_SIZE == 0
#define WIDTH VECTOR_SIZE
#define SUM_LANES sum_lanes
#define MAX_LANES max_lanes
#define MASK(value, c, fill) \
  (GROUP_SIZE % WIDTH == 0 ? (value) : LANE_INDICES < GROUP_SIZE - (c) ? (value) : (floatv)(fill))
#else
#define WIDTH 1
#define SUM_LANES
#define MAX_LANES
#define MASK(value, c, fill) (value)
#endif
typedef FLOAT_VECTOR(WIDTH) lanes_t;

#define FOR_EACH_CHANNEL(c) for (int c = 0; c < GROUP_SIZE; c += WIDTH)
#define VALUE(c) LOAD(WIDTH, source, source_index + group * GROUP_SIZE + (c))

#define DECLARE_PIXEL(item) \
  const int image = (item) / (source_HEIGHT * source_WIDTH), \
            pixel = (item) % (source_HEIGHT * source_WIDTH), \
            source_index = PIXEL_INDEX(source, image, pixel), \
            target_index = PIXEL_INDEX(target, image, pixel)
#define ZERO_PADDING(start) \
  for (int c = (start); c < ROUND_UP(target_CHANNELS, VECTOR_SIZE); c++) \
  STORE(1, target, target_index + c, 0.0f)

// Declare `maximum`. It is NaN if a value is NaN, or infinite after a half-precision overflow.
#define DECLARE_MAXIMUM() \
  lanes_t maxima = -INFINITY, overflow = 0.0f; \
  FOR_EACH_CHANNEL(c) { \
    const lanes_t value = VALUE(c); \
    maxima = FAST_MAX(maxima, MASK(value, c, -INFINITY)); \
    if (source_HALF) overflow += 0.0f * value; \
  } \
  const float maximum = MAX_LANES(maxima) + (source_HALF ? SUM_LANES(overflow) : 0.0f)

#if SOFTMAX
ELEMENTWISE_KERNEL void softmax_channels(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_PIXEL(item);
    for (int group = 0; group < GROUP_COUNT; group++) {
      DECLARE_MAXIMUM();
      const int start = target_index + group * GROUP_SIZE;
      lanes_t sums = 0.0f;
      FOR_EACH_CHANNEL(c) {
        const lanes_t term = MASK(EXP(SCALE * (VALUE(c) - maximum)), c, 0.0f);
        sums += term;
        STORE(WIDTH, target, start + c, term);
      }
      const float factor = 1.0f / SUM_LANES(sums);
      FOR_EACH_CHANNEL(c) STORE(WIDTH, target, start + c, factor * LOAD(WIDTH, target, start + c));
    }
    ZERO_PADDING(ROUND_UP(target_CHANNELS, WIDTH));
  }
}
#else
ELEMENTWISE_KERNEL void reduce_channels(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_PIXEL(item);
    for (int group = 0; group < GROUP_COUNT; group++) {
#if MAXIMUM
      DECLARE_MAXIMUM();
      STORE(1, target, target_index + group, maximum);
#else
      lanes_t sums = 0.0f;
      FOR_EACH_CHANNEL(c) sums += MASK(VALUE(c), c, 0.0f);
      STORE(1, target, target_index + group, SCALE * SUM_LANES(sums));
#endif
    }
    ZERO_PADDING(GROUP_COUNT);
  }
}
#endif
