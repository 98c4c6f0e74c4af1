// One matrix product for each row of each image: see `tensor_ops.MatMul`.
//
// Layout: M is along the width of `first` and `target`, and K along the width of `second`.
//
// Work division: an item is a register tile.
//
// Defines:
//   first, second, target  tensors
//   TILE_M, TILE_N         the register tile, in pixels and vectors of channels

#define M_TILE_COUNT CEIL_DIV(target_WIDTH, TILE_M)
#define N_TILE_COUNT CEIL_DIV(VECTOR_COUNT(target), TILE_N)
// A tile past the edge repeats the last pixel or vector.
#define PIXEL(i) (target_WIDTH % TILE_M ? min(left + (i), target_WIDTH - 1) : left + (i))
#define CHANNEL(j) \
  (VECTOR_SIZE * (VECTOR_COUNT(target) % TILE_N ? min(vector + (j), VECTOR_COUNT(target) - 1) \
                                                : vector + (j)))

ELEMENTWISE_KERNEL void matmul(INPUT_TENSOR(first), INPUT_TENSOR(second), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    const int vector = item % N_TILE_COUNT * TILE_N,
              left = item / N_TILE_COUNT % M_TILE_COUNT * TILE_M,
              y = item / (N_TILE_COUNT * M_TILE_COUNT) % target_HEIGHT,
              image = item / (N_TILE_COUNT * M_TILE_COUNT * target_HEIGHT);
    floatv sums[TILE_M][TILE_N];
    __global const first_TYPE* rows[TILE_M];
    UNROLL for (int i = 0; i < TILE_M; i++) {
      rows[i] = first + INDEX(first, image, y, PIXEL(i));
      UNROLL for (int j = 0; j < TILE_N; j++) sums[i][j] = 0.0f;
    }
    __global const second_TYPE* panel = second + INDEX(second, image, y, 0);
    _Pragma("nounroll") for (size_t k = 0; k < first_CHANNELS; k++, panel += second_PIXEL_STRIDE) {
      floatv factors[TILE_N];
      UNROLL for (int j = 0; j < TILE_N; j++)
        factors[j] = PASTE(PASTE(load_, second_TYPE), VECTOR_SIZE)(panel + CHANNEL(j));
      UNROLL for (int i = 0; i < TILE_M; i++) {
        const float value = PASTE(PASTE(load_, first_TYPE), 1)(rows[i] + k);
        UNROLL for (int j = 0; j < TILE_N; j++) sums[i][j] += value * factors[j];
      }
    }
    UNROLL for (int i = 0; i < TILE_M; i++)
      UNROLL for (int j = 0; j < TILE_N; j++)
        STORE(VECTOR_SIZE, target, INDEX(target, image, y, PIXEL(i)) + CHANNEL(j), sums[i][j]);
  }
}
