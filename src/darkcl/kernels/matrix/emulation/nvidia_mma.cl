// matrix/nvidia_mma.cl, with its two PTX instructions emulated. The layouts are those of
// mma.m16n8k16 and ldmatrix in the PTX ISA.
//
// Defines: those of matrix/interface.cl.
#include "matrix/nvidia_common.cl"

#define VENDOR_A_ROW(lane, i) ((lane) / 4 + (i) / 2 % 2 * 8)
#define VENDOR_A_K(lane, i) ((lane) % 4 * 2 + (i) % 2 + (i) / 4 * 8)
#define VENDOR_B_COLUMN(lane, i) ((lane) / 4)
#define VENDOR_B_K(lane, i) ((lane) % 4 * 2 + (i) % 2 + (i) / 2 * 8)
#define VENDOR_C_ROW(lane, i) ((lane) / 4 + (i) / 2 * 8)
#define VENDOR_C_COLUMN(lane, i) ((lane) % 4 * 2 + (i) % 2)
#include "matrix/emulation/product.cl"

#define mma_m16n8k16(c, a, b) EMULATE_PRODUCT(a, b, c)
#define ldmatrix_x4_trans(row) emulate_transposed_load(row, (__local uint4*)WARP_SCRATCH)

INLINE uint4 emulate_transposed_load(__local const uint4* row, __local uint4* rows) {
  rows[LANE_ID] = *row;
  barrier(CLK_LOCAL_MEM_FENCE);
  uint words[4];
  for (int i = 0; i < 4; i++) {
    __local const uint* pair = (__local const uint*)(rows + 8 * i + LANE_ID % 4 * 2) + LANE_ID / 8;
    const int shift = LANE_ID / 4 % 2 * 16;
    words[i] = (pair[0] >> shift & 0xffff) | pair[4] >> shift << 16;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return vload4(0, words);
}
