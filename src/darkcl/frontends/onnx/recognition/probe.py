"""Test what a head computes, by running the nodes after the last convolutions on known logits."""

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.onnx.host.program import extract_subgraph, run_nodes
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.node import Array
from darkcl.frontends.onnx.tensor import MappedTensor

PEAK_LOGIT = 2.0
_BACKGROUND_LOGIT = -20.0


def probe_head(importer: GraphImporter, name: str, *, has_peak: bool) -> dict[str, Array] | None:
    """Return the values up to `name`, or None if they depend on more than those convolutions.

    All logits are 0. With `has_peak`, the first cell of the finest grid has PEAK_LOGIT instead, and
    all other cells are background.
    """

    def is_boundary(name: str) -> bool:
        is_constant = isinstance(importer.values.get(name), np.ndarray)
        return is_constant or name in importer.layer_outputs or name == importer.file.input_name

    nodes, boundary_names = extract_subgraph(importer.nodes, [name], is_boundary)
    if importer.file.input_name in boundary_names:
        return None
    boundary = {name: importer.values[name] for name in boundary_names}
    logits = {name: value for name, value in boundary.items() if isinstance(value, MappedTensor)}
    finest_grid = max((tensor.shape[2:] for tensor in logits.values()), default=None)
    values = {name: value for name, value in boundary.items() if isinstance(value, np.ndarray)}
    for logit_name, tensor in logits.items():
        array = importer.make_placeholder(tensor, _BACKGROUND_LOGIT if has_peak else 0.0)
        if has_peak and tensor.shape[2:] == finest_grid:
            array = array.copy()
            array[:, :, 0, 0] = PEAK_LOGIT
        values[logit_name] = array
    try:
        run_nodes(nodes, values)
    except FormatError:
        return None
    return values
