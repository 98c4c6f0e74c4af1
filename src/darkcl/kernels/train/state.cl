// Kernel parameters for the two records that control a training step.
//
// Defines: the structs StepParameters and StepStatus, from STEP_STRUCTS in state.py.

#define STEP_PARAMETERS __global const StepParameters* restrict parameters
#define STEP_STATUS __global const StepStatus* restrict status
