// A depthwise convolution fused with the pointwise one before it, the one after it, or both.
// The geometry defines are the depthwise layer's, and the epilogue is the last layer's.
//
// Layout: the depthwise input exists only as a ring buffer of KERNEL_H padded rows on the stack,
// and its output as one register tile. See pack.cl for the depthwise weights.
//
// Work division: a task is a contiguous range of output rows.
//
// Defines, besides those of epilogue.cl and `get_chain_defines`, and of pointwise_tile.cl for the
// layers `expansion` and `projection`:
//   HAS_PROJECTION  whether a pointwise layer follows
//   ROW_PIXELS      pixels in the depthwise layer's register tile, and in the projection's
//   TASK_COUNT      tasks in the launch
#define TILE_N 1
#include "include/cpu.cl"
#include "conv/cpu/epilogue.cl"
#include "conv/cpu/pointwise_tile.cl"

#define ROW_COUNT (target_BATCH * target_HEIGHT)
#define DEPTHWISE_VECTORS CEIL_DIV(DEPTHWISE_CHANNELS, VECTOR_SIZE)
#define PADDED_WIDTH MAX((target_WIDTH - 1) * STRIDE_X + KERNEL_W, PAD_LEFT + source_WIDTH)

#if HAS_EXPANSION
#define EXPANSION_PARAMETERS \
  , POINTWISE_PARAMETERS(expansion), __global const floatv* restrict expansion_bias
#define EXPANSION_ARGUMENTS , POINTWISE_ARGUMENTS(expansion), expansion_bias
#else
#define EXPANSION_PARAMETERS
#define EXPANSION_ARGUMENTS
#endif

// Compute one row of the depthwise input: by the expansion layer, or as a copy of the source.
INLINE void fill_row(INPUT_TENSOR(source), long start, floatv* row EXPANSION_PARAMETERS) {
#if HAS_EXPANSION
#define EXPANSION_BIAS(j) expansion_bias[vector + j]
  FOR_EACH_TILE(left, expansion_TILE_M, source_WIDTH) {
    floatv operands[expansion_TILE_M][OPERAND_VECTORS(expansion)];
    float input_scales[expansion_TILE_M];
    NO_UNROLL for (long vector = 0; vector < CHANNEL_VECTORS(expansion); vector++)
      UNROLL for (int i = 0; i < expansion_TILE_M; i++) {
        const long index = start + (left + i) * source_PIXEL_STRIDE + vector * VECTOR_SIZE;
        operands[i][vector] = SCALE_INPUT(expansion, LOAD(VECTOR_SIZE, source, index), vector);
      }
    PREPARE_OPERANDS(expansion)
    NO_UNROLL for (long vector = 0; vector < DEPTHWISE_VECTORS; vector += expansion_TILE_N) {
      MULTIPLY_OPERANDS(expansion, vector / expansion_TILE_N, EXPANSION_BIAS, )
      UNROLL for (int i = 0; i < expansion_TILE_M; i++)
        UNROLL for (int j = 0; j < expansion_TILE_N; j++)
          row[(left + i) * DEPTHWISE_VECTORS + vector + j] =
              ACTIVATE(EXPANSION_ACTIVATION, sums[i][j]);
    }
  }
#else
  NO_UNROLL for (long x = 0; x < source_WIDTH; x++)
    UNROLL for (int vector = 0; vector < DEPTHWISE_VECTORS; vector++)
      row[x * DEPTHWISE_VECTORS + vector] =
          LOAD(VECTOR_SIZE, source, start + x * source_PIXEL_STRIDE + vector * VECTOR_SIZE);
#endif
}

// Compute the depthwise sums of ROW_PIXELS pixels and one vector of channels. Their window starts
// at row `top` of the ring.
INLINE void convolve_depthwise(const floatv* ring, int top, __global const floatv* weights,
                               floatv bias, floatv* sums) {
  UNROLL for (int i = 0; i < ROW_PIXELS; i++) sums[i] = bias;
  NO_UNROLL for (uint y = 0; y < KERNEL_H; y++) {
    const floatv* row = ring + (top + y) % KERNEL_H * (PADDED_WIDTH * DEPTHWISE_VECTORS);
    UNROLL for (int i = 0; i < ROW_PIXELS; i++)
      UNROLL for (int tap = 0; tap < KERNEL_W; tap++)
        sums[i] += row[(i * STRIDE_X + tap) * DEPTHWISE_VECTORS] * weights[y * KERNEL_W + tap];
  }
}

CPU_KERNEL void separable(INPUT_TENSOR(source) EXPANSION_PARAMETERS,
                          __global const floatv* restrict depthwise_weights
#if HAS_PROJECTION
                          , __global const floatv* restrict depthwise_bias,
                          POINTWISE_PARAMETERS(projection)
#endif
                          EPILOGUE_PARAMETERS) {
  floatv ring[KERNEL_H][PADDED_WIDTH * DEPTHWISE_VECTORS];
  NO_UNROLL for (int y = 0; y < KERNEL_H; y++) {
    for (int i = 0; i < PAD_LEFT * DEPTHWISE_VECTORS; i++) ring[y][i] = 0.0f;
    for (int i = (PAD_LEFT + source_WIDTH) * DEPTHWISE_VECTORS;
         i < PADDED_WIDTH * DEPTHWISE_VECTORS; i++)
      ring[y][i] = 0.0f;
  }
  const int begin = SPLIT_START(ROW_COUNT, get_global_id(0), TASK_COUNT),
            end = SPLIT_START(ROW_COUNT, get_global_id(0) + 1, TASK_COUNT);
  NO_UNROLL for (int row_index = begin; row_index < end; row_index++) {
    const int image = row_index / target_HEIGHT, y = row_index % target_HEIGHT, top = y * STRIDE_Y;
    const int reused_rows = row_index > begin && y > 0 ? MAX(KERNEL_H - STRIDE_Y, 0) : 0;
    NO_UNROLL for (int padded_y = top + reused_rows; padded_y < top + KERNEL_H; padded_y++) {
      floatv* row = ring[padded_y % KERNEL_H] + PAD_LEFT * DEPTHWISE_VECTORS;
      if (IN_RANGE(padded_y - PAD_TOP, source_HEIGHT))
        fill_row(source, INDEX(source, image, padded_y - PAD_TOP, 0), row EXPANSION_ARGUMENTS);
      else
        for (int i = 0; i < source_WIDTH * DEPTHWISE_VECTORS; i++) row[i] = 0.0f;
    }

#define CONVOLVE_DEPTHWISE(bias) \
  floatv depthwise_sums[ROW_PIXELS]; \
  convolve_depthwise(ring[0] + left * STRIDE_X * DEPTHWISE_VECTORS + vector, top, \
                     depthwise_weights + vector * KERNEL_H * KERNEL_W, bias, depthwise_sums)
#define TARGET_BIAS(j) BIAS((vector + j) * VECTOR_SIZE)
    FOR_EACH_TILE(left, ROW_PIXELS, target_WIDTH) {
#if HAS_PROJECTION
      floatv operands[ROW_PIXELS][OPERAND_VECTORS(projection)];
      float input_scales[ROW_PIXELS];
      NO_UNROLL for (long vector = 0; vector < DEPTHWISE_VECTORS; vector++) {
        CONVOLVE_DEPTHWISE(depthwise_bias[vector]);
        UNROLL for (int i = 0; i < ROW_PIXELS; i++)
          operands[i][vector] =
              SCALE_INPUT(projection, ACTIVATE(DEPTHWISE_ACTIVATION, depthwise_sums[i]), vector);
      }
      PREPARE_OPERANDS(projection)
      NO_UNROLL for (int vector = 0; vector < VECTOR_COUNT(target); vector += projection_TILE_N) {
        MULTIPLY_OPERANDS(projection, vector / projection_TILE_N, TARGET_BIAS, )
        UNROLL for (int i = 0; i < ROW_PIXELS; i++)
          UNROLL for (int j = 0; j < projection_TILE_N; j++)
            apply_epilogue(sums[i][j], image, y, left + i,
                           (vector + j) * VECTOR_SIZE EPILOGUE_ARGUMENTS);
      }
#else
      NO_UNROLL for (long vector = 0; vector < DEPTHWISE_VECTORS; vector++) {
        CONVOLVE_DEPTHWISE(TARGET_BIAS(0));
        UNROLL for (int i = 0; i < ROW_PIXELS; i++)
          apply_epilogue(depthwise_sums[i], image, y, left + i,
                         vector * VECTOR_SIZE EPILOGUE_ARGUMENTS);
      }
#endif
    }
  }
}
