// Transform and pack the weights for winograd.cl. With tiles of one pixel, it also packs those of
// pointwise.cl and separable.cl.
//
// Layout: [N block][K block][panel][register tile][word][term][vector of filters]; see product.cl
// for the words. A panel is the weights of one point, or with a deferred X transform of one row of
// points; a term is then one tap along X. `matrices` holds the filter transforms [point][tap] along
// Y and then X. They are run-time values, so that all tile sizes share one program.
//
// Work division: a task packs the filters of one register tile. The counts of filters, channels and
// groups are those of one group partition.
//
// Defines:
//   KERNEL_H, KERNEL_W  the filter's size
//   MAX_POINT_COUNT     a bound on y_points * x_points
//   IS_INT16            as in winograd.cl
#include "include/cpu.cl"
#include "conv/cpu/filters.cl"
#include "conv/cpu/product.cl"

// Transform one channel's taps[KERNEL_W][KERNEL_H] along Y to `rows`, and along both to `points`.
INLINE void transform_taps(const floatv* taps, __global const float* restrict matrices,
                           int y_points, int x_points, floatv* rows, floatv* points) {
  __global const float* x_matrix = matrices + y_points * KERNEL_H;
  NO_UNROLL for (int y = 0; y < y_points; y++) {
    floatv row[KERNEL_W];
    UNROLL for (int x = 0; x < KERNEL_W; x++) {
      row[x] = 0.0f;
      UNROLL for (int tap = 0; tap < KERNEL_H; tap++)
        row[x] += matrices[y * KERNEL_H + tap] * taps[x * KERNEL_H + tap];
      rows[y * KERNEL_W + x] = row[x];
    }
    NO_UNROLL for (int x = 0; x < x_points; x++) {
      floatv sum = 0.0f;
      UNROLL for (int tap = 0; tap < KERNEL_W; tap++)
        sum += x_matrix[x * KERNEL_W + tap] * row[tap];
      points[y * x_points + x] = sum;
    }
  }
}

// Return the largest factor at which each of a panel's points fits in int16, with a bounded norm.
INLINE floatv get_panel_factor(const floatv* squares, const floatv* maxima, int point_count) {
  floatv factor = INFINITY;
  NO_UNROLL for (int i = 0; i < point_count; i++) {
    const floatv limit = MIN(get_norm_factor(squares[i], MAX_WEIGHT_NORM), MAX_WEIGHT / maxima[i]);
    factor = MIN(factor, limit);
  }
  return factor;
}

INLINE void store_weight(__global floatv* word, floatv weight, floatv factor, int channel) {
  const intv bits = ROUND_TO_LOW_BITS(weight * factor);
  if (!IS_INT16) *word = weight;
  else if (channel % 2 == 0) *word = REINTERPRET(floatv, bits & 0xffff);
  else *word = REINTERPRET(floatv, REINTERPRET(intv, *word) | bits << 16);
}

CPU_KERNEL void winograd_pack(FILTER_PARAMETERS, __global floatv* restrict packed,
                              __global const float* restrict matrices, const int y_points,
                              const int x_points, const int defers_x_transform,
                              const int filter_count, const int channels, const int group_count,
                              const int tile_n, const int block_n, const int block_channels
#if IS_INT16
                              , __global const float* channel_scales
#endif
) {
  const int n_tile = get_global_id(0), k_block_count = CEIL_DIV(channels, block_channels),
            partition = n_tile * tile_n * VECTOR_SIZE / filter_count;
  const int group_filters = filter_count / group_count, group_channels = channels / group_count;
  const int point_count = y_points * x_points, term_count = defers_x_transform ? KERNEL_W : 1,
            points_per_panel = defers_x_transform ? x_points : 1,
            panel_count = point_count / points_per_panel;
  const size_t word_stride = term_count * tile_n,
               scale_offset = WORD_COUNT(IS_INT16, block_channels) * word_stride,
               panel_size = scale_offset + IS_INT16 * tile_n, panel_stride = block_n * panel_size;

  NO_UNROLL for (int item = 0; item < k_block_count * tile_n; item++) {
    const int k_block = item / tile_n, vector = item % tile_n;
    const int filter = (n_tile * tile_n + vector) * VECTOR_SIZE;
    __global floatv* panels =
        packed + (n_tile / block_n * k_block_count + k_block) * panel_count * panel_stride +
        n_tile % block_n * panel_size + vector;
    floatv squares[MAX_POINT_COUNT], maxima[MAX_POINT_COUNT], factors[MAX_POINT_COUNT];
    NO_UNROLL for (int i = 0; i < point_count; i++) squares[i] = 0.0f, maxima[i] = 1e-30f;

    // For int16, a first pass measures the weights.
    NO_UNROLL for (int is_measuring = IS_INT16; is_measuring >= 0; is_measuring--) {
      NO_UNROLL for (int k = 0; k < block_channels; k++) {
        const int channel = k_block * block_channels + k;
        const int group = partition * group_count + min(channel / group_channels, group_count - 1);
#if IS_INT16
        const float scale = channel_scales[channel] > 0.0f ? 1.0f / channel_scales[channel] : 0.0f;
#else
        const float scale = 1.0f;
#endif
        floatv taps[KERNEL_W * KERNEL_H], rows[MAX_POINT_COUNT], points[MAX_POINT_COUNT];
        NO_UNROLL for (int tap = 0; tap < KERNEL_W * KERNEL_H; tap++)
          taps[tap] =
              scale * load_filter_vector(FILTER_ARGUMENTS, group, filter - group * group_filters,
                                         channel < channels ? group_filters : 0,
                                         channel % group_channels, tap % KERNEL_H, tap / KERNEL_H);
        transform_taps(taps, matrices, y_points, x_points, rows, points);
        NO_UNROLL for (int i = 0; is_measuring && i < point_count; i++) {
          squares[i] += points[i] * points[i];
          maxima[i] = MAX(maxima[i], MAX(points[i], -points[i]));
        }
        const floatv* weights = defers_x_transform ? rows : points;
        NO_UNROLL for (int term = 0; !is_measuring && term < term_count; term++)
          NO_UNROLL for (int i = 0; i < panel_count; i++)
            store_weight(panels + i * panel_stride + (k >> IS_INT16) * word_stride + term * tile_n,
                         weights[i * term_count + term], factors[i], k);
      }
      NO_UNROLL for (int i = 0; is_measuring && i < panel_count; i++) {
        const int point = i * points_per_panel;
        factors[i] = get_panel_factor(squares + point, maxima + point, points_per_panel);
        panels[i * panel_stride + scale_offset] = INVERT_FACTOR(factors[i], squares[point]);
      }
    }
  }
}
