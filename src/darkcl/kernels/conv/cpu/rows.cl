// Direct convolution for layers with a short K dimension: first layers and depthwise layers.
// The registers hold ROW_PIXELS pixels of one vector of filters. Each input is loaded once for all
// the taps that use it along the row.
//
// Layout: see pack.cl for the weights.
//
// Work division: a task is a contiguous range of output rows.
//
// Defines, besides those of epilogue.cl:
//   ROW_PIXELS       output pixels in a register tile
//   TASK_COUNT       tasks in the launch
//   PREFETCH_SOURCE  whether the source is too large to stay in cache
#include "include/cpu.cl"
#define TILE_N 1
#include "conv/cpu/epilogue.cl"

#define POOL_SIZE (HAS_POOLED ? 2 : 1)
// A strip is one output row, or the two rows of a pooled one.
#define STRIP_COUNT (target_BATCH * target_HEIGHT / POOL_SIZE)
#define INPUT_WIDTH ((ROW_PIXELS - 1) * STRIDE_X + (KERNEL_W - 1) * DILATION + 1)
#define LAST_LEFT ((target_WIDTH - 1) / ROW_PIXELS * ROW_PIXELS * STRIDE_X - PAD_LEFT)
#if GROUP_COUNT > 1
#define CHANNEL_SPAN 1
#define INPUT(index) LOAD(VECTOR_SIZE, source, (index) + channel)
#else
#define CHANNEL_SPAN source_CHANNELS
#define INPUT(index) (floatv)LOAD(1, source, (index) + k)
#endif

INLINE void accumulate_row(INPUT_TENSOR(source), __global const floatv* weights,
                           floatv* accumulators, int image, int y, int left, int channel) {
  weights += channel / VECTOR_SIZE * KERNEL_H * KERNEL_W * CHANNEL_SPAN;
  NO_UNROLL for (int row = 0; row < KERNEL_H; row++) {
    const int source_y = y * STRIDE_Y - PAD_TOP + row * DILATION,
              source_x = left * STRIDE_X - PAD_LEFT;
    if (!IN_RANGE(source_y, source_HEIGHT)) continue;
    const long start = INDEX(source, image, source_y, source_x);
    NO_UNROLL for (long k = 0; k < CHANNEL_SPAN; k++) {
      __global const floatv* weight = weights + row * KERNEL_W * CHANNEL_SPAN + k;
      UNROLL for (int x = 0; x < INPUT_WIDTH; x++) {
        // Branch-free, so that the loop unrolls. Most columns are statically known to be in bounds.
        const bool inside = ((x >= PAD_LEFT) & (LAST_LEFT + x < source_WIDTH)) |
                            IN_RANGE(source_x + x, source_WIDTH);
        const floatv loaded = INPUT(start + (inside ? x : -source_x) * (long)source_PIXEL_STRIDE);
        const floatv value = inside ? loaded : (floatv)0.0f;
        UNROLL for (int tap = 0; tap < KERNEL_W; tap++) {
          const int offset = x - tap * DILATION;
          const bool is_used = (offset % STRIDE_X == 0) & IN_RANGE(offset / STRIDE_X, ROW_PIXELS);
          accumulators[is_used ? offset / STRIDE_X : ROW_PIXELS] +=
              value * weight[tap * CHANNEL_SPAN];
        }
      }
    }
  }
}

// Prefetch the outputs four tiles later and, of an NHWC4 source, the rows that the next strip adds.
INLINE void prefetch_tile(INPUT_TENSOR(source), int image, int y, int left,
                          int channel EPILOGUE_PARAMETERS) {
  UNROLL for (int x = 0; x < ROW_PIXELS; x++)
    prefetch_epilogue(image, y, left + 4 * ROW_PIXELS + x, channel EPILOGUE_ARGUMENTS);
  if (PREFETCH_SOURCE && source_PIXEL_STRIDE == 4 && channel == 0)
    UNROLL for (int row = 0; row < STRIDE_Y; row++)
      PREFETCH_PIXEL(FOR_READING, source, INDEX(source, image, y * STRIDE_Y, left * STRIDE_X),
                     KERNEL_H - PAD_TOP + POOL_SIZE - 1 + row, 0,
                     CEIL_DIV(ROW_PIXELS * STRIDE_X * 4, VECTOR_SIZE))
}

CPU_KERNEL void rows(INPUT_TENSOR(source),
                     __global const floatv* restrict weights EPILOGUE_PARAMETERS) {
  const int end = SPLIT_START(STRIP_COUNT, get_global_id(0) + 1, TASK_COUNT);
  NO_UNROLL for (int strip = SPLIT_START(STRIP_COUNT, get_global_id(0), TASK_COUNT); strip < end;
                 strip++) {
    const int image = strip * POOL_SIZE / target_HEIGHT, top = strip * POOL_SIZE % target_HEIGHT;
    NO_UNROLL for (int left = 0; left < target_WIDTH; left += ROW_PIXELS)
      NO_UNROLL for (int channel = 0; channel < PADDED_FILTER_COUNT; channel += VECTOR_SIZE) {
        floatv upper_row[CEIL_DIV(ROW_PIXELS, 2)];
        UNROLL for (int i = 0; i < POOL_SIZE; i++) {
          floatv accumulators[ROW_PIXELS + 1];  // the last element collects unused products
          UNROLL for (int x = 0; x <= ROW_PIXELS; x++) accumulators[x] = BIAS(channel);
          const int y = top / POOL_SIZE * POOL_SIZE + i;
          prefetch_tile(source, image, y, left, channel EPILOGUE_ARGUMENTS);
          accumulate_row(source, weights, accumulators, image, y, left, channel);
          apply_row_epilogue(accumulators, upper_row, image, y, left, channel EPILOGUE_ARGUMENTS);
        }
      }
  }
}
