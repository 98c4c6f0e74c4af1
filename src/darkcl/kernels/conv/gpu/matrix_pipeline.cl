// The two software pipelines of matrix.cl. Each defines three macros, which use the kernel's
// variables:
//
//   DECLARE_PIPELINE()
//       Declare the pipeline's variables.
//   PREFETCH_OPERANDS(outer, inner)
//       Start to load the units of iteration outer * UNROLL_FACTOR + inner.
//   RUN_ITERATION(outer, inner, has_next, is_last)
//       Multiply that iteration and, if `has_next`, prefetch the one PREFETCH_DEPTH later.
//
// Layout: with USE_LOCAL_MEMORY, `local_memory` is [split][stage][tile][unit][operand lane], and a
// stage has the pixels' tiles before the weights'.
//
// Defines: those of matrix.cl.

#if USE_LOCAL_MEMORY

// Operands go through a ring of stages. The warps that share operands each copy some of them.
#define STAGE_COUNT (PREFETCH_DEPTH + 1)
#define TILE_UNITS (MMA_N * STEP_UNITS)
#define STAGE_SIZE (WARPS_N * WARP_TILES_N * TILE_UNITS + WARPS_M * WARP_WEIGHT_UNITS)
#define STAGE_OFFSET(outer, inner) \
  ((UNROLL_FACTOR % STAGE_COUNT ? (outer) * UNROLL_FACTOR + (inner) : (inner)) % STAGE_COUNT * \
   STAGE_SIZE)
// A copy is one unit for each lane of a warp.
#define COPIED_TILES (WARP_TILES_N / WARPS_M)
#define TILE_COPIES (TILE_UNITS / SUBGROUP_SIZE)
#define PIXEL_COPIES (COPIED_TILES * TILE_COPIES)
#define WEIGHT_COPIES (WARP_WEIGHT_UNITS / SUBGROUP_SIZE / WARPS_N)

#if TAP_COUNT > 1
#define COPY_PIXELS COPY_ASYNC_REUSED
#else
#define COPY_PIXELS COPY_ASYNC
#endif

#define DECLARE_PIPELINE() \
  __local uint4* local_pixels = local_memory + split * (STAGE_COUNT * STAGE_SIZE) + \
                                warp_n * (WARP_TILES_N * TILE_UNITS) + LANE_ID; \
  __local uint4* local_weights = local_memory + split * (STAGE_COUNT * STAGE_SIZE) + \
                                 WARPS_N * WARP_TILES_N * TILE_UNITS + \
                                 warp_m * WARP_WEIGHT_UNITS + LANE_ID; \
  weights += warp_n * (WEIGHT_COPIES * SUBGROUP_SIZE); \
  DECLARE_COPIES(PIXEL_COPIES + WEIGHT_COPIES); \
  Patch patches[COPIED_TILES]; \
  UNROLL for (int j = 0; j < COPIED_TILES; j++) \
    patches[j] = get_lane_patch(warp_column, warp_m * COPIED_TILES + j)

#define PREFETCH_OPERANDS(outer, inner) { \
    UNROLL for (int j = 0; j < PIXEL_COPIES; j++) { \
      const Patch patch = patches[j / TILE_COPIES]; \
      const Unit unit = \
          get_unit(outer, inner, split, STEP_POSITION(B_PART(LANE_ID), j % TILE_COPIES)); \
      COPY_PIXELS(j, \
                  local_pixels + STAGE_OFFSET(outer, inner) + \
                      (warp_m * PIXEL_COPIES + j) * SUBGROUP_SIZE, \
                  UNIT_ADDRESS(patch, unit), unit.in_bounds & is_tap_valid(patch, unit.tap)); \
    } \
    UNROLL for (int i = 0; i < WEIGHT_COPIES; i++) \
      COPY_ASYNC(PIXEL_COPIES + i, \
                 local_weights + STAGE_OFFSET(outer, inner) + \
                     (warp_n * WEIGHT_COPIES + i) * SUBGROUP_SIZE, \
                 ITERATION_WEIGHTS(outer, inner) + i * SUBGROUP_SIZE, true); \
    COMMIT_COPIES; \
  }

// A lane copies to the position of its LANE_ID, but reads at that of its OPERAND_LANE.
#define READ_OFFSET (OPERAND_LANES < SUBGROUP_SIZE ? OPERAND_LANE - LANE_ID : 0)
#define READ_UNIT(units, outer, inner, index) \
  (units + READ_OFFSET)[STAGE_OFFSET(outer, inner) + (index) * OPERAND_LANES]

// The next copies are issued after the loads from local memory, to overlap their latency.
#define RUN_ITERATION(outer, inner, has_next, is_last) { \
    AWAIT_COPIES(PREFETCH_DEPTH - 1); \
    barrier(CLK_LOCAL_MEM_FENCE); \
    uint4 weight[LANE_WEIGHT_UNITS], pixel[LANE_PIXEL_UNITS]; \
    UNROLL for (int i = 0; i < LANE_WEIGHT_UNITS; i++) \
      weight[i] = READ_UNIT(local_weights, outer, inner, i); \
    UNROLL for (int j = 0; j < LANE_PIXEL_UNITS; j++) \
      pixel[j] = READ_UNIT(local_pixels, outer, inner, j); \
    if (has_next) PREFETCH_OPERANDS(outer, (inner) + PREFETCH_DEPTH) \
    else { COMMIT_COPIES; } \
    MULTIPLY_STEP(weight, pixel, is_last); \
  }

#else

// Each warp loads its own operands into a ring of registers. With no barrier, this suits small
// layers.
#ifdef DEPTHWISE_ACTIVATION
#define LOAD_PIXEL_UNIT(patch, outer, inner, position) \
  compute_depthwise_unit(source, depthwise_weights, depthwise_bias + depthwise_offset, patch, \
                         get_unit(outer, inner, split, position))
#elif IS_NHWC4
#define FIRST_TAP(outer, inner) \
  ((((outer) * UNROLL_FACTOR + (inner)) * SPLIT_K + split) * (2 * STEP_UNITS))
#define LOAD_PIXEL_UNIT(patch, outer, inner, position) \
  (uint4)(load_tap(source, patch, FIRST_TAP(outer, inner) + position), \
          load_tap(source, patch, FIRST_TAP(outer, inner) + position + STEP_UNITS))
#else
#define LOAD_PIXEL_UNIT(patch, outer, inner, position) \
  load_unit(source, patch, get_unit(outer, inner, split, position))
#endif

#define DECLARE_PIPELINE() \
  Patch patches[WARP_TILES_N]; \
  UNROLL for (int j = 0; j < WARP_TILES_N; j++) patches[j] = get_lane_patch(warp_column, j); \
  uint4 weight[PREFETCH_DEPTH][LANE_WEIGHT_UNITS], pixel[PREFETCH_DEPTH][LANE_PIXEL_UNITS]

#define PREFETCH_OPERANDS(outer, inner) { \
    UNROLL for (int i = 0; i < LANE_WEIGHT_UNITS; i++) \
      weight[(inner) % PREFETCH_DEPTH][i] = ITERATION_WEIGHTS(outer, inner)[i * OPERAND_LANES]; \
    UNROLL for (int j = 0; j < LANE_PIXEL_UNITS; j++) \
      pixel[(inner) % PREFETCH_DEPTH][j] = \
          LOAD_PIXEL_UNIT(patches[j / PIXEL_UNITS], outer, inner, \
                          STEP_POSITION(B_PART(OPERAND_LANE), j % PIXEL_UNITS)); \
  }

#define RUN_ITERATION(outer, inner, has_next, is_last) { \
    MULTIPLY_STEP(weight[(inner) % PREFETCH_DEPTH], pixel[(inner) % PREFETCH_DEPTH], is_last); \
    if (has_next) PREFETCH_OPERANDS(outer, (inner) + PREFETCH_DEPTH) \
  }

#endif
