// A locally connected layer: a convolution with separate weights for each output position.
//
// Layout: weights are [position][filter / FILTER_BLOCK][row][column][channel][filter %
// FILTER_BLOCK], and biases [position][filter].
//
// Defines:
//   source, target         tensors
//   WIDTH                  filters of one pixel in an item
//   FILTER_BLOCK           filters whose weights are adjacent
//   ACTIVATION             an activation name
//   SIZE, STRIDE, PADDING  the window's geometry
#include "include/activations.cl"

#define ITEMS_PER_PIXEL (ROUND_UP(target_CHANNELS, VECTOR_SIZE) / WIDTH)
#define PADDED_FILTER_COUNT ROUND_UP(target_CHANNELS, FILTER_BLOCK)
#define SIZE_K (SIZE * SIZE * source_CHANNELS)
#define LOAD_FLOATS(pointer) PASTE(load_float, WIDTH)(pointer)

ELEMENTWISE_KERNEL void connect_locally(INPUT_TENSOR(source),
                                        __global const float* restrict weights,
                                        __global const float* restrict bias,
                                        OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    // Images vary faster than positions, so that a batch reuses a position's weights in cache.
    const int filter = item % ITEMS_PER_PIXEL * WIDTH,
              image = item / ITEMS_PER_PIXEL % target_BATCH;
    const int position = item / (ITEMS_PER_PIXEL * target_BATCH), y = position / target_WIDTH,
              x = position % target_WIDTH;
    __global const float* item_weights =
        weights +
        (size_t)(position * PADDED_FILTER_COUNT + filter / FILTER_BLOCK * FILTER_BLOCK) * SIZE_K +
        filter % FILTER_BLOCK;
    FLOAT_VECTOR(WIDTH) sum = LOAD_FLOATS(bias + position * PADDED_FILTER_COUNT + filter);
    for (int tap = 0; tap < SIZE * SIZE; tap++, item_weights += source_CHANNELS * FILTER_BLOCK) {
      const int source_y = y * STRIDE + tap / SIZE - PADDING,
                source_x = x * STRIDE + tap % SIZE - PADDING;
      if (!IN_RANGE(source_y, source_HEIGHT) || !IN_RANGE(source_x, source_WIDTH)) continue;
      for (int c = 0; c < source_CHANNELS; c++)
        sum += LOAD(1, source, INDEX(source, image, source_y, source_x) + c) *
               LOAD_FLOATS(item_weights + c * FILTER_BLOCK);
    }
    STORE(WIDTH, target, INDEX(target, image, y, x) + filter, ACTIVATE(ACTIVATION, sum));
  }
}
