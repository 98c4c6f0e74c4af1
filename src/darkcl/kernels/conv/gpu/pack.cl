// Pack weights as the K x N operand of a matrix product. Sizes are arguments, so that one program
// serves every layer.
//
// Layout: [tap][channel of a group, padded to `padded_channels`][filter, padded to `columns`].
// Padding is zero.
//
// Defines:
//   packed_TYPE      float or half
//   WINOGRAD         the taps are the 16 points of winograd.cl
//   TRANSPOSE_QUADS  each block of 4 rows and 4 columns is transposed, for dot products
//   LANE_COUNT, LANE_FILTERS
//                    the block read of a sub-group of this size gives each lane consecutive filters
#include "conv/filters.cl"

// Along each axis, taps g become the points g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2 and g2.
__constant float winograd_factors[4][3] = {
    {1.0f, 0.0f, 0.0f}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0.0f, 0.0f, 1.0f}};

__kernel void pack_rows(FILTER_PARAMETERS, __global packed_TYPE* restrict packed, const int count,
                        const int columns, const int filter_count, const int group_filters,
                        const int channels, const int padded_channels, const int tap_count,
                        const int kernel_width) {
  const int index = get_global_id(0);
  if (index >= count) return;
  const int row = index / columns, column = index % columns;
#if TRANSPOSE_QUADS
  const int k = row / 4 * 4 + column % 4, filter = column / 4 * 4 + row % 4;
#else
  const int position = column % (LANE_COUNT * LANE_FILTERS), k = row;
  const int filter =
      column - position + position % LANE_COUNT * LANE_FILTERS + position / LANE_COUNT;
#endif
  const int channel = k % padded_channels, tap = k / padded_channels;
#define WEIGHT(y, x) FILTER(filter / group_filters, filter % group_filters, channel, y, x)
  float value = 0.0f;
  if (filter < filter_count && channel < channels && tap < tap_count) {
#if WINOGRAD
    for (int y = 0; y < 3; y++)
      for (int x = 0; x < 3; x++)
        value += winograd_factors[tap / 4][y] * winograd_factors[tap % 4][x] * WEIGHT(y, x);
#else
    value = WEIGHT(tap / kernel_width, tap % kernel_width);
#endif
  }
  STORE(1, packed, index, value);
}
