// Helpers for kernels that run only on CPUs: loop unrolling and prefetching.
//
// Work division: each work-group is one task of one work-item, and the runtime schedules the tasks
// on its threads. A task's private arrays are on its thread's stack, which stays in cache.
//
// Defines: none.

// vec_type_hint stops the compiler from vectorizing across work-items.
#define CPU_KERNEL \
  __kernel __attribute__((reqd_work_group_size(1, 1, 1))) __attribute__((vec_type_hint(floatv)))
#define NO_UNROLL _Pragma("nounroll")
#define CACHE_LINE 64

// The start of range i, when `total` is divided into `split_count` nearly equal ranges.
#define SPLIT_START(total, i, split_count) (int)((ulong)(total) * (i) / (split_count))

// Tiles of `size` items. The last tile overlaps its neighbor instead of the end.
#define FOR_EACH_TILE(first, size, total) \
  NO_UNROLL for (long first##done = 0, first = 0; first##done < (total); \
                 first##done += (size), first = MIN(first##done, (total) - (size)))

// Run body(i) for each i below `count`, which is at most 16. Intel's compiler can ignore UNROLL on
// a loop that branches on its counter, and then the loop's arrays are spilled from registers.
#define REPEAT(count, body) \
  REPEAT_4(count, body, 0) \
  REPEAT_4(count, body, 4) \
  REPEAT_4(count, body, 8) \
  REPEAT_4(count, body, 12)
#define REPEAT_4(count, body, i) \
  if (i < (count)) { \
    body(i); \
  } \
  if (i + 1 < (count)) { \
    body((i + 1)); \
  } \
  if (i + 2 < (count)) { \
    body((i + 2)); \
  } \
  if (i + 3 < (count)) { \
    body((i + 3)); \
  }

// OpenCL's prefetch() does nothing on the CPU runtimes.
#define FOR_READING 0
#define FOR_WRITING 1
#define PREFETCH(access_type, address)
#ifdef __has_builtin
#if __has_builtin(__builtin_prefetch)
#undef PREFETCH
#define PREFETCH(access_type, address) __builtin_prefetch(address, access_type)
#endif
#endif

// Prefetch the next `bytes` of a stream, and advance the pointer.
#define PREFETCH_NEXT(stream, bytes) \
  { \
    UNROLL for (int line = 0; line < (bytes); line += CACHE_LINE) \
      PREFETCH(FOR_READING, stream + line); \
    stream += (bytes); \
  }

// Prefetch `vectors` vectors of the pixel of tensor t at offset (y, x) from `base_index`.
#define PREFETCH_PIXEL(access_type, t, base_index, y, x, vectors) \
  { \
    __global const t##_TYPE* pixel_ = \
        t + (base_index) + ((y) * t##_ROW_STRIDE + (x) * t##_PIXEL_STRIDE); \
    UNROLL for (int i_ = 0; i_ < (vectors) * VECTOR_SIZE; i_ += CACHE_LINE / (t##_HALF ? 2 : 4)) \
      PREFETCH(access_type, pixel_ + i_); \
  }
