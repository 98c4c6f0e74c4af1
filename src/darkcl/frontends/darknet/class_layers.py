"""The layers whose size depends on the class count, and the count that a file's size implies."""

import math
from dataclasses import replace

from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.frontends.darknet.weights_file import FLOAT_BYTES
from darkcl.ir.heads import DetectionHead, Head, MaskedHead, RegionHead


def find_class_layers(model: DarknetModel) -> dict[int, int]:
    """Return the number of filters per class, by index, of each layer that outputs class scores."""
    graph, metadata = model
    if not graph.is_detector:
        return {graph.parameters[-1].layer_index: 1} if graph.parameters else {}
    filters_per_class = {}
    for head in graph.heads:
        index = graph.nodes[head.source].layer_index
        if metadata.layers[index].section_type in ("convolutional", "connected"):
            filters_per_class[index] = _count_filters_per_class(head)
    return filters_per_class


def infer_class_count(model: DarknetModel, surplus_bytes: int) -> int | None:
    """Return the class count that lengthens the .weights file by `surplus_bytes`, if one does."""
    filters_per_class = find_class_layers(model)
    bytes_per_class = FLOAT_BYTES * sum(
        filters_per_class.get(parameter.layer_index, 0) * math.prod(parameter.shape[1:])
        for parameter in model.graph.parameters
    )
    if not bytes_per_class or surplus_bytes % bytes_per_class:
        return None
    class_count = model.graph.class_count + surplus_bytes // bytes_per_class
    return class_count if class_count >= 1 else None


def resize_class_parameters(model: DarknetModel, class_count: int) -> DarknetModel:
    """Resize the parameters, but not the nodes, to read a file with `class_count` classes."""
    filters_per_class = find_class_layers(model)
    added_class_count = class_count - model.graph.class_count
    parameters = []
    for parameter in model.graph.parameters:
        added_filters = added_class_count * filters_per_class.get(parameter.layer_index, 0)
        shape = (parameter.shape[0] + added_filters, *parameter.shape[1:])
        parameters.append(replace(parameter, shape=shape))
    return model._replace(graph=replace(model.graph, parameters=tuple(parameters)))


def _count_filters_per_class(head: Head) -> int:
    if isinstance(head, DetectionHead):
        return head.grid_size**2
    assert isinstance(head, MaskedHead | RegionHead)
    return len(head.mask if isinstance(head, MaskedHead) else head.anchors)
