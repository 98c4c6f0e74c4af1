// matrix/intel_dpas.cl, with its built-ins emulated. The layout is that of the specification of
// cl_intel_subgroup_matrix_multiply_accumulate: component m of `a` is the work-item's consecutive
// part of row m, and each work-item has one column of b and c.
//
// Defines: those of matrix/interface.cl.
#include "matrix/intel_dpas.cl"

#if SUBGROUP_SIZE == 8  // `a` is an int8
#define VENDOR_A_ROW(lane, i) ((i) / 2)
#define VENDOR_A_K(lane, i) (2 * (lane) + (i) % 2)
#else  // `a` is a short8
#define VENDOR_A_ROW(lane, i) (i)
#define VENDOR_A_K(lane, i) (lane)
#endif
#define VENDOR_B_COLUMN(lane, i) (lane)
#define VENDOR_B_K(lane, i) (i)
#define VENDOR_C_ROW(lane, i) (i)
#define VENDOR_C_COLUMN(lane, i) (lane)
#include "matrix/emulation/product.cl"

#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) EMULATE_PRODUCT(a, b, c)
#define get_sub_group_local_id() (get_local_id(0) % SUBGROUP_SIZE)
#define get_sub_group_id() (get_local_id(0) / SUBGROUP_SIZE)
#undef MATRIX_KERNEL_ATTRIBUTES
#define MATRIX_KERNEL_ATTRIBUTES
