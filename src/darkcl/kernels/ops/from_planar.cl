// Fill an NHWC tensor from a dense float32 NCHW array, which starts at element `offset`.
//
// Work division: pixels vary fastest, as they do in the array.
//
// Defines:
//   tensor              the NHWC tensor
//   WIDTH, ITEM_PIXELS  channels and pixels in an item

#define PLANE_SIZE (tensor_HEIGHT * tensor_WIDTH)
#define PLANAR(image, channel, pixel) \
  planar[offset + ((image) * tensor_CHANNELS + (channel)) * PLANE_SIZE + (pixel)]
#define CHANNEL_BLOCK_COUNT CEIL_DIV(tensor_CHANNELS, WIDTH)
#define PIXEL_BLOCK_COUNT CEIL_DIV(PLANE_SIZE, ITEM_PIXELS)

ELEMENTWISE_KERNEL void from_planar(__global const float* restrict planar, const int offset,
                                    OUTPUT_TENSOR(tensor)) {
  FOR_EACH_ITEM(item) {
    const int start = item % PIXEL_BLOCK_COUNT * ITEM_PIXELS,
              channel = item / PIXEL_BLOCK_COUNT % CHANNEL_BLOCK_COUNT * WIDTH,
              image = item / (PIXEL_BLOCK_COUNT * CHANNEL_BLOCK_COUNT);
    const int end = min(start + ITEM_PIXELS, PLANE_SIZE);
    int pixel = start;
#if tensor_PIXEL_STRIDE == 4 && ITEM_PIXELS % 4 == 0 && PLANE_SIZE % 4 == 0
    for (; pixel < end; pixel += 4) {
#define PLANE(c) (c < tensor_CHANNELS ? vload4(0, &PLANAR(image, c, pixel)) : (float4)0.0f)
      const float16 planes = (float16)(PLANE(0), PLANE(1), PLANE(2), PLANE(3));
      STORE(16, tensor, PIXEL_INDEX(tensor, image, pixel), planes.s048c159d26ae37bf);
    }
#endif
    for (; pixel < end; pixel++) {
      float values[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++)
        values[i] = channel + i < tensor_CHANNELS ? PLANAR(image, channel + i, pixel) : 0.0f;
      STORE(WIDTH, tensor, PIXEL_INDEX(tensor, image, pixel) + channel,
            PASTE(vload, WIDTH)(0, values));
    }
  }
}
