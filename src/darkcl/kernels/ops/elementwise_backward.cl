// The backward pass of upsampling, broadcasting and multiplication.
// Each value of `target` gets SCALE * gradient * factor, summed over the block of `gradient` that
// the value was broadcast to. A smaller `gradient` or `factor` is itself broadcast.
//
// Work division: an item is one vector of channels of one pixel of `target`.
//
// Defines:
//   gradient          the gradient of the forward result
//   factor            optional: the other operand of a multiplication
//   SCALE             a float
//   target, residual  see destination.cl
#include "include/destination.cl"
#include "include/vector_lanes.cl"

#define BLOCK_H CEIL_DIV(gradient_HEIGHT, target_HEIGHT)
#define BLOCK_W CEIL_DIV(gradient_WIDTH, target_WIDTH)
#define REDUCE_CHANNELS (target_CHANNELS < gradient_CHANNELS)
#define BROADCAST_INDEX(t) INDEX(t, image, t##_HEIGHT > 1 ? row : 0, t##_WIDTH > 1 ? column : 0)
#define LOAD_BROADCAST(t) \
  (t##_CHANNELS > 1 ? LOAD(VECTOR_SIZE, t, BROADCAST_INDEX(t) + c) \
                    : (floatv)LOAD(1, t, BROADCAST_INDEX(t)))

ELEMENTWISE_KERNEL void elementwise_backward(INPUT_TENSOR(gradient),
#ifdef factor_TYPE
                                             INPUT_TENSOR(factor),
#endif
                                             DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    floatv sum = 0.0f;
    for (int row = y * BLOCK_H; row < (y + 1) * BLOCK_H; row++)
      for (int column = x * BLOCK_W; column < (x + 1) * BLOCK_W; column++)
        for (int c = channel; c < (REDUCE_CHANNELS ? gradient_CHANNELS : channel + 1);
             c += VECTOR_SIZE) {
          floatv value = LOAD_BROADCAST(gradient);
#ifdef factor_TYPE
          value *= LOAD_BROADCAST(factor);
#endif
          sum += zero_padding_lanes(value, c, gradient_CHANNELS);
        }
    STORE_RESULT(VECTOR_SIZE, SCALE * (REDUCE_CHANNELS ? (floatv)sum_lanes(sum) : sum));
  }
}
