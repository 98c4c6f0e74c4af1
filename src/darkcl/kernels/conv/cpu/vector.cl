// Direct convolution of any geometry, as an implicit matrix product:
// M = output pixels, N = filters, K = taps x input channels.
//
// Layout: see pack.cl for the weights. `zeros` replaces the pixels outside the source.
//
// Work division: an item is BLOCK_M pixels by TILE_N vectors of filters.
//
// Defines, besides those of epilogue.cl:
//   TILE_M, TILE_N  the register tile, in pixels and vectors of filters
//   BLOCK_M         pixels in an item; a multiple of TILE_M
//   CHANNEL_SPAN    input channels that one block of filters reads
//   PREFETCH_WEIGHTS, PREFETCH_SOURCE
//                   whether these are too large to stay in cache
#include "include/cpu.cl"
#include "conv/cpu/epilogue.cl"
#include "conv/cpu/pixel_order.cl"

#define N_BLOCK_COUNT CEIL_DIV(VECTOR_COUNT(target), TILE_N)
#define TAP_COUNT (KERNEL_H * KERNEL_W)
#define PANEL_SIZE (TAP_COUNT * CHANNEL_SPAN * TILE_N)
// The next block's weights are prefetched during this one, PREFETCH_BYTES per channel.
#define PREFETCH_BYTES (PREFETCH_WEIGHTS ? CEIL_DIV(TILE_N * VECTOR_SIZE * 4, BLOCK_M / TILE_M) : 0)
#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)

CPU_KERNEL void vector(INPUT_TENSOR(source), __global const floatv* restrict weights,
                       __global const source_TYPE* restrict zeros EPILOGUE_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    const int block = item % N_BLOCK_COUNT, start = item / N_BLOCK_COUNT * BLOCK_M;
    const int count = min(BLOCK_M, PIXEL_COUNT - start);
    const int first_filter = block * TILE_N * VECTOR_SIZE;
    const int first_group = first_filter / (target_CHANNELS / GROUP_COUNT);
    const int first_channel = min(first_group * GROUP_CHANNELS, source_CHANNELS - CHANNEL_SPAN);
    floatv results[BLOCK_M][TILE_N];
    __global const char* next_weights =
        (__global const char*)(weights + (size_t)(block + 1) % N_BLOCK_COUNT * PANEL_SIZE);

    NO_UNROLL for (int tile = 0; tile < count; tile += TILE_M) {
      int top[TILE_M], left[TILE_M], corner[TILE_M];
      floatv accumulators[TILE_M][TILE_N];
      UNROLL for (int i = 0; i < TILE_M; i++) {
        const int pixel = min(start + tile + i, PIXEL_COUNT - 1);
        top[i] = Y_OF(pixel) * STRIDE_Y - PAD_TOP;
        left[i] = X_OF(pixel) * STRIDE_X - PAD_LEFT;
        corner[i] = INDEX(source, IMAGE_OF(pixel), top[i], left[i]) + first_channel;
        UNROLL for (int j = 0; j < TILE_N; j++) accumulators[i][j] = BLOCK_BIAS(j);
        prefetch_epilogue(COORDINATES(pixel), first_filter EPILOGUE_ARGUMENTS);
      }
      __global const floatv* w = weights + (size_t)block * PANEL_SIZE;
      NO_UNROLL for (int tap = 0; tap < TAP_COUNT; tap++) {
        const int offset_y = tap / KERNEL_W * DILATION, offset_x = tap % KERNEL_W * DILATION;
        __global const source_TYPE* x[TILE_M];
        UNROLL for (int i = 0; i < TILE_M; i++) {
          const bool inside = IN_RANGE(top[i] + offset_y, source_HEIGHT) &
                              IN_RANGE(left[i] + offset_x, source_WIDTH);
          x[i] = inside ? source + (corner[i] + offset_y * source_ROW_STRIDE +
                                    offset_x * source_PIXEL_STRIDE)
                        : zeros;
        }
        NO_UNROLL for (size_t k = 0; k < CHANNEL_SPAN; k++, w += TILE_N) {
          PREFETCH_NEXT(next_weights, PREFETCH_BYTES)
          // The next item's pixels, if they follow these in the row.
          if (PREFETCH_SOURCE)
            PREFETCH(FOR_READING,
                     x[0] + (BLOCK_M + k % 8) * STRIDE_X * source_PIXEL_STRIDE + k / 8 * 8);
          UNROLL for (int i = 0; i < TILE_M; i++) {
            const floatv value = PASTE(PASTE(load_, source_TYPE), 1)(x[i] + k);
            UNROLL for (int j = 0; j < TILE_N; j++) accumulators[i][j] += value * w[j];
          }
        }
      }
      UNROLL for (int i = 0; i < TILE_M; i++)
        UNROLL for (int j = 0; j < TILE_N; j++) results[tile + i][j] = accumulators[i][j];
    }

    floatv maxima[TILE_N];
    NO_UNROLL for (int i = 0; i < count; i++)
      apply_pixel_epilogue(results[i], maxima, start + i, first_filter EPILOGUE_ARGUMENTS);
  }
}
