// Decode the boxes of up to four [yolo] or [region] heads in one launch.
//
// Layout: an anchor's channels are x, y, width, height, objectness and the classes. `anchors` has
// one AnchorRecord for each anchor of each head.
//
// Work division: an item is one cell of one anchor of one image.
//
// Defines, besides those of candidates.cl:
//   ELEMENT_TYPE              float or half
//   BATCH_SIZE, ANCHOR_COUNT  images, and records in `anchors`
//   FIRST_ITEMS               each anchor's first item in an image
//   AnchorRecord              the struct, from ANCHOR_RECORD_DTYPE
#include "include/activations.cl"
#include "postprocess/candidates.cl"

#define INPUT_OBJECTNESS 4
#define INPUT_CLASSES 5

INLINE float apply_sigmoid(float value, bool is_activated) {
  return is_activated ? value : SIGMOID(value);
}

ELEMENTWISE_KERNEL void decode(__global CandidateHeader* candidates,
                               __global const AnchorRecord* restrict anchors,
                               __global const ELEMENT_TYPE* head0,
                               __global const ELEMENT_TYPE* head1,
                               __global const ELEMENT_TYPE* head2,
                               __global const ELEMENT_TYPE* head3) {
#define VALUE(i) PASTE(PASTE(load_, ELEMENT_TYPE), 1)(values + (i))
  const int first_items[] = FIRST_ITEMS;
  FOR_EACH_ITEM(item) {
    const int image = item / (ITEM_COUNT / BATCH_SIZE),
              image_item = item % (ITEM_COUNT / BATCH_SIZE);
    int index = 0;
    UNROLL for (int i = 1; i < ANCHOR_COUNT; i++) index += image_item >= first_items[i];
    const AnchorRecord anchor = anchors[index];
    const int cell = image_item - anchor.first_item;
    __global const ELEMENT_TYPE* values = (anchor.head_index == 0   ? head0
                                           : anchor.head_index == 1 ? head1
                                           : anchor.head_index == 2 ? head2
                                                                    : head3) +
                                          anchor.offset + image * anchor.batch_stride +
                                          cell * anchor.pixel_stride;
    const float objectness = apply_sigmoid(VALUE(INPUT_OBJECTNESS), anchor.new_coords);
    __global float* row =
        append_candidate(candidates, objectness, image,
                         anchor.first_candidate + cell * anchor.anchor_count + anchor.anchor_index);
    if (!row) continue;

    const float shift = 0.5f * (anchor.scale_x_y - 1.0f), w = VALUE(2), h = VALUE(3);
    row[ROW_X] = (cell % anchor.grid_width +
                  apply_sigmoid(VALUE(0), anchor.new_coords) * anchor.scale_x_y - shift) /
                 anchor.grid_width;
    row[ROW_Y] = (cell / anchor.grid_width +
                  apply_sigmoid(VALUE(1), anchor.new_coords) * anchor.scale_x_y - shift) /
                 anchor.grid_height;
    row[ROW_WIDTH] = (anchor.new_coords ? 4.0f * w * w : exp(w)) * anchor.width;
    row[ROW_HEIGHT] = (anchor.new_coords ? 4.0f * h * h : exp(h)) * anchor.height;
    row[ROW_OBJECTNESS] = objectness;
    if (anchor.softmax) {
      float maximum = -INFINITY, sum = 0.0f;
      for (int i = 0; i < CLASS_COUNT; i++) maximum = fmax(maximum, VALUE(INPUT_CLASSES + i));
      for (int i = 0; i < CLASS_COUNT; i++) sum += exp(VALUE(INPUT_CLASSES + i) - maximum);
      for (int i = 0; i < CLASS_COUNT; i++)
        row[ROW_SCORES + i] = objectness * exp(VALUE(INPUT_CLASSES + i) - maximum) / sum;
      continue;
    }
    // Loading 16 values before storing any lets the loads overlap.
    for (int first = 0; first < CLASS_COUNT; first += 16) {
      float logits[16];
      UNROLL for (int i = 0; i < 16; i++)
        logits[i] = VALUE(INPUT_CLASSES + min(first + i, CLASS_COUNT - 1));
      UNROLL for (int i = 0; i < 16; i++)
        if (first + i < CLASS_COUNT)
          row[ROW_SCORES + first + i] =
              objectness * apply_sigmoid(logits[i], anchor.new_coords || anchor.is_region);
    }
  }
}
