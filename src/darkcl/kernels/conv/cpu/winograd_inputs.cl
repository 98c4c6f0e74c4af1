// Winograd's input transform as a separate launch, where the tasks of winograd.cl would each repeat
// it.
//
// Layout: `inputs` is [M block][K block], and then as in winograd_layout.cl.
//
// Work division: a task is one K block of one register tile.
//
// Defines: those of winograd_layout.cl.
#include "conv/cpu/winograd_layout.cl"

CPU_KERNEL void winograd_inputs(INPUT_TENSOR(source) SCALE_PARAMETERS,
                                __global floatv* restrict inputs) {
  const int k_block = get_global_id(0) % K_BLOCK_COUNT,
            m_tile = get_global_id(0) / K_BLOCK_COUNT % BLOCK_M;
  const int m_block = get_global_id(0) / (K_BLOCK_COUNT * BLOCK_M);
  if (FIRST_M_TILE(m_block) + m_tile >= FIRST_M_TILE(m_block + 1)) return;
  floatv transformed[POINT_COUNT * (M_TILE_STRIDE | 1)];
  transform_m_tile(source SCALE_ARGUMENTS, FIRST_M_TILE(m_block) + m_tile, k_block, transformed,
                   M_TILE_STRIDE | 1);
  inputs += (size_t)(m_block * K_BLOCK_COUNT + k_block) * POINT_COUNT * INPUT_POINT_STRIDE +
            m_tile * M_TILE_STRIDE;
  NO_UNROLL for (int point = 0; point < POINT_COUNT; point++, inputs += INPUT_POINT_STRIDE) {
    floatv* rows = transformed + point * (M_TILE_STRIDE | 1);
    for (int i = 0; i < M_TILE_STRIDE; i++) inputs[i] = rows[i];
  }
}
