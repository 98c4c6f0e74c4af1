// The matrix product of gemm.cl through local memory. A work-group loads the next block of K into
// registers while it multiplies the current one.
//
// Layout: local memory holds pixels[K quad][M] and weights[K][N quad].
//
// Defines, besides those of gemm.cl and arithmetic.cl:
//   PIXEL_LOADS, WEIGHT_LOADS  quads that a work-item loads per iteration
#include "conv/gpu/gemm.cl"
#include "conv/gpu/arithmetic.cl"

#define BLOCK_M (ITEMS_M * ITEM_PIXELS)
// The padding distributes the stores of adjacent work-items over the banks.
#define PIXEL_ROW_QUADS (BLOCK_M + MAX((HALF_OPERANDS ? 16 : 8) / BLOCK_K, 1))
#define WEIGHT_QUAD_COUNT (BLOCK_K * BLOCK_N)

CONV_KERNEL(WORK_GROUP_SIZE) void conv_tiled(GEMM_PARAMETERS) {
  __local operand_t pixels[BLOCK_K * PIXEL_ROW_QUADS], weights[WEIGHT_QUAD_COUNT];
  const uint item = get_local_id(0), column = item % ITEMS_N, row = item / ITEMS_N;
  const Block block = get_block();
  const uint first_pixel = block.m_index * BLOCK_M;

  // Slot i * ITEMS_M + row holds a work-item's pixel i, so that adjacent work-items read adjacent
  // slots.
  Patch patches[PIXEL_LOADS];
  REPEAT(i, PIXEL_LOADS, {
    const uint slot = (item + i * WORK_GROUP_SIZE) / BLOCK_K;
    patches[i] = get_patch(first_pixel + slot % ITEMS_M * ITEM_PIXELS + slot / ITEMS_M);
  })

  RAW(source) next_pixels[PIXEL_LOADS];
  RAW(packed) next_weights[WEIGHT_LOADS];
#define PREFETCH_OPERANDS(iteration) \
  { \
    const uint first_k_quad = block.first_k_quad + (iteration) * BLOCK_K; \
    REPEAT(i, PIXEL_LOADS, \
           next_pixels[i] = load_pixel_quad(source, patches[i], first_k_quad, item % BLOCK_K);) \
    FOR_EACH_LOAD(WEIGHT_LOADS, WEIGHT_QUAD_COUNT, { \
      const uint k = first_k_quad * 4 + index / BLOCK_N_QUADS; \
      const uint filter = block.first_filter + index % BLOCK_N_QUADS * 4; \
      next_weights[i] = LOAD_RAW(packed, k * PACKED_COLUMNS + filter); \
    }) \
  }

  float4 accumulators[ITEM_QUADS][ITEM_PIXELS];
  FOR_EACH_ACCUMULATOR(accumulators[j][i] = 0.0f;)

  PREFETCH_OPERANDS(0)
  FOR_EACH_ITERATION(iteration) {
    FOR_EACH_LOAD(PIXEL_LOADS, BLOCK_K * BLOCK_M, {
      const uint slot = index % BLOCK_K * PIXEL_ROW_QUADS + index / BLOCK_K;
      pixels[slot] = TO_OPERAND(source, next_pixels[i]);
    })
    FOR_EACH_LOAD(WEIGHT_LOADS, WEIGHT_QUAD_COUNT,
                  weights[index] = TO_OPERAND(packed, next_weights[i]);)
    barrier(CLK_LOCAL_MEM_FENCE);
    if (iteration + 1 < ITERATION_COUNT) PREFETCH_OPERANDS(iteration + 1)
    multiply_block(accumulators, pixels + row, PIXEL_ROW_QUADS, ITEMS_M, weights + column);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_EACH_ACCUMULATOR({
    if (i % WINDOW_PIXELS == 0)
      store_results(accumulators[j] + i, block, first_pixel + row * ITEM_PIXELS + i,
                    block.first_filter + (j * ITEMS_N + column) * 4 RESULT_ARGUMENTS);
  })
}
