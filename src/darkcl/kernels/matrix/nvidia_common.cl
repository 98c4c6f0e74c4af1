// The macros of interface.cl for NVIDIA's m16n8k16. The including file defines the two functions
// that they call. sm_75 has no asynchronous copies.
//
// Layout: with g = lane / 4 and t = lane % 4, the vendor's rows g and g + 8 are numbered 2g and
// 2g + 1, and its k of 2t, 2t + 1, 2t + 8 and 2t + 9 are numbered 4t to 4t + 3.
//
// Defines: those of interface.cl.
#include "matrix/interface.cl"

#define MATRIX_KERNEL_ATTRIBUTES
#define LANE_ID ((int)get_local_id(0) % SUBGROUP_SIZE)
#define WARP_ID ((int)get_local_id(0) / SUBGROUP_SIZE)
#define MMA(c, a, b) ((c) = mma_m16n8k16(c, a, b))
#define LOAD_TRANSPOSED(row) ldmatrix_x4_trans(row)

#define A_ROW(lane, i) ((lane) / 4 * 2 + (i) / 2 % 2)
#define A_K(lane, i) ((lane) % 4 * 4 + (i) / 4 * 2 + (i) % 2)
#define B_COLUMN(lane) ((lane) / 4)
#define B_PART(lane) ((lane) % 4)
#define C_FIRST_ROW(lane) ((lane) / 4 * 2)
#define C_FIRST_COLUMN(lane) ((lane) % 4 * 2)
#define GET_C_COLUMN(c, j) ((j) ? (c).yw : (c).xz)

#define DECLARE_COPIES(slot_count)
#define COPIES_PARAMETER
#define COPIES_ARGUMENT
#define COPY_ASYNC(slot, to, from, in_bounds) COPY_WITH_CACHE_MODE("cg", to, from, in_bounds)
#define COPY_ASYNC_REUSED(slot, to, from, in_bounds) COPY_WITH_CACHE_MODE("ca", to, from, in_bounds)

#if NVIDIA_ARCH >= 80
#define COPY_WITH_CACHE_MODE(mode, to, from, in_bounds) \
  __asm__ volatile("cp.async." mode ".shared.global [%0], [%1], 16, %2;" \
                   :: "r"((uint)(size_t)(to)), "l"(from), "r"((in_bounds) ? 16 : 0) \
                   : "memory")
#define COMMIT_COPIES __asm__ volatile("cp.async.commit_group;")
#define AWAIT_COPIES(count) __asm__ volatile("cp.async.wait_group %0;" :: "n"(count) : "memory")
#else
#define COPY_WITH_CACHE_MODE(mode, to, from, in_bounds) (*(to) = LOAD_OR_ZERO(from, in_bounds))
#define COMMIT_COPIES
#define AWAIT_COPIES(count)
#endif
