"""Convolution algorithms.

`problem` says what is computed, `algorithm.Algorithm` is what each algorithm's module implements,
and `registry` lists and ranks them. The algorithms are in `cpu`, `gpu` and `weight_gradient`;
`chains` describes the layers that can be fused into one kernel.

To add an algorithm, write a module and its template, add the module to a table in `registry`, and
rank it in its package's `rank_algorithms`.
"""
