// A depthwise convolution fused with the pointwise one after it and, optionally, the one before it.
// The geometry defines are the depthwise layer's, and the epilogue is the last layer's. A quad is 4
// channels.
//
// Layout: the intermediate tensors exist only in two arrays of local memory, as [pixel][quad],
// which the phases write alternately. See pack.cl for the weights.
//
// Work division: a work-group computes one block of output pixels.
//
// Defines, besides those of conv/epilogue.cl and `get_chain_defines`:
//   BLOCK_HEIGHT, BLOCK_WIDTH  the block's size
//   ITEM_PIXELS, SPLIT_K       in the last layer: pixels per work-item, and work-items that divide
//                              K
//   FIRST_QUADS, SECOND_QUADS  the sizes of the two arrays
//   LIMIT_UNROLLING            the weights of unrolled quads could spill
//   WORK_GROUP_SIZE            work-items in a work-group

#define WIDTH 4
#include "conv/epilogue.cl"
#include "include/repeat.cl"

#define SOURCE_QUADS CEIL_DIV(source_CHANNELS, 4)
#define DEPTHWISE_QUADS CEIL_DIV(DEPTHWISE_CHANNELS, 4)
#define TARGET_QUADS (PADDED_FILTER_COUNT / 4)
#define BLOCK_PIXELS (BLOCK_HEIGHT * BLOCK_WIDTH)
#define PATCH_WIDTH ((BLOCK_WIDTH - 1) * STRIDE_X + KERNEL_W)
#define PATCH_PIXELS (((BLOCK_HEIGHT - 1) * STRIDE_Y + KERNEL_H) * PATCH_WIDTH)
#define BLOCK_COUNT_X CEIL_DIV(target_WIDTH, BLOCK_WIDTH)
#define BLOCK_COUNT_Y CEIL_DIV(target_HEIGHT, BLOCK_HEIGHT)
#define FOR_EACH_LOCAL_ITEM(item, count) \
  for (uint item = get_local_id(0); item < (count); item += WORK_GROUP_SIZE)
#define LAYER_PARAMETERS(name) \
  __global const float4* restrict name##_weights, __global const float4* restrict name##_bias

#if LIMIT_UNROLLING
#define UNROLL_QUADS _Pragma("nounroll")
#else
#define UNROLL_QUADS _Pragma("unroll 4")
#endif

// For `count` pixels, accumulate the quads input(i, k) with k in [begin, end) times one column of
// weights.
#define ACCUMULATE_QUADS(sum, count, input, begin, end, column, columns) \
  UNROLL_QUADS for (uint k = (begin); k < (end); k++) { \
    __global const float4* weight = (column) + 4 * k * (columns); \
    const float4 w0 = weight[0], w1 = weight[columns], w2 = weight[2 * (columns)], \
                 w3 = weight[3 * (columns)]; \
    REPEAT(i, count, { \
      const float4 value = input(i, k); \
      sum[i] = sum[i] + value.x * w0 + value.y * w1 + value.z * w2 + value.w * w3; \
    }) \
  }

__kernel __attribute__((reqd_work_group_size(WORK_GROUP_SIZE, 1, 1))) void separable_block(
    INPUT_TENSOR(source),
#if HAS_EXPANSION
    LAYER_PARAMETERS(expansion),
#endif
    LAYER_PARAMETERS(depthwise), __global const float4* restrict weights EPILOGUE_PARAMETERS) {
  __local float4 first[FIRST_QUADS], second[SECOND_QUADS];
  const uint block = get_group_id(0);
  const int image = block / (BLOCK_COUNT_X * BLOCK_COUNT_Y),
            top = block / BLOCK_COUNT_X % BLOCK_COUNT_Y * BLOCK_HEIGHT,
            left = block % BLOCK_COUNT_X * BLOCK_WIDTH;
#define SOURCE_Y(pixel) (top * STRIDE_Y - PAD_TOP + (int)((pixel) / PATCH_WIDTH))
#define SOURCE_X(pixel) (left * STRIDE_X - PAD_LEFT + (int)((pixel) % PATCH_WIDTH))
#define IN_SOURCE(pixel) \
  (IN_RANGE(SOURCE_Y(pixel), source_HEIGHT) & IN_RANGE(SOURCE_X(pixel), source_WIDTH))

  // Load the block's receptive field, padded to a multiple of four pixels.
  __local float4* patch = HAS_EXPANSION ? first : second;
  FOR_EACH_LOCAL_ITEM(item, ROUND_UP(PATCH_PIXELS, 4) * SOURCE_QUADS) {
    const uint pixel = item / SOURCE_QUADS, channel = item % SOURCE_QUADS * 4;
    patch[item] =
        IN_SOURCE(pixel)
            ? LOAD(4, source, INDEX(source, image, SOURCE_Y(pixel), SOURCE_X(pixel)) + channel)
            : (float4)0.0f;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

#if HAS_EXPANSION
  // The expansion layer. The depthwise layer's padding must be zero, not the activated bias.
  FOR_EACH_LOCAL_ITEM(item, CEIL_DIV(PATCH_PIXELS, 4) * DEPTHWISE_QUADS) {
    const uint pixel = item / DEPTHWISE_QUADS * 4, quad = item % DEPTHWISE_QUADS;
    float4 sum[4];
    REPEAT(i, 4, sum[i] = expansion_bias[quad];)
#define EXPANSION_INPUT(i, k) first[(pixel + i) * SOURCE_QUADS + k]
    ACCUMULATE_QUADS(sum, 4, EXPANSION_INPUT, 0, SOURCE_QUADS, expansion_weights + quad,
                     DEPTHWISE_QUADS)
    REPEAT(i, 4, {
      second[(pixel + i) * DEPTHWISE_QUADS + quad] =
          IN_SOURCE(pixel + i) ? ACTIVATE(EXPANSION_ACTIVATION, sum[i]) : (float4)0.0f;
    })
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#endif

  // The depthwise layer.
  FOR_EACH_LOCAL_ITEM(item, BLOCK_PIXELS * DEPTHWISE_QUADS) {
    const uint pixel = item / DEPTHWISE_QUADS, quad = item % DEPTHWISE_QUADS;
    const uint corner =
        pixel / BLOCK_WIDTH * STRIDE_Y * PATCH_WIDTH + pixel % BLOCK_WIDTH * STRIDE_X;
    float4 sum = depthwise_bias[quad];
    UNROLL for (int tap = 0; tap < KERNEL_H * KERNEL_W; tap++)
      sum += second[(corner + tap / KERNEL_W * PATCH_WIDTH + tap % KERNEL_W) * DEPTHWISE_QUADS +
                    quad] *
             depthwise_weights[tap * DEPTHWISE_QUADS + quad];
    first[item] = ACTIVATE(DEPTHWISE_ACTIVATION, sum);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The last layer has few outputs and a long K, so SPLIT_K work-items divide each output.
#define ITEMS_M CEIL_DIV(BLOCK_PIXELS, ITEM_PIXELS)
  FOR_EACH_LOCAL_ITEM(item, SPLIT_K * ITEMS_M * TARGET_QUADS) {
    const uint quad = item % TARGET_QUADS, pixel = item / TARGET_QUADS % ITEMS_M * ITEM_PIXELS;
    const uint split = item / (TARGET_QUADS * ITEMS_M);
    float4 sum[ITEM_PIXELS];
    REPEAT(i, ITEM_PIXELS, sum[i] = 0.0f;)
#define DEPTHWISE_OUTPUT(i, k) first[min(pixel + i, (uint)BLOCK_PIXELS - 1) * DEPTHWISE_QUADS + k]
    ACCUMULATE_QUADS(sum, ITEM_PIXELS, DEPTHWISE_OUTPUT, DEPTHWISE_QUADS * split / SPLIT_K,
                     DEPTHWISE_QUADS * (split + 1) / SPLIT_K, weights + quad, TARGET_QUADS)
    REPEAT(i, ITEM_PIXELS, {
      if (pixel + i < BLOCK_PIXELS)
        second[(split * BLOCK_PIXELS + pixel + i) * TARGET_QUADS + quad] = sum[i];
    })
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Add the splits, and apply the epilogue.
  FOR_EACH_LOCAL_ITEM(item, BLOCK_PIXELS * TARGET_QUADS) {
    const int pixel = item / TARGET_QUADS, channel = item % TARGET_QUADS * 4;
    const int y = top + pixel / BLOCK_WIDTH, x = left + pixel % BLOCK_WIDTH;
    float4 sum = BIAS(channel);
    UNROLL for (int split = 0; split < SPLIT_K; split++)
      sum += second[split * BLOCK_PIXELS * TARGET_QUADS + item];
    if (y < target_HEIGHT && x < target_WIDTH)
      apply_epilogue(sum, image, y, x, channel EPILOGUE_ARGUMENTS);
  }
}
