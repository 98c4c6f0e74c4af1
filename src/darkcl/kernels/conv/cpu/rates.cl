// Microbenchmarks of a CPU: the products of product.cl, and reading from main memory.
//
// Work division: a task repeats one register tile, or sums its part of `data`.
//
// Defines:
//   WORD_COUNT_PER_TASK  steps of the register tile
//   DATA_VECTORS         the size of `data`
//   TILE_M, TILE_N       the register tile
#include "include/cpu.cl"
#include "conv/cpu/product.cl"

#define ZERO(j) (floatv)0.0f
#define INPUT(i, k) ((__global const float*)data)[(i) * 64 + (k) % 64]
#define WEIGHT(k, j) data[(k) % 64 * TILE_N + (j)]
#define MULTIPLY(is_int16) \
  { \
    MULTIPLY_TILE(is_int16, TILE_M, TILE_N, WORD_COUNT_PER_TASK, ZERO, INPUT, WEIGHT, ) \
    UNROLL for (int i = 0; i < TILE_M * TILE_N; i++) total += sums[i / TILE_N][i % TILE_N]; \
  }

// `benchmark` is 0 for float32 products, 1 for int16 products, and 2 for reading.
CPU_KERNEL void measure_rate(__global const floatv* data, __global floatv* totals,
                             const int benchmark) {
  const int task = get_global_id(0), task_count = get_global_size(0);
  floatv total = 0.0f;
  if (benchmark == 0) MULTIPLY(false)
  if (benchmark == 1) MULTIPLY(true)
  if (benchmark == 2)
    for (int i = SPLIT_START(DATA_VECTORS, task, task_count);
         i < SPLIT_START(DATA_VECTORS, task + 1, task_count); i++) {
      PREFETCH(FOR_READING, data + i + 64);
      total = REINTERPRET(floatv, REINTERPRET(intv, total) | REINTERPRET(intv, data[i]));
    }
  totals[task] = total;
}
