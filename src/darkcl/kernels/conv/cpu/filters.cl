// Load unpacked weights, one vector of filters at a time.
//
// Defines: none.
#include "conv/filters.cl"

#define FILTER_ARGUMENTS \
  filters, filters_offset, group_stride, filter_stride, channel_stride, row_stride, column_stride

// Load one weight of each filter from `first` on. Filters outside [0, count) give zero.
INLINE floatv load_filter_vector(FILTER_PARAMETERS, int group, int first, int count, int channel,
                                 int row, int column) {
  __global const float* start = &FILTER(group, 0, channel, row, column);
  float values[VECTOR_SIZE];
  if (first >= 0 && first + VECTOR_SIZE <= count) {
    if (filter_stride == 1) return PASTE(vload, VECTOR_SIZE)(0, start + first);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) values[i] = start[(first + i) * filter_stride];
    return PASTE(vload, VECTOR_SIZE)(0, values);
  }
  float masked_values[VECTOR_SIZE];
  NO_UNROLL for (int i = 0; i < VECTOR_SIZE; i++)
    masked_values[i] = IN_RANGE(first + i, count) ? start[(first + i) * filter_stride] : 0.0f;
  return PASTE(vload, VECTOR_SIZE)(0, masked_values);
}
