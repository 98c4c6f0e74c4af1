// Pack weights for vector.cl, rows.cl and separable.cl. Sizes are arguments, so that one program
// serves every layer.
//
// Layout: [block of filters][tap][channel of the block's span][filter of the block]. A block is
// `tile_n` vectors of filters, and its span is the input channels of the groups that it overlaps.
//
// Work division: a task packs one vector of filters.
//
// Defines: none.
#include "include/cpu.cl"
#include "conv/cpu/filters.cl"

CPU_KERNEL void pack(FILTER_PARAMETERS, __global floatv* restrict packed, const int group_count,
                     const int group_filters, const int group_channels, const int kernel_height,
                     const int kernel_width, const int tile_n, const int channel_span) {
  const int block = get_global_id(0) / tile_n, vector = get_global_id(0) % tile_n;
  const int first_group = min(block * tile_n * VECTOR_SIZE / group_filters,
                              group_count - channel_span / group_channels);
  packed += (size_t)block * kernel_height * kernel_width * channel_span * tile_n + vector;
  NO_UNROLL for (int k = 0; k < channel_span; k++) {
    const int group = first_group + k / group_channels, channel = k % group_channels;
    const int filter = get_global_id(0) * VECTOR_SIZE - group * group_filters;
    NO_UNROLL for (int row = 0; row < kernel_height; row++)
      NO_UNROLL for (int column = 0; column < kernel_width; column++)
        packed[((row * kernel_width + column) * channel_span + k) * tile_n] = load_filter_vector(
            FILTER_ARGUMENTS, group, filter, group_filters, channel, row, column);
  }
}
