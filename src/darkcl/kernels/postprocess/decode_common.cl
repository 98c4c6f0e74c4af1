// Helpers for the decoders that take one head per launch.
//
// Work division: an item is one candidate of one image.
//
// Defines, besides those of candidates.cl:
//   head              the head's input tensor
//   ANCHORS_PER_CELL  candidates in each cell
//   FIRST_CANDIDATE   candidates of one image in the preceding heads
#include "include/activations.cl"
#include "postprocess/candidates.cl"

#define DECLARE_CANDIDATE_COORDINATES(item, grid_width) \
  const int image = (item) / (ITEM_COUNT / head_BATCH), \
            candidate = (item) % (ITEM_COUNT / head_BATCH), \
            anchor_index = candidate % ANCHORS_PER_CELL, cell = candidate / ANCHORS_PER_CELL, \
            x = cell % (grid_width), y = cell / (grid_width)
#define VALUE(i) LOAD(1, head, first + (i))

INLINE float sigmoid(float value) { return SIGMOID(value); }
