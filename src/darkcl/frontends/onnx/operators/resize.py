"""Nearest-neighbor and bilinear resizing of feature maps."""

from collections.abc import Callable

import numpy as np

from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.operators.arguments import require_constants, require_single_image
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir import ops
from darkcl.ir.shape import Shape
from darkcl.ir.tensor_ops import Interpolate

_ROUNDING_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _import_resize(
    builder: TensorBuilder,
    node: OnnxNode,
    x: MappedTensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> MappedTensor:
    require_constants("a size", scales, sizes)
    image, mode = require_single_image(x), node.get_attribute("mode", "nearest")
    if mode not in ("nearest", "linear") or node.get_attribute("antialias"):
        raise UnsupportedNodeError("with cubic interpolation or antialiasing")
    if node.get_attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedNodeError("with keep_aspect_ratio_policy")

    axes = node.get_attribute("axes", slice(None))
    input_sizes, factors = np.array(x.shape), np.ones(4, np.float32)
    if sizes is not None and sizes.size:
        output_sizes = input_sizes.copy()
        output_sizes[axes] = sizes
        factors[:] = output_sizes / input_sizes
    else:
        factors[axes] = scales
        output_sizes = np.floor(input_sizes.astype(np.float32) * factors).astype(np.int64)
    if output_sizes[1] != input_sizes[1]:
        raise UnsupportedNodeError("along the channels")
    rows, columns = (
        _compute_coordinates(node, input_sizes[axis], output_sizes[axis], factors[axis])
        for axis in (2, 3)
    )

    op: ops.Op = Interpolate(tuple(rows.tolist()), tuple(columns.tolist()))
    stride = len(rows) // x.shape[2]
    if all(
        np.array_equal(coordinates, np.arange(size).repeat(stride))
        for coordinates, size in zip((rows, columns), x.shape[2:], strict=True)
    ):
        if stride == 1:
            return x
        op = ops.Upsample(stride)
    shape = Shape(x.shape[1], len(rows), len(columns))
    return builder.get_tensor(builder.add_node(op, [builder.materialize(image)], shape))[None]


def _compute_coordinates(
    node: OnnxNode, input_size: int, output_size: int, factor: np.float32
) -> Array:
    """Return the input coordinate of each output. In float32, ties round as in ONNX Runtime."""
    indices: Array = np.arange(output_size, dtype=np.float32)
    match node.get_attribute("coordinate_transformation_mode", "half_pixel"):
        case "pytorch_half_pixel" if output_size == 1:
            coordinates = indices
        case "half_pixel" | "pytorch_half_pixel":
            coordinates = (indices + 0.5) / factor - 0.5
        case "tf_half_pixel_for_nn":
            coordinates = (indices + 0.5) / factor
        case "asymmetric":
            coordinates = indices / factor
        case "align_corners":
            coordinates = indices * np.float32(input_size - 1) / np.float32(max(output_size - 1, 1))
        case mode:
            raise UnsupportedNodeError(f"with the coordinate transformation {mode!r}")
    if node.get_attribute("mode", "nearest") == "nearest":
        round_coordinates = _ROUNDING_FUNCTIONS[
            node.get_attribute("nearest_mode", "round_prefer_floor")
        ]
        coordinates = round_coordinates(coordinates)
    return np.asarray(coordinates.clip(0, input_size - 1))


OPERATORS: dict[str, Callable[..., MappedTensor]] = {"Resize": _import_resize}
