// The copies of interface.cl, for GPUs that cannot copy to local memory asynchronously. A copy
// loads its value into registers, and AWAIT_COPIES stores it, so the work between them hides the
// latency. Only one batch can be pending.
//
// Defines: none.

typedef struct {
  uint4 value;
  __local uint4* to;
  bool is_pending;
} Copy;

#define DECLARE_COPIES(slot_count) \
  Copy copies[slot_count]; \
  UNROLL for (int slot = 0; slot < (slot_count); slot++) copies[slot].is_pending = false
#define COPIES_PARAMETER , Copy* copies
#define COPIES_ARGUMENT , copies

#define COPY_ASYNC(slot, to, from, in_bounds) \
  start_copy(copies + (slot), to, LOAD_OR_ZERO(from, in_bounds))
#define COPY_ASYNC_REUSED COPY_ASYNC
#define COMMIT_COPIES
#define AWAIT_COPIES(count) \
  UNROLL for (int slot = 0; slot < (int)(sizeof(copies) / sizeof(Copy)); slot++) \
    if (copies[slot].is_pending) *copies[slot].to = copies[slot].value

INLINE void start_copy(Copy* copy, __local uint4* to, uint4 value) {
  copy->value = value;
  copy->to = to;
  copy->is_pending = true;
}
