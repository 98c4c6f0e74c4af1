// The backward pass of a softmax that is followed by other layers.
//
// Layout: bounds[i] is the start and end of the segment that contains value i. An item is one
// value.
//
// Defines:
//   result, gradient  the forward result and its gradient
//   TEMPERATURE       a float
//   target, residual  see destination.cl
#include "include/destination.cl"

#define RESULT(i) LOAD(1, result, INDEX(result, image, 0, 0) + (i))
#define GRADIENT(i) LOAD(1, gradient, INDEX(gradient, image, 0, 0) + (i))

ELEMENTWISE_KERNEL void softmax_backward(INPUT_TENSOR(result), INPUT_TENSOR(gradient),
                                         __global const int2* restrict bounds,
                                         DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, 1, item);
    const int index = min((channel * target_HEIGHT + y) * target_WIDTH + x, result_CHANNELS - 1);
    float dot_product = 0.0f;
    for (int i = bounds[index].x; i < bounds[index].y; i++) dot_product += GRADIENT(i) * RESULT(i);
    STORE_RESULT(1, (GRADIENT(index) - dot_product) * RESULT(index) / TEMPERATURE);
  }
}
