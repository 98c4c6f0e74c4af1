// AMD's V_WMMA_F32_16X16X16_F16 on RDNA 4, in waves of 32. See interface.cl for the macros.
//
// Layout: the lanes below 16 have the vendor's k of 0 to 3 and 8 to 11, which are numbered 0 to 7.
//
// Defines: those of interface.cl.
#include "matrix/amd_common.cl"

#define MMA(c, a, b) \
  ACCUMULATE_IN_ORDER( \
      c, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(a), as_half8(b), c))

#define A_ROW(lane, i) ((lane) % 16)
#define A_K(lane, i) ((lane) / 16 * 8 + (i))
