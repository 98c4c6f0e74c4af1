// Bilinear resizing of 8-bit images in OpenCV's fixed-point arithmetic, bit for bit. Sizes are read
// at run time.
//
// Layout: `source` is HWC and `target` CHW. `table` holds (width, height, 0, 0), then an entry for
// each target row, then one for each target column. An entry is two source offsets and their
// weights, in units of 1/2048.
//
// Defines:
//   CHANNELS         channels of the image
//   ITEMS_PER_STRIP  items that interleave the columns of one horizontal strip

ELEMENTWISE_KERNEL void blend_bytes(__global const int4* restrict table,
                                    __global const uchar* restrict source,
                                    __global uchar* restrict target) {
  const int width = table[0].x, height = table[0].y;
  __global const int4 *rows = table + 1, *columns = rows + height;
  FOR_EACH_ITEM(item) {
    const int strip = item / ITEMS_PER_STRIP, strip_count = ITEM_COUNT / ITEMS_PER_STRIP;
    for (int y = strip * height / strip_count; y < (strip + 1) * height / strip_count; y++) {
      const int4 row = rows[y];
      __global const uchar *upper = source + row.x, *lower = source + row.y;
      for (int x = item % ITEMS_PER_STRIP; x < width; x += ITEMS_PER_STRIP) {
        const int4 column = columns[x];
        UNROLL for (int c = 0; c < CHANNELS; c++) {
          const int upper_value = upper[column.x + c] * column.z + upper[column.y + c] * column.w;
          const int lower_value = lower[column.x + c] * column.z + lower[column.y + c] * column.w;
          target[(c * height + y) * width + x] =
              (((upper_value >> 4) * row.z >> 16) + ((lower_value >> 4) * row.w >> 16) + 2) >> 2;
        }
      }
    }
  }
}
