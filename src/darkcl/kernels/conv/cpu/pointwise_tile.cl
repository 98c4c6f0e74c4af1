// The register tile of a 1x1 layer, for pointwise.cl and separable.cl.
//
// Layout: the macros use the caller's arrays operands[pixel][OPERAND_VECTORS] and
// input_scales[pixel]. A row of `operands` is first a pixel's channels, from SCALE_INPUT, and after
// PREPARE_OPERANDS the words of product.cl. See winograd_pack.cl for the weights.
//
// Defines, for each layer L:
//   L_IS_INT16          whether its products are in scaled 16-bit integers
//   L_CHANNELS          its input channels
//   L_TILE_M, L_TILE_N  its register tile, in pixels and vectors of filters
#include "conv/cpu/product.cl"
#include "conv/cpu/quantize.cl"

// The packed weights, and the scales of channel_scales.cl, which only int16 reads.
#define POINTWISE_PARAMETERS(L) \
  __global const floatv* restrict L##_weights, __global const floatv* restrict L##_scales
#define POINTWISE_ARGUMENTS(L) L##_weights, L##_scales

#define CHANNEL_VECTORS(L) CEIL_DIV(L##_CHANNELS, VECTOR_SIZE)
// An odd stride distributes long rows over the cache's sets.
#define OPERAND_VECTORS(L) (CHANNEL_VECTORS(L) | (CHANNEL_VECTORS(L) > 8))
#define PANEL_VECTORS(L) ((WORD_COUNT(L##_IS_INT16, L##_CHANNELS) + L##_IS_INT16) * L##_TILE_N)

#define SCALE_INPUT(L, value, vector) (L##_IS_INT16 ? (value) * L##_scales[vector] : (value))

// Rows are rounded in place, so their groups must not overlap.
#define PREPARE_OPERANDS(L) \
  if (L##_IS_INT16) \
  QUANTIZE_ROWS(L##_TILE_M, CHANNEL_VECTORS(L), operands[0], OPERAND_VECTORS(L), \
                (float*)operands[0], OPERAND_VECTORS(L) * VECTOR_SIZE, input_scales, 1)

// Declare sums[L_TILE_M][L_TILE_N], and compute the layer's results for one block of filters, with
// their bias(j).
#define OPERAND_WORD(i, k) ((const float*)operands[i])[k]
#define PANEL_WEIGHT(k, j) panel[(k) * panel_width + (j)]
#define MULTIPLY_OPERANDS(L, block, bias, prefetch) \
  __global const floatv* panel = L##_weights + (size_t)(block) * PANEL_VECTORS(L); \
  const int panel_width = L##_TILE_N, word_count = WORD_COUNT(L##_IS_INT16, L##_CHANNELS); \
  MULTIPLY_TILE(L##_IS_INT16, L##_TILE_M, L##_TILE_N, word_count, bias, OPERAND_WORD, \
                PANEL_WEIGHT, prefetch) \
  UNROLL for (int j = 0; j < L##_IS_INT16 * L##_TILE_N; j++) \
    UNROLL for (int i = 0; i < L##_TILE_M; i++) \
      sums[i][j] = DEQUANTIZE(sums[i][j], input_scales[i], PANEL_WEIGHT(word_count, j)) + bias(j);
