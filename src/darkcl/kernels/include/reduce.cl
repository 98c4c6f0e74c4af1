// Tree reduction over one work-group, through local memory.
//
// Defines, from `Grid.for_work_groups`:
//   WORK_GROUP_SIZE  a power of two; 1 needs no barrier

#define WORK_GROUP_KERNEL __kernel __attribute__((reqd_work_group_size(WORK_GROUP_SIZE, 1, 1)))
#define ADD(a, b) ((a) + (b))

// Replace `value` in every work-item by `combine` over the values of all work-items.
#if WORK_GROUP_SIZE == 1
#define REDUCE(combine, value, scratch)
#else
#define REDUCE(combine, value, scratch) \
  scratch[get_local_id(0)] = value; \
  barrier(CLK_LOCAL_MEM_FENCE); \
  for (uint distance = WORK_GROUP_SIZE / 2; distance > 0; distance /= 2) { \
    if (get_local_id(0) < distance) \
      scratch[get_local_id(0)] = \
          combine(scratch[get_local_id(0)], scratch[get_local_id(0) + distance]); \
    barrier(CLK_LOCAL_MEM_FENCE); \
  } \
  value = scratch[0]; \
  barrier(CLK_LOCAL_MEM_FENCE)
#endif
