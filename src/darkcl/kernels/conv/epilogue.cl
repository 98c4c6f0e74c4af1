// The epilogue of every convolution algorithm: bias, activation, residual, 2x2 max pooling and
// upsampling.
// Put EPILOGUE_PARAMETERS directly after a function's last parameter, with no comma, and pass them
// on with EPILOGUE_ARGUMENTS.
//
// Defines of the geometry, from `ConvProblem.get_defines`:
//   source, target          tensors
//   KERNEL_H, KERNEL_W      the filter's size
//   STRIDE_Y, STRIDE_X      strides
//   PAD_TOP, PAD_LEFT       padding; everything outside `source` is zero
//   DILATION, GROUP_COUNT   as in the cfg
//
// Defines of the epilogue, from the same:
//   HAS_BIAS, ACTIVATION    whether there is a bias; an activation name
//   HAS_RESIDUAL, residual  a tensor to add after the activation
//   RESIDUAL_ACTIVATION     the activation after that
//   HAS_POOLED, pooled      a tensor for the maxima of 2x2 windows
//   POOL_FIRST              pool before the activation, which is monotonic
//   KEEP_TARGET             store the unpooled result
//   UPSAMPLE                store each result in this many rows and columns
//   ALLOWS_INT16            whether the network runs at precision int16
//
// Defines of the including template:
//   WIDTH                   channels in an `accumulator_t`
#include "include/activations.cl"

typedef FLOAT_VECTOR(WIDTH) accumulator_t;

#if HAS_BIAS
#define IF_BIAS(x) , x
#else
#define IF_BIAS(x)
#endif
#if HAS_RESIDUAL
#define IF_RESIDUAL(x) , x
#else
#define IF_RESIDUAL(x)
#endif
#if HAS_POOLED
#define IF_POOLED(x) , x
#else
#define IF_POOLED(x)
#endif
#if KEEP_TARGET
#define IF_TARGET(x) , x
#else
#define IF_TARGET(x)
#endif
// Even if `residual` is `target`, each value is read before it is written, by the same work-item.
// Without `restrict`, each load on a GPU would wait for the preceding store.
#if GPU
#define RESIDUAL_RESTRICT restrict
#else
#define RESIDUAL_RESTRICT
#endif
#define EPILOGUE_PARAMETERS \
  IF_BIAS(__global const float* restrict bias) \
  IF_BIAS(const int bias_offset) \
      IF_RESIDUAL(__global const residual_TYPE* RESIDUAL_RESTRICT residual) \
          IF_POOLED(OUTPUT_TENSOR(pooled)) IF_TARGET(OUTPUT_TENSOR(target))
#define EPILOGUE_ARGUMENTS \
  IF_BIAS(bias) IF_BIAS(bias_offset) IF_RESIDUAL(residual) IF_POOLED(pooled) IF_TARGET(target)

#if HAS_BIAS
#define BIAS(channel) PASTE(load_float, WIDTH)(bias + bias_offset + (channel))
#else
#define BIAS(channel) ((accumulator_t)0.0f)
#endif

// Channels up to this count are written, so that the padding lanes are finite.
#define PADDED_FILTER_COUNT ROUND_UP(target_CHANNELS, VECTOR_SIZE)

// Apply the epilogue to one pixel's accumulator, which already includes BIAS. Store and return the
// result.
INLINE accumulator_t apply_epilogue(accumulator_t value, int image, int y, int x,
                                    int channel EPILOGUE_PARAMETERS) {
  value = ACTIVATE(ACTIVATION, value);
#if HAS_RESIDUAL
  value += LOAD(WIDTH, residual, INDEX(residual, image, y, x) + channel);
  value = ACTIVATE(RESIDUAL_ACTIVATION, value);
#endif
#if KEEP_TARGET
  UNROLL for (int row = 0; row < UPSAMPLE; row++)
    UNROLL for (int column = 0; column < UPSAMPLE; column++) {
      const int phase =
          row * (target_ROW_STRIDE / UPSAMPLE) + column * (target_PIXEL_STRIDE / UPSAMPLE);
      STORE(WIDTH, target, INDEX(target, image, y, x) + phase + channel, value);
    }
#endif
  return value;
}

#if HAS_POOLED
INLINE accumulator_t pool_max(accumulator_t a, accumulator_t b) {
  return source_HALF || ALLOWS_INT16 ? MAX_KEEPING_NAN(WIDTH, a, b) : FAST_MAX(a, b);
}

// Store the maximum of the 2x2 window that contains pixel (y, x).
#define STORE_POOLED(value, image, y, x, channel) \
  STORE(WIDTH, pooled, INDEX(pooled, image, (y) / 2, (x) / 2) + (channel), value)
#endif
