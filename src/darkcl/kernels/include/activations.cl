// Activation functions and their derivatives, both of the pre-activation value.
// An activation NAME is the macros f_NAME and derivative_NAME. They are macros so that they serve
// every vector size; pass them plain variables. An infinite or NaN input must never give a finite
// output, or an overflow could go undetected.
//
// Defines:
//   ALLOWS_INT16  optional; if 1, a CPU computes swish and mish to about the accuracy of fp16

#ifndef ACTIVATIONS_CL
#define ACTIVATIONS_CL

#define ACTIVATE(name, x) PASTE(f_, name)(x)
#define DERIVATIVE(name, x) PASTE(derivative_, name)(x)

#if NATIVE_MATH
#define EXP(x) native_exp(x)
#define DIVIDE(a, b) native_divide(a, b)
#define SIGMOID_DIVISOR(x) (1.0f + EXP(-(x)))
#else
// The CPU runtimes' exp() is a call, which spills every register. This polynomial is accurate to
// 3e-7, propagates NaN, and saturates at e^-87 and e^88. Adding ROUNDING_BIAS leaves a biased
// exponent in the low bits. `sigmoid_divisor` is 1 + e^-x in fewer instructions, accurate to
// 3e-6, because swish follows nearly every layer of recent networks.
#define ROUNDING_BIAS (0x1.8p23f + 127.0f)
#define DEFINE_INLINE_EXP(real, bits) \
  INLINE __attribute__((overloadable)) real inline_exp(real x) { \
    x = MIN((real)88.0f, x); \
    x = MAX((real) - 87.0f, x); \
    const real rounded = x * M_LOG2E_F + ROUNDING_BIAS, \
               r = x - (rounded - ROUNDING_BIAS) * M_LN2_F; \
    const real tail = 0.499991461f + r * (0.166676401f + r * (0.041898395f + r * 0.00829022698f)); \
    return (1.0f + r * (0.999999705f + r * tail)) * as_##real(as_##bits(rounded) << 23); \
  } \
  INLINE __attribute__((overloadable)) real sigmoid_divisor(real x) { \
    x = MIN((real)87.0f, x); \
    x = MAX((real) - 87.0f, x); \
    const real rounded = ROUNDING_BIAS - x * M_LOG2E_F, \
               r = (ROUNDING_BIAS - rounded) - x * M_LOG2E_F; \
    const real tail = 0.240247448f + r * (0.0559178632f + r * 0.00957010206f); \
    const real fraction = 0.999999261f + r * (0.693121814f + r * tail); \
    return 1.0f + fraction * as_##real(as_##bits(rounded) << 23); \
  }
DEFINE_INLINE_EXP(float, uint)
DEFINE_INLINE_EXP(float2, uint2)
DEFINE_INLINE_EXP(float4, uint4)
DEFINE_INLINE_EXP(float8, uint8)
DEFINE_INLINE_EXP(float16, uint16)
#define EXP(x) inline_exp(x)
#define DIVIDE(a, b) ((a) / (b))
#define SIGMOID_DIVISOR(x) sigmoid_divisor(x)
#endif

#if ALLOWS_INT16
// e^(sign x) to 8e-5, for a clamped x.
INLINE floatv approximate_exp(floatv x, float sign, float max_x) {
  x = MIN((floatv)max_x, x);
  x = MAX((floatv)(-87.0f), x);
  const floatv rounded = ROUNDING_BIAS + x * (sign * M_LOG2E_F),
               r = (ROUNDING_BIAS - rounded) + x * (sign * M_LOG2E_F);
  return (0.99992807f + r * (0.69326099f + r * (0.24261112f + r * 0.05517166f))) *
         PASTE(as_float, VECTOR_SIZE)(PASTE(as_uint, VECTOR_SIZE)(rounded) << 23);
}
#define SWISH_DIVISOR(x) (1.0f + approximate_exp(x, -1.0f, 87.0f))
#define MISH_EXP(x) approximate_exp(x, 1.0f, 20.0f)
#define GATE_DIVIDE native_divide
#else
#define SWISH_DIVISOR SIGMOID_DIVISOR
#define MISH_EXP(x) EXP(min(x, 20.0f))
#define GATE_DIVIDE DIVIDE
#endif

// `value` in the vector size of x, or NaN if x is not finite.
#define BROADCAST_LIKE(x, value) ((x) * 0.0f + (value))
#define SIGMOID(x) DIVIDE(BROADCAST_LIKE(x, 1.0f), 1.0f + EXP(-(x)))
#define CLIP(x, low, high) BROADCAST_LIKE(x, clamp(x, low, high))
#define STEP(condition, x, inside, outside) \
  ((condition) ? BROADCAST_LIKE(x, inside) : BROADCAST_LIKE(x, outside))

#define f_linear(x) (x)
#define derivative_linear(x) BROADCAST_LIKE(x, 1.0f)
#define f_leaky(x) FAST_MAX(x, 0.1f * (x))
#define derivative_leaky(x) STEP((x) > 0.0f, x, 1.0f, 0.1f)
#define f_revleaky f_leaky
#define derivative_revleaky derivative_leaky
#define f_relie(x) FAST_MAX(x, 0.01f * (x))
#define derivative_relie(x) STEP((x) > 0.0f, x, 1.0f, 0.01f)
#define f_relu(x) FAST_MAX(x, 0.0f * (x))
#define derivative_relu(x) STEP((x) > 0.0f, x, 1.0f, 0.0f)
#define f_relu6(x) CLIP(x, 0.0f, 6.0f)
#define derivative_relu6(x) STEP(((x) > 0.0f) & ((x) < 6.0f), x, 1.0f, 0.0f)
#define f_ramp(x) (f_relu(x) + 0.1f * (x))
#define derivative_ramp(x) STEP((x) > 0.0f, x, 1.1f, 0.1f)
#define f_hardtan(x) CLIP(x, -1.0f, 1.0f)
#define derivative_hardtan(x) STEP(fabs(x) < 1.0f, x, 1.0f, 0.0f)
#define f_lhtan(x) (0.001f * (x) + 0.999f * clamp(x, 0.0f, 1.0f))
#define derivative_lhtan(x) STEP(((x) > 0.0f) & ((x) < 1.0f), x, 1.0f, 0.001f)
#define f_plse(x) (0.01f * (x) + 0.115f * clamp(x, -4.0f, 4.0f) + 0.5f)
#define derivative_plse(x) STEP(fabs(x) <= 4.0f, x, 0.125f, 0.01f)
#define STAIR_OFFSET(x) ((x) - 2.0f * floor(0.5f * (x)) - 1.0f)  // positive where the stair rises
#define f_stair(x) (floor(0.5f * (x)) + f_relu(STAIR_OFFSET(x)))
#define derivative_stair(x) derivative_relu(STAIR_OFFSET(x))

#define f_logistic(x) DIVIDE(BROADCAST_LIKE(x, 1.0f), SIGMOID_DIVISOR(x))
#define derivative_logistic(x) (SIGMOID(x) * (1.0f - SIGMOID(x)))
#define f_loggy(x) (2.0f * SIGMOID(x) - 1.0f)
#define derivative_loggy(x) (2.0f * derivative_logistic(x))
#undef tanh  // PoCL renames builtins with macros, and ACTIVATE pastes this name
#define f_tanh(x) f_loggy(2.0f * (x))
#define derivative_tanh(x) (4.0f * derivative_logistic(2.0f * (x)))
#define f_swish(x) GATE_DIVIDE(x, SWISH_DIVISOR(x))
#define derivative_swish(x) (SIGMOID(x) + (x) * derivative_logistic(x))
#define f_elu(x) ((x) >= 0.0f ? (x) : EXP(x) - BROADCAST_LIKE(x, 1.0f))
#define derivative_elu(x) ((x) >= 0.0f ? BROADCAST_LIKE(x, 1.0f) : EXP(x))
#define f_selu(x) (1.0507f * ((x) >= 0.0f ? (x) : 1.6732f * f_elu(x)))
#define derivative_selu(x) (1.0507f * ((x) >= 0.0f ? BROADCAST_LIKE(x, 1.0f) : 1.6732f * EXP(x)))
#define GELU_INNER(x) ((x) * (1.59577f + 0.071354f * (x) * (x)))
#define f_gelu(x) ((x) * SIGMOID(GELU_INNER(x)))
#define derivative_gelu(x) \
  (SIGMOID(GELU_INNER(x)) + \
   (x) * derivative_logistic(GELU_INNER(x)) * (1.59577f + 0.214062f * (x) * (x)))
#define HARD_GATE(x) MIN(MAX((x) * (1.0f / 6.0f) + 0.5f, 0.0f), 1.0f)
#define f_hard_sigmoid(x) BROADCAST_LIKE(x, HARD_GATE(x))
#define f_hard_swish(x) ((x) * HARD_GATE(x))
#define f_hard_mish(x) ((x) * clamp(0.5f * (x) + 1.0f, 0.0f, 1.0f))
#define derivative_hard_mish(x) \
  ((x) > 0.0f ? BROADCAST_LIKE(x, 1.0f) : (x) > -2.0f ? (x) + 1.0f : BROADCAST_LIKE(x, 0.0f))

// tanh(softplus x) = n / (n + 2) with n = e^x (e^x + 2): one exponential instead of three.
#define MISH_N(x) (MISH_EXP(x) * (MISH_EXP(x) + 2.0f))
#define MISH_GATE(x) GATE_DIVIDE(MISH_N(x), MISH_N(x) + 2.0f)
#define f_mish(x) ((x) * MISH_GATE(x))
#define derivative_mish(x) \
  (MISH_GATE(x) + \
   (x) * (1.0f - MISH_GATE(x) * MISH_GATE(x)) * DIVIDE(MISH_EXP(x), 1.0f + MISH_EXP(x)))

#endif
