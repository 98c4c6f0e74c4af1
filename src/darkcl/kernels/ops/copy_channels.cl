// Join runs of channels, which need not be aligned to vectors. The target's remaining channels
// become zero.
//
// Defines:
//   source0 to source5, target  tensors; SOURCE_COUNT of the sources are defined
//   ITEM_CHANNELS               channels of one pixel in an item
//   RUN_COUNT                   runs
//   RUN_SOURCES, RUN_STARTS     each run's source, and its first channel there
//   RUN_OFFSETS                 each run's first channel in the target, and then their end

#define FOR_SOURCES_1(body) body(0)
#define FOR_SOURCES_2(body) FOR_SOURCES_1(body) body(1)
#define FOR_SOURCES_3(body) FOR_SOURCES_2(body) body(2)
#define FOR_SOURCES_4(body) FOR_SOURCES_3(body) body(3)
#define FOR_SOURCES_5(body) FOR_SOURCES_4(body) body(4)
#define FOR_SOURCES_6(body) FOR_SOURCES_5(body) body(5)
#define FOR_EACH_SOURCE PASTE(FOR_SOURCES_, SOURCE_COUNT)

#define LOAD_8(type, pointer) PASTE(load_unaligned_, type)(pointer)
#define load_unaligned_float(p) vload8(0, p)
#define load_unaligned_half(p) vload_half8(0, p)
#if target_HALF
#define STORE_8(pointer, value) vstore_half8(value, 0, pointer)
#else
#define STORE_8(pointer, value) vstore8(value, 0, pointer)
#endif

// Copy the target's channels from `begin` to `end`. The last vector overlaps its neighbor.
#define COPY_RUN(i) \
  if (run_sources[run] == i) { \
    const int index = INDEX(source##i, image, y, x) + run_starts[run] - run_offsets[run]; \
    if (ITEM_CHANNELS >= 8 && end - begin >= 8) \
      for (int c = begin; c < end; c += 8) \
        STORE_8(target + target_index + min(c, end - 8), \
                LOAD_8(source##i##_TYPE, source##i + (index + min(c, end - 8)))); \
    else \
      for (int c = begin; c < end; c++) \
        STORE(1, target, target_index + c, LOAD(1, source##i, index + c)); \
  }
#define SOURCE_PARAMETER(i) INPUT_TENSOR(source##i),

__constant int run_sources[] = RUN_SOURCES, run_starts[] = RUN_STARTS, run_offsets[] = RUN_OFFSETS;

ELEMENTWISE_KERNEL void copy_channels(FOR_EACH_SOURCE(SOURCE_PARAMETER) OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, ITEM_CHANNELS, item);
    const int target_index = INDEX(target, image, y, x);
#if RUN_COUNT <= 32
    UNROLL
#endif
    for (int run = 0; run < RUN_COUNT; run++) {
      const int begin = MAX(channel, run_offsets[run]),
                end = MIN(channel + ITEM_CHANNELS, run_offsets[run + 1]);
      FOR_EACH_SOURCE(COPY_RUN)
    }
    for (int c = MAX(channel, run_offsets[RUN_COUNT]); c < channel + ITEM_CHANNELS; c++)
      STORE(1, target, target_index + c, 0.0f);
  }
}
