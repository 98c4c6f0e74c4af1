// Winograd convolution with the input and output transforms fused, blocked so that a task's data
// stays in its core's cache.
// For each K block, a task transforms its input tiles, and then accumulates one matrix product per
// point. After the last K block it transforms the products to outputs and applies the epilogue.
// winograd_layout.cl defines M, N and K, and the blocking.
//
// Layout: see winograd_layout.cl for the inputs, winograd_pack.cl for the weights and
// winograd_output.cl for the products.
//
// Work division: a task is one M block by N_BLOCKS_PER_TASK N blocks.
//
// Defines, besides those of winograd_layout.cl and epilogue.cl:
//   TILE_N, BLOCK_N, N_BLOCKS_PER_TASK
//                               the blocking of N
//   DEFER_X_TRANSFORM           weights are stored transformed along Y only, and X is applied on
//                               use
//   PRECOMPUTE_INPUT_TRANSFORM  winograd_inputs.cl has transformed the inputs for all tasks
//   PANEL_COUNT, PANEL_INDICES  distinct panels of weights, and the one that each step uses
//   PREFETCH_WEIGHTS, PREFETCH_SOURCE
//                               whether these are too large to stay in cache
#include "conv/cpu/winograd_layout.cl"
#include "conv/cpu/winograd_gemm.cl"
#include "conv/cpu/winograd_output.cl"

// At stride 2, many points share a panel. The list ends with PANEL_COUNT: the next K block.
__constant int panel_indices[] = PANEL_INDICES;

// Vectors by which prefetching runs ahead, so that the start of a panel has arrived too.
#define PREFETCH_DISTANCE 64

// The stages of `winograd`, in order. They are macros that use its variables.

// Stage 1: make `inputs` hold the transformed inputs of this K block.
#if PRECOMPUTE_INPUT_TRANSFORM
#define TRANSFORM_INPUTS() \
  __global const floatv* inputs = \
      precomputed_inputs + \
      (size_t)(m_block * K_BLOCK_COUNT + k_block) * POINT_COUNT * INPUT_POINT_STRIDE
#else
// With a single K block, the inputs remain valid for all of the task's N blocks.
#define TRANSFORM_INPUTS() \
  const bool has_new_inputs = K_BLOCK_COUNT > 1 || n_block == first_n_block; \
  NO_UNROLL for (int m_tile = 0; has_new_inputs && m_tile < m_tile_count; m_tile++) \
    transform_m_tile(source SCALE_ARGUMENTS, FIRST_M_TILE(m_block) + m_tile, k_block, \
                     inputs + m_tile * M_TILE_STRIDE, INPUT_POINT_STRIDE)
#endif

// Stage 2: find what to prefetch. That is the next K block, or else the next M block's first.
#define LOCATE_PREFETCHES() \
  const bool prefetches_source = \
      !PRECOMPUTE_INPUT_TRANSFORM && \
      (k_block + 1 < K_BLOCK_COUNT || \
       (M_BLOCK_COUNT > 1 && n_block == first_n_block + N_BLOCKS_PER_TASK - 1)); \
  if (PREFETCH_SOURCE || PREFETCH_TARGET) \
    NO_UNROLL for (int i = 0, skip = k_block + 1 < K_BLOCK_COUNT ? 0 : m_tile_count * TILE_M; \
                   i < m_tile_count * TILE_M; i++) \
      tile_indices[i] = get_tile_indices(first_tile + i, first_tile + i + skip, \
                                         (k_block + 1) % K_BLOCK_COUNT)

// Stage 3: multiply one register tile. REPEAT makes `panel_point` a constant in each call.
#define MULTIPLY(i) multiply_tile(in, panel, cached_weights, i, out, k_block == 0, next_weights)
#define MULTIPLY_IF_CURRENT(i) if (panel_point == i) MULTIPLY(i)
#define MULTIPLY_REGISTER_TILE() { \
    prefetch_pixels(source, tile_indices + m_tile * TILE_M, point, \
                    (n_block * BLOCK_N + n_tile) * TILE_N * VECTOR_SIZE, \
                    prefetches_source && n_tile == BLOCK_N - 1, \
                    k_block == K_BLOCK_COUNT - 1 EPILOGUE_ARGUMENTS); \
    INPUT_SPACE const floatv* in = inputs + point * INPUT_POINT_STRIDE + m_tile * M_TILE_STRIDE; \
    floatv* out = \
        products + point * PRODUCT_POINT_STRIDE + (n_tile * BLOCK_M + m_tile) * TILE_M * TILE_N; \
    __global const char* next_weights = \
        (__global const char*)(next_panel + PREFETCH_DISTANCE) + \
        (panel_point * BLOCK_M + m_tile) * BLOCK_K_WORDS * WEIGHT_PREFETCH_BYTES; \
    if (DEFER_X_TRANSFORM && BLOCK_M > 1 && m_tile > 0) MULTIPLY(USE_CACHED_WEIGHTS); \
    else { REPEAT(POINTS_PER_PANEL, MULTIPLY_IF_CURRENT) } \
  }

// Stage 3 for every point and register tile that uses one panel of weights.
#define MULTIPLY_PANEL() { \
    __global const floatv* panel = \
        weights + (panel_indices[step] * BLOCK_N + n_tile) * PANEL_SIZE; \
    __global const floatv* next_panel = \
        n_tile + 1 < BLOCK_N ? panel + PANEL_SIZE \
                             : weights + panel_indices[step + 1] * BLOCK_N * PANEL_SIZE; \
    NO_UNROLL for (int panel_point = 0, point = step * POINTS_PER_PANEL; \
                   panel_point < POINTS_PER_PANEL; panel_point++, point++) \
      NO_UNROLL for (int m_tile = 0; m_tile < m_tile_count; m_tile++) \
        MULTIPLY_REGISTER_TILE() \
  }

// Stage 4: transform the products of this N block to outputs, and apply the epilogue.
#define TRANSFORM_OUTPUTS() \
  NO_UNROLL for (int i = 0; i < tile_count; i++) { \
    DECLARE_TILE_COORDINATES(target, first_tile + i); \
    NO_UNROLL for (uint vector = 0; vector < BLOCK_N * TILE_N; vector++) { \
      const int channel = (n_block * BLOCK_N * TILE_N + vector) * VECTOR_SIZE; \
      if (VECTOR_COUNT(target) % TILE_N && channel >= PADDED_FILTER_COUNT) break; \
      transform_output_tile( \
          products + (vector / TILE_N * TILES_PER_TASK + i) * TILE_N + vector % TILE_N, \
          image, top, left, channel EPILOGUE_ARGUMENTS); \
    } \
  }

CPU_KERNEL void winograd(INPUT_TENSOR(source), __global const floatv* restrict weights
                         SCALE_PARAMETERS
#if PRECOMPUTE_INPUT_TRANSFORM
                         , __global const floatv* precomputed_inputs
#endif
                         EPILOGUE_PARAMETERS) {
  const int m_block = get_global_id(0) % M_BLOCK_COUNT,
            first_n_block = get_global_id(0) / M_BLOCK_COUNT * N_BLOCKS_PER_TASK;
  const int first_tile = FIRST_M_TILE(m_block) * TILE_M,
            m_tile_count = FIRST_M_TILE(m_block + 1) - FIRST_M_TILE(m_block);
  const int tile_count = min(m_tile_count * TILE_M, TILE_COUNT(target) - first_tile);
#if !PRECOMPUTE_INPUT_TRANSFORM
  floatv inputs[POINT_COUNT * INPUT_POINT_STRIDE];
#endif
  floatv products[POINT_COUNT * PRODUCT_POINT_STRIDE], cached_weights[BLOCK_K_WORDS * TILE_N];
  TileIndices tile_indices[TILES_PER_TASK];

  // Skip to the channels of this task's group partition, and to its weights.
  if (GROUP_PARTITION_COUNT > 1)
    source += first_n_block * BLOCK_N * TILE_N / (VECTOR_COUNT(target) / GROUP_PARTITION_COUNT) *
              K_BLOCK_COUNT * BLOCK_K_CHANNELS;
  weights += (size_t)first_n_block * K_BLOCK_COUNT * PANEL_COUNT * BLOCK_N * PANEL_SIZE;

  NO_UNROLL for (int n_block = first_n_block; n_block < first_n_block + N_BLOCKS_PER_TASK;
                 n_block++) {
    NO_UNROLL for (int k_block = 0; k_block < K_BLOCK_COUNT;
                   k_block++, weights += PANEL_COUNT * BLOCK_N * PANEL_SIZE) {
      TRANSFORM_INPUTS();
      LOCATE_PREFETCHES();
      NO_UNROLL for (int step = 0; step < POINT_COUNT / POINTS_PER_PANEL; step++)
        NO_UNROLL for (int n_tile = 0; n_tile < BLOCK_N; n_tile++) MULTIPLY_PANEL()
    }
    TRANSFORM_OUTPUTS()
  }
}
