// The matrix product of gemm.cl within one sub-group, with cl_intel_subgroups and no local memory.
// The lanes load a block of pixels together, and each multiplies all of it by its own filters.
// A shuffle from a constant lane costs no instruction: it is an operand of the multiply-add.
//
// Layout: see pack.cl for the weights, which have the type of the operands.
//
// Work division: a work-group is one sub-group. A lane has WIDTH filters of ITEM_PIXELS pixels.
//
// Defines, besides those of gemm.cl:
//   ITEM_PIXELS, WIDTH  a lane's accumulators
//   PIXEL_LOADS         quads that a lane loads per iteration
#include "conv/gpu/gemm.cl"

#if HALF_OPERANDS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define TO_OPERAND(raw) as_half4(raw)
#define READ_WORDS(p) PASTE(intel_sub_group_block_read_us, WIDTH)((__global const ushort*)(p))
#define BEGIN_SUM(accumulator) ((sum_t)0)
#define END_SUM(accumulator, sum) ((accumulator) + PASTE(convert_float, WIDTH)(sum))
#else
#define TO_OPERAND(raw) WIDEN(source, raw)
#define READ_WORDS(p) PASTE(intel_sub_group_block_read, WIDTH)((__global const uint*)(p))
#define BEGIN_SUM(accumulator) (accumulator)
#define END_SUM(accumulator, sum) (sum)
#endif
typedef PASTE(packed_TYPE, 4) operand_t;
typedef PASTE(packed_TYPE, WIDTH) sum_t;
#define READ_WEIGHTS(p) PASTE(as_, PASTE(packed_TYPE, WIDTH))(READ_WORDS(p))

__attribute__((intel_reqd_sub_group_size(WORK_GROUP_SIZE)))
CONV_KERNEL(WORK_GROUP_SIZE) void conv_subgroup(GEMM_PARAMETERS) {
  const uint lane = get_sub_group_local_id();
  const Block block = get_block();
  const uint first_pixel = block.m_index * ITEM_PIXELS;

  // Quad k of pixel i is the block's quad i * BLOCK_K + k, and consecutive lanes load those.
  Patch patches[PIXEL_LOADS];
  REPEAT(i, PIXEL_LOADS,
         patches[i] = get_patch(first_pixel + (lane + i * WORK_GROUP_SIZE) / BLOCK_K);)

  accumulator_t accumulators[ITEM_PIXELS];
  REPEAT(i, ITEM_PIXELS, accumulators[i] = 0.0f;)

  FOR_EACH_ITERATION(iteration) {
    const uint first_k_quad = block.first_k_quad + iteration * BLOCK_K;
    const uint first_weight = first_k_quad * 4 * PACKED_COLUMNS + block.first_filter;
    operand_t quads[PIXEL_LOADS];
    REPEAT(i, PIXEL_LOADS, {
      quads[i] = TO_OPERAND(load_pixel_quad(source, patches[i], first_k_quad, lane % BLOCK_K));
    })

    sum_t sums[ITEM_PIXELS];
    REPEAT(i, ITEM_PIXELS, sums[i] = BEGIN_SUM(accumulators[i]);)
#define ACCUMULATE_CHANNEL(channel, component) \
  { \
    const sum_t weight = READ_WEIGHTS(packed + first_weight + (4 * k + channel) * PACKED_COLUMNS); \
    REPEAT(i, ITEM_PIXELS, { \
      const uint index = i * BLOCK_K + k; \
      const operand_t quad = quads[index / WORK_GROUP_SIZE]; \
      sums[i] += intel_sub_group_shuffle(quad.component, index % WORK_GROUP_SIZE) * weight; \
    }) \
  }
    REPEAT(k, BLOCK_K, {
      ACCUMULATE_CHANNEL(0, x)
      ACCUMULATE_CHANNEL(1, y)
      ACCUMULATE_CHANNEL(2, z)
      ACCUMULATE_CHANNEL(3, w)
    })
    REPEAT(i, ITEM_PIXELS, accumulators[i] = END_SUM(accumulators[i], sums[i]);)
  }

  REPEAT(i, ITEM_PIXELS, {
    if (i % WINDOW_PIXELS == 0)
      store_results(accumulators + i, block, first_pixel + i,
                    block.first_filter + lane * WIDTH RESULT_ARGUMENTS);
  })
}
