// The weight gradient on any GPU with local memory. See gpu_common.cl for M, N and K.
// Each work-item accumulates 4 x 4 blocks, and loads the next step's pixels into registers
// meanwhile. A quad is four values.
//
// Layout: local memory holds one step of both operands, as [pixel][quad].
//
// Defines, besides those of gpu_common.cl:
//   ITEM_QUADS_M, ITEM_QUADS_N  a work-item's accumulators, in quads
//   M_LOAD_COUNT, N_LOAD_COUNT  quads that a work-item loads per step
#include "conv/weight_gradient/gpu_common.cl"
#include "include/repeat.cl"

#define ITEMS_M (BLOCK_M / 4 / ITEM_QUADS_M)
#define ITEMS_N (BLOCK_N / 4 / ITEM_QUADS_N)
#define LOADERS_PER_PIXEL (WORK_GROUP_SIZE / BLOCK_K)
#define FOR_EACH_QUAD_PAIR(statement) REPEAT(i, ITEM_QUADS_M, REPEAT(j, ITEM_QUADS_N, statement))

GRADIENT_KERNEL(weight_gradient_tiled) {
  __local float4 rows[BLOCK_K][M_LOAD_COUNT * LOADERS_PER_PIXEL],
      filters[BLOCK_K][N_LOAD_COUNT * LOADERS_PER_PIXEL];
  DECLARE_BLOCK_COORDINATES;
  const uint item = get_local_id(0), block_pixel = item / LOADERS_PER_PIXEL,
             column = item % LOADERS_PER_PIXEL;
  const int row_quad = item / ITEMS_N, filter_quad = item % ITEMS_N;

  float4 accumulators[ITEM_QUADS_M][4][ITEM_QUADS_N];
  FOR_EACH_QUAD_PAIR(REPEAT(c, 4, accumulators[i][c][j] = 0.0f;))

  for (int step = 0; step <= STEPS_PER_SPLIT; step++) {
    Pixel pixel = get_pixel(first_pixel + step * BLOCK_K + block_pixel);
    pixel.in_bounds &= step < STEPS_PER_SPLIT;
    float4 next_rows[M_LOAD_COUNT], next_filters[N_LOAD_COUNT];
    REPEAT(i, M_LOAD_COUNT, {
      const int row = first_row + 4 * (column + i * LOADERS_PER_PIXEL);
      const Tap tap = get_tap(row);
      const bool in_bounds = is_tap_in_bounds(pixel, tap) && row < TAP_COUNT * TAP_CHANNELS;
      const int index = pixel.source_index + group * GROUP_CHANNELS + tap.offset;
      next_rows[i] = in_bounds ? LOAD(4, source, index) : (float4)0.0f;
    })
    REPEAT(j, N_LOAD_COUNT, {
      const int filter = first_filter + 4 * (column + j * LOADERS_PER_PIXEL);
      next_filters[j] = pixel.in_bounds && filter < end_filter
                            ? LOAD(4, output_gradient, pixel.gradient_index + filter)
                            : (float4)0.0f;
    })
    if (step > 0)
      UNROLL for (int k = 0; k < BLOCK_K; k++) FOR_EACH_QUAD_PAIR({
        const float4 a = rows[k][row_quad + i * ITEMS_M];
        const float4 b = filters[k][filter_quad + j * ITEMS_N];
        accumulators[i][0][j] += a.x * b;
        accumulators[i][1][j] += a.y * b;
        accumulators[i][2][j] += a.z * b;
        accumulators[i][3][j] += a.w * b;
      })
    barrier(CLK_LOCAL_MEM_FENCE);
    REPEAT(i, M_LOAD_COUNT, rows[block_pixel][column + i * LOADERS_PER_PIXEL] = next_rows[i];)
    REPEAT(j, N_LOAD_COUNT, filters[block_pixel][column + j * LOADERS_PER_PIXEL] = next_filters[j];)
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_EACH_QUAD_PAIR(REPEAT(c, 4, {
    const int row = first_row + 4 * (row_quad + i * ITEMS_M) + c;
    STORE_TILE(4, row, first_filter + 4 * (filter_quad + j * ITEMS_N), accumulators[i][c][j])
  }))
}
