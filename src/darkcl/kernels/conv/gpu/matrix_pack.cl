// Pack weights as half-precision units, in the order in which matrix.cl loads them. Sizes are
// arguments, so that one program serves every layer.
//
// Layout: [group][M block][K step][warp][tile][unit][operand lane], 16 bytes each.
// Filters are permuted so that a lane's accumulators are consecutive channels.
//
// Work division: a work-item packs one unit.
//
// Defines: those of matrix/interface.cl.
#include "conv/filters.cl"
#include "conv/gpu/matrix_units.cl"

__kernel void pack_matrix(FILTER_PARAMETERS, __global uint4* restrict packed, const uint count,
                          const uint filter_count, const uint channels, const uint tap_count,
                          const uint kernel_width, const uint chunk_units, const uint step_count,
                          const uint block_count, const uint warp_count, const uint tile_count,
                          const uint is_nhwc4) {
  uint rest = get_global_id(0);
  if (rest >= count) return;
#define SPLIT_INDEX(name, size) \
  const uint name = rest % (size); \
  rest /= (size)
  SPLIT_INDEX(lane, OPERAND_LANES);
  SPLIT_INDEX(weight_unit, WEIGHT_UNITS);
  SPLIT_INDEX(tile, tile_count);
  SPLIT_INDEX(warp, warp_count);
  SPLIT_INDEX(step, step_count);
  SPLIT_INDEX(block, block_count);
  const uint group = rest, warp_filter = (block * warp_count + warp) * tile_count * MMA_M;

  float values[UNIT_CHANNELS];
  UNROLL for (int i = 0; i < UNIT_CHANNELS; i++) {
    const uint weight_half = weight_unit * UNIT_CHANNELS + i;
    const uint row = A_ROW(lane, weight_half % A_HALVES), k = A_K(lane, weight_half % A_HALVES);
    const uint filter = warp_filter + (row / C_ROWS * tile_count + tile) * C_ROWS + row % C_ROWS;

    // Find the half of the pixels' units that the instruction multiplies with this weight.
    const uint pixel_half = weight_half / A_HALVES * B_HALVES + k % B_HALVES;
    const uint unit = step * STEP_UNITS + STEP_POSITION(k / B_HALVES, pixel_half / UNIT_CHANNELS),
               unit_half = pixel_half % UNIT_CHANNELS;
    const uint tap =
        is_nhwc4 ? unit + (step + unit_half / 4) * STEP_UNITS : unit / chunk_units % tap_count;
    const uint tap_unit = unit / (chunk_units * tap_count) * chunk_units + unit % chunk_units,
               channel = is_nhwc4 ? unit_half % 4 : tap_unit * UNIT_CHANNELS + unit_half;

    const bool in_bounds = filter < filter_count && channel < channels && tap < tap_count;
    values[i] = in_bounds ? FILTER((int)group, (int)filter, (int)channel, (int)(tap / kernel_width),
                                   (int)(tap % kernel_width))
                          : 0.0f;
  }
  packed[get_global_id(0)] = pack8(vload8(0, values));
}
