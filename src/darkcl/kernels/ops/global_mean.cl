// Global average pooling.
//
// Work division: a work-group reduces BLOCK_VECTORS vectors of channels of one image.
//
// Defines: the tensors `source` and `target`, BLOCK_VECTORS and WORK_GROUP_SIZE.
#include "include/reduce.cl"

#define PLANE_SIZE (source_HEIGHT * source_WIDTH)
#define BLOCK_COUNT (VECTOR_COUNT(source) / BLOCK_VECTORS)

WORK_GROUP_KERNEL void global_mean(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  __local floatv scratch[WORK_GROUP_SIZE];
  const int image = get_group_id(0) / BLOCK_COUNT;
  const int channel = get_group_id(0) % BLOCK_COUNT * BLOCK_VECTORS * VECTOR_SIZE;
  floatv sums[BLOCK_VECTORS];
  UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) sums[i] = 0.0f;
  for (int pixel = get_local_id(0); pixel < PLANE_SIZE; pixel += WORK_GROUP_SIZE)
    UNROLL for (int i = 0; i < BLOCK_VECTORS; i++)
      sums[i] +=
          LOAD(VECTOR_SIZE, source, PIXEL_INDEX(source, image, pixel) + channel + i * VECTOR_SIZE);
  UNROLL for (int i = 0; i < BLOCK_VECTORS; i++) {
    floatv sum = sums[i];
    REDUCE(ADD, sum, scratch);
    if (get_local_id(0) == 0)
      STORE(VECTOR_SIZE, target, INDEX(target, image, 0, 0) + channel + i * VECTOR_SIZE,
            sum * (1.0f / PLANE_SIZE));
  }
}
