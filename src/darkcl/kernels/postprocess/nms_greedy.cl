// Greedy suppression for nms.cl, one chunk of sorted entries at a time.
//
// Layout: a box is (left, top, right, bottom). The kept boxes are four planes, `stride` floats
// apart, which a CPU compares one vector at a time.
//
// Work division: each work-item compares one entry with the kept boxes, and with the entries before
// it in the chunk. One work-item then resolves the chunk's conflicts in order.
//
// Defines: those of nms.cl.

#define MASK_WORDS CEIL_DIV(WORK_GROUP_SIZE, 32)
#define SUPPRESSED UINT_MAX

typedef struct {
  float4 boxes[WORK_GROUP_SIZE];
  uint conflicts[WORK_GROUP_SIZE][MASK_WORDS];  // a bit for each earlier entry that overlaps
  uint positions[WORK_GROUP_SIZE];              // among the kept boxes, or SUPPRESSED
  uint kept_count;
} Chunk;

// Return whether the IoU, less any DIoU penalty, exceeds the threshold.
INLINE bool is_overlapping(float4 a, float4 b, __global const Settings* settings) {
  const float2 a_size = a.hi - a.lo, b_size = b.hi - b.lo,
               overlap = MIN(a.hi, b.hi) - MAX(a.lo, b.lo);
  if (!(overlap.x > 0.0f && overlap.y > 0.0f)) return false;
  const float intersection = overlap.x * overlap.y,
              iou = intersection / (a_size.x * a_size.y + b_size.x * b_size.y - intersection);
  if (!(MIN(1.0f, iou) > settings->iou_threshold)) return false;
  if (!settings->has_penalty) return true;
  const float2 offset = 0.5f * (a.lo + a.hi - b.lo - b.hi), enclosing = a_size + b_size - overlap;
  const float penalty = (offset.x * offset.x + offset.y * offset.y) /
                        (enclosing.x * enclosing.x + enclosing.y * enclosing.y);
  return iou - pow(penalty, settings->penalty_exponent) > settings->iou_threshold;
}

INLINE bool overlaps_kept_box(float4 box, __global const float* edges, uint stride, uint count,
                              __global const Settings* settings) {
  const uint step = GPU ? 1 : VECTOR_SIZE;
  for (uint first = 0; first < count; first += step) {
#if !GPU
    // Skip a vector in which no IoU is near the threshold. Its lanes past `count` are arbitrary.
#define PLANE(index) PASTE(vload, VECTOR_SIZE)(0, edges + (index) * stride + first)
    const floatv left = PLANE(0), top = PLANE(1), right = PLANE(2), bottom = PLANE(3);
    const floatv width = MIN(right, (floatv)box.z) - MAX(left, (floatv)box.x),
                 height = MIN(bottom, (floatv)box.w) - MAX(top, (floatv)box.y);
    const floatv intersection = MAX(width, (floatv)0.0f) * height,
                 areas = (right - left) * (bottom - top) + (box.z - box.x) * (box.w - box.y);
    if (!any(intersection > 0.999f * settings->iou_threshold * (areas - intersection))) continue;
#endif
    NO_UNROLL for (uint i = first; i < min(first + step, count); i++) {
      const float4 kept_box =
          (float4)(edges[i], edges[stride + i], edges[2 * stride + i], edges[3 * stride + i]);
      if (is_overlapping(box, kept_box, settings)) return true;
    }
  }
  return false;
}

// Append the chunk's surviving entries to the `count` kept ones, and return their new count.
// `entry` and `box` are this work-item's, if its lane is below `chunk_length`.
INLINE uint keep_unsuppressed(__global Entry* kept, __global float* edges, uint stride, uint count,
                              __local Chunk* chunk, uint chunk_length, Entry entry, float4 box,
                              __global const Settings* settings) {
  const bool is_suppressed =
      LANE >= chunk_length || overlaps_kept_box(box, edges, stride, count, settings);
#if WORK_GROUP_SIZE == 1
  const uint position = is_suppressed ? SUPPRESSED : count++;
#else
  chunk->boxes[LANE] = box;
  chunk->positions[LANE] = is_suppressed ? SUPPRESSED : 0;
  SYNCHRONIZE();
  for (uint word = 0; word < MASK_WORDS; word++) {
    uint mask = 0;
    for (uint i = 32 * word; !is_suppressed && i < min(32 * word + 32, LANE); i++)
      if (chunk->positions[i] != SUPPRESSED && is_overlapping(box, chunk->boxes[i], settings))
        mask |= 1u << i % 32;
    chunk->conflicts[LANE][word] = mask;
  }
  SYNCHRONIZE();
  if (LANE == 0) {
    uint kept_mask[MASK_WORDS], next_position = count;
    UNROLL for (uint word = 0; word < MASK_WORDS; word++) {
      kept_mask[word] = 0;
      for (uint i = 32 * word; i < min(32 * word + 32, chunk_length); i++) {
        uint conflicts = chunk->positions[i];  // nonzero if it is suppressed already
        UNROLL for (uint j = 0; j <= word; j++) conflicts |= chunk->conflicts[i][j] & kept_mask[j];
        chunk->positions[i] = conflicts ? SUPPRESSED : next_position++;
        kept_mask[word] |= (conflicts ? 0u : 1u) << i % 32;
      }
    }
    chunk->kept_count = next_position;
  }
  SYNCHRONIZE();
  const uint position = chunk->positions[LANE];
  count = chunk->kept_count;
#endif
  if (position != SUPPRESSED) {
    kept[position] = entry;
    edges[position] = box.x;
    edges[stride + position] = box.y;
    edges[2 * stride + position] = box.z;
    edges[3 * stride + position] = box.w;
  }
  SYNCHRONIZE();
  return count;
}
