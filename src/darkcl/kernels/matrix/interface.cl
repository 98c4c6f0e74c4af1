// What the header of every matrix instruction provides. `render_source` puts that header before a
// template.
// A warp is one subgroup of a one-dimensional work-group. An emulation uses barriers, so the whole
// work-group must reach each call.
//
//   MATRIX_KERNEL_ATTRIBUTES, MATRIX_SETUP(warp_count)
//       Precede the kernel's declaration; its first statement.
//   LANE_ID, WARP_ID
//       A work-item's index in its warp, and the warp's in the work-group.
//   MMA(c, a, b)
//       c += a * b, for half matrices a (MMA_M x MMA_K) and b (MMA_K x MMA_N), and a float c.
//
// Layout of the fragments of lane `lane`, with two halves per word. Only the lanes below
// OPERAND_LANES have distinct operands; lane + OPERAND_LANES must pass the same ones.
//
//   a_fragment_t  half i is row A_ROW(lane, i) at k = A_K(lane, i)
//   b_fragment_t  half i is column B_COLUMN(lane) at k = B_PART(lane) * B_HALVES + i
//   c_fragment_t  C_ROWS rows from C_FIRST_ROW(lane) by C_COLUMNS columns from
//                 C_FIRST_COLUMN(lane). GET_C_COLUMN(c, j) is the vector of the j-th of these.
//
// Renumbering k or the rows changes no product. A header renumbers the vendor's layout so that a
// lane's k of b and its rows of c are consecutive.
//
// Copies to local memory, which overlap other work:
//
//   DECLARE_COPIES(slot_count)
//       Declare the state of a batch. Pass it to a function with COPIES_PARAMETER and
//       COPIES_ARGUMENT, each directly after the last parameter, with no comma.
//   COPY_ASYNC(slot, to, from, in_bounds), COPY_ASYNC_REUSED(slot, to, from, in_bounds)
//       Copy 16 bytes, or zeros. The second keeps them in the first-level cache. `slot` is a
//       constant that is unique in the batch.
//   COMMIT_COPIES, AWAIT_COPIES(count)
//       Close a batch; wait until at most `count` batches are pending. A barrier must follow before
//       other work-items read the data.
//
// Optional:
//
//   LOAD_TRANSPOSED(row)
//       Lanes 8i to 8i + 7 each point at one row of the 8 x 8 half matrix i in local memory.
//       Word i of the result is that matrix's column lane / 4, rows lane % 4 * 2 and the next.
//
// Defines, from `MatrixInstruction`: MMA_M, MMA_N, MMA_K, SUBGROUP_SIZE, OPERAND_LANES, A_WORDS,
// B_WORDS, C_FLOATS, C_ROWS and C_COLUMNS.

typedef PASTE(uint, A_WORDS) a_fragment_t;
typedef PASTE(uint, B_WORDS) b_fragment_t;
typedef FLOAT_VECTOR(C_FLOATS) c_fragment_t;

#define A_HALVES (2 * A_WORDS)
#define B_HALVES (2 * B_WORDS)
#define B_PART_COUNT (MMA_K / B_HALVES)

#if OPERAND_LANES == SUBGROUP_SIZE
#define OPERAND_LANE LANE_ID
#else
#define OPERAND_LANE (LANE_ID % OPERAND_LANES)
#endif

#define MATRIX_SETUP(warp_count)
#define LOAD_OR_ZERO(from, in_bounds) ((in_bounds) ? *(__global const uint4*)(from) : (uint4)0)
