// Decode the boxes of a [region] head with a class hierarchy (YOLO9000).
// Siblings form one softmax, and a node's absolute probability is its parent's times its own. Only
// the last node whose absolute probability exceeds 0.5 gets a score, which is that probability.
//
// Layout: an anchor's channels are x, y, width, height, objectness and the classes. Siblings are
// consecutive and follow their parent; parents[i] is -1 for a root.
//
// Defines: those of decode_common.cl.
#include "postprocess/decode_common.cl"

#define INPUT_OBJECTNESS 4
#define INPUT_CLASSES 5

ELEMENTWISE_KERNEL void decode_tree(__global CandidateHeader* candidates, INPUT_TENSOR(head),
                                    __global const float2* restrict anchors,
                                    __global const int* restrict parents) {
  FOR_EACH_ITEM(item) {
    DECLARE_CANDIDATE_COORDINATES(item, head_WIDTH);
    const int first = INDEX(head, image, y, x) + anchor_index * (INPUT_CLASSES + CLASS_COUNT);
    const float objectness = sigmoid(VALUE(INPUT_OBJECTNESS));
    __global float* row =
        append_candidate(candidates, objectness, image, FIRST_CANDIDATE + candidate);
    if (!row) continue;

    row[ROW_X] = (x + sigmoid(VALUE(0))) / head_WIDTH;
    row[ROW_Y] = (y + sigmoid(VALUE(1))) / head_HEIGHT;
    row[ROW_WIDTH] = exp(VALUE(2)) * anchors[anchor_index].x;
    row[ROW_HEIGHT] = exp(VALUE(3)) * anchors[anchor_index].y;
    row[ROW_OBJECTNESS] = objectness;
    __global float* scores = row + ROW_SCORES;
    int best_class = -1;
    for (int start = 0, end = 0; start < CLASS_COUNT; start = end) {
      const int parent = parents[start];
      while (end < CLASS_COUNT && parents[end] == parent) end++;
      const float parent_probability = parent < 0 ? 1.0f : scores[parent];
      if (parent_probability <= 0.5f) {  // no descendant can exceed 0.5
        for (int i = start; i < end; i++) scores[i] = 0.0f;
        continue;
      }
      float maximum = -INFINITY, sum = 0.0f;
      for (int i = start; i < end; i++) maximum = fmax(maximum, VALUE(INPUT_CLASSES + i));
      for (int i = start; i < end; i++) sum += exp(VALUE(INPUT_CLASSES + i) - maximum);
      if (!isfinite(sum)) candidates->not_finite = 1;
      for (int i = start; i < end; i++) {
        scores[i] = parent_probability * exp(VALUE(INPUT_CLASSES + i) - maximum) / sum;
        if (scores[i] > 0.5f) best_class = i;
      }
    }
    for (int i = 0; i < CLASS_COUNT; i++)
      if (i != best_class) scores[i] = 0.0f;
  }
}
