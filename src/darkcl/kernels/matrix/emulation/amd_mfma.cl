// matrix/amd_mfma.cl, with its built-ins emulated.
//
// Defines: those of matrix/interface.cl.
#include "matrix/amd_mfma.cl"

#define VENDOR_K(lane, i) (4 * ((lane) / 16) + (i))
#define VENDOR_C_ROW(lane, i) (4 * ((lane) / 16) + (i))
#include "matrix/emulation/amd_common.cl"

#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, cbsz, abid, blgp) EMULATE_PRODUCT(a, b, c)
