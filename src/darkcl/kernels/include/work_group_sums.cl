// Sums of vectors over a work-group, in a fixed order so that training is reproducible.
//
// Defines: WORK_GROUP_SIZE.
#include "include/reduce.cl"
#include "include/vector_lanes.cl"

#define DECLARE_SCRATCH __local floatv scratch[WORK_GROUP_SIZE]
#define WORK_GROUP_SUM(value) sum_work_group(scratch, value)
INLINE floatv sum_work_group(__local floatv* scratch, floatv value) {
  REDUCE(ADD, value, scratch);
  return value;
}

// Distribute `count` indices over the launch: a grid-stride loop on a GPU, a contiguous range on a
// CPU.
#if GPU
#define FOR_EACH_INDEX(i, count) \
  for (int i = get_global_id(0); i < (count); i += get_global_size(0))
#else
#define RANGE_START(worker, count) (int)((long)(count) * (worker) / get_global_size(0))
#define FOR_EACH_INDEX(i, count) \
  for (int i = RANGE_START(get_global_id(0), count), \
           end = RANGE_START(get_global_id(0) + 1, count); \
       i < end; i++)
#endif

// Return this work-item's partial sum of `count` vectors that are `stride` vectors apart.
INLINE floatv sum_strided(__global const floatv* vectors, int count, int stride) {
  floatv sum = 0.0f;
  for (int i = get_local_id(0); i < count; i += WORK_GROUP_SIZE) sum += vectors[i * stride];
  return sum;
}
