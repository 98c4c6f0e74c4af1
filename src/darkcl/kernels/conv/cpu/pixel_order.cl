// The order of a target's pixels: row-major, or by 2x2 windows if the result is pooled.
//
// Defines: those of epilogue.cl.

#define PIXEL_COUNT (target_BATCH * target_HEIGHT * target_WIDTH)
#define POOL_SIZE (HAS_POOLED ? 2 : 1)
#define WINDOW(p) ((uint)(p) / (POOL_SIZE * POOL_SIZE))
#define IS_ONE_ROW (target_BATCH * target_HEIGHT == 1)  // which saves the divisions
#define IMAGE_OF(p) (int)(IS_ONE_ROW ? 0 : (uint)(p) / (target_HEIGHT * target_WIDTH))
#define Y_OF(p) \
  (int)(WINDOW(p) / (target_WIDTH / POOL_SIZE) % (target_HEIGHT / POOL_SIZE) * POOL_SIZE + \
        (p) / 2 % POOL_SIZE)
#define X_OF(p) \
  (int)(IS_ONE_ROW ? (p) : WINDOW(p) % (target_WIDTH / POOL_SIZE) * POOL_SIZE + (p) % POOL_SIZE)
#define COORDINATES(p) IMAGE_OF(p), Y_OF(p), X_OF(p)

// Apply the epilogue to TILE_N vectors of one pixel, which include their bias. With pooling, pixels
// arrive in order, and `maxima` carries their window from one call to the next.
INLINE void apply_pixel_epilogue(const floatv* results, floatv* maxima, int pixel,
                                 int first_filter EPILOGUE_PARAMETERS) {
  const int image = IMAGE_OF(pixel), y = Y_OF(pixel), x = X_OF(pixel);
  UNROLL for (int j = 0; j < TILE_N; j++) {
    const int channel = first_filter + j * VECTOR_SIZE;
    if (VECTOR_COUNT(target) % TILE_N && channel >= PADDED_FILTER_COUNT) break;
    const floatv value = apply_epilogue(results[j], image, y, x, channel EPILOGUE_ARGUMENTS);
#if HAS_POOLED
    maxima[j] = pixel % 4 ? pool_max(maxima[j], value) : value;
    if (pixel % 4 == 3) STORE_POOLED(maxima[j], image, y, x, channel);
#endif
  }
}

// The bias of vector j of a block. The last block may have more filters than the bias.
#define BLOCK_BIAS(j) BIAS(min(first_filter + j * VECTOR_SIZE, PADDED_FILTER_COUNT - VECTOR_SIZE))
