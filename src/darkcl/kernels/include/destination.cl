// The output of a kernel that may accumulate: target = result + residual. See `Destination`.
// STORE_RESULT uses the variables image, y, x and channel.
//
// Defines:
//   target    the output tensor
//   residual  optional; may be the same tensor as `target`

#ifdef residual_TYPE
#define DESTINATION_PARAMETERS OUTPUT_TENSOR(target), __global const residual_TYPE* residual
#define LOAD_RESIDUAL(width) LOAD(width, residual, INDEX(residual, image, y, x) + channel)
#else
#define DESTINATION_PARAMETERS OUTPUT_TENSOR(target)
#define LOAD_RESIDUAL(width) 0.0f
#endif
#define STORE_RESULT(width, value) \
  STORE(width, target, INDEX(target, image, y, x) + channel, (value) + LOAD_RESIDUAL(width))
