// The weight gradient on a CPU, as a direct matrix product: M = taps x input channels, N = filters,
// K = pixels.
//
// Layout: `result` is [split][tap][channel][filter]. With one split it is the gradient itself, and
// is added to.
//
// Work division: a task is TILE_N vectors of filters by one split of the output gradient's rows.
//
// Defines, besides those of `WeightGradientProblem.get_defines`:
//   TILE_TAPS, TILE_M, TILE_N  the register tile: taps along a row, channels, and vectors of
//                              filters
//   BLOCK_K                    rows of the output gradient between updates of `result`
//   SPLIT_K                      splits of K
//   DEPTHWISE                  each filter has its own input channel
#include "include/cpu.cl"

#define ROW_COUNT (output_gradient_BATCH * output_gradient_HEIGHT)
#define N_BLOCK_COUNT (VECTOR_COUNT(output_gradient) / TILE_N)
#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)
#if DEPTHWISE
#define INPUT(index, i, j) LOAD(VECTOR_SIZE, source, (index) + (j) * VECTOR_SIZE)
#else
#define INPUT(index, i, j) (floatv)LOAD(1, source, (index) + (i))
#endif

CPU_KERNEL void weight_gradient_cpu_direct(INPUT_TENSOR(source), INPUT_TENSOR(output_gradient),
                                           __global float* result, const int offset) {
  const int filter = get_global_id(0) % N_BLOCK_COUNT * TILE_N * VECTOR_SIZE,
            split = get_global_id(0) / N_BLOCK_COUNT;
  const int begin = SPLIT_START(ROW_COUNT, split, SPLIT_K),
            end = SPLIT_START(ROW_COUNT, split + 1, SPLIT_K);
  const int first_channel = filter / (output_gradient_CHANNELS / GROUP_COUNT) * GROUP_CHANNELS;
  __global floatv* block =
      (__global floatv*)(result + offset + filter) +
      (size_t)split * KERNEL_H * KERNEL_W * GROUP_CHANNELS * VECTOR_COUNT(output_gradient);

  NO_UNROLL for (int first_row = begin; first_row < end; first_row += BLOCK_K)
    NO_UNROLL for (int tap = 0; tap < KERNEL_H * KERNEL_W; tap += TILE_TAPS)
      NO_UNROLL for (int channel = 0; channel < GROUP_CHANNELS; channel += TILE_M) {
        floatv accumulators[TILE_TAPS][TILE_M][TILE_N];
#define FOR_EACH_ACCUMULATOR \
  UNROLL for (int t = 0; t < TILE_TAPS; t++) \
    UNROLL for (int i = 0; i < TILE_M; i++) \
      UNROLL for (int j = 0; j < TILE_N; j++)
        FOR_EACH_ACCUMULATOR accumulators[t][i][j] = 0.0f;
        // The passes over a block each prefetch a different vector of the next block.
        const int prefetch_vector = (tap / TILE_TAPS + channel / TILE_M) % TILE_N;
        NO_UNROLL for (int row_index = first_row; row_index < min(first_row + BLOCK_K, end);
                       row_index++) {
          const int image = row_index / output_gradient_HEIGHT,
                    y = row_index % output_gradient_HEIGHT;
          const int source_y = y * STRIDE_Y - PAD_TOP + tap / KERNEL_W * DILATION;
          if (!IN_RANGE(source_y, source_HEIGHT)) continue;
          int source_x = tap % KERNEL_W * DILATION - PAD_LEFT;
          long source_index = INDEX(source, image, source_y, source_x) + first_channel + channel;
          long gradient_index = INDEX(output_gradient, image, y, 0) + filter;
          NO_UNROLL for (int x = 0; x < output_gradient_WIDTH; x++) {
            PREFETCH(FOR_READING, source + source_index + BLOCK_K * STRIDE_Y * source_ROW_STRIDE);
            PREFETCH(FOR_READING, output_gradient + gradient_index +
                                      BLOCK_K * output_gradient_ROW_STRIDE +
                                      prefetch_vector * VECTOR_SIZE);
            UNROLL for (int t = 0; t < TILE_TAPS; t++)
              if (IN_RANGE(source_x + t * DILATION, source_WIDTH))
                UNROLL for (int i = 0; i < TILE_M; i++)
                  UNROLL for (int j = 0; j < TILE_N; j++)
                    accumulators[t][i][j] +=
                        INPUT(source_index + t * DILATION * source_PIXEL_STRIDE, i, j) *
                        LOAD(VECTOR_SIZE, output_gradient, gradient_index + j * VECTOR_SIZE);
            source_x += STRIDE_X, source_index += STRIDE_X * source_PIXEL_STRIDE,
                gradient_index += output_gradient_PIXEL_STRIDE;
          }
        }
        __global floatv* out =
            block + ((size_t)tap * GROUP_CHANNELS + channel) * VECTOR_COUNT(output_gradient);
#define OUT out[(t * GROUP_CHANNELS + i) * VECTOR_COUNT(output_gradient) + j]
#define IS_IN_BOUNDS (GROUP_CHANNELS % TILE_M == 0 || channel + i < GROUP_CHANNELS)
        if (SPLIT_K == 1 || first_row > begin)
          FOR_EACH_ACCUMULATOR
            if (IS_IN_BOUNDS) accumulators[t][i][j] += OUT;
        FOR_EACH_ACCUMULATOR
          if (IS_IN_BOUNDS) OUT = accumulators[t][i][j];
      }
}
