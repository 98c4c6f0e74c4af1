"""The state of a cfg import, and the steps that several section importers share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from darkcl.frontends.darknet.cfg import Cfg, Section
from darkcl.frontends.darknet.metadata import (
    CfgLayer,
    DarknetMetadata,
    DarknetModel,
    FileLayout,
    get_layer_name,
)
from darkcl.frontends.darknet.options import (
    CropOptions,
    HeadAugmentation,
    LayerOptions,
    NetOptions,
    read_options,
)
from darkcl.ir import ops
from darkcl.ir.analysis import remove_dead_nodes
from darkcl.ir.builder import GraphBuilder, InputSizeError
from darkcl.ir.shape import Shape

MAX_WINDOW_EXTENT = 4096  # of any size, stride, padding or dilation

_CHANNEL_ACTIVATIONS = {
    "normalize_channels": ops.NormalizeChannels("relu"),
    "normalize_channels_softmax": ops.NormalizeChannels("exp"),
    "normalize_channels_softmax_maxval": ops.NormalizeChannels("shifted_exp"),
}


class ImportContext:
    """Wraps a `GraphBuilder` with cfg layer references, and collects the Darknet metadata.

    `section` is the one being imported. `section_types` holds the type of every layer.
    """

    def __init__(self, cfg: Cfg, section_types: Sequence[str], input_shape: Shape) -> None:
        self.builder = GraphBuilder(input_shape, cfg.net.get_location())
        self.section = cfg.net
        self.sections = cfg.layers
        self.section_types = section_types
        self.layers: list[CfgLayer] = []
        self.crop: CropOptions | None = None
        self.head_augmentation = HeadAugmentation()
        self._file_layouts: dict[tuple[str, str], FileLayout] = {}
        self._layer_options = LayerOptions()
        self._source_layers: list[int] = []

    @property
    def layer_index(self) -> int:
        return self.builder.layer_index

    @property
    def layer_name(self) -> str:
        return get_layer_name(self.layer_index)

    def begin_layer(self, section: Section) -> None:
        self.section = section
        self._source_layers = []
        self._layer_options = read_options(section, LayerOptions)
        self.builder.begin_layer(section.get_location(), self._layer_options.to_layer_training())

    def end_layer(self, node: int | None) -> None:
        """Record the current layer, whose result is `node`, or None if it has no output."""
        previous_shape = self.get_layer_shape(self.layer_index - 1)
        layer = CfgLayer(
            section_type=self.section_types[self.layer_index],
            line=self.section.line,
            shape=previous_shape if node is None else self.builder.get_shape(node),
            node=node,
            sources=tuple(self._source_layers),
            options=self._layer_options,
        )
        self.layers.append(layer)

    def get_layer_shape(self, layer_index: int) -> Shape:
        return self.layers[layer_index].shape if layer_index >= 0 else self.builder.get_shape(0)

    def use_previous_layer(self) -> int:
        return self.use_layer(self.layer_index - 1)

    def use_layer(self, layer_index: int, key: str | None = None) -> int:
        """Record a layer as a source of the current one, and return its node."""
        self._source_layers.append(layer_index)
        if layer_index < 0:
            return 0
        layer = self.layers[layer_index]
        if layer.node is None:
            raise self.section.make_error(
                f"this layer reads the [{layer.section_type}] of line {layer.line}, which has no "
                "output. Select the layer before that with a [route]",
                key,
            )
        return layer.node

    def read_layer_indices(self, key: str) -> list[int]:
        """Return the absolute indices of the earlier layers that `key` lists."""
        references, layer_count = self.section.get_integers(key), self.layer_index
        if not references:
            raise self.section.make_error(f"[{self.section.name}] needs {key}=", key)
        for reference in references:
            if not -layer_count <= reference < layer_count:
                valid = f"0 to {layer_count - 1}, or -1 to {-layer_count}"
                raise self.section.make_error(
                    f"{key}={reference} is not an earlier layer; "
                    f"from here those are {valid if layer_count else 'none'}",
                    key,
                )
        return [reference % layer_count for reference in references]

    def read_extent(self, key: str, default: int, minimum: int = 1) -> int:
        """Read a window's size, stride, padding or dilation."""
        return self.section.get_integer(key, default, minimum, MAX_WINDOW_EXTENT)

    def read_activation(self, default: str) -> str:
        names = [*ops.ACTIVATIONS, *_CHANNEL_ACTIVATIONS]
        return self.section.get_choice("activation", default, names)

    def make_size_error(self, message: str, key: str | None = None) -> InputSizeError:
        return InputSizeError(f"{self.section.get_location(key)}: {message}")

    def add_activated_node(
        self,
        op: ops.Conv | ops.Local | ops.Add | ops.Mix | ops.Multiply | ops.Activate,
        inputs: Sequence[int],
        shape: Shape,
    ) -> int:
        """Add `op`. An activation that normalizes across channels becomes a separate node."""
        if op.activation not in _CHANNEL_ACTIVATIONS:
            return self.builder.add_node(op, inputs, shape)
        node = self.builder.add_node(replace(op, activation="linear"), inputs, shape)
        return self.builder.add_node(_CHANNEL_ACTIVATIONS[op.activation], [node], shape)

    def add_stored_tensor(
        self,
        name: str,
        shape: tuple[int, ...],
        initial_range: tuple[float, float] = (0.0, 0.0),
        layout: FileLayout = "plain",
        *,
        is_mix_weight: bool = False,
    ) -> None:
        """Declare the next tensor of the .weights file."""
        self.builder.add_parameter(
            self.layer_name, name, shape, initial_range, is_mix_weight=is_mix_weight
        )
        self._file_layouts[self.layer_name, name] = layout

    def add_batch_norm_tensors(self, channels: int) -> None:
        self.add_stored_tensor("scale", (channels,), (1.0, 1.0))
        self.add_stored_tensor("mean", (channels,))
        self.add_stored_tensor("variance", (channels,))

    def add_fixed_filter(
        self,
        source: int,
        taps: ArrayLike,
        stride: tuple[int, int] = (1, 1),
        padding: int = 0,
        bias: float = 0.0,
    ) -> int:
        """Add a depthwise convolution that applies the same square of taps to every channel."""
        source_shape, size = self.builder.get_shape(source), np.shape(taps)[0]
        channels = source_shape.channels
        # A negative index is no cfg layer's. The keys of resume.npz depend on this numbering.
        layer_name = get_layer_name(-len(self.builder.nodes))
        self.builder.add_constant(layer_name, "weights", taps, (channels, 1, size, size))
        self.builder.add_constant(layer_name, "bias", bias, (channels,))
        op = ops.Conv(layer_name, (size, size), stride, (padding, padding), groups=channels)
        shape = compute_window_output_shape(source_shape, size, stride, 2 * padding)
        return self.builder.add_node(op, [source], shape)

    def build_model(self, options: NetOptions) -> DarknetModel:
        """Return the graph without dead nodes, and its metadata."""
        layer_nodes = [layer.node for layer in self.layers if layer.node is not None]
        output = layer_nodes[-1] if layer_nodes else 0
        graph, new_indices = remove_dead_nodes(self.builder.build_graph(output))
        metadata = DarknetMetadata(
            layers=tuple(
                layer if layer.node is None else replace(layer, node=new_indices.get(layer.node))
                for layer in self.layers
            ),
            options=options,
            crop=self.crop,
            head_augmentation=self.head_augmentation,
            file_layouts=self._file_layouts,
        )
        return DarknetModel(graph, metadata)


def compute_window_output_shape(
    source: Shape, size: int, stride: tuple[int, int], total_padding: int
) -> Shape:
    """Return the output shape of a sliding window. `total_padding` is the sum of both sides."""
    # Darknet's division truncates, so a window slightly larger than the input still fits once.
    height, width = (
        math.trunc((side + total_padding - size) / step) + 1
        for side, step in zip(source[1:], stride, strict=True)
    )
    return Shape(source.channels, height, width)
