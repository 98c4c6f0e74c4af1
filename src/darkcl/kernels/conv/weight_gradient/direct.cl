// The weight gradient of any convolution on any device, without local memory.
//
// Layout: `partials` is [split][tap][channel][filter]. reduce_partials.cl adds the splits.
//
// Work division: an item is one vector of the gradient, summed over one split of the output
// gradient's rows.
//
// Defines, besides those of `WeightGradientProblem.get_defines`:
//   SPLIT_K  splits of the rows
#include "include/repeat.cl"

#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)
#define GROUP_FILTERS (output_gradient_CHANNELS / GROUP_COUNT)
#define SIZE_M (KERNEL_H * KERNEL_W * GROUP_CHANNELS)
#define ROW_COUNT (output_gradient_BATCH * output_gradient_HEIGHT)

// Load the input of each filter of a vector at one pixel.
INLINE floatv load_inputs(INPUT_TENSOR(source), int pixel, int filter, int channel) {
#if GROUP_COUNT == 1 || GROUP_FILTERS % VECTOR_SIZE == 0
  return LOAD(1, source,
              pixel + min(filter / GROUP_FILTERS, GROUP_COUNT - 1) * GROUP_CHANNELS + channel);
#elif GROUP_FILTERS == 1 && GROUP_CHANNELS == 1
  return LOAD(VECTOR_SIZE, source, pixel + filter);
#else
  float values[VECTOR_SIZE];
  REPEAT(lane, VECTOR_SIZE, {
    const int group = min((filter + lane) / GROUP_FILTERS, GROUP_COUNT - 1);
    values[lane] = LOAD(1, source, pixel + group * GROUP_CHANNELS + channel);
  })
  return PASTE(vload, VECTOR_SIZE)(0, values);
#endif
}

ELEMENTWISE_KERNEL void weight_gradient_direct(INPUT_TENSOR(source), INPUT_TENSOR(output_gradient),
                                               __global floatv* restrict partials) {
  FOR_EACH_ITEM(item) {
    const int filter = item % VECTOR_COUNT(output_gradient) * VECTOR_SIZE,
              row = item / VECTOR_COUNT(output_gradient) % SIZE_M;
    const int split = item / (VECTOR_COUNT(output_gradient) * SIZE_M), tap = row / GROUP_CHANNELS;
    const int offset_y = tap / KERNEL_W * DILATION - PAD_TOP,
              offset_x = tap % KERNEL_W * DILATION - PAD_LEFT;
    floatv sum = 0.0f;
    for (int row_index = (long)ROW_COUNT * split / SPLIT_K;
         row_index < (long)ROW_COUNT * (split + 1) / SPLIT_K; row_index++) {
      const int image = row_index / output_gradient_HEIGHT, y = row_index % output_gradient_HEIGHT,
                source_y = y * STRIDE_Y + offset_y;
      if (!IN_RANGE(source_y, source_HEIGHT)) continue;
      for (int x = 0; x < output_gradient_WIDTH; x++) {
        const int source_x = x * STRIDE_X + offset_x;
        if (IN_RANGE(source_x, source_WIDTH))
          sum += load_inputs(source, INDEX(source, image, source_y, source_x), filter,
                             row % GROUP_CHANNELS) *
                 LOAD(VECTOR_SIZE, output_gradient, INDEX(output_gradient, image, y, x) + filter);
      }
    }
    partials[item] = sum;
  }
}
