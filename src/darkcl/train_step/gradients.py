"""Track where each node's gradient is stored, and which of its channels have been written.

Gradients have the layout of the values, so a route that needs no forward kernel needs no backward
kernel. A gradient is not zeroed first: its first contribution is stored, and later ones are added.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.kernels.train.batch_norm import ChannelwiseKernels
from darkcl.utils.integers import ceil_div

_ChannelVector: TypeAlias = tuple[Storage, int]  # the index of a vector within each pixel


class NodeGradients:
    def __init__(
        self,
        values: Sequence[TensorView],
        capabilities: Capabilities,
        emit_launch: Callable[[Launch], None],
    ) -> None:
        storages = {view.storage: Storage(view.storage.size) for view in values}
        self._views = [replace(view, storage=storages[view.storage]) for view in values]
        self._view_counts = Counter(view.storage for view in self._views)
        self._capabilities, self._emit_launch = capabilities, emit_launch
        self._written_vectors: set[_ChannelVector] = set()
        # By node index: its only contribution so far, which has not been copied.
        self._aliases: dict[int, TensorView] = {}

    def acquire_destination(self, node_index: int) -> Destination:
        """Return where to add a contribution. The launch that writes it must be emitted next."""
        view = self._views[node_index]
        partial_sum = self.resolve_sum(node_index)
        self._aliases.pop(node_index, None)
        self._written_vectors.update(self._list_vectors(view))
        return Destination(view, partial_sum)

    def add_contribution(self, node_index: int, gradient: TensorView) -> None:
        """Add a tensor that will not change again, by aliasing it if possible."""
        has_exclusive_storage = self._view_counts[self._views[node_index].storage] == 1
        if has_exclusive_storage and self.resolve_sum(node_index) is None:
            self._aliases[node_index] = gradient
        else:
            target, partial_sum = self.acquire_destination(node_index)
            kernels = ChannelwiseKernels(gradient, self._capabilities)
            self._emit_launch(kernels.build_activation(target, residual=partial_sum))

    def resolve_sum(self, node_index: int) -> TensorView | None:
        """Return the sum of the contributions so far, if any, zeroing its unwritten channels."""
        if node_index in self._aliases:
            return self._aliases[node_index]
        view = self._views[node_index]
        vectors = self._list_vectors(view)
        if self._written_vectors.isdisjoint(vectors):
            return None
        start = 0
        for is_written, run in groupby(vectors, lambda vector: vector in self._written_vectors):
            channel_count = self._capabilities.vector_size * len(list(run))
            if not is_written:
                kernels = ChannelwiseKernels(
                    view.slice_channels(start, channel_count), self._capabilities
                )
                self._emit_launch(kernels.build_clear())
            start += channel_count
        self._written_vectors.update(vectors)
        return view

    def _list_vectors(self, view: TensorView) -> list[_ChannelVector]:
        vector_width = self._capabilities.vector_size
        first_index = view.offset // vector_width
        vector_count = ceil_div(view.channels, vector_width)
        return [(view.storage, first_index + i) for i in range(vector_count)]
