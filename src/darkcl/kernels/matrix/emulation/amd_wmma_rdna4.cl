// matrix/amd_wmma_rdna4.cl, with its built-ins emulated.
//
// Defines: those of matrix/interface.cl.
#include "matrix/amd_wmma_rdna4.cl"

#define VENDOR_K(lane, i) (8 * ((i) / 4) + 4 * ((lane) / 16) + (i) % 4)
#define VENDOR_C_ROW(lane, i) (8 * ((lane) / 16) + (i))
#include "matrix/emulation/amd_common.cl"

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) EMULATE_PRODUCT(a, b, c)
