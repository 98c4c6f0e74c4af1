// Winograd's F(2x2, 3x3) in one kernel: 16 multiplications for a tile of 2 x 2 outputs, not 36.
// Each of a tile's 16 points has its own matrix product, with M = tiles and K = input channels.
// The transformed inputs and the products exist only in local memory; pack.cl transforms the
// weights. In the defines of arithmetic.cl, a pixel is a tile.
//
// Layout: local memory holds inputs[point][tile][K quad] and weights[point][K][N quad], and after
// the last iteration products[point][tile][N quad], for ITEMS_N quads at a time.
//
// Work division: ITEMS_M x ITEMS_N work-items multiply for each point.
//
// Defines, besides those of gemm.cl and arithmetic.cl:
//   INPUT_LOADS      rows of points that a work-item transforms per iteration, for one quad each
//   WEIGHT_LOADS     quads of weights that it loads per iteration
//   PADDED_CHANNELS  rows of the weights for each point
//   LOCAL_BYTES      the size of local memory
#include "conv/gpu/gemm.cl"
#include "conv/gpu/arithmetic.cl"

#define BLOCK_M (ITEMS_M * ITEM_PIXELS)
#define INPUT_QUADS (BLOCK_M * BLOCK_K)  // this and the next two are per point
#define WEIGHT_QUADS (BLOCK_N * BLOCK_K)
#define PRODUCT_QUADS (BLOCK_M * ITEMS_N)
#define TILE_COUNT_X CEIL_DIV(target_WIDTH, 2)
#define TILE_COUNT_Y CEIL_DIV(target_HEIGHT, 2)
#define TILE_COUNT (target_BATCH * TILE_COUNT_Y * TILE_COUNT_X)

// Return a tile's top left output pixel.
INLINE Pixel get_tile_origin(uint tile) {
  const Pixel pixel = {tile / (TILE_COUNT_X * TILE_COUNT_Y), tile / TILE_COUNT_X % TILE_COUNT_Y * 2,
                       tile % TILE_COUNT_X * 2};
  return pixel;
}

// Along each axis, a patch's inputs d become the points d0 - d2, d1 + d2, d2 - d1 and d1 - d3.
// Load one quad of the two input rows that one row of points depends on.
INLINE void load_input_rows(RAW(source) values[2][4], INPUT_TENSOR(source), Patch patch,
                            uint k_quad, uint point_row) {
  const int rows[2] = {point_row == 3 ? 1 : point_row, point_row < 2 ? 2 : point_row == 2 ? 1 : 3};
  const bool has_quad = PADDED_CHANNELS == 4 * QUADS_PER_TAP || k_quad < QUADS_PER_TAP;
  REPEAT(i, 2, {
    const bool has_row = has_quad & IN_RANGE(patch.top + rows[i], source_HEIGHT);
    const int offset = patch.offset + rows[i] * source_ROW_STRIDE + k_quad * 4;
    REPEAT(x, 4, {
      values[i][x] = has_row & IN_RANGE(patch.left + x, source_WIDTH)
                         ? LOAD_RAW(source, offset + x * source_PIXEL_STRIDE)
                         : (RAW(source))0;
    })
  })
}

// Transform the result of `load_input_rows`, and store the row's four points.
INLINE void transform_input_rows(RAW(source) values[2][4], uint point_row,
                                 __local operand_t* points) {
  const operand_t plus = MAKE_OPERAND(1.0f), minus = MAKE_OPERAND(-1.0f);
  const operand_t sign = point_row == 1 ? plus : minus;
  operand_t d[4];
  REPEAT(x, 4, {
    d[x] = MULTIPLY_ADD(sign, TO_OPERAND(source, values[1][x]), TO_OPERAND(source, values[0][x]));
  })
  points[0 * INPUT_QUADS] = MULTIPLY_ADD(minus, d[2], d[0]);
  points[1 * INPUT_QUADS] = MULTIPLY_ADD(plus, d[2], d[1]);
  points[2 * INPUT_QUADS] = MULTIPLY_ADD(minus, d[1], d[2]);
  points[3 * INPUT_QUADS] = MULTIPLY_ADD(minus, d[3], d[1]);
}

// Transform one quad of a tile's products, and store its pixels. Along each axis, points m become
// the outputs m0 + m1 + m2 and m1 - m2 - m3.
INLINE void transform_products(__local const float4* products, Block block, uint tile,
                               uint filter RESULT_PARAMETERS) {
  float4 rows[4][2], outputs[4];
#define PRODUCT(y, x) products[(4 * y + x) * PRODUCT_QUADS]
  REPEAT(y, 4, {
    rows[y][0] = PRODUCT(y, 0) + PRODUCT(y, 1) + PRODUCT(y, 2);
    rows[y][1] = PRODUCT(y, 1) - PRODUCT(y, 2) - PRODUCT(y, 3);
  })
  REPEAT(x, 2, {
    outputs[x] = rows[0][x] + rows[1][x] + rows[2][x];
    outputs[2 + x] = rows[1][x] - rows[2][x] - rows[3][x];
  })
#if HAS_POOLED  // A tile is a pooling window.
  store_results(outputs, block, 4 * tile, filter RESULT_ARGUMENTS);
#else
  const Pixel origin = get_tile_origin(tile);
  REPEAT(i, 4, {
    const int y = origin.y + i / 2;
    const int x = origin.x + i % 2;
    if (y < target_HEIGHT && x < target_WIDTH)
      store_results(outputs + i, block, (origin.image * target_HEIGHT + y) * target_WIDTH + x,
                    filter RESULT_ARGUMENTS);
  })
#endif
}

CONV_KERNEL(WORK_GROUP_SIZE) void conv_winograd(GEMM_PARAMETERS) {
  __local float4 scratch[LOCAL_BYTES / 16];
  __local operand_t *inputs = (__local operand_t*)scratch, *weights = inputs + 16 * INPUT_QUADS;
  const uint item = get_local_id(0), column = item % ITEMS_N, row = item / ITEMS_N % ITEMS_M,
             point = item / (ITEMS_M * ITEMS_N);
  const Block block = get_block();
  const uint first_tile = block.m_index * BLOCK_M;

  // INPUT_QUADS divides the work-group's size, so a work-item always transforms the same tile.
  const uint slot = item % INPUT_QUADS;
  const Patch patch =
      make_patch(get_tile_origin(min(first_tile + slot / BLOCK_K, (uint)TILE_COUNT - 1)));

  float4 accumulators[ITEM_QUADS][ITEM_PIXELS];
  FOR_EACH_ACCUMULATOR(accumulators[j][i] = 0.0f;)

  FOR_EACH_ITERATION(iteration) {
    const uint first_k_quad = block.first_k_quad + iteration * BLOCK_K;
    // All loads precede their uses, so that their latencies overlap.
    RAW(packed) next_weights[WEIGHT_LOADS];
    RAW(source) next_inputs[INPUT_LOADS][2][4];
    FOR_EACH_LOAD(WEIGHT_LOADS, 16 * WEIGHT_QUADS, {
      const uint k = index / WEIGHT_QUADS * PADDED_CHANNELS + first_k_quad * 4 +
                     index % WEIGHT_QUADS / BLOCK_N_QUADS;
      const uint filter = block.first_filter + index % BLOCK_N_QUADS * 4;
      next_weights[i] = LOAD_RAW(packed, k * PACKED_COLUMNS + filter);
    })
    FOR_EACH_LOAD(INPUT_LOADS, 4 * INPUT_QUADS, {
      const uint k_quad = first_k_quad + slot % BLOCK_K;
      load_input_rows(next_inputs[i], source, patch, k_quad, index / INPUT_QUADS);
    })
    FOR_EACH_LOAD(WEIGHT_LOADS, 16 * WEIGHT_QUADS,
                  weights[index] = TO_OPERAND(packed, next_weights[i]);)
    FOR_EACH_LOAD(INPUT_LOADS, 4 * INPUT_QUADS, {
      const uint point_row = index / INPUT_QUADS;
      transform_input_rows(next_inputs[i], point_row, inputs + 4 * point_row * INPUT_QUADS + slot);
    })
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_block(accumulators, inputs + point * INPUT_QUADS + row * BLOCK_K, 1, ITEMS_M * BLOCK_K,
                   weights + point * WEIGHT_QUADS + column);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  REPEAT(j, ITEM_QUADS, {
    if (j > 0) barrier(CLK_LOCAL_MEM_FENCE);
    REPEAT(i, ITEM_PIXELS,
           scratch[point * PRODUCT_QUADS + (i * ITEMS_M + row) * ITEMS_N + column] =
               accumulators[j][i];)
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < PRODUCT_QUADS)
      transform_products(scratch + item, block, first_tile + item / ITEMS_N,
                         block.first_filter + (j * ITEMS_N + column) * 4 RESULT_ARGUMENTS);
  })
}
