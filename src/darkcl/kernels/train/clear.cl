// Zero a tensor.
//
// Defines: those of channelwise.cl.
#include "train/channelwise.cl"

WORK_GROUP_KERNEL void clear(SHAPE_PARAMETERS, TENSOR(y)) {
  FOR_EACH_VECTOR {
    FOR_EACH_PIXEL(p) STORE_VECTOR(y, p, (floatv)0.0f);
  }
}
