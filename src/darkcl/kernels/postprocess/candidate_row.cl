// The words of one row of the candidate buffer; see candidates.cl.
//
// Defines: none.

#define ROW_KEY 0
#define ROW_X 1
#define ROW_Y 2
#define ROW_WIDTH 3
#define ROW_HEIGHT 4
#define ROW_OBJECTNESS 5
#define ROW_SCORES 6
