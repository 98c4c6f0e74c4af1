// The weight gradient of a depthwise or grouped layer on a GPU, in registers. A segment is
// ITEM_PIXELS consecutive output pixels of a row. Its gradients are loaded once for all of an
// item's taps, and each input once for all taps of a filter row.
//
// Layout: `result` is [split][tap][channel][filter]. With one split it is the gradient itself, and
// is added to.
//
// Work division: an item is ITEM_ROWS filter rows x ITEM_CHANNELS channels x 4 filters, summed over
// every SPLIT_K-th segment. Adjacent items read adjacent filters, and then adjacent segments.
//
// Defines, besides those of `WeightGradientProblem.get_defines`:
//   ITEM_PIXELS, ITEM_ROWS  see above
//   ITEM_CHANNELS           4 if four filters share a group of whole quads of channels, or else 1
//   INPUT_COLUMNS           the width of a segment's receptive field
//   SPLIT_K                 splits of the segments
#include "include/repeat.cl"

#define GROUP_CHANNELS (source_CHANNELS / GROUP_COUNT)
#define GROUP_FILTERS (output_gradient_CHANNELS / GROUP_COUNT)
#define FILTER_QUADS (ROUND_UP(output_gradient_CHANNELS, VECTOR_SIZE) / 4)
#define CHANNEL_BLOCKS (GROUP_CHANNELS / ITEM_CHANNELS)
#define ROW_BLOCKS (KERNEL_H / ITEM_ROWS)
#define ROW_SEGMENTS CEIL_DIV(output_gradient_WIDTH, ITEM_PIXELS)
#define SEGMENT_COUNT (output_gradient_BATCH * output_gradient_HEIGHT * ROW_SEGMENTS)
#define GROUP_OFFSET(filter) (min((filter) / GROUP_FILTERS, GROUP_COUNT - 1u) * GROUP_CHANNELS)

// Load 4 channels that the filters share, or one channel for each of the 4 filters.
INLINE float4 load_inputs(INPUT_TENSOR(source), int index, uint filter) {
#if ITEM_CHANNELS == 4
  return LOAD(4, source, index + GROUP_OFFSET(filter));
#elif GROUP_CHANNELS == 1 && GROUP_FILTERS == 1
  return LOAD(4, source, index + min(filter, ROUND_UP(source_CHANNELS, 4) - 4u));
#else
#define LOAD_CHANNEL(i) LOAD(1, source, index + GROUP_OFFSET(filter + i))
  return (float4)(LOAD_CHANNEL(0), LOAD_CHANNEL(1), LOAD_CHANNEL(2), LOAD_CHANNEL(3));
#endif
}

INLINE void accumulate_tap(float4 sums[ITEM_CHANNELS], float4 inputs, float4 gradients) {
#if ITEM_CHANNELS == 4
  sums[0] += inputs.x * gradients;
  sums[1] += inputs.y * gradients;
  sums[2] += inputs.z * gradients;
  sums[3] += inputs.w * gradients;
#else
  sums[0] += inputs * gradients;
#endif
}

#define FOR_EACH_SUM(statement) \
  REPEAT(row, ITEM_ROWS, REPEAT(column, KERNEL_W, REPEAT(c, ITEM_CHANNELS, statement)))

ELEMENTWISE_KERNEL void weight_gradient_grouped(INPUT_TENSOR(source), INPUT_TENSOR(output_gradient),
                                                __global float* restrict result,
                                                const int result_offset) {
  FOR_EACH_ITEM(item) {
    const uint filter = item % FILTER_QUADS * 4, block = item / FILTER_QUADS;
    const uint channel = block % CHANNEL_BLOCKS * ITEM_CHANNELS,
               first_row = block / CHANNEL_BLOCKS % ROW_BLOCKS * ITEM_ROWS,
               split = block / (CHANNEL_BLOCKS * ROW_BLOCKS);
    float4 sums[ITEM_ROWS][KERNEL_W][ITEM_CHANNELS];
    FOR_EACH_SUM(sums[row][column][c] = 0.0f;)

    _Pragma("nounroll") for (uint segment = split; segment < SEGMENT_COUNT; segment += SPLIT_K) {
      const int x = segment % ROW_SEGMENTS * ITEM_PIXELS,
                y = segment / ROW_SEGMENTS % output_gradient_HEIGHT,
                image = segment / (ROW_SEGMENTS * output_gradient_HEIGHT);
      const int top = y * STRIDE_Y + (int)first_row * DILATION - PAD_TOP,
                left = x * STRIDE_X - PAD_LEFT;
      // A load outside a tensor reads its nearest pixel and is then replaced by zeros. Without
      // branches, all loads are in flight together.
      float4 gradients[ITEM_PIXELS];
      REPEAT(i, ITEM_PIXELS, {
        const int nearest_x = min(x + i, output_gradient_WIDTH - 1);
        const float4 value =
            LOAD(4, output_gradient, INDEX(output_gradient, image, y, nearest_x) + filter);
        const bool in_bounds = output_gradient_WIDTH % ITEM_PIXELS == 0 || nearest_x == x + i;
        gradients[i] = in_bounds ? value : (float4)0.0f;
      })
      REPEAT(row, ITEM_ROWS, {
        const int source_y = top + row * DILATION;
        const int nearest_y = clamp(source_y, 0, source_HEIGHT - 1);
        float4 inputs[INPUT_COLUMNS];
        REPEAT(i, INPUT_COLUMNS, {
          const int nearest_x = clamp(left + i, 0, source_WIDTH - 1);
          const float4 value =
              load_inputs(source, INDEX(source, image, nearest_y, nearest_x) + channel, filter);
          inputs[i] = (nearest_y == source_y) & (nearest_x == left + i) ? value : (float4)0.0f;
        })
        REPEAT(i, ITEM_PIXELS, REPEAT(column, KERNEL_W, {
          accumulate_tap(sums[row][column], inputs[i * STRIDE_X + column * DILATION], gradients[i]);
        }))
      })
    }

    __global float4* quads = (__global float4*)(result + result_offset + filter);
    FOR_EACH_SUM({
      const uint tap = (split * KERNEL_H + first_row + row) * KERNEL_W + column;
      __global float4* quad = quads + (tap * GROUP_CHANNELS + channel + c) * FILTER_QUADS;
      *quad = SPLIT_K == 1 ? *quad + sums[row][column][c] : sums[row][column][c];
    })
  }
}
