// How gpu_matrix.cl reads fragments from a stage, and stores its accumulators. K is the pixels, so
// a fragment is the transpose of what a stage holds. Each variant defines three macros:
//
//   LOAD_ROWS(chunks, tile)
//       The a_fragment_t of one tile of M, for the MMA_K pixels at `chunks`.
//   LOAD_FILTERS(chunks, tile)
//       The two b_fragment_t of one tile of N, as .lo and .hi of a filter_fragments_t.
//   STORE_ACCUMULATORS(tile_row, warp_filter, fragments)
//       Store a warp's c_fragment_t for one tile of M, whose first row and filter are given.
//
// Defines: those of gpu_matrix.cl.

#ifdef LOAD_TRANSPOSED

// Eight pixels of one chunk must be in different banks: by an XOR swizzle, or else by an odd pitch.
#define PITCH(chunks) ((chunks) % 8 ? (chunks) | 1 : (chunks))
#define CHUNK_INDEX(chunks, pixel, chunk) \
  ((pixel) * PITCH(chunks) + \
   ((chunks) % 8 ? (chunk) : (chunk) ^ ((pixel) << 2 & 4 | (pixel) >> 1 & 3)))

// Each LOAD_TRANSPOSED takes four 8 x 8 matrices: two along K by two chunks.
typedef uint4 filter_fragments_t;
#define LOAD_ROWS(chunks, tile) \
  LOAD_TRANSPOSED(chunks + CHUNK_INDEX(CHUNKS_M, LANE_ID / 16 * 8 + LANE_ID % 8, \
                                       2 * (tile) + LANE_ID / 8 % 2))
#define LOAD_FILTERS(chunks, tile) \
  LOAD_TRANSPOSED(chunks + CHUNK_INDEX(CHUNKS_N, LANE_ID % 16, 2 * (tile) + LANE_ID / 16))

// These loads keep the vendor's order of the rows, in which a lane's two are MMA_M / 2 apart.
#define STORE_ACCUMULATORS(tile_row, warp_filter, fragments) \
  UNROLL for (int j = 0; j < 2 * WARP_TILES_N; j++) { \
    const int row = tile_row + LANE_ID / 4; \
    const int filter = warp_filter + MMA_N * j + C_FIRST_COLUMN(LANE_ID); \
    STORE_TILE(2, row, filter, fragments[j].lo) \
    STORE_TILE(2, row + (MMA_M / 2), filter, fragments[j].hi) \
  }

#else

// Each lane gathers its own halves. Without a swizzle, their addresses differ by constants.
#define PITCH(chunks) ((chunks) | 1)
#define CHUNK_INDEX(chunks, pixel, chunk) ((pixel) * PITCH(chunks) + (chunk))

#define LOAD_ROWS(chunks, tile) gather_rows((__local const ushort*)(chunks) + (tile) * MMA_M)
INLINE a_fragment_t gather_rows(__local const ushort* halves) {
#define ROW_HALF(i) \
  halves[A_K(OPERAND_LANE, i) * (PITCH(CHUNKS_M) * CHUNK_HALVES) + A_ROW(OPERAND_LANE, i)]
  uint words[A_WORDS];
  UNROLL for (int i = 0; i < A_WORDS; i++)
    words[i] = as_uint((ushort2)(ROW_HALF(2 * i), ROW_HALF(2 * i + 1)));
  return PASTE(vload, A_WORDS)(0, words);
}

// The first fragment has the tile's even filters and the second its odd ones, so that one word of
// the stage serves both.
typedef struct {
  b_fragment_t lo, hi;
} filter_fragments_t;
#define LOAD_FILTERS(chunks, tile) gather_filters((__local const ushort2*)(chunks) + (tile) * MMA_N)
INLINE filter_fragments_t gather_filters(__local const ushort2* pairs) {
  const int pitch = PITCH(CHUNKS_N) * CHUNK_HALVES / 2;
  pairs += B_PART(OPERAND_LANE) * B_HALVES * pitch + B_COLUMN(OPERAND_LANE);
  uint even[B_WORDS], odd[B_WORDS];
  UNROLL for (int i = 0; i < B_WORDS; i++) {
    const ushort4 two_pixels = (ushort4)(pairs[2 * i * pitch], pairs[(2 * i + 1) * pitch]);
    even[i] = as_uint(two_pixels.even);
    odd[i] = as_uint(two_pixels.odd);
  }
  return (filter_fragments_t){PASTE(vload, B_WORDS)(0, even), PASTE(vload, B_WORDS)(0, odd)};
}

#define STORE_ACCUMULATORS(tile_row, warp_filter, fragments) \
  UNROLL for (int j = 0; j < WARP_TILES_N; j++) { \
    const int row = tile_row + C_FIRST_ROW(LANE_ID); \
    const int filter = warp_filter + TILE_WIDTH * j + 2 * C_FIRST_COLUMN(LANE_ID); \
    float even[C_ROWS], odd[C_ROWS]; \
    PASTE(vstore, C_ROWS)(fragments[2 * j], 0, even); \
    PASTE(vstore, C_ROWS)(fragments[2 * j + 1], 0, odd); \
    UNROLL for (int index = 0; index < C_ROWS; index++) \
      STORE_TILE(2, row + index, filter, (float2)(even[index], odd[index])) \
  }

#endif
