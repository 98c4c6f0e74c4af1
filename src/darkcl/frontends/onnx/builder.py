"""Convert between `MappedTensor`s and the nodes of the graph under construction."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from darkcl.frontends.onnx.node import Array
from darkcl.frontends.onnx.tensor import (
    ZERO_CHANNEL,
    IndexArray,
    MappedTensor,
    Value,
    compress,
    make_pixel_indices,
)
from darkcl.ir import ops
from darkcl.ir.builder import GraphBuilder
from darkcl.ir.shape import Shape
from darkcl.ir.tensor_ops import MAX_CHANNEL_SOURCES, ChannelRun, Gather, GatherChannels
from darkcl.ir.weights import MutableWeights

# The vector sizes of devices. At their multiples, slices and concatenations are views.
MIN_CHANNEL_ALIGNMENT, MAX_CHANNEL_ALIGNMENT = 8, 16


class NodeChannels(NamedTuple):
    """Consecutive channels of one node."""

    node: int
    start: int
    length: int


class TensorBuilder(GraphBuilder):
    """A graph builder that gives each channel of each node an id, and collects the weights."""

    def __init__(self, input_shape: Shape, source_location: str) -> None:
        self.weights: MutableWeights = {}
        self._first_channel_ids = [ZERO_CHANNEL + 1]  # by node, and then the next free id
        self._selections: dict[bytes, int] = {}
        super().__init__(input_shape, source_location)

    def add_node(self, op: ops.Op, inputs: Sequence[int], shape: Shape) -> int:
        index = super().add_node(op, inputs, Shape(*map(int, shape)))
        self._first_channel_ids.append(self._first_channel_ids[-1] + int(shape.channels))
        return index

    def add_weights(self, **tensors: Array) -> str:
        """Store one operation's tensors, and return their layer name."""
        layer_name = str(len(self.weights))
        self.weights[layer_name] = {
            name: np.require(tensor, np.float32, "C") for name, tensor in tensors.items()
        }
        return layer_name

    def add_constant_node(self, values: Array) -> int:
        """Add a node that holds a (channels, height, width) array."""
        op = ops.Constant(self.add_weights(weights=values))
        return self.add_node(op, [], Shape(*values.shape))

    # From nodes to tensors

    def get_tensor(self, node: int) -> MappedTensor:
        """Return a node's tensor, of shape (channels, height, width)."""
        shape = self.get_shape(node)
        channel_ids = np.arange(*self._first_channel_ids[node : node + 2], dtype=np.int32)
        pixels = make_pixel_indices(shape.height, shape.width)
        return MappedTensor(channel_ids[:, None, None], pixels).broadcast_to(shape)

    def convert_to_tensor(self, value: Value) -> MappedTensor:
        """Return a tensor unchanged, and a constant as a tensor."""
        if isinstance(value, MappedTensor):
            return value
        if not value.any():
            zeros = np.broadcast_to(np.int32(ZERO_CHANNEL), value.shape)
            return MappedTensor(zeros, zeros)
        shape = (-1, *value.shape[2:]) if value.ndim == 4 else (-1, 1, 1)
        return self.get_tensor(self.add_constant_node(value.reshape(shape))).reshape(*value.shape)

    def find_node(self, channel_id: int) -> int:
        return bisect_right(self._first_channel_ids, channel_id) - 1

    def get_grid(self, channel_id: int) -> tuple[int, int]:
        """Return the height and width of a channel."""
        return self.get_shape(self.find_node(channel_id))[1:]

    def list_runs(self, channel_ids: IndexArray) -> list[NodeChannels]:
        """Describe a sequence of channel ids as the fewest ranges of nodes' channels."""
        nodes = np.searchsorted(self._first_channel_ids, channel_ids, side="right") - 1
        starts = 1 + np.flatnonzero((np.diff(channel_ids) != 1) | (np.diff(nodes) != 0))
        runs = []
        for start, end in pairwise([0, *starts.tolist(), len(channel_ids)]):
            node = int(nodes[start])
            first_channel = int(channel_ids[start]) - self._first_channel_ids[node]
            runs.append(NodeChannels(node, first_channel, end - start))
        return runs

    # From tensors to nodes

    def find_whole_channels(self, tensor: MappedTensor) -> IndexArray | None:
        """Return the channel ids of a (channels, height, width) tensor, if no pixel has moved."""
        channel_count, height, width = tensor.shape
        channels = compress(tensor.channels)
        if channels.shape[1:] != (1, 1) or ZERO_CHANNEL in channels:
            return None
        channel_ids = np.broadcast_to(channels.ravel(), channel_count)
        grids = {self.get_shape(run.node)[1:] for run in self.list_runs(channel_ids)}
        has_unmoved_pixels = grids == {(height, width)} and np.array_equal(
            compress(tensor.pixels), make_pixel_indices(height, width)
        )
        return channel_ids if has_unmoved_pixels else None

    def materialize(self, tensor: MappedTensor) -> int:
        """Return a node that holds a (channels, height, width) tensor, adding copies if needed."""
        channel_ids = self.find_whole_channels(tensor)
        if channel_ids is None:
            return self._gather_elements(tensor)
        return self.select_channels(channel_ids)

    def select_channels(self, channel_ids: IndexArray) -> int:
        """Return a node that consists of these channels, which have one grid."""
        key = channel_ids.astype(np.int32).tobytes()
        if key not in self._selections:
            self._selections[key] = self._join_runs(self.list_runs(channel_ids))
        return self._selections[key]

    def _join_runs(self, runs: Sequence[NodeChannels]) -> int:
        if len(runs) == 1:
            return self._slice_node(runs[0])
        shape = self.get_shape(runs[0].node)._replace(channels=sum(run.length for run in runs))
        boundaries = [run.start for run in runs] + [run.length for run in runs[:-1]]
        # Where a device cannot use views, it would copy each slice twice.
        has_slices = any(run.length < self.get_shape(run.node).channels for run in runs)
        alignment = MAX_CHANNEL_ALIGNMENT if has_slices else MIN_CHANNEL_ALIGNMENT
        if all(boundary % alignment == 0 for boundary in boundaries):
            return self.add_node(ops.Concat(), [self._slice_node(run) for run in runs], shape)
        sources = list(dict.fromkeys(run.node for run in runs))
        if len(sources) > MAX_CHANNEL_SOURCES:
            halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
            return self.add_node(ops.Concat(), [self._join_runs(half) for half in halves], shape)
        op = GatherChannels(tuple(ChannelRun(sources.index(run.node), *run[1:]) for run in runs))
        return self.add_node(op, sources, shape)

    def _slice_node(self, run: NodeChannels) -> int:
        shape = self.get_shape(run.node)
        if run.length == shape.channels:
            return run.node
        return self.add_node(ops.Slice(run.start), [run.node], shape._replace(channels=run.length))

    def _gather_elements(self, tensor: MappedTensor) -> int:
        """Copy through index tables: one for each source node, with zeros for the others."""
        shape, channels = Shape(*tensor.shape), tensor.channels
        used_ids = np.flatnonzero(np.bincount(compress(channels).ravel())).astype(np.int32)
        used_ids = used_ids[used_ids != ZERO_CHANNEL]
        if not used_ids.size:
            return self.add_constant_node(np.zeros(shape, np.float32))
        gathers = []
        for node in dict.fromkeys(run.node for run in self.list_runs(used_ids)):
            first_id, end_id = self._first_channel_ids[node : node + 2]
            _, height, width = self.get_shape(node)
            indices = (channels - first_id) * (height * width) + tensor.pixels
            indices = np.where((first_id <= channels) & (channels < end_id), indices, -1)
            gathers.append(self.add_node(Gather(indices.astype(np.int32)), [node], shape))
        return gathers[0] if len(gathers) == 1 else self.add_node(ops.Add(), gathers, shape)
