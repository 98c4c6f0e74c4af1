// y = ACTIVATION(z) + residual, with optional batch normalization before the activation. Any of the
// three tensors may be the same.
//
// Defines, besides those of channelwise.cl:
//   ACTIVATION    an activation name
//   NORMALIZE     apply the coefficients of batch_norm_coefficients.cl to z
//   HAS_RESIDUAL  whether `residual` is an argument
#include "train/channelwise.cl"

WORK_GROUP_KERNEL void activate(SHAPE_PARAMETERS, TENSOR(z), TENSOR(y)
#if HAS_RESIDUAL
                                                                 , TENSOR(residual)
#endif
#if NORMALIZE
                                    , __global const floatv* restrict coefficients
#endif
) {
  FOR_EACH_VECTOR {
#if NORMALIZE
    const floatv gain = COEFFICIENT(GAIN), shift = COEFFICIENT(SHIFT);
#endif
    FOR_EACH_PIXEL(p) {
      floatv value = LOAD_VECTOR(z, p);
#if NORMALIZE
      value = value * gain + shift;
#endif
      value = ACTIVATE(ACTIVATION, value);
#if HAS_RESIDUAL
      value += LOAD_VECTOR(residual, p);
#endif
      STORE_VECTOR(y, p, value);
    }
  }
}
