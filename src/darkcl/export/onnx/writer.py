"""Collect ONNX nodes and initializers, and name the values that connect them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

# The name of a value, or a constant. Numbers become float32, and lists int64.
Operand: TypeAlias = str | float | list[int] | NDArray[Any]


class NodeWriter:
    """Each `add_*` method returns the name of its result, which starts with `scope`."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = ""

    def add_node(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        name = f"{self.scope}/{op_type}_{len(self.nodes)}"
        inputs = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_reshape(self, x: str, *sizes: int) -> str:
        """Reshape `x` to (batch, *sizes)."""
        return self.add_node("Reshape", x, [0, *sizes])

    def add_slice(self, x: str, start: int, end: int, axis: int = -1, step: int = 1) -> str:
        return self.add_node("Slice", x, [start], [end], [axis], [step])

    def add_affine(self, x: str, scale: float, offset: float = 0.0) -> str:
        scaled = x if scale == 1 else self.add_node("Mul", x, scale)
        return scaled if offset == 0 else self.add_node("Add", scaled, offset)

    def add_grouped_softmax(
        self, x: str, group_sizes: Sequence[int], leading_shape: Sequence[int] = ()
    ) -> str:
        """Apply softmax to consecutive groups of the last axis of (batch, *leading_shape, n)."""
        if len(set(group_sizes)) == 1:
            groups = self.add_reshape(x, *leading_shape, len(group_sizes), group_sizes[0])
            probabilities = self.add_node("Softmax", groups, axis=-1)
            return self.add_reshape(probabilities, *leading_shape, sum(group_sizes))
        # Groups of equal size share a Softmax: a tree has thousands of groups, but few sizes.
        sizes = np.array(group_sizes)
        starts = np.cumsum(sizes) - sizes
        index_tables = [starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes)]
        results = []
        for indices in index_tables:
            groups = self.add_node("Gather", x, indices, axis=-1)
            probabilities = self.add_node("Softmax", groups, axis=-1)
            results.append(self.add_reshape(probabilities, *leading_shape, -1))
        order = np.concatenate([indices.ravel() for indices in index_tables]).argsort()
        return self.add_node("Gather", self.add_node("Concat", *results, axis=-1), order, axis=-1)

    def _add_constant(self, value: float | list[int] | NDArray[Any]) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        if array.dtype.kind == "f" or isinstance(value, int):
            array = array.astype(np.float32, copy=False)
        name = f"{self.scope}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
