// The register-tiled matrix product at one point of winograd.cl: TILE_M output tiles by TILE_N
// vectors of filters, over one K block.
//
// Layout: see winograd_layout.cl for the inputs and winograd_pack.cl for the weights.
//
// Defines: those of winograd.cl.

#define TERM_COUNT (DEFER_X_TRANSFORM ? KERNEL_W : 1)  // stored weights per transformed weight
#define POINTS_PER_PANEL (DEFER_X_TRANSFORM ? X_POINTS : 1)
#define PANEL_SIZE ((BLOCK_K_WORDS * TERM_COUNT + IS_INT16) * TILE_N)

// Each iteration of the main loop prefetches a fraction of a later panel, and of a later register
// tile's inputs.
#define WEIGHT_PREFETCH_BYTES \
  (PREFETCH_WEIGHTS \
       ? CEIL_DIV(PANEL_SIZE * VECTOR_SIZE * 4, POINTS_PER_PANEL * BLOCK_M * BLOCK_K_WORDS) \
       : 0)
#define INPUT_PREFETCH_BYTES \
  (PRECOMPUTE_INPUT_TRANSFORM ? CEIL_DIV(M_TILE_STRIDE * VECTOR_SIZE * 4, BLOCK_K_WORDS) : 0)

#if PRECOMPUTE_INPUT_TRANSFORM
#define INPUT_SPACE __global
#else
#define INPUT_SPACE __private
#endif

// With DEFER_X_TRANSFORM, the first register tile of a point applies the X transform for
// `panel_point` and stores the result in `cached_weights`. The others pass USE_CACHED_WEIGHTS.
// For int16 the factors are small integers, so the transform is exact.
#define USE_CACHED_WEIGHTS (-1)
INLINE floatv load_weight(__global const floatv* panel, floatv* cached_weights, int panel_point,
                          long word, int column) {
  const float factor[] = X_TAP_FACTORS;
  if (!DEFER_X_TRANSFORM) return panel[word * TILE_N + column];
  if (panel_point == USE_CACHED_WEIGHTS) return cached_weights[word * TILE_N + column];
  floatv weight = -0.0f;
  short_pairs int16_weight = 0;
  UNROLL for (int term = 0; term < TERM_COUNT; term++) {
    const floatv value = panel[(word * TERM_COUNT + term) * TILE_N + column];
    const float tap_factor = factor[panel_point * TERM_COUNT + term];
    ADD_TERM(weight, tap_factor, value);
    int16_weight += (short)tap_factor * REINTERPRET(short_pairs, value);
  }
  if (IS_INT16) weight = REINTERPRET(floatv, int16_weight);
  if (BLOCK_M > 1) cached_weights[word * TILE_N + column] = weight;
  return weight;
}

// products[TILE_M][TILE_N] (+)= rows[TILE_M][BLOCK_K_WORDS] * panel[BLOCK_K_WORDS][TILE_N]
INLINE void multiply_tile(INPUT_SPACE const floatv* rows, __global const floatv* panel,
                          floatv* cached_weights, int panel_point, floatv* products, bool is_first,
                          __global const char* next_weights) {
  INPUT_SPACE const float* words = (INPUT_SPACE const float*)rows;
  INPUT_SPACE const char* next_inputs = (INPUT_SPACE const char*)(rows + 3 * M_TILE_STRIDE);
#define ZERO(j) (floatv)0.0f
#define INPUT(i, k) words[(i) * ROW_STRIDE + (k)]
#define WEIGHT(k, j) load_weight(panel, cached_weights, panel_point, k, j)
#define PREFETCH_OPERANDS \
  PREFETCH_NEXT(next_weights, WEIGHT_PREFETCH_BYTES) \
  PREFETCH_NEXT(next_inputs, INPUT_PREFETCH_BYTES)
  MULTIPLY_TILE(IS_INT16, TILE_M, TILE_N, BLOCK_K_WORDS, ZERO, INPUT, WEIGHT, PREFETCH_OPERANDS)

  // Load the scales first, because the compiler assumes that `products` may overlap them.
  floatv weight_scales[TILE_N];
  UNROLL for (int j = 0; j < IS_INT16 * TILE_N; j++)
    weight_scales[j] = panel[PANEL_SIZE - TILE_N + j];
#define STORE_PRODUCTS(assign) \
  UNROLL for (int i = 0; i < TILE_M; i++) { \
    const float input_scale = IS_INT16 ? words[SCALE_OFFSET + i] : 1.0f; \
    UNROLL for (int j = 0; j < TILE_N; j++) \
      products[i * TILE_N + j] assign RESULT; \
  }
#if IS_INT16
#define RESULT DEQUANTIZE(sums[i][j], input_scale, weight_scales[j])
#else
#define RESULT sums[i][j]
#endif
  if (is_first) {
    STORE_PRODUCTS(=)
  } else {
    STORE_PRODUCTS(+=)
  }
}
