// Decode the boxes of a [Gaussian_yolo] head. Scores are scaled by one minus the mean uncertainty.
//
// Layout: an anchor's channels are x, y, width and height, each followed by its uncertainty, then
// objectness and the classes.
//
// Defines, besides those of decode_common.cl:
//   SCALE_X_Y      the cfg key
//   CENTER_OFFSET  from the predicted point to the center, as a fraction of the box's size
#include "postprocess/decode_common.cl"

#define INPUT_OBJECTNESS 8
#define INPUT_CLASSES 9

ELEMENTWISE_KERNEL void decode_gaussian(__global CandidateHeader* candidates, INPUT_TENSOR(head),
                                        __global const float2* restrict anchors) {
  FOR_EACH_ITEM(item) {
    DECLARE_CANDIDATE_COORDINATES(item, head_WIDTH);
    const int first = INDEX(head, image, y, x) + anchor_index * (INPUT_CLASSES + CLASS_COUNT);
    const float objectness = sigmoid(VALUE(INPUT_OBJECTNESS));
    __global float* row =
        append_candidate(candidates, objectness, image, FIRST_CANDIDATE + candidate);
    if (!row) continue;

    const float2 size = exp((float2)(VALUE(4), VALUE(6))) * anchors[anchor_index];
    const float shift = 0.5f * (SCALE_X_Y - 1.0f);
    row[ROW_X] = (x + sigmoid(VALUE(0)) * SCALE_X_Y - shift) / head_WIDTH + CENTER_OFFSET * size.x;
    row[ROW_Y] = (y + sigmoid(VALUE(2)) * SCALE_X_Y - shift) / head_HEIGHT + CENTER_OFFSET * size.y;
    row[ROW_WIDTH] = size.x;
    row[ROW_HEIGHT] = size.y;
    row[ROW_OBJECTNESS] = objectness;
    float certainty = 1.0f;
    for (int i = 1; i < 8; i += 2) certainty -= 0.25f * sigmoid(VALUE(i));
    for (int i = 0; i < CLASS_COUNT; i++)
      row[ROW_SCORES + i] = objectness * certainty * sigmoid(VALUE(INPUT_CLASSES + i));
  }
}
