// Softmax over consecutive segments of each image, flattened in CHW order.
//
// Layout: segment i is bounds[i] to bounds[i + 1]. `target` has one pixel per image.
//
// Work division: a work-group reduces one segment of one image.
//
// Defines: the tensors `source` and `target`, SEGMENT_COUNT, TEMPERATURE and WORK_GROUP_SIZE.
#include "include/reduce.cl"

#define PLANE_SIZE (source_HEIGHT * source_WIDTH)
#define VALUE(i) \
  (LOAD(1, source, \
        INDEX(source, image, (i) % PLANE_SIZE / source_WIDTH, (i) % source_WIDTH) + \
            (i) / PLANE_SIZE) / \
   TEMPERATURE)

WORK_GROUP_KERNEL void softmax(INPUT_TENSOR(source), __global const int* restrict bounds,
                               OUTPUT_TENSOR(target)) {
  __local float scratch[WORK_GROUP_SIZE];
  const int image = get_group_id(0) / SEGMENT_COUNT, segment = get_group_id(0) % SEGMENT_COUNT;
  const int first = bounds[segment] + get_local_id(0), end = bounds[segment + 1];
  float maximum = -INFINITY, sum = 0.0f;
  for (int i = first; i < end; i += WORK_GROUP_SIZE) maximum = fmax(maximum, VALUE(i));
  REDUCE(fmax, maximum, scratch);
  for (int i = first; i < end; i += WORK_GROUP_SIZE) sum += exp(VALUE(i) - maximum);
  REDUCE(ADD, sum, scratch);
  for (int i = first; i < end; i += WORK_GROUP_SIZE)
    STORE(1, target, INDEX(target, image, 0, 0) + i, exp(VALUE(i) - maximum) / sum);
  if (segment == SEGMENT_COUNT - 1)
    for (int i = end + get_local_id(0); i < ROUND_UP(target_CHANNELS, VECTOR_SIZE);
         i += WORK_GROUP_SIZE)
      STORE(1, target, INDEX(target, image, 0, 0) + i, 0.0f);
}
