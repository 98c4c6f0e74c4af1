"""Run a part of an ONNX graph in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.errors import FormatError, UsageError
from darkcl.frontends.onnx.host.functions import evaluate_node
from darkcl.frontends.onnx.node import Array, OnnxNode

# What NumPy raises if a node's inputs or attributes are inconsistent.
INVALID_NODE_ERRORS = ValueError, TypeError, LookupError, ArithmeticError, MemoryError


def extract_subgraph(
    nodes: Sequence[OnnxNode], output_names: Sequence[str], is_boundary: Callable[[str], bool]
) -> tuple[list[OnnxNode], list[str]]:
    """Return the nodes that compute the outputs from boundary values, and those values' names."""
    required_names, subgraph = dict.fromkeys(output_names), []
    for node in reversed(nodes):
        if any(name in required_names and not is_boundary(name) for name in node.outputs):
            subgraph.append(node)
            required_names |= dict.fromkeys(filter(None, node.inputs))
    return subgraph[::-1], [name for name in required_names if is_boundary(name)]


def run_nodes(nodes: Sequence[OnnxNode], values: dict[str, Array]) -> None:
    """Evaluate `nodes` in order, and add their outputs to `values`."""
    for node in nodes:
        try:
            outputs = evaluate_node(node, [values[name] if name else None for name in node.inputs])
        except NotImplementedError as error:
            raise FormatError(f"the operator of {node} is not supported {error}") from error
        except INVALID_NODE_ERRORS as error:
            raise FormatError(f"{node} cannot be computed: {error}") from error
        values |= zip(node.outputs, outputs, strict=False)


@dataclass(frozen=True, kw_only=True)
class HostProgram:
    """The nodes after the device's part of a graph. Implements `ir.outputs.HostStage`.

    Attributes:
        array_names: The values that the device computes.
        measured_shapes: One image's shape of each device value of which only the shape is read.
        batch_size: The file's batch size, or None if it is dynamic.
    """

    nodes: Sequence[OnnxNode]
    constants: Mapping[str, Array]
    array_names: Sequence[str]
    measured_shapes: Mapping[str, tuple[int, ...]]
    output_names: Sequence[str]
    batch_size: int | None

    def compute_results(self, arrays: list[Array], image_count: int) -> list[Array]:
        batch_size = self.batch_size or image_count
        if image_count == batch_size:
            return self._run_batch(arrays, batch_size)
        if image_count and image_count % batch_size == 0:
            chunks = zip(*(np.split(a, image_count // batch_size) for a in arrays), strict=True)
            results = [self._run_batch(list(chunk), batch_size) for chunk in chunks]
            # A table of all images' detections numbers them from 0 in each batch.
            if all(r.ndim > 2 and len(r) == batch_size for batch in results for r in batch):
                return [np.concatenate(parts) for parts in zip(*results, strict=True)]
        raise UsageError(f"this model selects boxes in batches of {batch_size}, not {image_count}")

    def compute_image_results(self, arrays: list[Array]) -> list[Array]:
        batch_size = self.batch_size or 1
        if batch_size > 1:
            arrays = [np.concatenate([array] * batch_size) for array in arrays]
        return self._run_batch(arrays, batch_size)

    def _run_batch(self, arrays: list[Array], image_count: int) -> list[Array]:
        values = dict(self.constants)
        for name, (first_size, *other_sizes) in self.measured_shapes.items():
            values[name] = np.broadcast_to(np.float32(0), (image_count * first_size, *other_sizes))
        values |= zip(self.array_names, arrays, strict=True)
        run_nodes(self.nodes, values)
        return [np.array(values[name]) for name in self.output_names]
