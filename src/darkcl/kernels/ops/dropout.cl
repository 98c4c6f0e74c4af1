// Dropout and DropBlock. The mask is a hash of the element's index and the mini-batch index, so one
// kernel serves both the forward and the backward pass.
//
// Work division: an item is one value, or for `compute_block_gains` one image.
//
// Defines:
//   COMPUTE_GAINS     selects the kernel that computes DropBlock's scale factor for each image
//   source            the input tensor
//   PROBABILITY       the fraction of values to drop
//   BLOCK_SIZE        the final side of a dropped block, or 0 for plain dropout
//   RAMP_ITERATIONS   iterations over which DropBlock's probability and side grow
//   target, residual  see destination.cl
#include "include/destination.cl"
#include "train/state.cl"

INLINE uint hash_uint(uint bits) {
  bits = (bits ^ bits >> 16) * 0x21f0aaadu;
  bits = (bits ^ bits >> 15) * 0x735a2d97u;
  return bits ^ bits >> 15;
}
#define UNIFORM(key) \
  ((hash_uint(hash_uint(hash_uint(seed) + parameters->index) ^ hash_uint(key)) >> 8) * 0x1p-24f)

#if BLOCK_SIZE
// Each pixel may seed a block, and a channel has at most one block.
#define RAMP_FRACTION min(parameters->iteration / RAMP_ITERATIONS, 1.0f)
#define SIDE max((int)(BLOCK_SIZE * RAMP_FRACTION), 1)
#define BLOCK_PROBABILITY \
  (1.0f - pown(1.0f - PROBABILITY * RAMP_FRACTION / (SIDE * SIDE), source_HEIGHT * source_WIDTH))
#define SAMPLE(channel, sample_index) \
  UNIFORM(3 * (image * source_CHANNELS + (channel)) + (sample_index))
#define IS_IN_BLOCK(position, count, sample_index) \
  IN_RANGE((position) - (int)(SAMPLE(channel, sample_index) * ((count) - SIDE + 1)), SIDE)
#endif

#if COMPUTE_GAINS
ELEMENTWISE_KERNEL void compute_block_gains(STEP_PARAMETERS, const uint seed,
                                            __global float* gains) {
  FOR_EACH_ITEM(image) {
    const float block_probability = BLOCK_PROBABILITY;
    float block_count = 0.0f;
    for (int channel = 0; channel < source_CHANNELS; channel++)
      block_count += SAMPLE(channel, 0) < block_probability;
    const float value_count = source_CHANNELS * source_HEIGHT * source_WIDTH;
    gains[image] = value_count / max(value_count - block_count * SIDE * SIDE, 1.0f);
  }
}
#else
ELEMENTWISE_KERNEL void dropout(INPUT_TENSOR(source), STEP_PARAMETERS, const uint seed,
#if BLOCK_SIZE
                                __global const float* restrict gains,
#endif
                                DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, 1, item);
#if BLOCK_SIZE
    const bool is_dropped = IS_IN_BLOCK(y, source_HEIGHT, 1) && IS_IN_BLOCK(x, source_WIDTH, 2) &&
                            SAMPLE(channel, 0) < BLOCK_PROBABILITY;
    const float gain = gains[image];
#else
    const bool is_dropped = UNIFORM(item) < PROBABILITY;
    const float gain = 1.0f / (1.0f - PROBABILITY);
#endif
    STORE_RESULT(
        1, (is_dropped ? 0.0f : gain) * LOAD(1, source, INDEX(source, image, y, x) + channel));
  }
}
#endif
