// Render augmented training images from source images that are cached on the device.
// An output image is a stack of patches. A patch is one source image, affinely transformed and
// color-jittered, clipped to a rectangle, and blended over the earlier patches.
//
// Layout: a cache slot holds the image's mean color and then its pixels, each as the bytes R, G, B
// and padding. `patches` and `boxes` have the same number of entries for each output image.
//
// Defines:
//   target                  the network's input tensor
//   ITEM_PIXELS             pixels of one row in an item: 1 on a GPU, a vector on a CPU
//   PATCH_COUNT, BOX_COUNT  entries per output image
//   SLOT_WORDS              32-bit words in a cache slot
//   MEAN_BORDER             fill outside the source with its mean color instead of gray
//   BLUR, NOISE             whether any patch may have these
//   SourcePatch             the struct, from SOURCE_PATCH_DTYPE

#define LEFT 0
#define TOP 1
#define RIGHT 2
#define BOTTOM 3

#if ITEM_PIXELS == 1
#define VECTOR_OF(name) name
#else
#define VECTOR_OF(name) PASTE(name, ITEM_PIXELS)
#endif
typedef VECTOR_OF(float) floats;
typedef VECTOR_OF(int) ints;
typedef VECTOR_OF(uint) uints;
#define TO_FLOATS VECTOR_OF(convert_float)
#define TO_INTS VECTOR_OF(convert_int)
#define CLAMP(value, low, high) MIN(MAX(value, (floats)(low)), (floats)(high))
#define FOR_EACH_CHANNEL(c) UNROLL for (int c = 0; c < 3; c++)

typedef union {
  floats vector;
  float lane[ITEM_PIXELS];
} FloatLanes;
typedef union {
  ints vector;
  int lane[ITEM_PIXELS];
} IntLanes;

#define CHANNEL(words, c) TO_FLOATS((words) >> 8 * (c) & 255)

INLINE ints gather_words(__global const int* source, ints indices) {
  IntLanes from = {indices}, words;
  UNROLL for (int i = 0; i < ITEM_PIXELS; i++) words.lane[i] = source[from.lane[i]];
  return words.vector;
}

// Add `weight` times the source's color at output position (x, y), in [0, 255], to `color`.
INLINE void sample_bilinear(floats color[3], float weight, __global const int* source,
                            __global const SourcePatch* patch, floats x, floats y) {
  const floats u = patch->to_source[0][0] * x + patch->to_source[0][1] * y + patch->to_source[0][2],
               v = patch->to_source[1][0] * x + patch->to_source[1][1] * y + patch->to_source[1][2];
  const int width = patch->size[0], height = patch->size[1];
  const floats column = CLAMP(u * (float)width - 0.5f, 0.0f, (float)(width - 1)),
               row = CLAMP(v * (float)height - 0.5f, 0.0f, (float)(height - 1));
  const ints left = TO_INTS(column), top = TO_INTS(row), corner = 1 + top * width + left,
             right = min(left + 1, width - 1) - left,
             below = (min(top + 1, height - 1) - top) * width;
  const ints a = gather_words(source, corner), b = gather_words(source, corner + right),
             c = gather_words(source, corner + below),
             d = gather_words(source, corner + below + right),
             border = MEAN_BORDER ? source[0] : 0x808080;
  const floats weight_x = column - TO_FLOATS(left), weight_y = row - TO_FLOATS(top);
  const ints outside = (u < 0.0f) | (u > 1.0f) | (v < 0.0f) | (v > 1.0f);
  FOR_EACH_CHANNEL(k) {
    const floats upper = CHANNEL(a, k) + (CHANNEL(b, k) - CHANNEL(a, k)) * weight_x,
                 lower = CHANNEL(c, k) + (CHANNEL(d, k) - CHANNEL(c, k)) * weight_x;
    color[k] += weight * (outside ? CHANNEL(border, k) : upper + (lower - upper) * weight_y);
  }
}

// Approximate a Gaussian blur with standard deviation `blur` by 5 x 5 binomial taps at that
// spacing. The first `sharp_boxes` boxes are not blurred.
INLINE void sample_blurred(floats color[3], __global const int* source,
                           __global const SourcePatch* patch, __global const float4* boxes,
                           floats x, floats y) {
  const float taps[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};
  floats step = patch->blur;
  for (uint i = 0; i < patch->sharp_boxes; i++) {
    const float4 box = boxes[i];
    step = ((x >= box.x) & (y >= box.y) & (x < box.z) & (y < box.w)) ? (floats)(0.0f) : step;
  }
  for (int row = 0; row < 5; row++)
    for (int column = 0; column < 5; column++)
      sample_bilinear(color, taps[row] * taps[column], source, patch,
                      x + (float)(column - 2) * step, y + (float)(row - 2) * step);
}

// Shift the hue, scale the saturation, value and contrast, and map [0, 255] to [0, 1].
INLINE void jitter_color(floats color[3], __global const SourcePatch* patch) {
  const floats r = color[0], g = color[1], b = color[2], maximum = MAX(MAX(r, g), b),
               range = maximum - MIN(MIN(r, g), b);
  const floats hue_sixths = 6.0f * patch->hue + (maximum == r   ? g - b
                                                 : maximum == g ? b - r + 2.0f * range
                                                                : r - g + 4.0f * range) /
                                                    (range + 1e-6f);
  const floats saturation = CLAMP(range / (maximum + 1e-6f) * patch->saturation, 0.0f, 1.0f),
               value = CLAMP(maximum * (patch->exposure / 255.0f), 0.0f, 1.0f);
  FOR_EACH_CHANNEL(c) {
    floats sector = hue_sixths + (float)(5 - 2 * c);
    sector -= 6.0f * floor(sector * (1.0f / 6.0f));
    const floats falloff = CLAMP(MIN(sector, 4.0f - sector), 0.0f, 1.0f);
    color[c] = 0.5f + (value - value * saturation * falloff - 0.5f) * patch->contrast;
  }
}

// Approximate a standard normal variable by the scaled sum of the four bytes of a hash.
INLINE floats sample_noise(uints key) {
  key = (key ^ key >> 16) * 0x7feb352du;
  key = (key ^ key >> 15) * 0x846ca68bu;
  key ^= key >> 16;
  const uints sum = (key & 255u) + (key >> 8 & 255u) + (key >> 16 & 255u) + (key >> 24);
  return (TO_FLOATS(sum) - 510.0f) * (1.0f / 147.8f);
}

ELEMENTWISE_KERNEL void augment(__global const int* restrict cache,
                                __global const SourcePatch* restrict patches,
                                __global const float4* restrict boxes, OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    const int items_per_row = CEIL_DIV(target_WIDTH, ITEM_PIXELS),
              first = item % items_per_row * ITEM_PIXELS,
              row = item / items_per_row % target_HEIGHT,
              image = item / (items_per_row * target_HEIGHT);
    IntLanes columns;
    UNROLL for (int i = 0; i < ITEM_PIXELS; i++) columns.lane[i] = first + i;
    const floats x = TO_FLOATS(columns.vector) + 0.5f;
    const float y = row + 0.5f;
    FloatLanes blended[3];
    FOR_EACH_CHANNEL(c) blended[c].vector = 0.0f;
    for (int i = 0; i < PATCH_COUNT; i++) {
      __global const SourcePatch* patch = patches + image * PATCH_COUNT + i;
      if (y < patch->rectangle[TOP] || y >= patch->rectangle[BOTTOM] ||
          first + ITEM_PIXELS - 0.5f < patch->rectangle[LEFT] ||
          first + 0.5f >= patch->rectangle[RIGHT])
        continue;
      __global const int* source = cache + (size_t)patch->slot * SLOT_WORDS;
      floats color[3] = {(floats)(0.0f), (floats)(0.0f), (floats)(0.0f)};
      if (BLUR && patch->blur > 0.0f)
        sample_blurred(color, source, patch, boxes + image * BOX_COUNT, x, (floats)(y));
      else sample_bilinear(color, 1.0f, source, patch, x, (floats)(y));
      jitter_color(color, patch);
      const uints key =
          patch->seed + 3u * VECTOR_OF(convert_uint)(row * target_WIDTH + columns.vector);
      const floats opacity = ((x >= patch->rectangle[LEFT]) & (x < patch->rectangle[RIGHT]))
                                 ? (floats)(patch->opacity)
                                 : (floats)(0.0f);
      FOR_EACH_CHANNEL(c) {
        if (NOISE) color[c] += patch->noise * sample_noise(key + (uint)c);
        blended[c].vector += (CLAMP(color[c], 0.0f, 1.0f) - blended[c].vector) * opacity;
      }
    }
    for (int i = 0; i < MIN(ITEM_PIXELS, target_WIDTH - first); i++) {
      const float r = blended[0].lane[i], g = blended[1].lane[i], b = blended[2].lane[i];
      const int index = INDEX(target, image, row, first + i);
      STORE(4, target, index,
            target_CHANNELS == 1 ? (float4)(0.299f * r + 0.587f * g + 0.114f * b, 0.0f, 0.0f, 0.0f)
                                 : (float4)(r, g, b, 0.0f));
      for (int padding = 4; padding < target_PIXEL_STRIDE; padding += 4)
        STORE(4, target, index + padding, (float4)(0.0f));
    }
  }
}
