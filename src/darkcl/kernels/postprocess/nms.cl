// The class filter and greedy NMS, from the candidate buffer to the buffer of final boxes. Sizes
// are arguments and the settings are in a buffer, so that one program serves every model.
//
// Layout: an entry is one class of one candidate, with a score above the threshold. A segment is
// the entries of one class of one image, or of all its classes if NMS is class-agnostic. `bounds`
// has class_count + 1 offsets into `entries` for each image. The result is a ResultHeader and then
// FinalBox records, in no particular order.
//
// Work division: `group_entries` takes one work-group per image, and `suppress_entries` one per
// segment. On a CPU, a work-group is one work-item.
//
// Defines:
//   WORK_GROUP_SIZE  a power of two
//   CandidateHeader  the struct, from CANDIDATE_HEADER_DTYPE
//   Settings, ResultHeader, FinalBox
//                    the structs, from the dtypes in nms.py
#include "include/cpu.cl"
#include "include/reduce.cl"
#include "postprocess/candidate_row.cl"

#define LANE (uint) get_local_id(0)
#define FOR_EACH_INDEX(i, count) for (uint i = LANE; i < (count); i += WORK_GROUP_SIZE)
#if WORK_GROUP_SIZE == 1
#define NMS_KERNEL CPU_KERNEL
#define SYNCHRONIZE()
#define INCREMENT(counter) (*(counter))++
#else
#define NMS_KERNEL WORK_GROUP_KERNEL
#define SYNCHRONIZE() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define INCREMENT(counter) atomic_inc(counter)
#endif

// The bits of a positive score, which have its order, and the key of the candidate's row.
typedef uint2 Entry;
#define PRECEDES(a, b) (((a).x > (b).x) | (((a).x == (b).x) & ((a).y < (b).y)))

#include "postprocess/nms_sort.cl"
#include "postprocess/nms_greedy.cl"

#define SHARED_PARAMETERS \
  __global CandidateHeader *candidates, __global const Settings *settings, \
      __global uint *row_indices, __global uint *bounds, __global Entry *entries, \
      __global ResultHeader *result, const int class_count, const int candidates_per_image, \
      const int entry_capacity
#define ROW(index) ((__global const float*)(candidates + 1) + (index) * (ROW_SCORES + class_count))
// After the settings come a flag for each class, and then an (x, y) scale for each image.
#define CLASS_FLAGS ((__global const int*)(settings + 1))
#define IMAGE_SCALES ((__global const float*)(CLASS_FLAGS + class_count))

// Return the first class with the best score: of all if `is_single_label`, and else of the enabled.
INLINE int find_best_class(__global const float* row, __global const Settings* settings,
                           int class_count) {
  int best_class = 0;
  float best_score = -INFINITY;
  for (int i = 0; i < class_count; i++)
    if (row[ROW_SCORES + i] > best_score && (settings->is_single_label || CLASS_FLAGS[i])) {
      best_class = i;
      best_score = row[ROW_SCORES + i];
    }
  return best_class;
}

// A counting sort of an image's entries by segment: pass 0 counts them, and pass 1 writes them.
NMS_KERNEL void group_entries(SHARED_PARAMETERS, const int row_capacity) {
  const uint image = get_group_id(0), row_count = min(candidates->count, (uint)row_capacity);
  const bool is_agnostic = settings->is_agnostic,
             has_one_class = is_agnostic || settings->is_single_label;
  const float threshold = candidates->threshold;
  __global uint* cursors = bounds + image * (class_count + 1) + 1;
  if (get_global_id(0) == 0) result->box_count = 0;
  FOR_EACH_INDEX(i, class_count) cursors[i] = 0;
  SYNCHRONIZE();

  NO_UNROLL for (int pass = 0; pass < 2; pass++) {
    FOR_EACH_INDEX(index, image < settings->image_count ? row_count : 0) {
      __global const float* row = ROW(index);
      const uint key = ((__global const uint*)row)[ROW_KEY];
      if (key - image * candidates_per_image >= candidates_per_image) continue;
      if (pass == 0) {
        row_indices[key] = index;
        int has_nan = 0;
        for (int i = ROW_X; i < ROW_SCORES + class_count; i++) has_nan |= row[i] != row[i];
        if (has_nan) candidates->not_finite = 1;
      }
      const int first = has_one_class ? find_best_class(row, settings, class_count) : 0;
      for (int i = first; i < (has_one_class ? first + 1 : class_count); i++) {
        const float score = row[ROW_SCORES + i];
        if (!(score > threshold && CLASS_FLAGS[i])) continue;
        const uint position = INCREMENT(cursors + (is_agnostic ? 0 : i));
        if (pass == 1 && position < entry_capacity)
          entries[position] = (Entry)(as_uint(score), key);
      }
    }
    SYNCHRONIZE();
    if (pass == 0 && LANE == 0) {
      // Turn each count into its segment's start. Pass 1 advances that to the segment's end.
      uint total = 0;
      for (int i = 0; i < class_count; i++) total += cursors[i];
      uint start = cursors[-1] = atomic_add(&candidates->entry_count, total);
      for (int i = 0; i < class_count; i++) {
        const uint count = cursors[i];
        cursors[i] = start;
        start += count;
      }
    }
    SYNCHRONIZE();
  }
}

NMS_KERNEL void suppress_entries(SHARED_PARAMETERS, __global Entry* spare_entries,
                                 __global float* kept_edges) {
  __local Chunk chunk;
  __local uint first_box;
  const uint image = get_group_id(0) / class_count, segment = get_group_id(0) % class_count;
  if (get_global_id(0) == 0) {
    result->candidate_count = candidates->count;
    result->entry_count = candidates->entry_count;
    result->not_finite = candidates->not_finite;
  }
  __global const uint* segment_bounds = bounds + image * (class_count + 1) + segment;
  // No barrier is in a branch or after a return, which PoCL would miscompile.
  const bool is_complete = candidates->entry_count <= entry_capacity;
  const uint start = segment_bounds[0], count = is_complete ? segment_bounds[1] - start : 0;
  const uint sorted_count = settings->iou_threshold == INFINITY ? 0 : count;

  __global Entry *sorted = entries + start, *spare = spare_entries + start;
  for (uint run_length = 1; run_length < sorted_count; run_length *= 2) {
    __global Entry* merged = spare;
    merge_runs(merged, sorted, count, run_length);
    SYNCHRONIZE();
    spare = sorted;
    sorted = merged;
  }

  const float2 scale = (float2)(IMAGE_SCALES[2 * image], IMAGE_SCALES[2 * image + 1]);
  __global Entry* kept = sorted_count ? spare : sorted;
  uint kept_count = count - sorted_count;
  for (uint first = 0; first < sorted_count; first += WORK_GROUP_SIZE) {
    const Entry entry = sorted[min(first + LANE, count - 1)];
    __global const float* row = ROW(row_indices[entry.y]);
    const float2 center = (float2)(row[ROW_X], row[ROW_Y]) * scale,
                 half_size = (float2)(row[ROW_WIDTH], row[ROW_HEIGHT]) * scale * 0.5f;
    kept_count = keep_unsuppressed(kept, kept_edges + start, entry_capacity, kept_count, &chunk,
                                   min(count - first, (uint)WORK_GROUP_SIZE), entry,
                                   (float4)(center - half_size, center + half_size), settings);
  }

  if (LANE == 0 && kept_count) first_box = atomic_add(&result->box_count, kept_count);
  SYNCHRONIZE();
  FOR_EACH_INDEX(i, kept_count) {
    const Entry entry = kept[i];
    __global const float* row = ROW(row_indices[entry.y]);
    const uint class_id =
        settings->is_agnostic ? find_best_class(row, settings, class_count) : segment;
    __global FinalBox* box = (__global FinalBox*)(result + 1) + first_box + i;
    for (int j = 0; j < 4; j++) box->columns[j] = row[ROW_X + j];
    box->columns[4] = as_float(entry.x);
    box->columns[5] = class_id;
    box->image = image;
    box->tie_breaker = entry.y % candidates_per_image * class_count + class_id;
  }
}
