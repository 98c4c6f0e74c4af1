// Direct convolution in registers, with no barrier and no local memory.
// It takes any problem, and suits first layers, depthwise and grouped layers, and GPUs without
// dedicated local memory.
//
// Work division: an item is ITEM_PIXELS consecutive pixels of WIDTH filters.
//
// Defines, besides those of common.cl:
//   ENTRY               the kernel's name
//   ITEM_PIXELS, WIDTH  the register tile
//   DEPTHWISE           each filter has its own input channel
//   ALIGNED             WIDTH filters share a group, whose channels can be loaded four at a time
//   LIMIT_UNROLLING     fully unrolled taps would spill: on Intel's GPUs, and often AMD's
//   packed_TYPE, PACKED_COLUMNS, PADDED_CHANNELS
//                       the weights' layout; see pack.cl
#include "conv/gpu/common.cl"

#define N_BLOCK_COUNT (PADDED_FILTER_COUNT / WIDTH)
#define WEIGHT(tap, c) \
  LOAD(WIDTH, packed, ((tap) * PADDED_CHANNELS + (c)) * PACKED_COLUMNS + channel)

ELEMENTWISE_KERNEL void ENTRY(INPUT_TENSOR(source),
                              __global const packed_TYPE* restrict packed EPILOGUE_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    const int channel = item % N_BLOCK_COUNT * WIDTH;
    const uint pixel_index = item / N_BLOCK_COUNT * ITEM_PIXELS;
    Patch patches[ITEM_PIXELS];
    accumulator_t accumulators[ITEM_PIXELS];
    REPEAT(i, ITEM_PIXELS, {
      patches[i] = get_patch(pixel_index + i);
      accumulators[i] = 0.0f;
    })
    const accumulator_t biases = BIAS(channel);

    // Intel's compiler loads the operands of all unrolled taps in advance, even if they spill.
#if LIMIT_UNROLLING && DEPTHWISE
    _Pragma("unroll 2")
#elif LIMIT_UNROLLING
    _Pragma("nounroll")
#elif GPU && TAP_COUNT * PADDED_CHANNELS <= 36
    UNROLL
#endif
    for (int tap = 0; tap < TAP_COUNT; tap++) {
#define SOURCE(width, i, c) \
  (is_tap_in_bounds(patches[i], tap) \
       ? LOAD(width, source, patches[i].offset + get_tap_offset(tap) + (c)) \
       : (FLOAT_VECTOR(width))0.0f)
#if DEPTHWISE
      const accumulator_t weight = WEIGHT(tap, 0);
      REPEAT(i, ITEM_PIXELS, accumulators[i] += SOURCE(WIDTH, i, channel) * weight;)
#elif ALIGNED
      const int first_channel = min(channel / GROUP_FILTERS, GROUP_COUNT - 1) * GROUP_CHANNELS;
      for (int c = 0; c < GROUP_CHANNELS; c += 4) {
        const accumulator_t w0 = WEIGHT(tap, c), w1 = WEIGHT(tap, c + 1), w2 = WEIGHT(tap, c + 2),
                            w3 = WEIGHT(tap, c + 3);
        REPEAT(i, ITEM_PIXELS, {
          const float4 value = SOURCE(4, i, first_channel + c);
          accumulators[i] += value.x * w0;
          if (GROUP_CHANNELS > 1) accumulators[i] += value.y * w1;
          if (GROUP_CHANNELS > 2) accumulators[i] += value.z * w2;
          if (GROUP_CHANNELS > 3) accumulators[i] += value.w * w3;
        })
      }
#else
      // Adjacent filters belong to different groups, so each gathers its own channel.
      for (int c = 0; c < GROUP_CHANNELS; c++)
        REPEAT(i, ITEM_PIXELS, {
          float values[WIDTH];
          REPEAT(j, WIDTH, {
            const int group = min((channel + j) / GROUP_FILTERS, GROUP_COUNT - 1);
            values[j] = SOURCE(1, i, group * GROUP_CHANNELS + c);
          })
          accumulators[i] += PASTE(vload, WIDTH)(0, values) * WEIGHT(tap, c);
        })
#endif
    }
    REPEAT(i, ITEM_PIXELS, {
      if (i % WINDOW_PIXELS == 0)
        store_window(accumulators + i, biases, pixel_index + i, channel EPILOGUE_ARGUMENTS);
    })
  }
}
