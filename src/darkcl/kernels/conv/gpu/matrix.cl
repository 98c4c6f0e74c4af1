// Convolution with matrix instructions on half tensors, as an implicit matrix product: M = filters,
// N = output pixels, K = taps x input channels.
// The main loop is a software pipeline. In each iteration a warp multiplies one K step
// (matrix_units.cl), and loads the operands of the iteration PREFETCH_DEPTH later.
//
// Layout: the order of K within a step is arbitrary, so weights are packed to match what a lane
// gets from its loads of NHWC data, and nothing is transposed. See matrix_pack.cl for the weights
// and matrix_inputs.cl for the pixels.
//
// Defines, besides those of common.cl and matrix/interface.cl:
//   ENTRY                       the kernel's name
//   WARP_TILES_M, WARP_TILES_N  a warp's accumulators, in tiles of MMA_M x MMA_N
//   WIDTH                       the filters of one pixel that a lane stores at a time
//   WARPS_M, WARPS_N, SPLIT_K   warps of a work-group along M, N and K
//   USE_LOCAL_MEMORY            stage the operands in local memory instead of registers
//   PREFETCH_DEPTH              iterations between a load and its use
//   K_STEP_COUNT, K_TAP_COUNT   steps and taps in K
//   K_CHUNK_UNITS               units for which all taps are multiplied before the next channels
//   UNROLL_FACTOR               iterations in the body of the main loop
//   REDUCE_CHUNK                pixels per lane that a split-K reduction exchanges at a time
//   LOCAL_UNIT_COUNT            the size of local memory
//   DEPTHWISE_ACTIVATION        if defined, a depthwise layer is fused in front. It needs the
//                               defines of `get_chain_defines`, and PACKED_COLUMNS for its weights.
#include "conv/gpu/common.cl"
#include "conv/gpu/matrix_units.cl"
#include "conv/gpu/matrix_inputs.cl"

#define WARPS_MN (WARPS_M * WARPS_N)
#define WARP_COUNT (WARPS_MN * SPLIT_K)
#define M_BLOCK_COUNT CEIL_DIV(GROUP_FILTERS, WARPS_M * WARP_TILES_M * MMA_M)
// The units of one K step, for a lane and for a warp.
#define LANE_WEIGHT_UNITS (WEIGHT_UNITS * WARP_TILES_M)
#define LANE_PIXEL_UNITS (PIXEL_UNITS * WARP_TILES_N)
#define WARP_WEIGHT_UNITS (LANE_WEIGHT_UNITS * OPERAND_LANES)
#define ITERATION_COUNT (K_STEP_COUNT / SPLIT_K)
// In the main loop, every iteration has a later one to prefetch. The tail is fully unrolled.
#define OUTER_COUNT ((ITERATION_COUNT - PREFETCH_DEPTH) / UNROLL_FACTOR)
#define TAIL_COUNT (ITERATION_COUNT - OUTER_COUNT * UNROLL_FACTOR)

// This lane's first weights for iteration outer * UNROLL_FACTOR + inner.
#define ITERATION_WEIGHTS(outer, inner) \
  (weights + ((outer) * UNROLL_FACTOR + (inner)) * (SPLIT_K * WARPS_M * WARP_WEIGHT_UNITS))

// The last step of an NHWC4 source may have no taps left for its second instruction.
#define INSTRUCTION_COUNT(is_last) \
  (IS_NHWC4 && (is_last) && (2 * STEP_UNITS) * K_STEP_COUNT - STEP_UNITS >= TAP_COUNT && \
           SPLIT_K == 1 \
       ? 1 \
       : STEP_INSTRUCTIONS)

// Accumulate the product of one K step's units.
#define MULTIPLY_STEP(weight, pixel, is_last) \
  UNROLL for (int k = 0; k < INSTRUCTION_COUNT(is_last); k++) \
    UNROLL for (int j = 0; j < WARP_TILES_N; j++) \
      UNROLL for (int i = 0; i < WARP_TILES_M; i++) \
        MMA(accumulators[i][j], GET_FRAGMENT(A_WORDS, weight, i, k), \
            GET_FRAGMENT(B_WORDS, pixel, j, k))

// The stages of the kernel are macros that use its variables.
#include "conv/gpu/matrix_pipeline.cl"
#include "conv/gpu/matrix_epilogue.cl"

MATRIX_KERNEL_ATTRIBUTES CONV_KERNEL(SUBGROUP_SIZE * WARP_COUNT)
void ENTRY(INPUT_TENSOR(source), __global const uint4* restrict weights
#ifdef DEPTHWISE_ACTIVATION
           , __global const half* restrict depthwise_weights,
           __global const float* restrict depthwise_bias, const int depthwise_offset
#endif
           EPILOGUE_PARAMETERS) {
  MATRIX_SETUP(WARP_COUNT);
#if LOCAL_UNIT_COUNT
  __local uint4 local_memory[LOCAL_UNIT_COUNT] __attribute__((aligned(32)));
#endif

  // This warp's position in the work-group, and the work-group's in the launch.
  const int warp_m = WARP_ID % WARPS_M, warp_n = WARP_ID / WARPS_M % WARPS_N;
  const int split = SPLIT_K > 1 ? WARP_ID / WARPS_MN : 0;
  const uint block = get_group_id(0), m_block = block % (M_BLOCK_COUNT * GROUP_COUNT);
  const uint group = m_block / M_BLOCK_COUNT,
             warp_column = block / (M_BLOCK_COUNT * GROUP_COUNT) * WARPS_N + warp_n;
  source += group * GROUP_CHANNELS;
  weights += ((m_block * K_STEP_COUNT + split) * WARPS_M + warp_m) * WARP_WEIGHT_UNITS +
             (USE_LOCAL_MEMORY ? LANE_ID : OPERAND_LANE);

  // This lane's filters. The first biases are loaded early, to hide their latency.
  const int filter = (m_block % M_BLOCK_COUNT * WARPS_M + warp_m) * WARP_TILES_M * MMA_M +
                     C_FIRST_ROW(LANE_ID) * WARP_TILES_M;
  const int channel = group * GROUP_FILTERS + filter;
  const accumulator_t biases = BIAS(HAS_VECTOR(0) ? channel : 0);

  c_fragment_t accumulators[WARP_TILES_M][WARP_TILES_N];
  UNROLL for (int i = 0; i < WARP_TILES_M; i++)
    UNROLL for (int j = 0; j < WARP_TILES_N; j++) accumulators[i][j] = 0.0f;

  DECLARE_PIPELINE();
  UNROLL for (int inner = 0; inner < PREFETCH_DEPTH; inner++) PREFETCH_OPERANDS(0, inner)
  _Pragma("nounroll") for (int outer = 0; outer < OUTER_COUNT; outer++)
    UNROLL for (int inner = 0; inner < UNROLL_FACTOR; inner++)
      RUN_ITERATION(outer, inner, true, false)
  UNROLL for (int inner = 0; inner < TAIL_COUNT; inner++)
    RUN_ITERATION(OUTER_COUNT, inner, inner + PREFETCH_DEPTH < TAIL_COUNT, inner == TAIL_COUNT - 1)

  accumulator_t values[WINDOW_PIXELS];
  const bool is_full_tile = PIXEL_COUNT % (WARP_PIXELS * WARPS_N) == 0 ||
                            (warp_column + 1) * WARP_PIXELS <= PIXEL_COUNT;
  STORE_RESULTS()
}
