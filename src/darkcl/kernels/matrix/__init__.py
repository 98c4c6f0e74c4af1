"""The OpenCL C headers of matrix instructions. Only these may use vendor extensions for them.

To add an instruction, write a header that implements `interface.cl` and its counterpart in
`emulation/`, and describe both in `darkcl.device.matrix_instructions`. Generators get their
instruction from `instructions.select_matrix_instruction`.
"""
