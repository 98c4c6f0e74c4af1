// The layout of b and c on AMD and Intel GPUs: a lane has one column of both. See interface.cl.
//
// Defines: those of interface.cl.

#define B_COLUMN(lane) ((lane) % MMA_N)
#define B_PART(lane) ((lane) / MMA_N)
#define C_FIRST_ROW(lane) ((lane) / MMA_N * C_ROWS)
#define C_FIRST_COLUMN(lane) ((lane) % MMA_N)
#define GET_C_COLUMN(c, j) (c)
