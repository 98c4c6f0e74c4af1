// What the headers of AMD's matrix instructions share. See interface.cl for the macros.
//
// Defines: those of interface.cl.
#include "matrix/interface.cl"
#include "matrix/column_per_lane.cl"
#include "matrix/deferred_copies.cl"

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define MATRIX_KERNEL_ATTRIBUTES
#define LANE_ID ((int)get_local_id(0) % SUBGROUP_SIZE)
// The built-in puts the index, and the addresses that depend on it, in scalar registers.
#define WARP_ID __builtin_amdgcn_readfirstlane((int)get_local_id(0) / SUBGROUP_SIZE)

// Without the empty instruction, LLVM sinks a product to a later basic block, and spills its
// operands until then.
#define ACCUMULATE_IN_ORDER(c, product) \
  do { \
    (c) = (product); \
    PIN_VALUE(c); \
  } while (false)
#define PIN_VALUE(value) __asm__ volatile("" :: "v"(value))
