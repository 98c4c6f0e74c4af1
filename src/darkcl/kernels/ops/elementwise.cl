// target = ACTIVATION(SCALE * first [+ or * second]). Either input may be the target itself.
//
// Work division: an item is one vector of channels of one pixel.
//
// Defines:
//   first, target      tensors
//   second             optional tensor, broadcast along its axes of length 1
//   MULTIPLY           multiply by `second` instead of adding it
//   UPSAMPLE           nearest-neighbor upsampling factor of `first`
//   SCALE, ACTIVATION  a float and an activation name
#include "include/activations.cl"

ELEMENTWISE_KERNEL void elementwise(__global const first_TYPE* first,
#ifdef second_TYPE
                                    __global const second_TYPE* second,
#endif
                                    OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    floatv value =
        SCALE * LOAD(VECTOR_SIZE, first, INDEX(first, image, y / UPSAMPLE, x / UPSAMPLE) + channel);
#ifdef second_TYPE
    const int pixel = INDEX(second, image, second_HEIGHT > 1 ? y : 0, second_WIDTH > 1 ? x : 0);
    const floatv other = second_CHANNELS > 1 ? LOAD(VECTOR_SIZE, second, pixel + channel)
                                             : (floatv)LOAD(1, second, pixel);
    value = MULTIPLY ? value * other : value + other;
#endif
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel, ACTIVATE(ACTIVATION, value));
  }
}
