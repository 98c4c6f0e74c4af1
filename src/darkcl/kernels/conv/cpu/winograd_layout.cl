// The blocking of a Winograd convolution, and its input transform.
// Each point has one matrix product: M = output tiles, N = filters, K = input channels.
//
//   M = M_BLOCK_COUNT blocks of up to BLOCK_M register tiles of TILE_M output tiles
//   N = blocks of BLOCK_N register tiles of TILE_N vectors of filters
//   K = K_BLOCK_COUNT blocks of BLOCK_K vectors of channels
//
// Layout: the transformed inputs of one M block and K block are [point][register tile][output
// tile][word]; see product.cl for the words. For int16, each register tile ends with its scales.
//
// Defines, besides those of winograd_transforms.cl and conv/epilogue.cl:
//   TILE_M, BLOCK_M, M_BLOCK_COUNT, BLOCK_K
//                          as above
//   IS_INT16               whether the products are in scaled 16-bit integers
//   ROW_STRIDE             words between output tiles
//   M_TILE_STRIDE, INPUT_POINT_STRIDE
//                          vectors between register tiles, and between points
//   GROUP_PARTITION_COUNT  independent layers that the groups are divided into. Each is a whole
//                          number of vectors, with zero weights between its groups.
#include "include/cpu.cl"
#include "conv/cpu/winograd_transforms.cl"
#include "conv/cpu/product.cl"
#include "conv/cpu/quantize.cl"

#define FIRST_M_TILE(m_block) \
  SPLIT_START(CEIL_DIV(TILE_COUNT(target), TILE_M), m_block, M_BLOCK_COUNT)
#define K_BLOCK_COUNT (VECTOR_COUNT(source) / GROUP_PARTITION_COUNT / BLOCK_K)
#define BLOCK_K_CHANNELS (BLOCK_K * VECTOR_SIZE)
#define BLOCK_K_WORDS WORD_COUNT(IS_INT16, BLOCK_K_CHANNELS)
#define SCALE_OFFSET (TILE_M * ROW_STRIDE)

#if IS_INT16
#define IF_INT16(x) , x
#else
#define IF_INT16(x)
#endif
#define SCALE_PARAMETERS IF_INT16(__global const floatv* restrict channel_scales)
#define SCALE_ARGUMENTS IF_INT16(channel_scales)

DEFINE_TRANSFORM(input_y, Y_INPUT)
DEFINE_TRANSFORM(input_x, X_INPUT)
DEFINE_PATCH_TRANSFORM(transform_input, source, Y_INPUTS, X_INPUTS, input_y, input_x)

// Transform one K block of the inputs of one register tile.
INLINE void transform_m_tile(INPUT_TENSOR(source) SCALE_PARAMETERS, int m_tile, int k_block,
                             floatv* out, int point_stride) {
  NO_UNROLL for (int row = 0; row < TILE_M; row++) {
    DECLARE_TILE_COORDINATES(target, min(m_tile * TILE_M + row, TILE_COUNT(target) - 1));
#define TRANSFORM_CHANNELS(factor, points, stride) \
  NO_UNROLL for (int vector = 0; vector < BLOCK_K; vector++) \
    transform_input(source, image, top * STRIDE_Y - PAD_TOP, left * STRIDE_X - PAD_LEFT, \
                    (k_block * BLOCK_K + vector) * VECTOR_SIZE, factor, points + vector, stride)
#if IS_INT16
    floatv points[POINT_COUNT][BLOCK_K | 1];
    TRANSFORM_CHANNELS(channel_scales[k_block * BLOCK_K + vector], points[0], BLOCK_K | 1);
    QUANTIZE_ROWS(POINT_COUNT, BLOCK_K, points[0], BLOCK_K | 1, (float*)out + row * ROW_STRIDE,
                  point_stride * VECTOR_SIZE, (float*)out + SCALE_OFFSET + row,
                  point_stride * VECTOR_SIZE)
#else
    TRANSFORM_CHANNELS(1.0f, out + row * ROW_STRIDE / VECTOR_SIZE, point_stride);
#endif
  }
}
