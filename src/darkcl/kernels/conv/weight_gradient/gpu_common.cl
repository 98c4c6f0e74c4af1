// The weight gradient as a matrix product through local memory:
// M = taps x input channels, N = filters, K = pixels.
//
// Layout: `result` is [split][tap][channel][filter]. With one split it is the gradient itself, and
// is added to.
//
// Work division: a work-group computes one BLOCK_M x BLOCK_N block over one split of K. With
// groups, each has its own blocks, and M counts its channels.
//
// Defines, besides those of `WeightGradientProblem.get_defines`:
//   BLOCK_M, BLOCK_N, BLOCK_K  the block's size; K advances by BLOCK_K pixels per step
//   TAP_CHANNELS               rows of M for each tap: the padded channel count
//   SPLIT_K                    splits of K
//   WORK_GROUP_SIZE            work-items in a work-group

#define TAP_COUNT (KERNEL_H * KERNEL_W)
#define PADDED_FILTER_COUNT ROUND_UP(output_gradient_CHANNELS, VECTOR_SIZE)
#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)
#define GROUP_FILTERS (PADDED_FILTER_COUNT / GROUP_COUNT)
#define PIXEL_COUNT (output_gradient_BATCH * output_gradient_HEIGHT * output_gradient_WIDTH)
#define M_BLOCK_COUNT CEIL_DIV(TAP_COUNT * TAP_CHANNELS, BLOCK_M)
#define GROUP_BLOCK_COUNT CEIL_DIV(GROUP_FILTERS, BLOCK_N)
#define N_BLOCK_COUNT (GROUP_COUNT * GROUP_BLOCK_COUNT)
#define STEPS_PER_SPLIT CEIL_DIV(CEIL_DIV(PIXEL_COUNT, BLOCK_K), SPLIT_K)

#define GRADIENT_KERNEL(name) \
  __kernel __attribute__((reqd_work_group_size(WORK_GROUP_SIZE, 1, 1))) void name( \
      INPUT_TENSOR(source), INPUT_TENSOR(output_gradient), __global float* restrict result, \
      const int result_offset)

#define DECLARE_BLOCK_COORDINATES \
  const int group = (uint)get_group_id(0) / GROUP_BLOCK_COUNT % GROUP_COUNT, \
            end_filter = (group + 1) * GROUP_FILTERS, \
            first_filter = \
                group * GROUP_FILTERS + (uint)get_group_id(0) % GROUP_BLOCK_COUNT * BLOCK_N, \
            first_row = (uint)get_group_id(0) / N_BLOCK_COUNT % M_BLOCK_COUNT * BLOCK_M, \
            split = (uint)get_group_id(0) / (N_BLOCK_COUNT * M_BLOCK_COUNT), \
            first_pixel = split * (STEPS_PER_SPLIT * BLOCK_K)

typedef struct {
  int offset_y, offset_x, offset;  // relative to the window's top left pixel
} Tap;

typedef struct {
  int top, left, source_index;  // of the window in the source
  int gradient_index;
  bool in_bounds;
} Pixel;

INLINE Tap get_tap(uint row) {
  const int tap = row / TAP_CHANNELS, offset_x = tap % KERNEL_W * DILATION,
            offset_y = tap / KERNEL_W * DILATION;
  const bool in_bounds = TAP_COUNT * TAP_CHANNELS % BLOCK_M == 0 || tap < TAP_COUNT;
  return (Tap){in_bounds ? offset_y : 1 << 30, offset_x,
               offset_y * source_ROW_STRIDE + offset_x * source_PIXEL_STRIDE + row % TAP_CHANNELS};
}

INLINE Pixel get_pixel(uint pixel_index) {
  const uint row_index = pixel_index / output_gradient_WIDTH;
  const int x = pixel_index % output_gradient_WIDTH, y = row_index % output_gradient_HEIGHT,
            image = row_index / output_gradient_HEIGHT;
  const int top = y * STRIDE_Y - PAD_TOP, left = x * STRIDE_X - PAD_LEFT;
  const bool is_dense =
      output_gradient_ROW_STRIDE == output_gradient_WIDTH * output_gradient_PIXEL_STRIDE &&
      output_gradient_BATCH_STRIDE == output_gradient_HEIGHT * output_gradient_ROW_STRIDE;
  const int gradient_index =
      is_dense ? output_gradient_OFFSET + pixel_index * output_gradient_PIXEL_STRIDE
               : INDEX(output_gradient, image, y, x);
  return (Pixel){top, left, INDEX(source, image, top, left), gradient_index,
                 pixel_index < PIXEL_COUNT};
}

INLINE bool is_tap_in_bounds(Pixel pixel, Tap tap) {
  return pixel.in_bounds & IN_RANGE(pixel.top + tap.offset_y, source_HEIGHT) &
         IN_RANGE(pixel.left + tap.offset_x, source_WIDTH);
}

// Store `width` filters of one row of M, unless they are padding.
#define STORE_TILE(width, row, filter, accumulators) \
  if ((row) < TAP_COUNT * TAP_CHANNELS && (uint)(row) % TAP_CHANNELS < GROUP_CHANNELS && \
      (filter) < end_filter) { \
    const int row_index = (split * TAP_COUNT + (uint)(row) / TAP_CHANNELS) * GROUP_CHANNELS + \
                          (uint)(row) % TAP_CHANNELS; \
    __global FLOAT_VECTOR(width)* address = \
        (__global FLOAT_VECTOR(width)*)(result + result_offset + row_index * PADDED_FILTER_COUNT + \
                                        (filter)); \
    *address = SPLIT_K == 1 ? *address + (accumulators) : (accumulators); \
  }
