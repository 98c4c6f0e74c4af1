// A 1x1 convolution as a matrix product: M = pixels, N = filters, K = input channels.
// Each pixel is loaded and rounded once for all the filters of an item.
//
// Layout: see pointwise_tile.cl, whose layer is called `layer`.
//
// Work division: an item is BLOCK_M register tiles of pixels by BLOCK_N blocks of filters.
//
// Defines, besides those of epilogue.cl and pointwise_tile.cl:
//   BLOCK_M, BLOCK_N  as above; with pooling, an item has whole windows
//   PREFETCH_WEIGHTS, PREFETCH_SOURCE
//                     whether these are too large to stay in cache
#define TILE_M layer_TILE_M
#define TILE_N layer_TILE_N
#include "include/cpu.cl"
#include "conv/cpu/epilogue.cl"
#include "conv/cpu/pixel_order.cl"
#include "conv/cpu/pointwise_tile.cl"

#define N_BLOCK_COUNT CEIL_DIV(VECTOR_COUNT(target), TILE_N)
#define N_ITEM_COUNT (N_BLOCK_COUNT / BLOCK_N)
// The next block's weights are prefetched during this one.
#define WEIGHT_PREFETCH_BYTES (PREFETCH_WEIGHTS ? CEIL_DIV(TILE_N * VECTOR_SIZE * 4, BLOCK_M) : 0)
// The next item's pixels are prefetched during the epilogues, a part of each with each block.
#define SOURCE_PREFETCH_VECTORS CEIL_DIV(CHANNEL_VECTORS(layer), BLOCK_N)

INLINE long get_source_index(int image, int y, int x) {
  return INDEX(source, image, y * STRIDE_Y, x * STRIDE_X);
}

#define SELECT_TILE(tile) \
  floatv(*operands)[OPERAND_VECTORS(layer)] = item_operands + (tile) * TILE_M; \
  float* input_scales = item_scales + (tile) * TILE_M; \
  const int first_pixel = start + (tile) * TILE_M

CPU_KERNEL void pointwise(INPUT_TENSOR(source), POINTWISE_PARAMETERS(layer) EPILOGUE_PARAMETERS) {
  floatv item_operands[BLOCK_M * TILE_M][OPERAND_VECTORS(layer)];
  float item_scales[BLOCK_M * TILE_M];
  FOR_EACH_ITEM(item) {
    const int first_block = item % N_ITEM_COUNT * BLOCK_N,
              start = item / N_ITEM_COUNT * BLOCK_M * TILE_M;
    const int tile_count = min(BLOCK_M, CEIL_DIV(PIXEL_COUNT - start, TILE_M));

    NO_UNROLL for (int tile = 0; tile < tile_count; tile++) {
      SELECT_TILE(tile);
      NO_UNROLL for (long vector = 0; vector < CHANNEL_VECTORS(layer); vector++)
        UNROLL for (int i = 0; i < TILE_M; i++) {
          const long index = get_source_index(COORDINATES(min(first_pixel + i, PIXEL_COUNT - 1)));
          const floatv value = LOAD(VECTOR_SIZE, source, index + vector * VECTOR_SIZE);
          operands[i][vector] = SCALE_INPUT(layer, value, vector);
        }
      PREPARE_OPERANDS(layer)
    }

    NO_UNROLL for (int block = first_block; block < first_block + BLOCK_N; block++) {
      const int first_filter = block * TILE_N * VECTOR_SIZE;
      __global const char* next_weights =
          (__global const char*)(layer_weights +
                                 (size_t)(block + 1) % N_BLOCK_COUNT * PANEL_VECTORS(layer));
      floatv maxima[TILE_N];
      NO_UNROLL for (int tile = 0; tile < tile_count; tile++) {
        SELECT_TILE(tile);
        UNROLL for (int i = 0; i < TILE_M; i++)
          prefetch_epilogue(COORDINATES(first_pixel + i), first_filter EPILOGUE_ARGUMENTS);
        MULTIPLY_OPERANDS(layer, block, BLOCK_BIAS,
                          PREFETCH_NEXT(next_weights, WEIGHT_PREFETCH_BYTES))

        // A copy in memory lets the epilogue be a loop, which keeps the program small.
        floatv results[TILE_M][TILE_N];
        UNROLL for (int i = 0; i < TILE_M; i++)
          UNROLL for (int j = 0; j < TILE_N; j++) results[i][j] = sums[i][j];
        NO_UNROLL for (int i = 0; i < min(TILE_M, PIXEL_COUNT - first_pixel); i++) {
          const int pixel = first_pixel + i;
          if (PREFETCH_SOURCE)
            PREFETCH_PIXEL(FOR_READING, source,
                           get_source_index(COORDINATES(pixel + BLOCK_M * TILE_M)) +
                               (block - first_block) * SOURCE_PREFETCH_VECTORS * VECTOR_SIZE,
                           0, 0, SOURCE_PREFETCH_VECTORS)
          apply_pixel_epilogue(results[i], maxima, pixel, first_filter EPILOGUE_ARGUMENTS);
        }
      }
    }
  }
}
