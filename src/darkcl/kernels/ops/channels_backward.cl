// The backward passes of channels.cl.
//
// Work division: an item is one pixel.
//
// Defines:
//   OPERATION         a name of the enum below
//   source, result    the input and the result of the forward pass
//   gradient          the gradient of `result`
//   EPSILON           as in channels.cl; so are SIZE, ALPHA, BETA and KAPPA for local_response
//   target, residual  see destination.cl
#include "include/destination.cl"

#define SOURCE(c) LOAD(1, source, INDEX(source, image, y, x) + (c))
#define RESULT(c) LOAD(1, result, INDEX(result, image, y, x) + (c))
#define GRADIENT(c) LOAD(1, gradient, INDEX(gradient, image, y, x) + (c))

enum { channel_max, local_response, relu, exponential, l2 };

ELEMENTWISE_KERNEL void channels_backward(INPUT_TENSOR(source), INPUT_TENSOR(result),
                                          INPUT_TENSOR(gradient), DESTINATION_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    const int x = item % target_WIDTH, y = item / target_WIDTH % target_HEIGHT;
    const int image = item / (target_WIDTH * target_HEIGHT);
    for (int channel = target_CHANNELS; channel < ROUND_UP(target_CHANNELS, VECTOR_SIZE); channel++)
      STORE_RESULT(1, 0.0f);

    if (OPERATION == channel_max) {
      for (int first = 0; first < result_CHANNELS; first++) {
        bool has_maximum = false;
        for (int channel = first; channel < source_CHANNELS; channel += result_CHANNELS) {
          const bool is_first_maximum = !has_maximum && SOURCE(channel) == RESULT(first);
          STORE_RESULT(1, is_first_maximum ? GRADIENT(first) : 0.0f);
          has_maximum |= is_first_maximum;
        }
      }
    } else if (OPERATION == local_response) {
#ifdef SIZE
#define SQUARE(c) (IN_RANGE(c, source_CHANNELS) ? ALPHA * SOURCE(c) * SOURCE(c) : 0.0f)
      // A channel contributes to the norms from where it enters the running sum to where it exits.
      // suffix_sums[c] is the sum of the gradients of the norms from channel c on.
      float norms[source_CHANNELS], suffix_sums[source_CHANNELS + 1], norm = KAPPA;
      for (int c = 0; c < SIZE / 2; c++) norm += SQUARE(c);
      for (int c = 0; c < source_CHANNELS; c++)
        norms[c] = norm += c ? SQUARE(c + SIZE / 2) - SQUARE(c - (SIZE - 1) / 2 - 1) : 0.0f;
      suffix_sums[source_CHANNELS] = 0.0f;
      for (int c = source_CHANNELS - 1; c >= 0; c--)
        suffix_sums[c] = suffix_sums[c + 1] - BETA * GRADIENT(c) * RESULT(c) / norms[c];
      for (int channel = 0; channel < source_CHANNELS; channel++) {
        const float from_entry =
            channel == SIZE / 2 ? 0.0f : suffix_sums[max(channel - SIZE / 2, 0)];
        const float from_exit = suffix_sums[min(channel + (SIZE - 1) / 2 + 1, source_CHANNELS)];
        STORE_RESULT(1, GRADIENT(channel) * pow(norms[channel], -BETA) +
                            2.0f * ALPHA * SOURCE(channel) * (from_entry - from_exit));
      }
#endif
    } else {
      float dot_product = 0.0f, sum = 0.0f;
      for (int c = 0; c < source_CHANNELS; c++) {
        dot_product += GRADIENT(c) * RESULT(c);
        sum += OPERATION == l2 ? SOURCE(c) * SOURCE(c) : max(SOURCE(c), 0.0f);
      }
      for (int channel = 0; channel < source_CHANNELS; channel++) {
        const float value = GRADIENT(channel);
        if (OPERATION == l2)
          STORE_RESULT(1, (value - dot_product * RESULT(channel)) / sqrt(max(sum, 1e-30f)));
        if (OPERATION == relu)
          STORE_RESULT(1, SOURCE(channel) > 0.0f ? (value - dot_product) / (sum + EPSILON) : 0.0f);
        if (OPERATION == exponential) STORE_RESULT(1, (value - dot_product) * RESULT(channel));
      }
    }
  }
}
