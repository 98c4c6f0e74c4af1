// A weighted shortcut: target = ACTIVATION(factors[0] * first + factors[1] * second). `first` may
// be the target itself.
//
// Layout: `factors` is [2][channel], with channels padded to vectors. An item is one vector of one
// pixel.
//
// Defines: the tensors `first`, `second` and `target`, and ACTIVATION.
#include "include/activations.cl"

ELEMENTWISE_KERNEL void mix_pair(__global const first_TYPE* first,
                                 __global const second_TYPE* second,
                                 __global const floatv* restrict factors, OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    const floatv a = LOAD(VECTOR_SIZE, first, INDEX(first, image, y, x) + channel);
    const floatv b = LOAD(VECTOR_SIZE, second, INDEX(second, image, y, x) + channel);
    const floatv sum = factors[channel / VECTOR_SIZE] * a +
                       factors[VECTOR_COUNT(target) + channel / VECTOR_SIZE] * b;
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel, ACTIVATE(ACTIVATION, sum));
  }
}
