// The portable code behind each emulated built-in, so that any device can test a header and the
// kernels around it. Include it after that header.
//
// Layout: each warp exchanges its operands through local memory. For each copy of the operands,
// that has the MMA_M rows of a and then the MMA_N columns of b, as lines of MMA_K halves.
//
// Defines, besides those of matrix/interface.cl: the vendor's layout, from its specification. None
// is derived from the header's. Each gives a coordinate of element i of a lane's fragment:
//   VENDOR_A_ROW(lane, i), VENDOR_A_K(lane, i)
//   VENDOR_B_COLUMN(lane, i), VENDOR_B_K(lane, i)
//   VENDOR_C_ROW(lane, i), VENDOR_C_COLUMN(lane, i)

#define OPERAND_COPIES (SUBGROUP_SIZE / OPERAND_LANES)
#define LINES_PER_COPY (MMA_M + MMA_N)
#define LINES_PER_WARP (OPERAND_COPIES * LINES_PER_COPY)
#define WARP_SCRATCH (matrix_scratch + get_local_id(0) / SUBGROUP_SIZE * LINES_PER_WARP)

#undef MATRIX_SETUP
#define MATRIX_SETUP(warp_count) __local ushort16 matrix_scratch[(warp_count) * LINES_PER_WARP]
#define EMULATE_PRODUCT(a, b, c) \
  emulate_product(PASTE(as_uint, A_WORDS)(a), PASTE(as_uint, B_WORDS)(b), c, WARP_SCRATCH)

INLINE float multiply_lines(__local const ushort16* a, __local const ushort16* b) {
  const float16 products =
      vload_half16(0, (__local const half*)a) * vload_half16(0, (__local const half*)b);
  const float8 sums = products.lo + products.hi;
  return dot(sums.lo + sums.hi, (float4)1.0f);
}

INLINE c_fragment_t emulate_product(a_fragment_t a, b_fragment_t b, c_fragment_t c,
                                    __local ushort16* lines) {
  const int lane = get_local_id(0) % SUBGROUP_SIZE, copy = lane / OPERAND_LANES;
  // A result depends on both copies, so it is wrong unless they are equal.
  __local ushort16* rows = lines + copy * LINES_PER_COPY;
  __local const ushort16* columns = lines + (OPERAND_COPIES - 1 - copy) * LINES_PER_COPY + MMA_M;

  uint a_words[A_WORDS], b_words[B_WORDS];
  PASTE(vstore, A_WORDS)(a, 0, a_words);
  PASTE(vstore, B_WORDS)(b, 0, b_words);
  for (int i = 0; i < A_HALVES; i++)
    ((__local ushort*)(rows + VENDOR_A_ROW(lane, i)))[VENDOR_A_K(lane, i)] =
        a_words[i / 2] >> i % 2 * 16;
  for (int i = 0; i < B_HALVES; i++)
    ((__local ushort*)(rows + MMA_M + VENDOR_B_COLUMN(lane, i)))[VENDOR_B_K(lane, i)] =
        b_words[i / 2] >> i % 2 * 16;
  barrier(CLK_LOCAL_MEM_FENCE);

  float sums[C_FLOATS];
  for (int i = 0; i < C_FLOATS; i++)
    sums[i] = multiply_lines(rows + VENDOR_C_ROW(lane, i), columns + VENDOR_C_COLUMN(lane, i));
  barrier(CLK_LOCAL_MEM_FENCE);
  return c + PASTE(vload, C_FLOATS)(0, sums);
}

// CPU compilers take minutes on unrolled barriers.
#undef UNROLL
#define UNROLL _Pragma("nounroll")
