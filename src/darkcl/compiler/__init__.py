"""Compile a graph and its weights into kernel launches.

Entry points: `passes.simplify.simplify_graph`, then `lowering.lower_graph`, which takes its
convolution kernels from a `selection.KernelSelector`. A new operation's launches are registered in
`op_lowering`.
"""
