// Convert uploaded 8-bit images into the network's input in one pass: bilinear resize, color
// conversion and normalization.
//
// Layout: `upload` starts with one ImageRecord per image, so that sizes and formats need no
// recompilation. A record locates three components (R, G, B or Y, U, V) in `memory0` to `memory2`
// by their strides, which covers RGB, gray, planar YUV 4:2:0 and NV12. Those buffers are the upload
// itself, or on a CPU the image's own memory. Three bytes after the last sample must be readable.
//
// Defines:
//   target       the network's input tensor
//   ITEM_PIXELS  pixels of one row in an item
//   LANES        pixels that are converted at a time: 1 or 16
//   ImageRecord  the struct, from IMAGE_RECORD_DTYPE
//   ALIGNS_CORNERS, BGR, PADDING
//                see `InputFormat`
//   GAINS, OFFSETS
//                each channel is its gain times a value from 0 to 255, plus its offset

// The source coordinate of resized pixel i.
#define SOURCE_COORDINATE(i, scale) \
  (ALIGNS_CORNERS ? (i) * (scale) : fmax(((i) + 0.5f) * (scale) - 0.5f, 0.0f))

#if LANES == 16
typedef float16 floats;
typedef int16 ints;
#define TO_FLOATS convert_float16
#define TO_INTS convert_int16
#define LANE_INDICES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#else
typedef float floats;
typedef int ints;
#define TO_FLOATS convert_float
#define TO_INTS convert_int
#define LANE_INDICES 0
#endif
#define TRUNCATE(values) TO_FLOATS(TO_INTS(values))

// One component of the two source pixels on either side of each resized pixel.
typedef struct {
  floats left, right;
} Pair;

// `left` and `right` are byte offsets in `row`, and at most three apart.
INLINE Pair load_pair(__global const uchar* row, ints left, ints right) {
#if LANES == 16
#define LOAD_WORD(offset) as_int(vload4(0, row + (uint)(offset)))
#define LOAD_WORDS(offsets) \
  LOAD_WORD(offsets.s0), LOAD_WORD(offsets.s1), LOAD_WORD(offsets.s2), LOAD_WORD(offsets.s3)
  // The loads are the kernel's cost, so one serves both pixels.
  const ints words = (int16)(LOAD_WORDS(left.lo.lo), LOAD_WORDS(left.lo.hi),
                             LOAD_WORDS(left.hi.lo), LOAD_WORDS(left.hi.hi));
  const Pair pair = {TO_FLOATS(words & 255), TO_FLOATS(words >> 8 * (right - left) & 255)};
#else
  const Pair pair = {row[left], row[right]};
#endif
  return pair;
}

// Pillow's mode "L". The sum is exact in a float.
INLINE floats convert_rgb_to_gray(floats red, floats green, floats blue) {
  return TRUNCATE((red * 19595.0f + green * 38470.0f + blue * 7471.0f + 32768.0f) * 0x1p-16f);
}

// Interpolate the three components along the source row `y`.
INLINE void sample_row(__global const uchar* const components[3], const ImageRecord* record, int y,
                       ints left, ints right, floats weight, floats values[3]) {
  Pair pairs[3];
  UNROLL for (int c = 0; c < 3; c++) {
    const int shift = c ? record->is_yuv : 0, step = record->column_strides[c > 0];
    __global const uchar* row = components[c] + (size_t)(y >> shift) * record->row_strides[c > 0];
    pairs[c] = load_pair(row, (left >> shift) * step, (right >> shift) * step);
  }
  if (target_CHANNELS == 1 && !record->is_yuv) {
    const Pair gray = {convert_rgb_to_gray(pairs[0].left, pairs[1].left, pairs[2].left),
                       convert_rgb_to_gray(pairs[0].right, pairs[1].right, pairs[2].right)};
    pairs[0] = pairs[1] = pairs[2] = gray;
  }
  UNROLL for (int c = 0; c < 3; c++)
    values[c] = pairs[c].left + (pairs[c].right - pairs[c].left) * weight;
}

INLINE void convert_yuv_to_rgb(const ImageRecord* record, floats values[3]) {
  const floats luma = (values[0] - record->luma_offset) * record->luma_gain;
  const floats u = values[1] - 128.0f, v = values[2] - 128.0f;
  values[0] = luma + v * record->red_v;
  values[1] = luma + u * record->green_u + v * record->green_v;
  values[2] = luma + u * record->blue_u;
  UNROLL for (int c = 0; c < 3; c++) values[c] = MIN(MAX(values[c], (floats)0), (floats)255);
  if (target_CHANNELS == 1)
    values[0] = values[1] = values[2] =
        0.299f * values[0] + 0.587f * values[1] + 0.114f * values[2];
}

// Return in `values` the RGB, from 0 to 255, at (`resized_x`, `resized_y`) of the resized image.
INLINE void sample_pixels(__global const uchar* const components[3], const ImageRecord* record,
                          int resized_y, ints resized_x, floats values[3]) {
  const float source_y =
      SOURCE_COORDINATE((float)clamp(resized_y, 0, record->resized_height - 1), record->scale_y);
  const floats source_x =
      SOURCE_COORDINATE(TO_FLOATS(clamp(resized_x, 0, record->resized_width - 1)), record->scale_x);
  const int upper = min((int)source_y, record->height - 1),
            lower = min(upper + 1, record->height - 1);
  const ints left = min(TO_INTS(source_x), record->width - 1),
             right = min(left + 1, record->width - 1);
  floats lower_values[3];
  sample_row(components, record, upper, left, right, source_x - TO_FLOATS(left), values);
  sample_row(components, record, lower, left, right, source_x - TO_FLOATS(left), lower_values);
  UNROLL for (int c = 0; c < 3; c++)
    values[c] += (lower_values[c] - values[c]) * (source_y - upper);
  if (record->is_yuv) convert_yuv_to_rgb(record, values);
  if (!ALIGNS_CORNERS)  // OpenCV resizes to bytes.
    UNROLL for (int c = 0; c < 3; c++) values[c] = TRUNCATE(values[c] + 0.5f);
}

INLINE void store_pixels(OUTPUT_TENSOR(target), int index, const floats channels[3]) {
#if LANES == 16
#define PIXEL(quarter, lane) \
  channels[0].quarter.lane, channels[1].quarter.lane, channels[2].quarter.lane, 0.0f
#define STORE_QUARTER(offset, quarter) \
  STORE(16, target, index + offset, \
        (float16)(PIXEL(quarter, s0), PIXEL(quarter, s1), PIXEL(quarter, s2), PIXEL(quarter, s3)))
  STORE_QUARTER(0, lo.lo);
  STORE_QUARTER(16, lo.hi);
  STORE_QUARTER(32, hi.lo);
  STORE_QUARTER(48, hi.hi);
#else
  STORE(4, target, index, (float4)(channels[0], channels[1], channels[2], 0.0f));
  UNROLL for (int padding = 4; padding < target_PIXEL_STRIDE; padding += 4)
    STORE(4, target, index + padding, (float4)0.0f);
#endif
}

INLINE void convert_pixels(__global const uchar* const components[3], const ImageRecord* record,
                           int image, int y, int x, OUTPUT_TENSOR(target)) {
  const float gains[] = GAINS, offsets[] = OFFSETS;
  const int resized_y = y - record->top;
  const ints resized_x = x - record->left + LANE_INDICES;
  floats values[3] = {PADDING, PADDING, PADDING}, channels[3];
  if (!record->letterbox || (IN_RANGE(resized_y, record->resized_height) &&
                             IN_RANGE(x + LANES - 1 - record->left,
                                      record->resized_width + LANES - 1)))
    sample_pixels(components, record, resized_y, resized_x, values);
  UNROLL for (int c = 0; c < 3; c++) {
    floats value = values[BGR ? 2 - c : c];
    if (LANES > 1 && record->letterbox)
      value = resized_x >= 0 && resized_x < record->resized_width ? value : (floats)PADDING;
    channels[c] = value * gains[c] + offsets[c];
  }
  store_pixels(target, INDEX(target, image, y, x), channels);
}

// This also resets the header of the candidate buffer (candidates.cl), which saves a command.
ELEMENTWISE_KERNEL void load_images(__global const ImageRecord* upload,
                                    __global const uchar* memory0, __global const uchar* memory1,
                                    __global const uchar* memory2, OUTPUT_TENSOR(target),
                                    __global float4* restrict candidate_header) {
  if (get_global_id(0) == 0) *candidate_header = (float4)(0.0f, 0.0f, upload->threshold, 0.0f);
  FOR_EACH_ITEM(item) {
    const int first = item % (target_WIDTH / ITEM_PIXELS) * ITEM_PIXELS,
              y = item / (target_WIDTH / ITEM_PIXELS) % target_HEIGHT;
    const int image = item / (target_WIDTH / ITEM_PIXELS * target_HEIGHT);
    const ImageRecord record = upload[image];
    __global const uchar* const components[3] = {
        memory0 + record.starts[0], memory1 + record.starts[1], memory2 + record.starts[2]};
    for (int x = first; x < first + ITEM_PIXELS; x += LANES)
      convert_pixels(components, &record, image, y, x, target);
  }
}
