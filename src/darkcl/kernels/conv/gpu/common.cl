// Pixel addressing and the epilogue, shared by the GPU convolution algorithms.
//
// Layout: output pixels are indexed in row-major order over the whole batch. With fused pooling,
// the four pixels of each window have consecutive indices.
//
// Defines: those of conv/epilogue.cl.
#include "conv/epilogue.cl"
#include "include/repeat.cl"

#define TAP_COUNT (KERNEL_H * KERNEL_W)
#define PIXEL_COUNT (target_BATCH * target_HEIGHT * target_WIDTH)
#if HAS_POOLED
#define WINDOW_PIXELS 4
#else
#define WINDOW_PIXELS 1
#endif
#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)
#define GROUP_FILTERS (target_CHANNELS / GROUP_COUNT)
#define IS_DENSE(t) \
  (t##_ROW_STRIDE == t##_WIDTH * t##_PIXEL_STRIDE && \
   t##_BATCH_STRIDE == t##_HEIGHT * t##_ROW_STRIDE)
#define CONV_KERNEL(work_group_size) \
  __kernel __attribute__((reqd_work_group_size(work_group_size, 1, 1)))

typedef struct {
  int image, y, x;
} Pixel;

INLINE Pixel get_pixel(uint pixel_index) {
  const uint side = HAS_POOLED ? 2 : 1, columns = target_WIDTH / side, rows = target_HEIGHT / side;
  const uint cell = pixel_index / WINDOW_PIXELS, corner = pixel_index % WINDOW_PIXELS;
  const Pixel pixel = {cell / (rows * columns), cell / columns % rows * side + corner / 2,
                       cell % columns * side + corner % 2};
  return pixel;
}

// Return the coordinates at which to store a pixel. A dense tensor is treated as one row, which
// saves the divisions.
INLINE Pixel get_output_pixel(uint pixel_index) {
#if HAS_POOLED && !KEEP_TARGET && !HAS_RESIDUAL && IS_DENSE(pooled)
  const Pixel pixel = {0, 0, pixel_index / 4 * 2};
#elif !HAS_POOLED && IS_DENSE(target) && (!HAS_RESIDUAL || IS_DENSE(residual))
  const Pixel pixel = {0, 0, pixel_index};
#else
  const Pixel pixel = get_pixel(pixel_index);
#endif
  return pixel;
}

// The receptive field of one output pixel. Bit i of `tap_mask` is set if tap i is in bounds.
typedef struct {
  int offset, top, left;
  uint tap_mask;
} Patch;

#define IS_ALWAYS_IN_BOUNDS(pad, count, stride, taps, size) \
  ((pad) == 0 && ((count) - 1) * (stride) + ((taps) - 1) * DILATION < (size))
#define IS_ROW_IN_BOUNDS(patch, row) \
  (IS_ALWAYS_IN_BOUNDS(PAD_TOP, target_HEIGHT, STRIDE_Y, KERNEL_H, source_HEIGHT) || \
   IN_RANGE((patch).top + (row) * DILATION, source_HEIGHT))
#define IS_COLUMN_IN_BOUNDS(patch, column) \
  (IS_ALWAYS_IN_BOUNDS(PAD_LEFT, target_WIDTH, STRIDE_X, KERNEL_W, source_WIDTH) || \
   IN_RANGE((patch).left + (column) * DILATION, source_WIDTH))
#define HAS_TAP_MASK (1 < TAP_COUNT && TAP_COUNT <= 32)

INLINE Patch make_patch(Pixel pixel) {
  const int top = pixel.y * STRIDE_Y - PAD_TOP, left = pixel.x * STRIDE_X - PAD_LEFT;
  Patch patch = {INDEX(source, pixel.image, top, left), top, left, 0};
#if HAS_TAP_MASK
  uint columns = 0;
  UNROLL for (int i = 0; i < KERNEL_W; i++) columns |= IS_COLUMN_IN_BOUNDS(patch, i) ? 1u << i : 0;
  UNROLL for (int i = 0; i < KERNEL_H; i++)
    patch.tap_mask |= IS_ROW_IN_BOUNDS(patch, i) ? columns << i * KERNEL_W : 0;
#endif
  return patch;
}

// An index beyond the last pixel repeats that pixel.
INLINE Patch get_patch(uint pixel_index) {
  pixel_index = min(pixel_index, (uint)PIXEL_COUNT - 1);
#if TAP_COUNT == 1 && !HAS_POOLED && IS_DENSE(source) && STRIDE_Y == 1 && STRIDE_X == 1 && \
    PAD_TOP == 0 && PAD_LEFT == 0 && source_HEIGHT == target_HEIGHT && \
    source_WIDTH == target_WIDTH
  const Pixel pixel = {0, 0, pixel_index};
#else
  const Pixel pixel = get_pixel(pixel_index);
#endif
  return make_patch(pixel);
}

// Two forms of one test. The first is faster for patches that share rows or columns, the second for
// all others.
INLINE bool is_tap_in_bounds(Patch patch, uint tap) {
  return IS_ROW_IN_BOUNDS(patch, tap / KERNEL_W) & IS_COLUMN_IN_BOUNDS(patch, tap % KERNEL_W);
}
INLINE bool is_tap_in_mask(Patch patch, uint tap) {
  return HAS_TAP_MASK ? (patch.tap_mask & 1u << tap) != 0 : is_tap_in_bounds(patch, tap);
}

INLINE int get_tap_offset(uint tap) {
  return (tap / KERNEL_W * source_ROW_STRIDE + tap % KERNEL_W * source_PIXEL_STRIDE) * DILATION;
}

// Add the biases to the WINDOW_PIXELS pixels from `p` on, and apply the epilogue.
INLINE void apply_window_epilogue(const accumulator_t values[WINDOW_PIXELS], accumulator_t biases,
                                  Pixel p, int channel EPILOGUE_PARAMETERS) {
#if POOL_FIRST
  const accumulator_t first =
      pool_max(pool_max(values[0], values[1]), pool_max(values[2], values[3]));
#else
  const accumulator_t first = values[0];
#endif
  accumulator_t result =
      apply_epilogue(first + biases, p.image, p.y, p.x, channel EPILOGUE_ARGUMENTS);
#if HAS_POOLED
  REPEAT(i, 4, {
    if (i > 0 && !POOL_FIRST)
      result = pool_max(result, apply_epilogue(values[i] + biases, p.image, p.y + i / 2,
                                               p.x + i % 2, channel EPILOGUE_ARGUMENTS));
  })
  STORE_POOLED(result, p.image, (uint)p.y, (uint)p.x, channel);
#endif
}

INLINE void store_window(const accumulator_t values[WINDOW_PIXELS], accumulator_t biases,
                         uint pixel_index, int channel EPILOGUE_PARAMETERS) {
  if (pixel_index < PIXEL_COUNT)
    apply_window_epilogue(values, biases, get_output_pixel(pixel_index),
                          channel EPILOGUE_ARGUMENTS);
}

// Four values in their storage type. Converting them later keeps a prefetch from stalling on its
// load.
#define RAW(t) PASTE(raw_, t##_TYPE)
#define LOAD_RAW(t, index) (*(__global const RAW(t)*)(t + (index)))
#define WIDEN(t, raw) PASTE(widen_, t##_TYPE)(raw)
typedef float4 raw_float;
typedef uint2 raw_half;
#define widen_float(raw) (raw)
#define widen_half(raw) unpack4(raw)
