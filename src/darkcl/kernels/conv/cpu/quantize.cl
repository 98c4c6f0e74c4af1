// Round rows of float32 inputs to the scaled 16-bit integers of product.cl.
//
// Defines: none.

// The lanes that one level of `sum_rows` adds: blocks of `size` lanes, from a and b in turn.
#define LANE(l, size, first) (((l) & (size) ? VECTOR_SIZE + (l) - (size) : (l)) + (first))
#define LANES_4(l, size, first) \
  LANE(l, size, first), LANE(l + 1, size, first), LANE(l + 2, size, first), LANE(l + 3, size, first)
#define LANES_8(size, first) LANES_4(0, size, first), LANES_4(4, size, first)
#define LANES_16(size, first) \
  LANES_8(size, first), LANES_4(8, size, first), LANES_4(12, size, first)
#define SELECT_LANES(a, b, size, first) \
  __builtin_shufflevector(a, b, PASTE(LANES_, VECTOR_SIZE)(size, first))

// Return the sum of the lanes of rows[i] in lane ROW_LANE(i), which is i with its bits reversed.
// This overwrites the rows. Adding adjacent lanes first would compile to the slow vhaddps.
#define ROW_LANE(i) (((i) % 2 * 8 + (i) / 2 % 2 * 4 + (i) / 4 % 2 * 2 + (i) / 8) * VECTOR_SIZE / 16)
INLINE floatv sum_rows(floatv* rows) {
#define ADD_ROW_PAIRS(size) \
  UNROLL for (int i = 0; i < size; i++) \
    rows[i] = SELECT_LANES(rows[2 * i], rows[2 * i + 1], size, 0) + \
              SELECT_LANES(rows[2 * i], rows[2 * i + 1], size, size)
#if VECTOR_SIZE == 16
  ADD_ROW_PAIRS(8);
#endif
  ADD_ROW_PAIRS(4);
  ADD_ROW_PAIRS(2);
  ADD_ROW_PAIRS(1);
  return rows[0];
}

// Round `row_count` rows of `vector_count` vectors from `values` to `words`, and store their
// `scales`. The strides between rows are in vectors for `values`, and in floats for the others.
// Rows go in equal groups, of which the last may overlap its neighbor.
#define ROW_GROUP_SIZE(row_count) CEIL_DIV(row_count, CEIL_DIV(row_count, VECTOR_SIZE))
#define QUANTIZE_ROWS(row_count, vector_count, values, value_stride, words, word_stride, scales, \
                      scale_stride) \
  FOR_EACH_TILE(first_, ROW_GROUP_SIZE(row_count), row_count) { \
    const floatv* values_ = (values) + first_ * (value_stride); \
    float *words_ = (words) + first_ * (word_stride), \
          *scales_ = (scales) + first_ * (scale_stride); \
    floatv squares_[VECTOR_SIZE]; \
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) squares_[i] = 0.0f; \
    NO_UNROLL for (long v = 0; v < (vector_count); v++) \
      UNROLL for (int i = 0; i < ROW_GROUP_SIZE(row_count); i++) \
        squares_[i] += (values_ + v)[i * (value_stride)] * (values_ + v)[i * (value_stride)]; \
    const floatv totals_ = sum_rows(squares_); \
    const floatv factors_ = get_norm_factor(totals_, MAX_INPUT_NORM); \
    const floatv inverses_ = INVERT_FACTOR(factors_, totals_); \
    NO_UNROLL for (long v = 0; v < (vector_count); v++) \
      UNROLL for (int i = 0; i < ROW_GROUP_SIZE(row_count); i++) { \
        const intv rounded_ = \
            ROUND_TO_LOW_BITS((values_ + v)[i * (value_stride)] * factors_[ROW_LANE(i)]); \
        *(shortv*)(words_ + v * (VECTOR_SIZE / 2) + i * (word_stride)) = \
            CONVERT(shortv, rounded_); \
      } \
    UNROLL for (int i = 0; i < ROW_GROUP_SIZE(row_count); i++) \
      scales_[i * (scale_stride)] = inverses_[ROW_LANE(i)]; \
  }
