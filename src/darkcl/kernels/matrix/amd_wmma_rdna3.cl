// AMD's V_WMMA_F32_16X16X16_F16 on RDNA 3, in waves of 32. See interface.cl for the macros.
//
// Layout: a lane has a whole row of a. The lanes below 16 get the vendor's even rows of c, which
// are numbered 0 to 7, and the others its odd rows.
//
// Defines: those of interface.cl.
#include "matrix/amd_common.cl"

#define MMA(c, a, b) \
  ACCUMULATE_IN_ORDER(c, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), c))

#define A_ROW(lane, i) ((lane) % 2 * 8 + (lane) / 2)
#define A_K(lane, i) (i)
