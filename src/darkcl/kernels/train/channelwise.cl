// Loops for kernels in which a work-item keeps one vector of channels, so that its coefficients and
// sums stay in registers.
//
// Layout: a tensor is a list of evenly spaced pixels. Shapes are arguments, so that one program
// serves every layer. `partial_sums` is [work-group along the pixels][2][vector of channels].
//
// Defines:
//   VALUE_TYPE         float or half, for all tensors
//   MAX_BLOCK_VECTORS  on a GPU, the most vectors of channels in one work-group
//   WORK_GROUP_SIZE    1 on a CPU
#include "include/activations.cl"
#include "train/batch_norm_coefficients.cl"
#include "include/work_group_sums.cl"

#define TENSOR(t) __global VALUE_TYPE* t, const int t##_offset, const int t##_pixel_stride
#define ADDRESS(t, p) (t + t##_offset + (size_t)(p) * t##_pixel_stride + vector * VECTOR_SIZE)
#define LOAD_VECTOR(t, p) PASTE(PASTE(load_, VALUE_TYPE), VECTOR_SIZE)(ACCESS(t, p))
#define STORE_VECTOR(t, p, value) PASTE(PASTE(store_, VALUE_TYPE), VECTOR_SIZE)(ACCESS(t, p), value)
#define SHAPE_PARAMETERS const int pixel_count, const int channel_count
#define CHANNEL_VECTORS CEIL_DIV(channel_count, VECTOR_SIZE)

#define PARTIAL_SUMS __global floatv* restrict partial_sums
#define WORK_GROUP_SUMS(row) (partial_sums + (2 * get_group_id(0) + (row)) * CHANNEL_VECTORS)

#if GPU
#define ACCESS ADDRESS
// A work-group is a block of `columns` vectors of channels by `rows` pixels.
#define FOR_EACH_VECTOR \
  const int columns = min(CHANNEL_VECTORS, MAX_BLOCK_VECTORS), rows = WORK_GROUP_SIZE / columns; \
  const int row = get_local_id(0) / columns, base = get_group_id(1) * columns; \
  const int requested = base + get_local_id(0) % columns, \
            vector = min(requested, CHANNEL_VECTORS - 1); \
  const int first = requested == vector && row < rows ? get_group_id(0) * rows + row : pixel_count;
#define FOR_EACH_PIXEL(p) \
  _Pragma("unroll 2") for (int p = first; p < pixel_count; p += (int)get_num_groups(0) * rows)
#define INITIALIZE_PARTIAL_SUMS __local floatv scratch[WORK_GROUP_SIZE]
#define STORE_PARTIAL_SUM(sum_index, value) \
  barrier(CLK_LOCAL_MEM_FENCE); \
  scratch[get_local_id(0)] = value; \
  barrier(CLK_LOCAL_MEM_FENCE); \
  for (int i = get_local_id(0); i < min(columns, CHANNEL_VECTORS - base) * VECTOR_SIZE; \
       i += WORK_GROUP_SIZE) { \
    float total = 0.0f; \
    for (int r = 0; r < rows; r++) \
      total += ((__local float*)scratch)[r * columns * VECTOR_SIZE + i]; \
    ((__global float*)(WORK_GROUP_SUMS(sum_index) + base))[i] = total; \
  }
#else
// A task processes its range of pixels PIXEL_BLOCK at a time, to read memory nearly in order.
#include "include/cpu.cl"
#define PIXEL_BLOCK 2
// In elements. It is rounded up to a multiple of the pixel stride, so that a channel slice
// prefetches its own channels.
#define PREFETCH_DISTANCE 1024
#define ACCESS(t, p) \
  prefetch_and_return(ADDRESS(t, p), ROUND_UP(PREFETCH_DISTANCE, t##_pixel_stride))
INLINE __global VALUE_TYPE* prefetch_and_return(__global VALUE_TYPE* address, int distance) {
  PREFETCH(FOR_READING, address + distance);
  return address;
}
#define PIXEL_RANGE_START(worker) (int)((long)pixel_count * (worker) / (int)get_num_groups(0))
#define FOR_EACH_VECTOR \
  const int end = PIXEL_RANGE_START((int)get_group_id(0) + 1); \
  for (int first = PIXEL_RANGE_START((int)get_group_id(0)); first < end; first += PIXEL_BLOCK) \
    for (int vector = 0; vector < CHANNEL_VECTORS; vector++)
#define FOR_EACH_PIXEL(p) \
  UNROLL for (int p = first; p < first + PIXEL_BLOCK; p++) \
    if (p < end)
#define INITIALIZE_PARTIAL_SUMS \
  for (int i = 0; i < 2 * CHANNEL_VECTORS; i++) WORK_GROUP_SUMS(0)[i] = 0.0f
#define STORE_PARTIAL_SUM(sum_index, value) WORK_GROUP_SUMS(sum_index)[vector] += value;
#endif

#define COEFFICIENT(row) coefficients[(row) * CHANNEL_VECTORS + vector]
