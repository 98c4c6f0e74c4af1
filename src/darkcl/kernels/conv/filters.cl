// Access to unpacked float32 weights. Their strides are arguments, so that one packing kernel
// serves many layers. See `Filters`.
//
// Defines: none.

#define FILTER_PARAMETERS \
  __global const float* restrict filters, const int filters_offset, const int group_stride, \
      const int filter_stride, const int channel_stride, const int row_stride, \
      const int column_stride

// `filter` and `channel` are relative to the group.
#define FILTER(group, filter, channel, row, column) \
  filters[filters_offset + (group) * group_stride + (filter) * filter_stride + \
          (channel) * channel_stride + (row) * row_stride + (column) * column_stride]
