// Microbenchmarks of a device's peak rates: memory bandwidth, multiply-adds and matrix
// instructions.
//
// Defines:
//   COPY or MATRIX_PRODUCT  selects the kernel; with neither, `multiply_add`
//   CHAIN_COUNT             independent accumulators in a work-item
//   ITERATION_COUNT         operations on each accumulator
//   WIDTH                   floats in an accumulator

#ifdef COPY
ELEMENTWISE_KERNEL void copy(__global const float4* restrict source,
                             __global float4* restrict target) {
  FOR_EACH_ITEM(item) target[item] = source[item];
}
#else

#ifdef MATRIX_PRODUCT
#define ENTRY matrix_product
#define ATTRIBUTES MATRIX_KERNEL_ATTRIBUTES
#define ACCUMULATE(sum) MMA(sum, (a_fragment_t)as_uint(seed.x), (b_fragment_t)as_uint(seed.y))
#else
#define ENTRY multiply_add
#define ATTRIBUTES
#define ACCUMULATE(sum) sum = sum * seed + 0.5f
#endif

ATTRIBUTES ELEMENTWISE_KERNEL void ENTRY(__global FLOAT_VECTOR(WIDTH)* result) {
  const FLOAT_VECTOR(WIDTH) seed = result[get_global_id(0)] * 1e-9f + 0.3f;
  FLOAT_VECTOR(WIDTH) accumulators[CHAIN_COUNT], total = 0.0f;
  UNROLL for (int i = 0; i < CHAIN_COUNT; i++) accumulators[i] = seed + i;
  for (int iteration = 0; iteration < ITERATION_COUNT; iteration++)
    UNROLL for (int i = 0; i < CHAIN_COUNT; i++) ACCUMULATE(accumulators[i]);
  UNROLL for (int i = 0; i < CHAIN_COUNT; i++) total += accumulators[i];
  result[get_global_id(0)] = clamp(total, -1.0f, 1.0f);
}
#endif
