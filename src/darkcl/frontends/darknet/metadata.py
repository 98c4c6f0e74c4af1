"""The parts of a Darknet model that the IR does not represent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from darkcl.frontends.darknet.options import (
    CropOptions,
    HeadAugmentation,
    LayerOptions,
    NetOptions,
)
from darkcl.ir.graph import Graph
from darkcl.ir.shape import Shape

# The element order of a tensor in the .weights file. "plain" is the order in memory; "flipped" is
# transposed; "connected" is transposed in old files only; "deconvolution" has its filter and
# channel axes swapped and its taps mirrored.
FileLayout: TypeAlias = Literal["plain", "connected", "flipped", "deconvolution"]


@dataclass(frozen=True, kw_only=True)
class CfgLayer:
    """One section after `[net]`.

    Attributes:
        section_type: The section's name, with aliases resolved.
        node: The node that holds its result, or None for a head or a dead layer.
        sources: Indices of the layers that it reads; -1 is the input.
    """

    section_type: str
    line: int
    shape: Shape
    node: int | None
    sources: tuple[int, ...]
    options: LayerOptions


@dataclass(frozen=True, kw_only=True)
class DarknetMetadata:
    """The cfg's layers and training options, and the layout of the .weights file.

    The file stores the graph's parameters in their declaration order.

    Attributes:
        options: The keys of `[net]`.
        head_augmentation: The augmentation keys of the last head.
        file_layouts: The layout of each parameter, by `Parameter.key`.
    """

    layers: tuple[CfgLayer, ...]
    options: NetOptions
    crop: CropOptions | None
    head_augmentation: HeadAugmentation
    file_layouts: Mapping[tuple[str, str], FileLayout]


class DarknetModel(NamedTuple):
    """An imported cfg."""

    graph: Graph
    metadata: DarknetMetadata


def get_layer_name(layer_index: int) -> str:
    """Return the key of a cfg layer in `Weights`. The keys of resume.npz contain it."""
    return str(layer_index)
