// Broadcast a learned CHW parameter over the batch, and sum its gradient over the batch.
//
// Work division: an item is one channel of one pixel.
//
// Defines of `broadcast_over_batch`:
//   CHANNELS  channels of the parameter
//   target    see destination.cl
//
// Defines of `sum_over_batch`:
//   gradient  the gradient of the broadcast tensor
#include "include/destination.cl"

#define PARAMETER_INDEX(t) (offset + (channel * t##_HEIGHT + y) * t##_WIDTH + x)

#ifdef gradient_TYPE
ELEMENTWISE_KERNEL void sum_over_batch(INPUT_TENSOR(gradient), __global float* parameter_gradient,
                                       const int offset) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(gradient, 1, item);
    float sum = 0.0f;
    for (int n = 0; n < gradient_BATCH; n++)
      sum += LOAD(1, gradient, INDEX(gradient, n, y, x) + channel);
    parameter_gradient[PARAMETER_INDEX(gradient)] += sum;
  }
}
#else
ELEMENTWISE_KERNEL void broadcast_over_batch(__global const float* restrict values,
                                             const int offset, DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, 1, item);
    STORE_RESULT(1, channel < CHANNELS ? values[PARAMETER_INDEX(target)] : 0.0f);
  }
}
#endif
