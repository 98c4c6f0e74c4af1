// Pooling in training: max pooling that records its argmax, and the backward pass of both types.
//
// Layout: `argmax` is dense NHWC. It holds row * SIZE + column of each window's first maximum.
//
// Work division: an item is one vector of channels of one pixel of `target`.
//
// Defines:
//   FORWARD             selects the kernel
//   source or gradient  the input of the forward or the backward kernel
//   target, residual    see destination.cl
//   ARGMAX_TYPE         uchar or uint
//   SIZE, PADDING       the window's side, and the padding above and to the left
//   STRIDE_Y, STRIDE_X  the window's strides
//   MEAN                average pooling instead of max pooling
#include "include/destination.cl"

typedef PASTE(int, VECTOR_SIZE) intv;
typedef PASTE(ARGMAX_TYPE, VECTOR_SIZE) argmax_t;
#define ARGMAX(pooled, image, y, x, channel) \
  argmax[(((image) * pooled##_HEIGHT + (y)) * pooled##_WIDTH + (x)) * VECTOR_COUNT(pooled) + \
         (channel) / VECTOR_SIZE]

#if FORWARD
ELEMENTWISE_KERNEL void max_pool(INPUT_TENSOR(source), __global argmax_t* restrict argmax,
                                 OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    const int top = y * STRIDE_Y - PADDING, left = x * STRIDE_X - PADDING;
    floatv result = -INFINITY;
    intv max_index = 0;
    // Clamped coordinates repeat an edge pixel, so that the loads need no branches.
    for (int i = 0; i < SIZE; i++)
      UNROLL for (int j = 0; j < SIZE; j++) {
        const int row = clamp(top + i, 0, source_HEIGHT - 1),
                  column = clamp(left + j, 0, source_WIDTH - 1);
        const floatv value = LOAD(VECTOR_SIZE, source, INDEX(source, image, row, column) + channel);
        const intv is_greater = (value > result) | (value != value);
        max_index = is_greater ? (intv)((row - top) * SIZE + column - left) : max_index;
        result = is_greater ? value : result;
      }
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel, result);
    ARGMAX(target, image, y, x, channel) =
        PASTE(PASTE(convert_, ARGMAX_TYPE), VECTOR_SIZE)(max_index);
  }
}
#else
#define CLIPPED_LENGTH(start, count) (min((start) + SIZE, count) - max(start, 0))

ELEMENTWISE_KERNEL void pool_backward(INPUT_TENSOR(gradient),
#if !MEAN
                                      __global const argmax_t* restrict argmax,
#endif
                                      DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    floatv sum = 0.0f;
    for (int i = 0; i < CEIL_DIV(SIZE, STRIDE_Y); i++)
      UNROLL for (int j = 0; j < CEIL_DIV(SIZE, STRIDE_X); j++) {
        const int window_y = (y + PADDING) / STRIDE_Y - i, row = y + PADDING - window_y * STRIDE_Y;
        const int window_x = (x + PADDING) / STRIDE_X - j,
                  column = x + PADDING - window_x * STRIDE_X;
        if (!IN_RANGE(window_y, gradient_HEIGHT) || !IN_RANGE(window_x, gradient_WIDTH) ||
            max(row, column) >= SIZE)
          continue;
        const floatv value =
            LOAD(VECTOR_SIZE, gradient, INDEX(gradient, image, window_y, window_x) + channel);
#if MEAN
        sum += value / (float)(CLIPPED_LENGTH(y - row, target_HEIGHT) *
                               CLIPPED_LENGTH(x - column, target_WIDTH));
#else
        const intv max_index =
            PASTE(convert_int, VECTOR_SIZE)(ARGMAX(gradient, image, window_y, window_x, channel));
        sum += max_index == row * SIZE + column ? value : (floatv)0.0f;
#endif
      }
    STORE_RESULT(VECTOR_SIZE, sum);
  }
}
#endif
