// Bilinear resampling.
//
// Layout: `coordinates` has the source coordinate of each target row, and then of each column.
//
// Work division: an item is one vector of channels of one target pixel.
//
// Defines: the tensors `source` and `target`.

#define SOURCE(y, x) LOAD(VECTOR_SIZE, source, INDEX(source, image, y, x) + channel)
#define BLEND(a, b, weight) ((a) + ((b) - (a)) * (weight))

ELEMENTWISE_KERNEL void interpolate(INPUT_TENSOR(source),
                                    __global const float* restrict coordinates,
                                    OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    const float source_y = coordinates[y], source_x = coordinates[target_HEIGHT + x];
    const int top = source_y, bottom = min(top + 1, source_HEIGHT - 1);
    const int left = source_x, right = min(left + 1, source_WIDTH - 1);
    const floatv upper = BLEND(SOURCE(top, left), SOURCE(top, right), source_x - left),
                 lower = BLEND(SOURCE(bottom, left), SOURCE(bottom, right), source_x - left);
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel,
          BLEND(upper, lower, source_y - top));
  }
}
