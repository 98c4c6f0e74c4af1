// Intel's DPAS, through cl_intel_subgroup_matrix_multiply_accumulate, in subgroups of 8 or 16. See
// interface.cl for the macros.
//
// Layout: a lane has a whole column of b, and one or two consecutive k of every row of a.
//
// Defines: those of interface.cl.
#include "matrix/interface.cl"
#include "matrix/column_per_lane.cl"
#include "matrix/deferred_copies.cl"

// With 4 threads instead of 8 on an execution unit, each has 256 registers instead of 128.
#define MATRIX_KERNEL_ATTRIBUTES \
  __attribute__((intel_reqd_sub_group_size(SUBGROUP_SIZE), annotate("num-thread-per-eu 4")))
#define LANE_ID ((int)get_sub_group_local_id())
#define WARP_ID ((int)get_sub_group_id())

#if SUBGROUP_SIZE == 8
#define AS_ROWS as_int8
#else
#define AS_ROWS as_short8
#endif
#define MMA(c, a, b) ((c) = intel_sub_group_f16_f16_matrix_mad_k16(AS_ROWS(a), as_int8(b), c))

#define ROW_HALVES (MMA_K / SUBGROUP_SIZE)
#define A_ROW(lane, i) ((i) / ROW_HALVES)
#define A_K(lane, i) ((lane) * ROW_HALVES + (i) % ROW_HALVES)
