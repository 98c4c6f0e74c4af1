// target = FUNCTION(first[, second]). Each input is broadcast along its axes of length 1.
//
// Work division: an item is one vector of channels of one pixel.
//
// Defines:
//   first, target  tensors
//   second         optional tensor
//   FUNCTION       one of the macros below
#include "include/activations.cl"
#include "include/vector_lanes.cl"

#define apply_add(a, b) (a + b)
#define apply_subtract(a, b) (a - b)
#define apply_multiply(a, b) (a * b)
#define apply_divide(a, b) (a / b)
#define apply_maximum(a, b) MAX_KEEPING_NAN(VECTOR_SIZE, a, b)
#define apply_minimum(a, b) (((a < b) | (a != a)) ? a : b)
#define apply_power(a, b) pow(a, b)
#define apply_prelu(a, slope) (a < 0.0f ? a * slope : a)
#define apply_exp(a, unused) exp(a)
#define apply_log(a, unused) log(a)
#define apply_sqrt(a, unused) sqrt(a)
#define apply_erf(a, unused) erf(a)
#define apply_sin(a, unused) sin(a)
#define apply_cos(a, unused) cos(a)
#define apply_abs(a, unused) fabs(a)
#define apply_floor(a, unused) floor(a)
#define apply_exact_gelu(a, unused) (0.5f * a * (1.0f + erf(a * M_SQRT1_2_F)))
#define apply_softplus(a, unused) (f_relu(a) + log1p(exp(-fabs(a))))

#define LOAD_BROADCAST(t) \
  (t##_CHANNELS > 1 ? LOAD(VECTOR_SIZE, t, BROADCAST_INDEX(t) + channel) \
                    : (floatv)LOAD(1, t, BROADCAST_INDEX(t)))
#define BROADCAST_INDEX(t) INDEX(t, image, t##_HEIGHT > 1 ? y : 0, t##_WIDTH > 1 ? x : 0)

ELEMENTWISE_KERNEL void arithmetic(INPUT_TENSOR(first),
#ifdef second_TYPE
                                   INPUT_TENSOR(second),
#endif
                                   OUTPUT_TENSOR(target)) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, VECTOR_SIZE, item);
    const floatv a = LOAD_BROADCAST(first);
#ifdef second_TYPE
    const floatv b = LOAD_BROADCAST(second);
#endif
    // A function such as a division could make the padding lanes infinite.
    STORE(VECTOR_SIZE, target, INDEX(target, image, y, x) + channel,
          zero_padding_lanes(FUNCTION(a, b), channel, target_CHANNELS));
  }
}
