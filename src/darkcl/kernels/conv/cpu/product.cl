// The register-tiled matrix product of winograd.cl, pointwise.cl and separable.cl, in float32 or in
// scaled 16-bit integers.
//
// Layout: operands and sums are 32-bit words of type float. An operand is one channel in float32,
// and two adjacent channels in int16. An int16 panel of weights ends with a row of their scales.
//
// An int16 sum cannot overflow: |x . w| <= |x| |w|, and the rows of both operands are scaled to
// norms whose product is below 2^31.
//
// Defines: none.

#define MAX_INPUT_NORM 32700.0f   // also bounds each element
#define MAX_WEIGHT_NORM 65300.0f  // both leave a margin for rounding
#define MAX_WEIGHT 32760.0f

#define WORD_COUNT(is_int16, channels) ((is_int16) ? CEIL_DIV(channels, 2) : (channels))

typedef PASTE(int, VECTOR_SIZE) intv;
typedef PASTE(short, VECTOR_SIZE) shortv;
typedef short short_pairs __attribute__((ext_vector_type(2 * VECTOR_SIZE)));
typedef int int_pairs __attribute__((ext_vector_type(2 * VECTOR_SIZE)));
#define REINTERPRET(type, value) __builtin_astype(value, type)
#define CONVERT(type, value) __builtin_convertvector(value, type)

// LLVM compiles the int16 form to vpdpwssd, or without VNNI to vpmaddwd and vpaddd.
INLINE floatv multiply_add(bool is_int16, floatv sum, floatv inputs, floatv weights) {
  if (!is_int16) return sum + inputs * weights;
  const int_pairs products = CONVERT(int_pairs, REINTERPRET(short_pairs, inputs)) *
                             CONVERT(int_pairs, REINTERPRET(short_pairs, weights));
  return REINTERPRET(floatv, REINTERPRET(intv, sum) + (products.even + products.odd));
}

// Declare and compute sums[tile_m][tile_n] = initial(j) + input(i, k) * weight(k, j), over
// `word_count` words k. An int16 sum starts at zero instead. `prefetch` runs for each word.
#define MULTIPLY_TILE(is_int16, tile_m, tile_n, word_count, initial, input, weight, prefetch) \
  floatv sums[tile_m][tile_n]; \
  UNROLL for (int i = 0; i < (tile_m); i++) \
    UNROLL for (int j = 0; j < (tile_n); j++) sums[i][j] = (is_int16) ? (floatv)0.0f : initial(j); \
  NO_UNROLL for (long k = 0; k < (word_count); k++) { \
    prefetch; \
    floatv weights_[tile_n]; \
    UNROLL for (int j = 0; j < (tile_n); j++) weights_[j] = weight(k, j); \
    UNROLL for (int i = 0; i < (tile_m); i++) \
      UNROLL for (int j = 0; j < (tile_n); j++) \
        sums[i][j] = multiply_add(is_int16, sums[i][j], input(i, k), weights_[j]); \
  }

#define DEQUANTIZE(sum, input_scale, weight_scale) \
  (CONVERT(floatv, REINTERPRET(intv, sum)) * (input_scale) * (weight_scale))

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
#define ROUND_TO_LOW_BITS(value) REINTERPRET(intv, (value) + 0x1.8p23f)

// Return a factor that scales a row to between 93% and 100% of `max_norm`. The runtimes' rsqrt() is
// a call, so this halves the exponent instead, which is accurate to 3.5%.
INLINE floatv get_norm_factor(floatv square_sum, float max_norm) {
  const intv bits = REINTERPRET(intv, square_sum + 1e-30f);
  return REINTERPRET(floatv, 0x5f3759df - (bits >> 1)) * (max_norm / 1.035f);
}

// The inverse of a factor, or NaN if the row is not finite.
#define INVERT_FACTOR(factor, square_sum) (1.0f / (factor) + 0.0f * (square_sum))
