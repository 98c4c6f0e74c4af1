// One pass of the merge sort in nms.cl. No two entries of a segment are equal.
//
// Defines: those of nms.cl.

// Merge each pair of sorted runs of `run_length` entries in `source`.
INLINE void merge_runs(__global Entry* target, __global const Entry* source, uint count,
                       uint run_length) {
#if WORK_GROUP_SIZE == 1
  for (uint start = 0; start < count; start += 2 * run_length) {
    const uint middle = min(start + run_length, count), end = min(middle + run_length, count);
    // The comparisons are unpredictable, so the loop has no branch.
    for (uint i = start, left = start, right = middle; i < end; i++) {
      const Entry a = source[left], b = source[min(right, end - 1)];
      const uint takes_left = (right == end) | ((left < middle) & PRECEDES(a, b));
      target[i] = source[takes_left ? left : right];
      left += takes_left;
      right += 1 - takes_left;
    }
  }
#else
  // An entry's position is its index in its own run, plus its rank in the other run.
  FOR_EACH_INDEX(i, count) {
    const Entry entry = source[i];
    const uint own_start = i & -run_length, other_start = min(own_start ^ run_length, count);
    uint low = other_start, high = min(other_start + run_length, count);
    while (low < high) {
      const uint middle = (low + high) / 2;
      const Entry other = source[middle];
      if (PRECEDES(other, entry)) low = middle + 1;
      else high = middle;
    }
    target[(i & ~run_length) + low - other_start] = entry;
  }
#endif
}
