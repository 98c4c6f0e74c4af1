// The last stage of matrix.cl. STORE_RESULTS() reduces a split K, applies the epilogue and stores
// the results. It uses the kernel's variables.
//
// Layout: a lane has consecutive filters of each of its pixels, C_ROWS in each tile. It stores them
// as FILTER_VECTOR_COUNT vectors of WIDTH. For a split K, `local_memory` is
// [split][warp][pixel of the chunk][lane], for one vector.
//
// Defines: those of matrix.cl.

#define LANE_PIXELS (C_COLUMNS * WARP_TILES_N)
#define VECTOR_TILES (WIDTH / C_ROWS)
#define FILTER_VECTOR_COUNT (WARP_TILES_M / VECTOR_TILES)
#define STORED_FILTER_COUNT (GROUP_COUNT > 1 ? GROUP_FILTERS : PADDED_FILTER_COUNT)
#define HAS_VECTOR(vector) (filter + (vector) * WIDTH < STORED_FILTER_COUNT)
#define VECTOR_BIASES(vector) ((vector) ? BIAS(channel + (vector) * WIDTH) : biases)

// Gather one vector of this lane's pixel `index` from the accumulators of its tiles along M.
INLINE accumulator_t gather_pixel(c_fragment_t accumulators[WARP_TILES_M][WARP_TILES_N], int vector,
                                  int index) {
#define TILE_FILTERS(i) \
  GET_C_COLUMN(accumulators[vector * VECTOR_TILES + i][index / C_COLUMNS], index % C_COLUMNS)
#if VECTOR_TILES == 1
  return TILE_FILTERS(0);
#elif VECTOR_TILES == 2
  return (accumulator_t)(TILE_FILTERS(0), TILE_FILTERS(1));
#else
  return (accumulator_t)(TILE_FILTERS(0), TILE_FILTERS(1), TILE_FILTERS(2), TILE_FILTERS(3));
#endif
}

// Store the window that starts at this lane's pixel `index`. A full tile needs no bounds check.
INLINE void store_lane_window(const accumulator_t values[WINDOW_PIXELS], accumulator_t biases,
                              uint warp_column, int index, bool is_full_tile,
                              int channel EPILOGUE_PARAMETERS) {
  const int tile = index / C_COLUMNS, column = C_FIRST_COLUMN(LANE_ID) + index % C_COLUMNS;
  const uint pixel_index = get_pixel_index(warp_column, tile, column);
  if (is_full_tile || (!USE_STRIPS && pixel_index < PIXEL_COUNT))
    apply_window_epilogue(
        values, biases,
        USE_STRIPS ? get_strip_pixel(warp_column, tile, column) : get_output_pixel(pixel_index),
        channel EPILOGUE_ARGUMENTS);
}

#if SPLIT_K == 1

#define STORE_ALL_PIXELS(vector, is_full_tile) \
  UNROLL for (int index = 0; index < LANE_PIXELS; index += WINDOW_PIXELS) { \
    UNROLL for (int i = 0; i < WINDOW_PIXELS; i++) \
      values[i] = gather_pixel(accumulators, vector, index + i); \
    store_lane_window(values, vector_biases, warp_column, index, is_full_tile, \
                      channel + vector * WIDTH EPILOGUE_ARGUMENTS); \
  }

// A separate copy for full tiles has no branches, so that the loads of a residual overlap.
#define STORE_RESULTS() \
  UNROLL for (int vector = 0; vector < FILTER_VECTOR_COUNT; vector++) { \
    if (!HAS_VECTOR(vector)) return; \
    const accumulator_t vector_biases = VECTOR_BIASES(vector); \
    if (is_full_tile && (USE_STRIPS || HAS_RESIDUAL)) STORE_ALL_PIXELS(vector, true) \
    else STORE_ALL_PIXELS(vector, false) \
  }

#else

#define PARTIAL_SUM(split, index) \
  ((__local accumulator_t*)local_memory) \
      [(((split) * WARPS_MN + WARP_ID % WARPS_MN) * REDUCE_CHUNK + (index)) * SUBGROUP_SIZE + \
       LANE_ID]

// Each warp writes its accumulators to local memory, REDUCE_CHUNK pixels per lane at a time.
// After a barrier, the warps divide the chunk's windows, sum them and apply the epilogue.
#define STORE_RESULTS() \
  UNROLL for (int vector = 0; vector < FILTER_VECTOR_COUNT; vector++) \
    UNROLL for (int first = 0; first < LANE_PIXELS; first += REDUCE_CHUNK) { \
      if (USE_LOCAL_MEMORY || vector || first) barrier(CLK_LOCAL_MEM_FENCE); \
      UNROLL for (int index = 0; index < REDUCE_CHUNK; index++) \
        PARTIAL_SUM(split, index) = gather_pixel(accumulators, vector, first + index); \
      barrier(CLK_LOCAL_MEM_FENCE); \
      for (int index = split * WINDOW_PIXELS; index < REDUCE_CHUNK && HAS_VECTOR(vector); \
           index += SPLIT_K * WINDOW_PIXELS) { \
        UNROLL for (int i = 0; i < WINDOW_PIXELS; i++) { \
          values[i] = PARTIAL_SUM(0, index + i); \
          UNROLL for (int other = 1; other < SPLIT_K; other++) \
            values[i] += PARTIAL_SUM(other, index + i); \
        } \
        store_lane_window(values, VECTOR_BIASES(vector), warp_column, first + index, is_full_tile, \
                          channel + vector * WIDTH EPILOGUE_ARGUMENTS); \
      } \
    }

#endif
