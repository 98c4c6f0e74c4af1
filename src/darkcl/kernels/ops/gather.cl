// Copy through a table of source offsets. A negative offset gives zeros.
//
// Layout: the table covers one image, as [y][x][channel / WIDTH] of the target. An item is one
// entry.
//
// Defines:
//   source, target  tensors
//   WIDTH           channels copied per entry: 1 or VECTOR_SIZE

#define ENTRIES_PER_PIXEL (ROUND_UP(target_CHANNELS, VECTOR_SIZE) / WIDTH)
#define ENTRY_COUNT (target_HEIGHT * target_WIDTH * ENTRIES_PER_PIXEL)

ELEMENTWISE_KERNEL void gather(INPUT_TENSOR(source), __global const int* restrict table,
                               OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    const int image = item / ENTRY_COUNT, entry = item % ENTRY_COUNT,
              pixel = entry / ENTRIES_PER_PIXEL;
    const int offset = table[entry];
    FLOAT_VECTOR(WIDTH) value = 0.0f;
    if (offset >= 0) value = LOAD(WIDTH, source, INDEX(source, image, 0, 0) + offset);
    const int target_index = INDEX(target, image, pixel / target_WIDTH, pixel % target_WIDTH);
    STORE(WIDTH, target, target_index + entry % ENTRIES_PER_PIXEL * WIDTH, value);
  }
}
