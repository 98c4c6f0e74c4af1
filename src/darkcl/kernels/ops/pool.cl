// Max or average pooling over the pixels of each window that are inside the source.
//
// Work division: an item is one vector of channels of one output pixel.
//
// Defines:
//   source, target      tensors
//   SIZE, PADDING       the window's side, and the padding above and to the left
//   STRIDE_Y, STRIDE_X  the window's strides
//   MEAN                average pooling instead of max pooling

ELEMENTWISE_KERNEL void pool(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    const int top = y * STRIDE_Y - PADDING, left = x * STRIDE_X - PADDING;
    floatv result = MEAN ? 0.0f : -INFINITY;
    int pixel_count = 0;
    // Clamped coordinates repeat an edge pixel, so that the loads need no branches.
#if SIZE <= 5
    UNROLL
#endif
    for (int row = top; row < top + SIZE; row++)
      UNROLL for (int i = 0; i < SIZE; i++) {
        const int column = left + i;
        const int index = INDEX(source, image, clamp(row, 0, source_HEIGHT - 1),
                                clamp(column, 0, source_WIDTH - 1));
        const floatv value = LOAD(VECTOR_SIZE, source, index + channel);
#if MEAN
        if (IN_RANGE(row, source_HEIGHT) && IN_RANGE(column, source_WIDTH)) {
          result += value;
          pixel_count++;
        }
#elif source_HALF || !GPU  // at precision int16, a float32 tensor can carry an overflow
        result = MAX_KEEPING_NAN(VECTOR_SIZE, value, result);
#else
        result = FAST_MAX(value, result);
#endif
      }
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel,
          MEAN ? result / (float)max(pixel_count, 1) : result);
  }
}
