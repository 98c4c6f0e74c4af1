// AMD's V_MFMA_F32_16X16X16F16 on CDNA, in waves of 64. See interface.cl for the macros.
//
// Defines: those of interface.cl.
#include "matrix/amd_common.cl"

// The zeros disable the instruction's broadcasts between blocks and lanes.
#define MMA(c, a, b) \
  ((c) = __builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(a), as_half4(b), c, 0, 0, 0))

#define A_ROW(lane, i) ((lane) % 16)
#define A_K(lane, i) ((lane) / 16 * 4 + (i))
