// The weight gradient on a CPU by Winograd's algorithm, transposed.
// Both the source and the output gradient are transformed to the points. There, each point has one
// matrix product: M = input channels, N = filters, K = output tiles. Only its result is transformed
// back to taps.
//
// Layout: `gradient` is [split][tap][channel][filter]. With one split it is added to.
//
// Work division: a task is one block of M by one block of N by one split of K.
//
// Defines, besides those of `WeightGradientProblem.get_defines` and winograd_transforms.cl:
//   BLOCK_M, BLOCK_N  vectors of channels and of filters in a task
//   BLOCK_K           output tiles that are transformed at a time
//   TILE_M            channels in a register tile, which spans BLOCK_N vectors of filters
//   SPLIT_K           splits of K
#include "include/cpu.cl"
#include "conv/cpu/winograd_transforms.cl"

DEFINE_TRANSFORM(input_y, Y_INPUT)
DEFINE_TRANSFORM(input_x, X_INPUT)
DEFINE_TRANSFORM(gradient_y, Y_OUTPUT)
DEFINE_TRANSFORM(gradient_x, X_OUTPUT)
DEFINE_TRANSFORM(taps_y, Y_FILTER)
DEFINE_TRANSFORM(taps_x, X_FILTER)
DEFINE_PATCH_TRANSFORM(transform_source, source, Y_INPUTS, X_INPUTS, input_y, input_x)
DEFINE_PATCH_TRANSFORM(transform_gradient, output_gradient, Y_OUTPUTS, X_OUTPUTS, gradient_y,
                       gradient_x)

#define M_BLOCK_COUNT (VECTOR_COUNT(source) / BLOCK_M)
#define N_BLOCK_COUNT (VECTOR_COUNT(output_gradient) / BLOCK_N)
// Vectors between points. Odd strides distribute the points over the cache's sets.
#define INPUT_STRIDE (BLOCK_K * BLOCK_M | 1)
#define GRADIENT_STRIDE (BLOCK_K * BLOCK_N | 1)
#define SUM_STRIDE (BLOCK_M * VECTOR_SIZE * BLOCK_N | 1)

// sums[TILE_M][BLOCK_N] (+)= inputs[count][TILE_M], transposed, * output_gradients[count][BLOCK_N]
INLINE void multiply_tile(const float* inputs, const floatv* output_gradients, floatv* sums,
                          int count, bool is_first) {
  floatv accumulators[TILE_M * BLOCK_N];
  UNROLL for (int i = 0; i < TILE_M * BLOCK_N; i++) accumulators[i] = 0.0f;
  NO_UNROLL for (int tile = 0; tile < count;
                 tile++, inputs += BLOCK_M * VECTOR_SIZE, output_gradients += BLOCK_N)
    UNROLL for (int i = 0; i < TILE_M * BLOCK_N; i++)
      accumulators[i] += inputs[i / BLOCK_N] * output_gradients[i % BLOCK_N];
  if (!is_first)
    UNROLL for (int i = 0; i < TILE_M * BLOCK_N; i++) accumulators[i] += sums[i];
  UNROLL for (int i = 0; i < TILE_M * BLOCK_N; i++) sums[i] = accumulators[i];
}

INLINE void store_taps(const floatv* sums, __global floatv* gradient) {
  floatv rows[Y_POINTS][KERNEL_W];
  NO_UNROLL for (int y = 0; y < Y_POINTS; y++) {
    floatv row[X_POINTS];
    UNROLL for (int x = 0; x < X_POINTS; x++) row[x] = sums[(y * X_POINTS + x) * SUM_STRIDE];
    taps_x(row, rows[y]);
  }
  NO_UNROLL for (int x = 0; x < KERNEL_W; x++) {
    floatv column[Y_POINTS], taps[KERNEL_H];
    UNROLL for (int y = 0; y < Y_POINTS; y++) column[y] = rows[y][x];
    taps_y(column, taps);
    UNROLL for (int y = 0; y < KERNEL_H; y++) {
      __global floatv* out =
          gradient + (y * KERNEL_W + x) * source_CHANNELS * VECTOR_COUNT(output_gradient);
      *out = SPLIT_K == 1 ? *out + taps[y] : taps[y];
    }
  }
}

CPU_KERNEL void weight_gradient_cpu_winograd(INPUT_TENSOR(source), INPUT_TENSOR(output_gradient),
                                             __global float* gradient, const int offset) {
  const int filter = get_global_id(0) % N_BLOCK_COUNT * BLOCK_N * VECTOR_SIZE;
  const int channel = get_global_id(0) / N_BLOCK_COUNT % M_BLOCK_COUNT * BLOCK_M * VECTOR_SIZE;
  const int split = get_global_id(0) / (N_BLOCK_COUNT * M_BLOCK_COUNT);
  const int begin = SPLIT_START(TILE_COUNT(output_gradient), split, SPLIT_K),
            end = SPLIT_START(TILE_COUNT(output_gradient), split + 1, SPLIT_K);
  floatv inputs[POINT_COUNT * INPUT_STRIDE], output_gradients[POINT_COUNT * GRADIENT_STRIDE],
      sums[POINT_COUNT * SUM_STRIDE];

  NO_UNROLL for (int start = begin; start < end; start += BLOCK_K) {
    const int count = min(BLOCK_K, end - start);
    long next_source[BLOCK_K], next_gradient[BLOCK_K];
    NO_UNROLL for (int i = 0; i < count; i++) {
      DECLARE_TILE_COORDINATES(output_gradient, start + i);
      NO_UNROLL for (int v = 0; v < BLOCK_M; v++)
        transform_source(source, image, top * STRIDE_Y - PAD_TOP, left * STRIDE_X - PAD_LEFT,
                         channel + v * VECTOR_SIZE, 1.0f, inputs + i * BLOCK_M + v, INPUT_STRIDE);
      NO_UNROLL for (int v = 0; v < BLOCK_N; v++)
        transform_gradient(output_gradient, image, top, left, filter + v * VECTOR_SIZE, 1.0f,
                           output_gradients + i * BLOCK_N + v, GRADIENT_STRIDE);
    }
    NO_UNROLL for (int i = 0; i < BLOCK_K; i++) {
      DECLARE_TILE_COORDINATES(output_gradient,
                               min(start + BLOCK_K + i, TILE_COUNT(output_gradient) - 1));
      next_source[i] =
          INDEX(source, image, top * STRIDE_Y - PAD_TOP, left * STRIDE_X - PAD_LEFT) + channel;
      next_gradient[i] = INDEX(output_gradient, image, top, left) + filter;
    }
    NO_UNROLL for (uint point = 0; point < POINT_COUNT; point++)
      NO_UNROLL for (uint m_tile = 0; m_tile < BLOCK_M * VECTOR_SIZE / TILE_M; m_tile++) {
        // Prefetch the next K block: each point prefetches one pixel of every patch.
        const int y = point / X_POINTS, x = point % X_POINTS;
        NO_UNROLL for (int i = m_tile; i < BLOCK_K; i += BLOCK_M * VECTOR_SIZE / TILE_M) {
          PREFETCH_PIXEL(FOR_READING, source, next_source[i], y, x, BLOCK_M)
          if (y < Y_OUTPUTS && x < X_OUTPUTS)
            PREFETCH_PIXEL(FOR_READING, output_gradient, next_gradient[i], y, x, BLOCK_N)
        }
        multiply_tile((const float*)(inputs + point * INPUT_STRIDE) + m_tile * TILE_M,
                      output_gradients + point * GRADIENT_STRIDE,
                      sums + point * SUM_STRIDE + m_tile * TILE_M * BLOCK_N, count, start == begin);
      }
  }

  __global floatv* out = (__global floatv*)(gradient + offset + filter) +
                         ((size_t)split * KERNEL_H * KERNEL_W * source_CHANNELS + channel) *
                             VECTOR_COUNT(output_gradient);
  NO_UNROLL for (int i = 0; i < min(BLOCK_M * VECTOR_SIZE, source_CHANNELS - channel) * BLOCK_N;
                 i++)
    store_taps(sums + i, out + i / BLOCK_N * VECTOR_COUNT(output_gradient) + i % BLOCK_N);
}
