"""Generators for the operations other than convolution, one module per operation.

Each module has the forward kernel and the backward one. Backward kernels write to a
`destination.Destination`. Gradients have Darknet's sign: they point in the direction of descent.
"""
