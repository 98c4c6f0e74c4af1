// Decode the boxes of a [detection] head (YOLOv1).
//
// Layout: an image, flattened in CHW order, holds the classes of every cell, then the confidences,
// then the boxes.
//
// Defines, besides those of decode_common.cl:
//   SIDE, SOFTMAX, SQRT  the cfg keys
#include "postprocess/decode_common.cl"

#define CELL_COUNT (SIDE * SIDE)

// Load value i of an image, flattened in CHW order.
INLINE float load_flat(__global const head_TYPE* head, int image, int i) {
  const int pixel = i % (head_HEIGHT * head_WIDTH), channel = i / (head_HEIGHT * head_WIDTH);
  return LOAD(1, head, INDEX(head, image, pixel / head_WIDTH, pixel % head_WIDTH) + channel);
}

ELEMENTWISE_KERNEL void decode_detection(__global CandidateHeader* candidates, INPUT_TENSOR(head)) {
  FOR_EACH_ITEM(item) {
    DECLARE_CANDIDATE_COORDINATES(item, SIDE);
#define CLASS(i) load_flat(head, image, cell * CLASS_COUNT + (i))
#define BOX(i) \
  load_flat(head, image, CELL_COUNT*(CLASS_COUNT + ANCHORS_PER_CELL) + 4 * candidate + (i))
    const float confidence = load_flat(head, image, CELL_COUNT * CLASS_COUNT + candidate);
    float maximum = -INFINITY, sum = 0.0f;
    for (int i = 0; i < CLASS_COUNT; i++) maximum = fmax(maximum, CLASS(i));
    // No sigmoid is applied: a confidence can be negative, and a score can exceed it.
    const float bound = confidence * (SOFTMAX ? 1.0f : fmax(maximum, 1.0f));
    const float max_score = candidates->threshold < 0.0f ? fabs(bound) : bound;
    __global float* row =
        append_candidate(candidates, max_score, image, FIRST_CANDIDATE + candidate);
    if (!row) continue;

    row[ROW_X] = (x + BOX(0)) / SIDE;
    row[ROW_Y] = (y + BOX(1)) / SIDE;
    row[ROW_WIDTH] = SQRT ? BOX(2) * BOX(2) : BOX(2);
    row[ROW_HEIGHT] = SQRT ? BOX(3) * BOX(3) : BOX(3);
    row[ROW_OBJECTNESS] = confidence;
    for (int i = 0; SOFTMAX && i < CLASS_COUNT; i++) sum += exp(CLASS(i) - maximum);
    for (int i = 0; i < CLASS_COUNT; i++)
      row[ROW_SCORES + i] = confidence * (SOFTMAX ? exp(CLASS(i) - maximum) / sum : CLASS(i));
  }
}
