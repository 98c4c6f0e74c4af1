// The weight gradient with matrix instructions, on half tensors. See gpu_common.cl for M, N and K.
// Both operands are stored pixel by pixel, so both are loaded transposed. Copies fill a ring of
// stages in local memory.
//
// Layout: a stage is [pixel][chunk] of the source, then the same of the output gradient. A chunk is
// 8 halves, or 16 bytes.
//
// Defines, besides those of gpu_common.cl and matrix/interface.cl:
//   WARP_TILES_M, WARP_TILES_N  a warp's accumulators, in tiles of MMA_M x 2 MMA_N
//   WARPS_M, WARPS_N            warps in a work-group
//   STAGE_COUNT                 the length of the ring
//   LOAD_PASS_COUNT             pixels of a stage that each work-item helps to load
//   CACHE_SOURCE                keep the source in the first-level cache, since several taps read
//                               it
#include "conv/weight_gradient/gpu_common.cl"

#define CHUNK_HALVES 8
#define TILE_WIDTH (2 * MMA_N)
#define CHUNKS_M (BLOCK_M / CHUNK_HALVES)
#define CHUNKS_N (BLOCK_N / CHUNK_HALVES)
#include "conv/weight_gradient/gpu_matrix_fragments.cl"

#define GRADIENTS_OFFSET (BLOCK_K * PITCH(CHUNKS_M))
#define STAGE_SIZE (GRADIENTS_OFFSET + BLOCK_K * PITCH(CHUNKS_N))

#define LOADERS_PER_PIXEL (WORK_GROUP_SIZE * LOAD_PASS_COUNT / BLOCK_K)
#define M_LOAD_COUNT CEIL_DIV(CHUNKS_M, LOADERS_PER_PIXEL)
#define N_LOAD_COUNT CEIL_DIV(CHUNKS_N, LOADERS_PER_PIXEL)
#define PASS_COPIES (M_LOAD_COUNT + N_LOAD_COUNT)
#define IS_NHWC4 (TAP_CHANNELS == 4)  // a chunk is then two taps

INLINE uint2 load_nhwc4_pixel(INPUT_TENSOR(source), Pixel pixel, Tap tap) {
  return is_tap_in_bounds(pixel, tap)
             ? *(__global const uint2*)(source + pixel.source_index + tap.offset)
             : (uint2)0;
}

INLINE void load_stage(INPUT_TENSOR(source), INPUT_TENSOR(output_gradient), __local uint4* stage,
                       int first_pixel, int first_row, int first_filter COPIES_PARAMETER) {
  const uint column = (uint)get_local_id(0) % LOADERS_PER_PIXEL;
  UNROLL for (int pass = 0; pass < LOAD_PASS_COUNT; pass++) {
    const int block_pixel =
        (uint)get_local_id(0) / LOADERS_PER_PIXEL + pass * (BLOCK_K / LOAD_PASS_COUNT);
    const Pixel pixel = get_pixel(first_pixel + block_pixel);
    UNROLL for (int i = 0; i < M_LOAD_COUNT; i++) {
      const int chunk = column + i * LOADERS_PER_PIXEL;
      if (CHUNKS_M % LOADERS_PER_PIXEL && chunk >= CHUNKS_M) continue;
      const Tap tap = get_tap(first_row + CHUNK_HALVES * chunk);
      __local uint4* to = stage + CHUNK_INDEX(CHUNKS_M, block_pixel, chunk);
#if IS_NHWC4
      const Tap next = get_tap(first_row + CHUNK_HALVES * chunk + 4);
      *to = (uint4)(load_nhwc4_pixel(source, pixel, tap), load_nhwc4_pixel(source, pixel, next));
#else
      const bool in_bounds = is_tap_in_bounds(pixel, tap);
      __global const half* from = source + (in_bounds ? pixel.source_index + tap.offset : 0);
      if (CACHE_SOURCE) COPY_ASYNC_REUSED(pass * PASS_COPIES + i, to, from, in_bounds);
      else COPY_ASYNC(pass * PASS_COPIES + i, to, from, in_bounds);
#endif
    }
    UNROLL for (int i = 0; i < N_LOAD_COUNT; i++) {
      const int chunk = column + i * LOADERS_PER_PIXEL,
                filter = first_filter + CHUNK_HALVES * chunk;
      if (CHUNKS_N % LOADERS_PER_PIXEL && chunk >= CHUNKS_N) continue;
      const bool in_bounds =
          pixel.in_bounds && (PADDED_FILTER_COUNT % BLOCK_N == 0 || filter < PADDED_FILTER_COUNT);
      COPY_ASYNC(pass * PASS_COPIES + M_LOAD_COUNT + i,
                 stage + GRADIENTS_OFFSET + CHUNK_INDEX(CHUNKS_N, block_pixel, chunk),
                 output_gradient + (in_bounds ? pixel.gradient_index + filter : 0), in_bounds);
    }
  }
}

MATRIX_KERNEL_ATTRIBUTES GRADIENT_KERNEL(weight_gradient_matrix) {
  MATRIX_SETUP(WORK_GROUP_SIZE / SUBGROUP_SIZE);
  __local uint4 stages[STAGE_COUNT * STAGE_SIZE];
  DECLARE_BLOCK_COORDINATES;
  const int first_tile_m = WARP_ID / WARPS_N * WARP_TILES_M,
            first_tile_n = WARP_ID % WARPS_N * WARP_TILES_N;

  c_fragment_t accumulators[WARP_TILES_M][2 * WARP_TILES_N];
  UNROLL for (int i = 0; i < WARP_TILES_M; i++)
    UNROLL for (int j = 0; j < 2 * WARP_TILES_N; j++) accumulators[i][j] = 0.0f;

  DECLARE_COPIES(LOAD_PASS_COUNT * PASS_COPIES);
  UNROLL for (int step = 0; step < STAGE_COUNT - 1; step++) {
    if (step < STEPS_PER_SPLIT)
      load_stage(source, output_gradient, stages + step * STAGE_SIZE, first_pixel + step * BLOCK_K,
                 first_row, first_filter COPIES_ARGUMENT);
    COMMIT_COPIES;
  }
  int read_offset = 0, write_offset = (STAGE_COUNT - 1) * STAGE_SIZE;
  _Pragma("nounroll") for (int step = STAGE_COUNT - 1; step < STEPS_PER_SPLIT + STAGE_COUNT - 1;
                          step++) {
    AWAIT_COPIES(STAGE_COUNT - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    __local const uint4* stage = stages + read_offset;
    UNROLL for (int k = 0; k < BLOCK_K; k += MMA_K) {
      a_fragment_t rows[WARP_TILES_M];
      filter_fragments_t filters[WARP_TILES_N];
      UNROLL for (int i = 0; i < WARP_TILES_M; i++)
        rows[i] = LOAD_ROWS(stage + k * PITCH(CHUNKS_M), first_tile_m + i);
      UNROLL for (int j = 0; j < WARP_TILES_N; j++)
        filters[j] = LOAD_FILTERS(stage + GRADIENTS_OFFSET + k * PITCH(CHUNKS_N), first_tile_n + j);
      if (k == 0) {  // overlaps the latency of the first operands
        if (step < STEPS_PER_SPLIT)
          load_stage(source, output_gradient, stages + write_offset, first_pixel + step * BLOCK_K,
                     first_row, first_filter COPIES_ARGUMENT);
        COMMIT_COPIES;
      }
      UNROLL for (int i = 0; i < WARP_TILES_M; i++)
        UNROLL for (int j = 0; j < WARP_TILES_N; j++) {
          MMA(accumulators[i][2 * j], rows[i], filters[j].lo);
          MMA(accumulators[i][2 * j + 1], rows[i], filters[j].hi);
        }
    }
    write_offset = read_offset;
    read_offset = read_offset == (STAGE_COUNT - 1) * STAGE_SIZE ? 0 : read_offset + STAGE_SIZE;
  }

  UNROLL for (int i = 0; i < WARP_TILES_M; i++)
    STORE_ACCUMULATORS(first_row + MMA_M * (first_tile_m + i),
                       first_filter + TILE_WIDTH * first_tile_n, accumulators[i])
}
