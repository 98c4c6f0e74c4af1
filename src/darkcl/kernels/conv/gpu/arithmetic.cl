// The product of one block of K, in float32, in packed fp16 or with fp16 dot products.
// An `operand_t` is a quad: 4 channels of a pixel, or 4 weights. A `sum_t` holds the sums of 4
// filters over SUM_QUADS quads of K. Accumulators are always float32.
//
// Layout: `weights` is [channel][N quad]. For dot products, each 4 x 4 block of it is transposed.
//
// Defines, besides those of gemm.cl:
//   HALF_OPERANDS            operands are fp16, and without DOT_PRODUCT so are the sums
//   DOT_PRODUCT              AMD's v_dot2_f32_f16 multiplies the operands
//   MAX_SUM_QUADS            quads of K in one unrolled sum
//   ITEMS_M, ITEMS_N         work-items that share a block, along M and N
//   ITEM_PIXELS, ITEM_QUADS  a work-item's accumulators

#if !HALF_OPERANDS
typedef float4 operand_t;
#define TO_OPERAND(t, raw) WIDEN(t, raw)
#define MAKE_OPERAND(value) ((float4)(value))
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))

#elif NVIDIA_ARCH
// NVIDIA's driver does not report cl_khr_fp16, so the operands are bit patterns for inline PTX.
typedef ushort4 operand_t;
#define TO_OPERAND(t, raw) as_ushort4(raw)
#define MAKE_OPERAND(value) as_ushort4(pack4((float4)(value)))
#define WIDEN_OPERAND(operand) unpack4(as_uint2(operand))
#define MULTIPLY_ADD(a, b, c) as_ushort4(multiply_add_pairs(as_uint2(a), as_uint2(b), as_uint2(c)))
INLINE uint multiply_add_pair(uint a, uint b, uint c) {
  __asm__("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
INLINE uint2 multiply_add_pairs(uint2 a, uint2 b, uint2 c) {
  return (uint2)(multiply_add_pair(a.x, b.x, c.x), multiply_add_pair(a.y, b.y, c.y));
}

#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 operand_t;
#define TO_OPERAND(t, raw) as_half4(raw)
#define MAKE_OPERAND(value) ((half4)(half)(value))
#define WIDEN_OPERAND(operand) convert_float4(operand)
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

#define SUM_QUADS MIN(BLOCK_K, MAX_SUM_QUADS)
#if HALF_OPERANDS && !DOT_PRODUCT
typedef operand_t sum_t;
#define BEGIN_SUM(accumulator) ((sum_t)0)
// The factor is 1, which the compiler cannot know. AMD's multiply-add then converts `sum` too.
#define END_SUM(accumulator, sum) ((accumulator) + WIDEN_OPERAND(sum) * (float)get_num_groups(2))
#else
typedef float4 sum_t;
#define BEGIN_SUM(accumulator) (accumulator)
#define END_SUM(accumulator, sum) (sum)
#endif

// ACCUMULATE adds one of the 4 rows of weights, which has the index of `component`.
#if DOT_PRODUCT
#ifdef __AMDGCN__
#define DOT2(a, b, c) __builtin_amdgcn_fdot2(a, b, c, false)
#else  // an emulation, for a simulated device
#define DOT2(a, b, c) (dot(convert_float2(a), convert_float2(b)) + (c))
#endif
#define ACCUMULATE(sum, pixel, weight, component) \
  sum.component = DOT2(pixel.hi, weight.hi, DOT2(pixel.lo, weight.lo, sum.component))
#else
#define ACCUMULATE(sum, pixel, weight, component) \
  sum = MULTIPLY_ADD((operand_t)pixel.component, weight, sum)
#endif

#define BLOCK_N_QUADS (ITEMS_N * ITEM_QUADS)
#define FOR_EACH_ACCUMULATOR(statement) REPEAT(j, ITEM_QUADS, REPEAT(i, ITEM_PIXELS, statement))

// Add row `row` of K quad k to the sums.
#define ACCUMULATE_ROW(row, component) \
  if (DOT_PRODUCT || source_CHANNELS > row) \
    REPEAT(j, ITEM_QUADS, { \
      const operand_t weight = weights[(4 * k + row) * BLOCK_N_QUADS + j * ITEMS_N]; \
      REPEAT(i, ITEM_PIXELS, ACCUMULATE(sums[j][i], pixel[i], weight, component);) \
    })

// Add BLOCK_K quads to accumulators[j][i]. Quad k of pixel i is pixels[k * k_stride + i *
// pixel_stride], and the filters of j are in column j * ITEMS_N of `weights`.
INLINE void multiply_block(float4 accumulators[ITEM_QUADS][ITEM_PIXELS],
                           __local const operand_t* pixels, int k_stride, int pixel_stride,
                           __local const operand_t* weights) {
  _Pragma("nounroll") for (int first_k = 0; first_k < BLOCK_K; first_k += SUM_QUADS) {
    sum_t sums[ITEM_QUADS][ITEM_PIXELS];
    FOR_EACH_ACCUMULATOR(sums[j][i] = BEGIN_SUM(accumulators[j][i]);)
#if GPU
    UNROLL
#endif
    for (int step = 0; step < SUM_QUADS; step++) {
      const int k = first_k + step;
      operand_t pixel[ITEM_PIXELS];
      REPEAT(i, ITEM_PIXELS, pixel[i] = pixels[k * k_stride + i * pixel_stride];)
      ACCUMULATE_ROW(0, x)
      ACCUMULATE_ROW(1, y)
      ACCUMULATE_ROW(2, z)
      ACCUMULATE_ROW(3, w)
    }
    FOR_EACH_ACCUMULATOR(accumulators[j][i] = END_SUM(accumulators[j][i], sums[j][i]);)
  }
}
