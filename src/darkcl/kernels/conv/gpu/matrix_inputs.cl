// The pixel operand of matrix.cl: which pixels a warp computes, and how a lane loads their units.
//
// Layout: a warp has WARP_TILES_N tiles of MMA_N pixels. With USE_STRIPS the tiles are stacked
// vertically, so that they share their columns and their addresses differ by constants. That needs
// an output that strips divide evenly; otherwise the tiles are ranges of pixel indices.
// `warp_column` is a warp's index along N in the whole launch.
//
// Defines: those of matrix.cl.

#define USE_STRIPS \
  (target_WIDTH % MMA_N == 0 && target_HEIGHT % WARP_TILES_N == 0 && \
   (!HAS_POOLED || WINDOW_TILES == 2))
#define WINDOW_TILES (4 / C_COLUMNS)
#define WARP_PIXELS (MMA_N * WARP_TILES_N)
#define UNITS_PER_TAP CEIL_DIV(GROUP_CHANNELS, UNIT_CHANNELS)
#define IS_NHWC4 (source_PIXEL_STRIDE == 4)  // a unit is then two taps, STEP_UNITS apart

// With pooling, a lane's columns in WINDOW_TILES adjacent tiles form one window.
INLINE uint get_pixel_index(uint warp_column, uint tile, uint column) {
  return warp_column * WARP_PIXELS +
         (HAS_POOLED ? tile / WINDOW_TILES * (WINDOW_TILES * MMA_N) + column / C_COLUMNS * 4 +
                           tile % WINDOW_TILES * C_COLUMNS + column % C_COLUMNS
                     : tile * MMA_N + column);
}

INLINE Pixel get_strip_pixel(uint warp_column, int tile, int column) {
  const uint strip_count_x = MAX(target_WIDTH / MMA_N, 1),
             strip_count_y = MAX(target_HEIGHT / WARP_TILES_N, 1);
  const Pixel pixel = {warp_column / (strip_count_x * strip_count_y),
                       (int)(warp_column / strip_count_x % strip_count_y * WARP_TILES_N) + tile,
                       (int)(warp_column % strip_count_x * MMA_N) + column};
  return pixel;
}

// Return the patch whose units this lane loads for one tile. Warps beyond the end repeat the last
// pixels.
INLINE Patch get_lane_patch(uint warp_column, int tile) {
  if (!USE_STRIPS) return get_patch(get_pixel_index(warp_column, tile, B_COLUMN(LANE_ID)));
  return make_patch(get_strip_pixel(min(warp_column, (uint)(PIXEL_COUNT / WARP_PIXELS - 1)), tile,
                                    B_COLUMN(LANE_ID)));
}

INLINE bool is_tap_valid(Patch patch, uint tap) {
  return USE_STRIPS ? is_tap_in_bounds(patch, tap) : is_tap_in_mask(patch, tap);
}

// K is ordered as [chunk of K_CHUNK_UNITS units][tap][unit], so that the taps reuse pixels in
// cache.
typedef struct {
  uint tap, channel;
  bool in_bounds;
} Unit;

// Return the unit at `position` in the step of iteration outer * UNROLL_FACTOR + inner. After
// unrolling, `inner` is a constant.
INLINE Unit get_unit(uint outer, uint inner, uint split, uint position) {
  const uint unit_offset = split * STEP_UNITS + position,
             index = (outer * UNROLL_FACTOR + inner) * STEP_UNITS * SPLIT_K + unit_offset;
  // Typically an iteration is one tap, so that taps and their offsets are constants too.
  const bool is_regular = K_CHUNK_UNITS == STEP_UNITS * SPLIT_K && UNROLL_FACTOR % K_TAP_COUNT == 0;
  const Unit unit = {
      is_regular ? inner % K_TAP_COUNT : index / K_CHUNK_UNITS % K_TAP_COUNT,
      UNIT_CHANNELS *
          (is_regular
               ? (outer * (UNROLL_FACTOR / K_TAP_COUNT) + inner / K_TAP_COUNT) * K_CHUNK_UNITS +
                     unit_offset
               : index / (K_CHUNK_UNITS * K_TAP_COUNT) * K_CHUNK_UNITS + index % K_CHUNK_UNITS),
      STEP_UNITS * K_STEP_COUNT == K_TAP_COUNT * UNITS_PER_TAP ||
          index < K_TAP_COUNT * UNITS_PER_TAP};
  return unit;
}

#define UNIT_ADDRESS(patch, unit) \
  (source + ((patch).offset + (int)(unit).channel) + get_tap_offset((unit).tap))

INLINE uint4 load_unit(INPUT_TENSOR(source), Patch patch, Unit unit) {
  return unit.in_bounds & is_tap_valid(patch, unit.tap)
             ? *(__global const uint4*)UNIT_ADDRESS(patch, unit)
             : (uint4)0;
}

INLINE uint2 load_tap(INPUT_TENSOR(source), Patch patch, uint tap) {
  const bool in_bounds = (tap < TAP_COUNT) & is_tap_valid(patch, tap);
  return in_bounds ? *(__global const uint2*)(source + (patch.offset + get_tap_offset(tap)))
                   : (uint2)0;
}

#ifdef DEPTHWISE_ACTIVATION
// Compute a unit of a fused depthwise layer's result, instead of loading it.
INLINE uint4 compute_depthwise_unit(INPUT_TENSOR(source), __global const half* restrict weights,
                                    __global const float* restrict bias, Patch patch, Unit unit) {
  if (!unit.in_bounds) return (uint4)0;
  float8 accumulators = load_float8(bias + unit.channel);
  UNROLL for (unit.tap = 0; unit.tap < TAP_COUNT; unit.tap++)
    accumulators += unpack8(load_unit(source, patch, unit)) *
                    load_half8(weights + unit.tap * PACKED_COLUMNS + unit.channel);
  return pack8(ACTIVATE(DEPTHWISE_ACTIVATION, accumulators));
}
#endif
