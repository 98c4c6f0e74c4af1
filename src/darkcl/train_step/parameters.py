"""Store a network's parameters on the device, grouped by update rule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.ir.graph import Graph, Parameter
from darkcl.kernels.tensor import FLOAT_BYTES, BufferSlice, Storage
from darkcl.kernels.train.optimizer import ParameterGroup, UpdateOptions
from darkcl.kernels.train.state import FLOAT_MAX
from darkcl.runtime.program import Workspace
from darkcl.train_step.settings import StepSettings
from darkcl.utils.integers import round_up

ParameterKey: TypeAlias = tuple[str, str]  # layer name and parameter name
ParameterTensors: TypeAlias = dict[ParameterKey, NDArray[np.float32]]

# The names of a parameter group's state buffers.
VALUES = "values"
MOVING_AVERAGES = "averages"
FIRST_MOMENTS = "momenta"
SECOND_MOMENTS = "squares"

_MAX_GROUP_BYTES = 2**30
_FILTER_RANK = 4  # filters, channels, rows, columns; a locally connected layer has a leading axis


@dataclass(frozen=True, kw_only=True)
class ParameterSlice:
    """A tensor's position in its group, in floats.

    Filters have the layout of `WeightGradientProblem.gradient`; other tensors are flat. Both are
    padded to `alignment`.
    """

    group_index: int = 0
    offset: int = 0
    shape: tuple[int, ...]
    alignment: int

    @property
    def padded_size(self) -> int:
        if len(self.shape) < _FILTER_RANK:
            return round_up(math.prod(self.shape), self.alignment)
        filter_count = self.shape[-_FILTER_RANK]
        return math.prod(self.shape) // filter_count * round_up(filter_count, self.alignment)

    def view_tensor(self, group_values: NDArray[np.float32]) -> NDArray[np.float32]:
        """View the tensor, in its logical shape, in a host copy of a group's buffer."""
        values = group_values[self.offset : self.offset + self.padded_size]
        if len(self.shape) < _FILTER_RANK:
            return values[: math.prod(self.shape)].reshape(self.shape)
        *leading_shape, filter_count, channel_count, height, width = self.shape
        padded = values.reshape(*leading_shape, height, width, channel_count, -1)
        return np.moveaxis(padded[..., :filter_count], (-1, -2), (-4, -3))


class ParameterStore:
    """The parameters, gradients and optimizer state, which all input sizes share."""

    def __init__(self, graph: Graph, settings: StepSettings, capabilities: Capabilities) -> None:
        tensors = [
            (parameter.key, parameter.shape, _get_update_rule(graph, parameter, settings))
            for parameter in graph.parameters
        ]
        tensors += [
            ((layer_name, name), constant.shape, UpdateOptions("fixed"))
            for layer_name, constants in graph.constants.items()
            for name, constant in constants.items()
        ]

        max_group_size = min(capabilities.max_allocation, _MAX_GROUP_BYTES) // FLOAT_BYTES
        group_rules: list[UpdateOptions] = []
        group_sizes: list[int] = []
        last_group_indices: dict[UpdateOptions, int] = {}
        self.slices: dict[ParameterKey, ParameterSlice] = {}
        for key, shape, rule in tensors:
            tensor = ParameterSlice(shape=shape, alignment=capabilities.vector_size)
            index = last_group_indices.get(rule)
            if index is None or group_sizes[index] + tensor.padded_size > max_group_size:
                index = last_group_indices[rule] = len(group_rules)
                group_rules.append(rule)
                group_sizes.append(0)
            self.slices[key] = replace(tensor, group_index=index, offset=group_sizes[index])
            group_sizes[index] += tensor.padded_size
        self._groups = [
            ParameterGroup.create_zeroed(rule, size, settings.optimizer, ema=settings.ema)
            for rule, size in zip(group_rules, group_sizes, strict=True)
        ]

    @property
    def updated_groups(self) -> list[ParameterGroup]:
        return [group for group in self._groups if group.update_options.update_type != "fixed"]

    @property
    def value_storages(self) -> list[Storage]:
        return [group.state_buffers[VALUES] for group in self._groups]

    def is_updated(self, layer_name: str, name: str) -> bool:
        """Return whether the parameter exists and is not frozen."""
        tensor = self.slices.get((layer_name, name))
        return (
            tensor is not None
            and self._groups[tensor.group_index].update_options.update_type != "fixed"
        )

    def get_values(self, layer_name: str, name: str) -> BufferSlice:
        tensor = self.slices[layer_name, name]
        return BufferSlice(self._groups[tensor.group_index].state_buffers[VALUES], tensor.offset)

    def get_gradient(self, layer_name: str, name: str) -> BufferSlice:
        """For a running statistic, this is the weighted sum of the mini-batch statistics."""
        tensor = self.slices[layer_name, name]
        return BufferSlice(self._groups[tensor.group_index].gradients, tensor.offset)

    def read_tensors(self, workspace: Workspace, buffer_name: str) -> ParameterTensors:
        """Download one state buffer, for each parameter that has it."""
        host_buffers = {
            index: workspace.read_storage(group.state_buffers[buffer_name]).view(np.float32)
            for index, group in enumerate(self._groups)
            if buffer_name in group.state_buffers
        }
        return {
            key: tensor.view_tensor(host_buffers[tensor.group_index]).copy()
            for key, tensor in self.slices.items()
            if tensor.group_index in host_buffers
        }

    def write_tensors(
        self,
        workspace: Workspace,
        buffer_name: str,
        tensors: Mapping[ParameterKey, NDArray[np.float32]],
    ) -> None:
        """Upload one state buffer, for each parameter that has it."""
        for index, group in enumerate(self._groups):
            if buffer_name not in group.state_buffers:
                continue
            storage = group.state_buffers[buffer_name]
            host_buffer = np.zeros(storage.size // FLOAT_BYTES, np.float32)
            for key, tensor in self.slices.items():
                if tensor.group_index == index:
                    tensor.view_tensor(host_buffer)[...] = tensors[key].reshape(tensor.shape)
            workspace.write_storage(storage, host_buffer)


def find_stop_layer(graph: Graph, iteration: int) -> int:
    """Return the index of the last layer that stops the backward pass at `iteration`, or -1."""
    layers = enumerate(graph.layer_training)
    return max((i for i, layer in layers if layer.stop_gradient_until > iteration), default=-1)


def _get_update_rule(graph: Graph, parameter: Parameter, settings: StepSettings) -> UpdateOptions:
    layer, *later_layers = graph.layer_training[parameter.layer_index :]
    if any(later.stop_gradient_until == math.inf for later in later_layers):
        return UpdateOptions("fixed")
    if parameter.name in ("mean", "variance"):
        return UpdateOptions("rolling")
    if any(other.statistics_only for other in (layer, *later_layers)):
        return UpdateOptions("fixed")
    is_weights = parameter.name == "weights"
    return UpdateOptions(
        "learned",
        has_weight_decay=is_weights and not parameter.is_mix_weight,
        rate_factor=layer.learning_rate_factor,
        first_iteration=max(
            layer.frozen_iterations + 1, layer.frozen_warmup_periods * settings.burn_in
        ),
        value_limit=layer.weight_limit if layer.weight_limit > 0 and is_weights else FLOAT_MAX,
        momentum_limit=1 / settings.batch_size if parameter.is_mix_weight else FLOAT_MAX,
    )
