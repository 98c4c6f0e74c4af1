// Write a range of an NHWC tensor's channels to a float32 array of any strides.
//
// Work division: an item is ITEM_PIXELS pixels by ITEM_CHANNELS channels. The array's contiguous
// axis varies fastest.
//
// Defines:
//   tensor                      the NHWC tensor, with the channel count of the range
//   ITEM_PIXELS, ITEM_CHANNELS  the size of an item
//   ARRAY_IMAGE_STRIDE, ARRAY_CHANNEL_STRIDE, ARRAY_PIXEL_STRIDE
//                               in elements
//   FLAG_OVERFLOW               set array[0] to 1 if a value is not finite

#define PLANE_SIZE (tensor_HEIGHT * tensor_WIDTH)
#define CHANNEL_BLOCK_COUNT CEIL_DIV(tensor_CHANNELS, ITEM_CHANNELS)
#define PIXEL_BLOCK_COUNT CEIL_DIV(PLANE_SIZE, ITEM_PIXELS)
#define IS_PLANAR (ARRAY_PIXEL_STRIDE == 1)
#define COPIES_VECTORS (!GPU && !tensor_HALF)

#define SOURCE_INDEX(c, pixel) (PIXEL_INDEX(tensor, image, pixel) + first_channel + (c))
#define TARGET(c, pixel) \
  (array + offset + image * ARRAY_IMAGE_STRIDE + (c) * ARRAY_CHANNEL_STRIDE + \
   (pixel) * ARRAY_PIXEL_STRIDE)
#define COPY_ELEMENT(c, pixel) \
  { \
    const float value = LOAD(1, tensor, SOURCE_INDEX(c, pixel)); \
    *TARGET(c, pixel) = value; \
    if (FLAG_OVERFLOW && !isfinite(value)) array[0] = 1.0f; \
  }

INLINE void transpose_8x8(float8* rows) {
  UNROLL for (int step = 0; step < 3; step++) {
    float8 shuffled[8];
    UNROLL for (int i = 0; i < 4; i++) {
      shuffled[i] = (float8)(rows[2 * i].even, rows[2 * i + 1].even);
      shuffled[i + 4] = (float8)(rows[2 * i].odd, rows[2 * i + 1].odd);
    }
    UNROLL for (int i = 0; i < 8; i++) rows[i] = shuffled[i];
  }
}

ELEMENTWISE_KERNEL void to_array(__global float* restrict array, const int offset,
                                 INPUT_TENSOR(tensor), const int first_channel) {
  FOR_EACH_ITEM(item) {
    const int image = item / (PIXEL_BLOCK_COUNT * CHANNEL_BLOCK_COUNT);
    const int start =
                  item / (IS_PLANAR ? 1 : CHANNEL_BLOCK_COUNT) % PIXEL_BLOCK_COUNT * ITEM_PIXELS,
              end = min(start + ITEM_PIXELS, PLANE_SIZE);
    const int channel =
                  item / (IS_PLANAR ? PIXEL_BLOCK_COUNT : 1) % CHANNEL_BLOCK_COUNT * ITEM_CHANNELS,
              channel_end = min(channel + ITEM_CHANNELS, tensor_CHANNELS);
    float8 zeros = 0.0f;  // NaN after a vector that is not finite
#if IS_PLANAR
    int c = channel;
#if COPIES_VECTORS
    // The last block along each axis overlaps its neighbor instead of the edge.
    for (; c < channel_end && channel_end - channel >= 8 && end - start >= 8; c += 8)
      for (int next_pixel = start; next_pixel < end; next_pixel += 8) {
        const int block_channel = min(c, channel_end - 8), pixel = min(next_pixel, end - 8);
        float8 rows[8];
        UNROLL for (int i = 0; i < 8; i++)
          rows[i] = vload8(0, tensor + SOURCE_INDEX(block_channel, pixel + i));
        UNROLL for (int i = 0; i < 8; i += 2) zeros += 0.0f * rows[i] + 0.0f * rows[i + 1];
        transpose_8x8(rows);
        UNROLL for (int i = 0; i < 8; i++) vstore8(rows[i], 0, TARGET(block_channel + i, pixel));
      }
#endif
    for (; c < channel_end; c++)
      for (int pixel = start; pixel < end; pixel++) COPY_ELEMENT(c, pixel)
#else
    for (int pixel = start; pixel < end; pixel++) {
      int c = channel;
#if COPIES_VECTORS && ARRAY_CHANNEL_STRIDE == 1
      for (; c + 8 <= channel_end; c += 8) {
        const float8 values = vload8(0, tensor + SOURCE_INDEX(c, pixel));
        zeros += 0.0f * values;
        vstore8(values, 0, TARGET(c, pixel));
      }
#endif
      for (; c < channel_end; c++) COPY_ELEMENT(c, pixel)
    }
#endif
    if (FLAG_OVERFLOW && COPIES_VECTORS && any(zeros != zeros)) array[0] = 1.0f;
  }
}
