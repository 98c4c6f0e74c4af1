// Add the partial results of a split-K weight gradient to the gradient, in a fixed order.
//
// Layout: `partials` is [split][quad], where a quad is four floats.
//
// Work division: on a GPU, a work-group takes BLOCK_QUADS quads, and its SLICE_COUNT slices divide
// the splits among them. On a CPU, a task is a contiguous range.
//
// Defines: BLOCK_QUADS and SLICE_COUNT.

__kernel __attribute__((reqd_work_group_size(BLOCK_QUADS * SLICE_COUNT, 1, 1))) void
reduce_partials(__global const float4* restrict partials, const int split_count,
                const int quad_count, __global float* gradient, const int offset) {
  __global float4* totals = (__global float4*)(gradient + offset);
#if GPU
  __local float4 slice_sums[SLICE_COUNT][BLOCK_QUADS];
  const int column = get_local_id(0) % BLOCK_QUADS, slice = get_local_id(0) / BLOCK_QUADS;
  const int quad = get_group_id(0) * BLOCK_QUADS + column;
  float4 sum = 0.0f;
  _Pragma("unroll 4") for (int split = quad < quad_count ? slice : split_count; split < split_count;
                          split += SLICE_COUNT)
    sum += partials[split * quad_count + quad];
  if (SLICE_COUNT > 1) {
    slice_sums[slice][column] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 1; other < SLICE_COUNT && !slice; other++) sum += slice_sums[other][column];
  }
  if (!slice && quad < quad_count) totals[quad] += sum;
#else
  const int count = quad_count * 4 / VECTOR_SIZE, worker_count = get_num_groups(0),
            worker = get_group_id(0);
  for (int i = (long)count * worker / worker_count; i < (long)count * (worker + 1) / worker_count;
       i++) {
    floatv sum = 0.0f;
    for (int split = 0; split < split_count; split++)
      sum += ((__global const floatv*)partials)[split * count + i];
    ((__global floatv*)totals)[i] += sum;
  }
#endif
}
