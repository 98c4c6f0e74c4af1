// matrix/amd_wmma_rdna3.cl, with its built-ins emulated.
//
// Defines: those of matrix/interface.cl.
#include "matrix/amd_wmma_rdna3.cl"

#define VENDOR_K(lane, i) (i)
#define VENDOR_C_ROW(lane, i) (2 * (i) + (lane) / 16)
#include "matrix/emulation/amd_common.cl"

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) EMULATE_PRODUCT(a, b, c)
