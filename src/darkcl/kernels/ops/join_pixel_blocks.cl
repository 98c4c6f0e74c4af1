// Copy each 2x2 block of NHWC4 pixels to one pixel of 16 channels.
//
// Work division: an item is one row of the target.
//
// Defines: the tensors `source` and `target`.

ELEMENTWISE_KERNEL void join_pixel_blocks(INPUT_TENSOR(source), OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    const int image = item / target_HEIGHT, y = item % target_HEIGHT;
    for (int x = 0; x < target_WIDTH; x++)
      UNROLL for (int row = 0; row < 2; row++)
        STORE(8, target, INDEX(target, image, y, x) + 8 * row,
              LOAD(8, source, INDEX(source, image, 2 * y + row, 2 * x)));
  }
}
