// The buffer of candidate boxes that all decoders append to, in no particular order.
//
// Layout: a CandidateHeader, then rows of ROW_LENGTH words. A row starts with a sort key, which
// restores Darknet's order on the host. Coordinates are fractions of the network's input.
//
// Defines, from `CandidateLayout.get_defines`:
//   CANDIDATES_PER_IMAGE  over all heads
//   CAPACITY, ROW_LENGTH  rows in the buffer, and words in a row
//   CLASS_COUNT           scores in a row
//   CandidateHeader       the struct, from CANDIDATE_HEADER_DTYPE
#include "postprocess/candidate_row.cl"

// Return the row to fill, or null if `objectness` is not above the threshold or the buffer is full.
INLINE __global float* append_candidate(__global CandidateHeader* candidates, float objectness,
                                        int image, int candidate) {
  if (!isfinite(objectness)) candidates->not_finite = 1;
  if (!(objectness > candidates->threshold)) return 0;
  const uint index = atomic_inc(&candidates->count);
  if (index >= CAPACITY) return 0;
  __global float* row = (__global float*)(candidates + 1) + index * ROW_LENGTH;
  ((__global uint*)row)[ROW_KEY] = image * CANDIDATES_PER_IMAGE + candidate;
  return row;
}
