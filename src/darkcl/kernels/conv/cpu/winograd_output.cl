// The output transform and epilogue of winograd.cl, and the prefetching of what it accesses next.
//
// Layout: products are [point][register tile along N][output tile][vector of filters].
//
// Defines: those of winograd.cl.

#define ROW_PIXELS X_OUTPUTS
#include "conv/cpu/epilogue.cl"

DEFINE_TRANSFORM(output_y, Y_OUTPUT)
DEFINE_TRANSFORM(output_x, X_OUTPUT)

#define TILES_PER_TASK (BLOCK_M * TILE_M)
// An odd stride distributes the points over the cache's sets.
#define PRODUCT_POINT_STRIDE (TILES_PER_TASK * BLOCK_N * TILE_N | 1)

INLINE void transform_output_tile(const floatv* products, int image, int top, int left,
                                  int channel EPILOGUE_PARAMETERS) {
  floatv columns[X_POINTS][Y_OUTPUTS], upper_row[X_OUTPUTS];
  NO_UNROLL for (long x = 0; x < X_POINTS; x++) {
    floatv column[Y_POINTS];
    UNROLL for (int y = 0; y < Y_POINTS; y++)
      column[y] = products[(y * X_POINTS + x) * PRODUCT_POINT_STRIDE];
    output_y(column, columns[x]);
  }
  const floatv biases = BIAS(channel);
  NO_UNROLL for (int y = 0; y < min(Y_OUTPUTS, target_HEIGHT - top); y++) {
    floatv points[X_POINTS], row[X_OUTPUTS];
    UNROLL for (int x = 0; x < X_POINTS; x++) points[x] = columns[x][y];
    output_x(points, row);
    UNROLL for (int x = 0; x < X_OUTPUTS; x++) row[x] += biases;
    apply_row_epilogue(row, upper_row, image, top + y, left, channel EPILOGUE_ARGUMENTS);
  }
}

// Where a tile starts in each tensor. During the products, each point prefetches one pixel of each
// tile.
typedef struct {
  int source, target, residual, pooled;
} TileIndices;

INLINE TileIndices get_tile_indices(int tile, int next_tile, int next_k_block) {
  TileIndices indices;
  {
    // The top and left of an input patch overlap its neighbors, so they are in cache already.
    DECLARE_TILE_COORDINATES(target, next_tile);
    const int y = (top - Y_OUTPUTS) * STRIDE_Y - PAD_TOP + Y_INPUTS;
    const int x = (left - X_OUTPUTS) * STRIDE_X - PAD_LEFT + X_INPUTS;
    indices.source = INDEX(source, image, y, x) + next_k_block * BLOCK_K * VECTOR_SIZE;
  }
  DECLARE_TILE_COORDINATES(target, tile);
  indices.target = INDEX(target, image, top, left);
#if HAS_RESIDUAL
  indices.residual = INDEX(residual, image, top, left);
#endif
#if HAS_POOLED
  indices.pooled = INDEX(pooled, image, top / 2, left / 2);
#endif
  return indices;
}

INLINE void prefetch_pixels(INPUT_TENSOR(source), const TileIndices* indices, uint point,
                            int channel, bool prefetch_inputs,
                            bool prefetch_outputs EPILOGUE_PARAMETERS) {
  const int y = point / X_POINTS, x = point % X_POINTS;
#define PREFETCH_TILES(access_type, t, channel, vectors) \
  UNROLL for (int i = 0; i < TILE_M; i++) \
    PREFETCH_PIXEL(access_type, t, (long)channel + indices[i].t, y, x, vectors)
  if (PREFETCH_SOURCE && prefetch_inputs && y < Y_OUTPUTS * STRIDE_Y && x < X_OUTPUTS * STRIDE_X)
    PREFETCH_TILES(FOR_READING, source, 0, BLOCK_K)
  if (!PREFETCH_TARGET || !prefetch_outputs || y >= Y_OUTPUTS || x >= X_OUTPUTS) return;
#if KEEP_TARGET && !STREAM_STORES
  PREFETCH_TILES(FOR_WRITING, target, channel, TILE_N)
#endif
#if HAS_RESIDUAL
  PREFETCH_TILES(FOR_READING, residual, channel, TILE_N)
#endif
#if HAS_POOLED
  if (y < Y_OUTPUTS / 2 && x < X_OUTPUTS / 2) PREFETCH_TILES(FOR_WRITING, pooled, channel, TILE_N)
#endif
}
