// Threshold the predictions of one grid, whose scores are already activated. See `PredictionHead`.
//
// Defines, besides those of decode_common.cl:
//   boxes                     the tensor of each anchor's coordinates and objectness
//   FIRST_SCORE_CHANNELS      where each anchor's scores start in `head`
//   IS_CORNERS, IS_GRID       the box format, if it is not center and size
//   UNIT_X, UNIT_Y            a coordinate unit, as a fraction of the input
//   HAS_OBJECTNESS            whether `boxes` has an objectness
//   MULTIPLIES_BY_OBJECTNESS  whether the scores still need that factor
#include "postprocess/decode_common.cl"

#define BOX(i) LOAD(1, boxes, INDEX(boxes, image, y, x) + anchor_index * (4 + HAS_OBJECTNESS) + (i))

// Return the maximum, or NaN if a score is not finite.
INLINE float find_best_score(INPUT_TENSOR(head), int first) {
  float8 maxima = 0.0f, sums = 0.0f;
  int i = 0;
#if ANCHORS_PER_CELL == 1
  for (; first % 8 == 0 && i + 8 <= CLASS_COUNT; i += 8) {
    const float8 scores = LOAD(8, head, first + i);
    maxima = FAST_MAX(maxima, scores);
    sums += scores;
  }
#endif
  for (; i < CLASS_COUNT; i++) {
    maxima.s0 = FAST_MAX(maxima.s0, VALUE(i));
    sums.s0 += VALUE(i);
  }
  const float4 best = FAST_MAX(maxima.lo, maxima.hi), zeros = 0.0f * (sums.lo + sums.hi);
  return fmax(fmax(best.x, best.y), fmax(best.z, best.w)) + zeros.x + zeros.y + zeros.z + zeros.w;
}

ELEMENTWISE_KERNEL void decode_predictions(__global CandidateHeader* candidates, INPUT_TENSOR(head),
                                           INPUT_TENSOR(boxes)) {
  const int first_score_channels[] = FIRST_SCORE_CHANNELS;
  FOR_EACH_ITEM(item) {
    DECLARE_CANDIDATE_COORDINATES(item, head_WIDTH);
    const int first = INDEX(head, image, y, x) + first_score_channels[anchor_index];
    const float objectness = HAS_OBJECTNESS ? BOX(4) : find_best_score(head, first);
    __global float* row =
        append_candidate(candidates, objectness, image, FIRST_CANDIDATE + candidate);
    if (!row) continue;

    float4 box = (float4)(BOX(0), BOX(1), BOX(2), BOX(3));
    if (IS_CORNERS) box = (float4)(0.5f * (box.lo + box.hi), box.hi - box.lo);
    if (IS_GRID) box = (float4)(box.x + x, box.y + y, exp(box.hi));
    row[ROW_X] = box.x * UNIT_X;
    row[ROW_Y] = box.y * UNIT_Y;
    row[ROW_WIDTH] = box.z * UNIT_X;
    row[ROW_HEIGHT] = box.w * UNIT_Y;
    row[ROW_OBJECTNESS] = objectness;
    for (int i = 0; i < CLASS_COUNT; i++)
      row[ROW_SCORES + i] = (MULTIPLIES_BY_OBJECTNESS ? objectness : 1.0f) * VALUE(i);
  }
}
