// Compute the scale of each input channel of an int16 layer: the RMS of its weights, after each
// filter is normalized. The weights are divided by it and the inputs multiplied, so that a channel
// gets bits in proportion to its effect on the outputs.
//
// Layout: `scales` has one float for each channel, which is zero for the padding lanes. Then comes
// the reciprocal of each filter's largest weight.
//
// Work division: in the first launch a task is one vector of filters; in the second, with
// `for_channels`, one vector of channels.
//
// Defines: none.
#include "include/cpu.cl"
#include "conv/cpu/filters.cl"

CPU_KERNEL void compute_channel_scales(FILTER_PARAMETERS, __global floatv* scales,
                                       const int filter_count, const int channels,
                                       const int kernel_height, const int kernel_width,
                                       const int for_channels) {
  __global floatv* filter_factors = scales + CEIL_DIV(channels, VECTOR_SIZE);
  const int first = get_global_id(0) * VECTOR_SIZE,
            term_count = for_channels ? filter_count : channels;
  floatv squares = 0.0f, maximum = 1e-30f;
  NO_UNROLL for (int term = 0; term < term_count; term++) {
    const float factor = for_channels ? ((__global const float*)filter_factors)[term] : 1.0f;
    NO_UNROLL for (int row = 0; row < kernel_height; row++)
      NO_UNROLL for (int column = 0; column < kernel_width; column++) {
        // Swapping the two strides loads a vector of channels instead of filters.
        const floatv weight =
            factor * load_filter_vector(
                         filters, filters_offset, 0, for_channels ? channel_stride : filter_stride,
                         for_channels ? filter_stride : channel_stride, row_stride, column_stride,
                         0, first, for_channels ? channels : filter_count, term, row, column);
        squares += weight * weight;
        maximum = MAX(maximum, MAX(weight, -weight));
      }
  }
  if (for_channels)
    scales[get_global_id(0)] = sqrt(squares / (float)(term_count * kernel_height * kernel_width));
  else filter_factors[get_global_id(0)] = 1.0f / maximum;
}
