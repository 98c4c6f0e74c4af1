// Convolution as an implicit matrix product: M = output pixels, N = filters, K = taps x input
// channels. A quad is 4 channels, at one tap for K. These are the parts that the kernels without
// matrix instructions share: a work-group's block, the loads of pixels, and the stores.
//
// Layout: `partials` is [split][pixel][filter]. finish_splits.cl adds the splits.
//
// Defines, besides those of common.cl:
//   BLOCK_N                      filters of a work-group
//   BLOCK_K                      quads of K per iteration
//   ITERATION_COUNT              iterations of one work-group
//   SPLIT_K                      work-groups that divide K
//   HALF_OPERANDS                the products are computed from fp16 operands
//   packed_TYPE, PACKED_COLUMNS  the weights' layout; see pack.cl
//   WORK_GROUP_SIZE              work-items in a work-group
#include "conv/gpu/common.cl"

#define QUADS_PER_TAP CEIL_DIV(source_CHANNELS, 4)
#define FOR_EACH_ITERATION(iteration) \
  _Pragma("nounroll") for (uint iteration = 0; iteration < ITERATION_COUNT; iteration++)
// Divide `count` loads among the work-items: run `statement` for this one's load i, which has
// `index` in the work-group.
#define FOR_EACH_LOAD(item_load_count, count, statement) \
  REPEAT(i, item_load_count, { \
    const uint index = (uint)get_local_id(0) + i * WORK_GROUP_SIZE; \
    if ((count) % WORK_GROUP_SIZE == 0 || index < (count)) statement \
  })

#define GEMM_PARAMETERS \
  INPUT_TENSOR(source), __global const packed_TYPE* restrict packed RESULT_PARAMETERS
#if SPLIT_K > 1
#define partials_TYPE float
#define RESULT_PARAMETERS , OUTPUT_TENSOR(partials)
#define RESULT_ARGUMENTS , partials
#else
#define RESULT_PARAMETERS EPILOGUE_PARAMETERS
#define RESULT_ARGUMENTS EPILOGUE_ARGUMENTS
#endif

typedef struct {
  uint m_index, first_filter, split, first_k_quad;
} Block;

INLINE Block get_block(void) {
  const uint index = get_group_id(0), n_block_count = PACKED_COLUMNS / BLOCK_N;
  const uint split = index / n_block_count % SPLIT_K;
  const Block block = {index / (n_block_count * SPLIT_K), index % n_block_count * BLOCK_N, split,
                       split * ITERATION_COUNT * BLOCK_K};
  return block;
}

// Load quad `first_k_quad + k` of a patch, or zeros. `first_k_quad` is a multiple of BLOCK_K.
INLINE RAW(source) load_pixel_quad(INPUT_TENSOR(source), Patch patch, uint first_k_quad, uint k) {
  // If a block lies within one tap, all work-items share the divisions.
  const uint tap = (first_k_quad + (QUADS_PER_TAP % BLOCK_K ? k : 0)) / QUADS_PER_TAP;
  const int offset = get_tap_offset(tap) + (first_k_quad + k - tap * QUADS_PER_TAP) * 4;
  const bool has_padded_k = SPLIT_K * ITERATION_COUNT * BLOCK_K > TAP_COUNT * QUADS_PER_TAP;
  return (!has_padded_k | (tap < TAP_COUNT)) & is_tap_in_mask(patch, tap)
             ? LOAD_RAW(source, patch.offset + offset)
             : (RAW(source))0;
}

// Store WIDTH filters of the WINDOW_PIXELS pixels from `pixel_index` on, unless they are padding.
INLINE void store_results(const accumulator_t sums[WINDOW_PIXELS], Block block, uint pixel_index,
                          uint filter RESULT_PARAMETERS) {
  if (PACKED_COLUMNS > PADDED_FILTER_COUNT && filter >= PADDED_FILTER_COUNT) return;
  // A term that overflowed fp16 makes the sum NaN, because max pooling would drop -infinity.
  accumulator_t values[WINDOW_PIXELS];
  REPEAT(i, WINDOW_PIXELS, values[i] = HALF_OPERANDS ? 0.0f * sums[i] + sums[i] : sums[i];)
#if SPLIT_K > 1
  const uint index = (block.split * PIXEL_COUNT + pixel_index) * PADDED_FILTER_COUNT + filter;
  if (pixel_index < PIXEL_COUNT)
    REPEAT(i, WINDOW_PIXELS,
           STORE(WIDTH, partials, index + i * PADDED_FILTER_COUNT, values[i]);)
#else
  store_window(values, BIAS(filter), pixel_index, filter EPILOGUE_ARGUMENTS);
#endif
}
