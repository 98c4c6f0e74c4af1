// What the emulations of AMD's matrix instructions share. Their layouts are the "register to matrix
// element mapping" of AMD's Matrix Instruction Calculator, where a register has two halves.
//
// Defines: VENDOR_K(lane, i), the k of half i of a and b; VENDOR_C_ROW as in product.cl.

#define VENDOR_A_ROW(lane, i) ((lane) % 16)
#define VENDOR_A_K VENDOR_K
#define VENDOR_B_COLUMN(lane, i) ((lane) % 16)
#define VENDOR_B_K VENDOR_K
#define VENDOR_C_COLUMN(lane, i) ((lane) % 16)
#include "matrix/emulation/product.cl"

#define __builtin_amdgcn_readfirstlane(value) (value)
#undef PIN_VALUE
#define PIN_VALUE(value)

#ifndef cl_khr_fp16  // The operands are only passed on, so their type does not matter.
#define as_half4 as_uint2
#define as_half8 as_uint4
#define as_half16 as_uint8
#endif
