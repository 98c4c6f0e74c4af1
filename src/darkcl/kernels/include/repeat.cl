// Loops that the preprocessor unrolls. A private array stays in registers only if all of its
// indices are constants, and Apple's compiler is reported to ignore the pragma in UNROLL.
//
// Defines: none.

#ifndef REPEAT_CL
#define REPEAT_CL

// Run `body` for each i in [0, count). `count` must expand to a literal from 1 to 16, and `body`
// may contain commas only inside parentheses.
#define REPEAT(i, count, body) {PASTE(REPEAT_, count)(i, body)}

#define ITERATION(i, value, body) {const int i = value; body}
#define REPEAT_1(i, body) ITERATION(i, 0, body)
#define REPEAT_2(i, body) REPEAT_1(i, body) ITERATION(i, 1, body)
#define REPEAT_3(i, body) REPEAT_2(i, body) ITERATION(i, 2, body)
#define REPEAT_4(i, body) REPEAT_3(i, body) ITERATION(i, 3, body)
#define REPEAT_5(i, body) REPEAT_4(i, body) ITERATION(i, 4, body)
#define REPEAT_6(i, body) REPEAT_5(i, body) ITERATION(i, 5, body)
#define REPEAT_7(i, body) REPEAT_6(i, body) ITERATION(i, 6, body)
#define REPEAT_8(i, body) REPEAT_7(i, body) ITERATION(i, 7, body)
#define REPEAT_9(i, body) REPEAT_8(i, body) ITERATION(i, 8, body)
#define REPEAT_10(i, body) REPEAT_9(i, body) ITERATION(i, 9, body)
#define REPEAT_11(i, body) REPEAT_10(i, body) ITERATION(i, 10, body)
#define REPEAT_12(i, body) REPEAT_11(i, body) ITERATION(i, 11, body)
#define REPEAT_13(i, body) REPEAT_12(i, body) ITERATION(i, 12, body)
#define REPEAT_14(i, body) REPEAT_13(i, body) ITERATION(i, 13, body)
#define REPEAT_15(i, body) REPEAT_14(i, body) ITERATION(i, 14, body)
#define REPEAT_16(i, body) REPEAT_15(i, body) ITERATION(i, 15, body)

#endif
