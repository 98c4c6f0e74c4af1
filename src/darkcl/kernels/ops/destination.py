"""The output of a kernel that may accumulate into a gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import ArgumentLike, Grid, Launch, build_launch, count_vector_items
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import TensorView
from darkcl.utils.integers import round_up


class Destination(NamedTuple):
    """A kernel writes its result plus `residual`, which may be `target` itself."""

    target: TensorView
    residual: TensorView | None = None

    def get_defines(self) -> dict[str, Define]:
        """Return the defines of `include/destination.cl`."""
        return {"target": self.target, "residual": self.residual}

    def build_elementwise_launch(
        self,
        template: str,
        entry: str,
        capabilities: Capabilities,
        *,
        defines: Mapping[str, Define],
        arguments: Sequence[ArgumentLike],
        scalar: bool = False,
    ) -> Launch:
        """Build a launch with an item for each vector of the target, or if `scalar` for each lane.

        The destination's tensors follow `arguments`.
        """
        target = self.target
        item_count = count_vector_items(capabilities, target)
        if scalar:
            target = replace(target, channels=round_up(target.channels, capabilities.vector_size))
            item_count *= capabilities.vector_size
        return build_launch(
            template,
            entry,
            capabilities,
            Grid.for_items(capabilities, item_count),
            defines={**defines, **Destination(target, self.residual).get_defines()},
            arguments=[*arguments, self.target, self.residual],
        )
