// The input, filter and output transforms of Winograd's algorithm along the axes Y and X.
// A "point" is one element of a transformed tile. The matrices are compile-time constants, so that
// only their nonzero terms remain after unrolling.
//
// Defines for each axis A (Y or X), from `WinogradTransform.get_defines`:
//   A_INPUTS, A_OUTPUTS, A_POINTS
//                            a tile's inputs, outputs and points along the axis
//   A_TAP_FACTORS            the filter transform, as one dense matrix
//
// Defines for each transform T (A_INPUT, A_OUTPUT and, in a weight gradient, A_FILTER):
//   T_FIRST, T_SECOND        two sparse matrices, whose product is the transform
//   T_FROM, T_BETWEEN, T_TO  the vector's length before, between and after them

// out[rows] = matrix * in[columns]. A sum that starts at -0 lets the compiler drop the first
// addition.
#define APPLY_MATRIX(matrix, rows, columns, in, out) \
  { \
    const float factor[] = matrix; \
    UNROLL for (int i = 0; i < (rows); i++) { \
      floatv sum = -0.0f; \
      UNROLL for (int j = 0; j < (columns); j++) ADD_TERM(sum, factor[i * (columns) + j], in[j]); \
      out[i] = sum; \
    } \
  }
#define ADD_TERM(sum, factor, value) sum = (factor) == 0.0f ? sum : sum + (factor) * (value)

// Define the function name(in, out). The two sparse matrices of transform t share partial sums.
#define DEFINE_TRANSFORM(name, t) \
  INLINE void name(const floatv* in, floatv* out) { \
    floatv intermediate[t##_BETWEEN]; \
    APPLY_MATRIX(t##_FIRST, t##_BETWEEN, t##_FROM, in, intermediate) \
    APPLY_MATRIX(t##_SECOND, t##_TO, t##_BETWEEN, intermediate, out) \
  }

#define POINT_COUNT (Y_POINTS * X_POINTS)

// Define the function name(t, ...), which transforms one vector of channels of a patch of tensor t.
// The patch starts at (top, left), t is zero outside its bounds, and point p goes to
// out[p * point_stride], multiplied by `factor`.
#define DEFINE_PATCH_TRANSFORM(name, t, height, width, transform_y, transform_x) \
  INLINE void name(INPUT_TENSOR(t), int image, int top, int left, int channel, floatv factor, \
                   floatv* out, int point_stride) { \
    floatv rows[height][X_POINTS]; \
    NO_UNROLL for (int y = 0; y < height; y++) { \
      const long start = INDEX(t, image, top + y, left) + channel; \
      const int limit = IN_RANGE(top + y, t##_HEIGHT) ? t##_WIDTH : 0; \
      floatv row[width]; \
      if (left >= 0 && left + width <= limit) { \
        UNROLL for (int x = 0; x < width; x++) \
          row[x] = LOAD(VECTOR_SIZE, t, start + x * t##_PIXEL_STRIDE); \
      } else { \
        UNROLL for (int x = 0; x < width; x++) \
          row[x] = IN_RANGE(left + x, limit) ? LOAD(VECTOR_SIZE, t, start + x * t##_PIXEL_STRIDE) \
                                             : (floatv)0.0f; \
      } \
      transform_x(row, rows[y]); \
    } \
    NO_UNROLL for (long x = 0; x < X_POINTS; x++) { \
      floatv column[height], points[Y_POINTS]; \
      UNROLL for (int y = 0; y < height; y++) column[y] = rows[y][x]; \
      transform_y(column, points); \
      UNROLL for (int y = 0; y < Y_POINTS; y++) \
        out[(y * X_POINTS + x) * point_stride] = points[y] * factor; \
    } \
  }

// Output tiles are indexed in row-major order over the whole batch of tensor t.
#define TILE_COUNT_X(t) CEIL_DIV(t##_WIDTH, X_OUTPUTS)
#define TILE_COUNT_Y(t) CEIL_DIV(t##_HEIGHT, Y_OUTPUTS)
#define TILE_COUNT(t) (t##_BATCH * TILE_COUNT_Y(t) * TILE_COUNT_X(t))
#define DECLARE_TILE_COORDINATES(t, tile) \
  const int left = (uint)(tile) % TILE_COUNT_X(t) * X_OUTPUTS, \
            top = (uint)(tile) / TILE_COUNT_X(t) % TILE_COUNT_Y(t) * Y_OUTPUTS, \
            image = (uint)(tile) / (TILE_COUNT_X(t) * TILE_COUNT_Y(t))
