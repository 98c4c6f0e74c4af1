// How matrix.cl and matrix_pack.cl divide K.
// A unit is 8 halves, which a lane loads at once: of the source, the channels at one tap. A K step
// is the fewest instructions for which a lane's operands are whole units.
//
// Layout: in each step, a lane has WEIGHT_UNITS units of each tile of weights, and PIXEL_UNITS
// units of each tile of pixels. In order, they hold its fragments for each instruction.
//
// Defines: those of matrix/interface.cl.

#define UNIT_CHANNELS 8
#define STEP_INSTRUCTIONS (B_HALVES < UNIT_CHANNELS ? 2 : 1)
#define STEP_UNITS (STEP_INSTRUCTIONS * MMA_K / UNIT_CHANNELS)
#define WEIGHT_UNITS (STEP_INSTRUCTIONS * A_HALVES / UNIT_CHANNELS)
#define PIXEL_UNITS (STEP_INSTRUCTIONS * B_HALVES / UNIT_CHANNELS)

// The position in the step of unit `index` of the lanes whose B_PART is `part`.
#define STEP_POSITION(part, index) ((index) * B_PART_COUNT + (part))

// The fragment of `words` words for one tile and one instruction, from an array of units.
#define GET_FRAGMENT(words, units, tile, instruction) \
  PASTE(GET_FRAGMENT_, words)(units, tile, instruction)
#define GET_FRAGMENT_2(units, tile, instruction) (instruction ? units[tile].hi : units[tile].lo)
#define GET_FRAGMENT_4(units, tile, instruction) (units[STEP_INSTRUCTIONS * tile + instruction])
#define GET_FRAGMENT_8(units, tile, instruction) ((uint8)(units[2 * tile], units[2 * tile + 1]))
