// The backward pass of an unaligned slice or concatenation: target[c] = gradient[c +
// CHANNEL_SHIFT].
//
// Work division: an item is one channel of one pixel.
//
// Defines:
//   gradient          the gradient of the forward result
//   CHANNEL_SHIFT     may be negative; channels out of range get zero
//   target, residual  see destination.cl
#include "include/destination.cl"

ELEMENTWISE_KERNEL void copy_channels_backward(INPUT_TENSOR(gradient), DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, 1, item);
    const int source_channel = channel + CHANNEL_SHIFT;
    STORE_RESULT(1, IN_RANGE(source_channel, gradient_CHANNELS)
                        ? LOAD(1, gradient, INDEX(gradient, image, y, x) + source_channel)
                        : 0.0f);
  }
}
