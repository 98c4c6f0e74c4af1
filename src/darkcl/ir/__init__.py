"""The format-neutral intermediate representation (IR) of a network.

A front end fills a `builder.GraphBuilder` with the operations of `ops`, `rearrange` and
`tensor_ops`, and the detection heads of `heads`. The result is an immutable `graph.Graph`, which
the compiler, the training step and the exporters read. `analysis` holds the graph algorithms that
they share, `weights` the tensor values, `outputs` the layout of the returned arrays, and `losses`
and `training` the settings that only training reads.
"""
