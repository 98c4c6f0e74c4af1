// Add the partial sums of a split-K convolution in a fixed order, and apply the epilogue.
//
// Layout: `partials` is [split][pixel][filter].
//
// Work division: an item is 4 filters of one pixel, or of one pooling window.
//
// Defines, besides those of common.cl:
//   SPLIT_K  the number of splits

#define WIDTH 4
#include "conv/gpu/common.cl"

#define N_QUAD_COUNT (PADDED_FILTER_COUNT / 4)

ELEMENTWISE_KERNEL void finish_splits(
    __global const float4* restrict partials EPILOGUE_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    const uint quad = item % N_QUAD_COUNT, pixel_index = item / N_QUAD_COUNT * WINDOW_PIXELS;
    accumulator_t values[WINDOW_PIXELS];
    REPEAT(i, WINDOW_PIXELS, {
      values[i] = 0.0f;
      UNROLL for (int split = 0; split < SPLIT_K; split++)
        values[i] += partials[(split * PIXEL_COUNT + pixel_index + i) * N_QUAD_COUNT + quad];
    })
    store_window(values, BIAS(quad * 4), pixel_index, quad * 4 EPILOGUE_ARGUMENTS);
  }
}
