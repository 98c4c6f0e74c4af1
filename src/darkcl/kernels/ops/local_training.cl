// The three products of a locally connected layer in training, z = input * weights.
//
// Layout: weights are [position][row][column][channel][filter], with filters padded to vectors. In
// the backward kernels, `z` holds its own gradient.
//
// Defines:
//   LOCAL_FORWARD, LOCAL_DATA_GRADIENT or LOCAL_WEIGHT_GRADIENT
//                          selects the kernel
//   input, z               tensors
//   target, residual       see destination.cl; not for the weight gradient
//   SIZE, STRIDE, PADDING  the window's geometry
#include "include/destination.cl"
#include "include/vector_lanes.cl"

#define WEIGHT_PARAMETERS __global float* weights, const int offset
#define WEIGHT(position, tap, c, vector) \
  ((__global floatv*)(weights + offset)) \
      [(((position) * SIZE * SIZE + (tap)) * input_CHANNELS + (c)) * VECTOR_COUNT(z) + (vector)]
#define INPUT_Y(y, tap) ((y) * STRIDE + (tap) / SIZE - PADDING)
#define INPUT_X(x, tap) ((x) * STRIDE + (tap) % SIZE - PADDING)
#define IS_TAP_IN_BOUNDS(y, x, tap) \
  (IN_RANGE(INPUT_Y(y, tap), input_HEIGHT) && IN_RANGE(INPUT_X(x, tap), input_WIDTH))
#define LOAD_INPUT(image, y, x, tap, c) \
  LOAD(1, input, INDEX(input, image, INPUT_Y(y, tap), INPUT_X(x, tap)) + (c))

#if defined(LOCAL_FORWARD)
ELEMENTWISE_KERNEL void local_forward(INPUT_TENSOR(input), WEIGHT_PARAMETERS,
                                      DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    // Images vary faster than positions, so that a batch reuses a position's weights in cache.
    const int vector = item % VECTOR_COUNT(z), channel = vector * VECTOR_SIZE,
              image = item / VECTOR_COUNT(z) % z_BATCH;
    const int position = item / (VECTOR_COUNT(z) * z_BATCH), y = position / z_WIDTH,
              x = position % z_WIDTH;
    floatv sum = 0.0f;
    for (int tap = 0; tap < SIZE * SIZE; tap++)
      for (int c = 0; c < input_CHANNELS && IS_TAP_IN_BOUNDS(y, x, tap); c++)
        sum += LOAD_INPUT(image, y, x, tap, c) * WEIGHT(position, tap, c, vector);
    STORE_RESULT(VECTOR_SIZE, sum);
  }
}
#elif defined(LOCAL_DATA_GRADIENT)
ELEMENTWISE_KERNEL void local_data_gradient(INPUT_TENSOR(z), WEIGHT_PARAMETERS,
                                            DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    DECLARE_COORDINATES(target, 1, item);
    floatv sum = 0.0f;
    for (int tap = 0; tap < SIZE * SIZE && channel < input_CHANNELS; tap++) {
      const int row = (y + PADDING - tap / SIZE) / STRIDE,
                column = (x + PADDING - tap % SIZE) / STRIDE;
      if (!IN_RANGE(row, z_HEIGHT) || !IN_RANGE(column, z_WIDTH)) continue;
      if (INPUT_Y(row, tap) != y || INPUT_X(column, tap) != x) continue;
      for (int vector = 0; vector < VECTOR_COUNT(z); vector++)
        sum += LOAD(VECTOR_SIZE, z, INDEX(z, image, row, column) + vector * VECTOR_SIZE) *
               WEIGHT(row * z_WIDTH + column, tap, channel, vector);
    }
    STORE_RESULT(1, sum_lanes(sum));
  }
}
#else
ELEMENTWISE_KERNEL void local_weight_gradient(INPUT_TENSOR(input), INPUT_TENSOR(z),
                                              WEIGHT_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    const int vector = item % VECTOR_COUNT(z), c = item / VECTOR_COUNT(z) % input_CHANNELS;
    const int window = item / (VECTOR_COUNT(z) * input_CHANNELS), tap = window % (SIZE * SIZE);
    const int position = window / (SIZE * SIZE), y = position / z_WIDTH, x = position % z_WIDTH;
    floatv sum = 0.0f;
    for (int image = 0; image < z_BATCH && IS_TAP_IN_BOUNDS(y, x, tap); image++)
      sum += LOAD_INPUT(image, y, x, tap, c) *
             LOAD(VECTOR_SIZE, z, INDEX(z, image, y, x) + vector * VECTOR_SIZE);
    WEIGHT(position, tap, c, vector) += sum;
  }
}
#endif
