// The convolution epilogue on a CPU: one vector of channels at a time, with prefetching or
// streaming stores.
//
// Defines, besides those of conv/epilogue.cl:
//   TILE_N           vectors of filters in a register tile
//   PREFETCH_TARGET  prefetch the outputs and the residual
//   STREAM_STORES    bypass the cache when storing
//   ROW_PIXELS       optional: the length of a row for `apply_row_epilogue`

// Non-temporal stores of a result that exceeds the cache save reading its cache lines first.
#if STREAM_STORES && defined(__has_builtin)
#if __has_builtin(__builtin_nontemporal_store)
#define store_float16(p, value) __builtin_nontemporal_store(value, (__global float16*)(p))
#endif
#endif

#define WIDTH VECTOR_SIZE
#include "conv/epilogue.cl"

// Prefetch what `apply_epilogue` accesses for TILE_N vectors of one pixel.
INLINE void prefetch_epilogue(int image, int y, int x, int channel EPILOGUE_PARAMETERS) {
#if PREFETCH_TARGET && KEEP_TARGET && !STREAM_STORES
  PREFETCH_PIXEL(FOR_WRITING, target, INDEX(target, image, y, x) + channel, 0, 0, TILE_N)
#endif
#if PREFETCH_TARGET && HAS_RESIDUAL
  PREFETCH_PIXEL(FOR_READING, residual, INDEX(residual, image, y, x) + channel, 0, 0, TILE_N)
#endif
#if PREFETCH_TARGET && HAS_POOLED
  if ((y | x) % 2 == 0)
    PREFETCH_PIXEL(FOR_WRITING, pooled, INDEX(pooled, image, y / 2, x / 2) + channel, 0, 0, TILE_N)
#endif
}

#ifdef ROW_PIXELS
// Apply the epilogue to the pixels of a row that are inside the target. With pooling, rows arrive
// in order from an even one, and `upper_row` carries the maxima from one call to the next.
INLINE void apply_row_epilogue(floatv* row, floatv* upper_row, int image, int y, int left,
                               int channel EPILOGUE_PARAMETERS) {
#define IS_IN_BOUNDS(x) (x <= (target_WIDTH - 1) % ROW_PIXELS || left + x < target_WIDTH)
#define EPILOGUE(value, x) apply_epilogue(value, image, y, left + x, channel EPILOGUE_ARGUMENTS)
#define PIXEL_EPILOGUE(x) \
  if (IS_IN_BOUNDS(x)) row[x] = EPILOGUE(row[x], x)
  if (!POOL_FIRST) {
    REPEAT(ROW_PIXELS, PIXEL_EPILOGUE)
  }
#if HAS_POOLED
#define POOL_PAIR(i) \
  const floatv pair = pool_max(row[2 * i], row[2 * i + 1]); \
  if (y % 2 && IS_IN_BOUNDS(2 * i)) { \
    const floatv maximum = pool_max(upper_row[i], pair); \
    STORE_POOLED(POOL_FIRST ? EPILOGUE(maximum, 2 * i) : maximum, image, y, left + 2 * i, \
                 channel); \
  } \
  upper_row[i] = pair
  REPEAT(ROW_PIXELS / 2, POOL_PAIR)
#endif
}
#endif
