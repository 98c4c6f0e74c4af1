"""Load and save a model's tensors as a .weights file, and explain a file that does not fit."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.darknet.class_layers import infer_class_count
from darkcl.frontends.darknet.metadata import DarknetMetadata, DarknetModel, FileLayout
from darkcl.frontends.darknet.weights_file import (
    FLOAT_BYTES,
    WeightsFile,
    WeightsReader,
    open_weights,
    write_weights,
)
from darkcl.ir.graph import Graph, Parameter
from darkcl.ir.ops import NORM_EPSILON, Weights
from darkcl.ir.weights import (
    Float32Array,
    MutableWeights,
    add_constants,
    count_parameter_elements,
    sample_uniform_weights,
)
from darkcl.utils.checksum import sum_words
from darkcl.utils.text import StrPath

MAX_RESIDENT_BYTES = 64 << 20
_BATCH_NORM_TENSOR_NAMES = ("scale", "mean", "variance")


@dataclass(frozen=True)
class PartialWeights:
    """The tensors of the first `layer_count` layers, and the file's count of training images."""

    weights: MutableWeights
    layer_count: int
    seen_image_count: int


class _LayerTensors(Mapping[str, Float32Array]):
    """A layer's `tensors`, and its weights, which each access reads from the file again."""

    def __init__(
        self, tensors: Mapping[str, Float32Array], read_weights: Callable[[], Float32Array]
    ) -> None:
        self._tensors, self._read_weights = tensors, read_weights

    def __getitem__(self, name: str) -> Float32Array:
        return self._read_weights() if name == "weights" else self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(("weights", *self._tensors))

    def __len__(self) -> int:
        return 1 + len(self._tensors)


def load_weights(path: StrPath, model: DarknetModel) -> MutableWeights:
    """Load every tensor of `model` from a file of exactly the expected size."""
    file, stored = _open_complete_file(path, model)
    return _add_unstored_tensors(model.graph, _read_tensors(file, model.metadata, stored), stored)


def load_inference_weights(path: StrPath, model: DarknetModel) -> Weights:
    """Do the same as `load_weights`, but leave a large file's filters on disk until they are used.

    A device holds them in packed form, so a copy on the host would double a model's memory.
    """
    file, stored = _open_complete_file(path, model)
    # Windows cannot replace a file that is open, as a training run does with its checkpoints.
    if file.size <= MAX_RESIDENT_BYTES or os.name == "nt":
        return load_weights(path, model)
    weights: MutableWeights = {}
    weight_readers = {}
    for parameter, read_tensor in _iterate_tensor_readers(file, model.metadata, stored):
        tensor, tensors = read_tensor(), weights.setdefault(parameter.layer_name, {})
        if parameter.name == "weights":
            checked_read = partial(_read_unchanged, file, read_tensor, sum_words(tensor))
            weight_readers[parameter.layer_name] = checked_read
        else:
            tensors[parameter.name] = tensor
    _add_unstored_tensors(model.graph, weights, stored)
    layers = {name: _LayerTensors(weights[name], read) for name, read in weight_readers.items()}
    return {**weights, **layers}


def _read_unchanged(
    file: WeightsFile, read_tensor: Callable[[], Float32Array], checksum: int
) -> Float32Array:
    tensor = read_tensor()
    if sum_words(tensor) != checksum:
        raise FormatError(f"{file.path} was overwritten after it was loaded; load the model again")
    return tensor


def _add_unstored_tensors(
    graph: Graph, weights: MutableWeights, stored: Sequence[Parameter]
) -> MutableWeights:
    stored_keys = {parameter.key for parameter in stored}
    for parameter in graph.parameters:
        if parameter.key not in stored_keys:
            weights[parameter.layer_name][parameter.name] = np.zeros(parameter.shape, np.float32)
    add_constants(graph, weights)
    return weights


def _open_complete_file(
    path: StrPath, model: DarknetModel
) -> tuple[WeightsFile, Sequence[Parameter]]:
    """Return a file of exactly the expected size, and the parameters that it stores."""
    graph, metadata = model
    file = open_weights(path, count_parameter_elements(graph.parameters))
    # The original Darknet stores no bias for a [batchnorm]; only the file's size shows that.
    without_batch_norm_bias = [
        parameter
        for parameter in graph.parameters
        if metadata.layers[parameter.layer_index].section_type != "batchnorm"
        or parameter.name != "bias"
    ]
    for stored in (graph.parameters, without_batch_norm_bias):
        if file.data_size == count_stored_bytes(stored):
            return file, stored
    raise _make_size_error(file, model, graph.parameters)


def load_partial_weights(
    path: StrPath, model: DarknetModel, layer_count: int | None = None
) -> PartialWeights:
    """Load a file that may end at a layer boundary, such as a backbone.

    With `layer_count`, read only that many layers and ignore the rest of the file. Tensors that
    `dontload` or `dontloadscales` exclude occupy no bytes in the file.
    """
    metadata = model.metadata
    requested = _select_first_layers(model.graph, layer_count)
    stored = [parameter for parameter in requested if not _is_excluded(metadata, parameter)]
    file = open_weights(path, count_parameter_elements(stored))
    surplus_bytes = file.data_size - count_stored_bytes(stored)
    allows_surplus = layer_count is not None or len(stored) < len(requested)
    loaded_count = len(metadata.layers)
    if layer_count is not None:
        loaded_count = min(layer_count, loaded_count)
    if surplus_bytes < 0 or (surplus_bytes > 0 and not allows_surplus):
        end_index, is_boundary = _find_layer_at_offset(file.data_size, stored)
        if end_index is None or not is_boundary or not file.data_size:
            raise _make_size_error(file, model, stored)
        stored = [parameter for parameter in stored if parameter.layer_index < end_index]
        loaded_count = stored[-1].layer_index + 1
    weights = _read_tensors(file, metadata, stored)
    return PartialWeights(weights, loaded_count, file.seen_image_count)


def save_weights(
    path: StrPath,
    model: DarknetModel,
    weights: Weights,
    seen_image_count: int = 0,
    layer_count: int | None = None,
) -> None:
    """Write a file that Darknet loads. With `layer_count`, write only that many layers."""
    tensors = (
        _convert_to_file_layout(
            weights[parameter.layer_name][parameter.name].reshape(parameter.shape),
            model.metadata.file_layouts[parameter.key],
        )
        for parameter in _select_first_layers(model.graph, layer_count)
    )
    write_weights(path, tensors, seen_image_count)


def sample_initial_weights(graph: Graph, seed: int = 0) -> MutableWeights:
    """Sample the weights that Darknet starts training from. Its running variances are 0."""
    return sample_uniform_weights(graph, seed, lambda parameter: parameter.initial_range)


def count_stored_bytes(parameters: Sequence[Parameter]) -> int:
    """Return the size of `parameters` in a .weights file, without the header."""
    return FLOAT_BYTES * count_parameter_elements(parameters)


def _select_first_layers(graph: Graph, layer_count: int | None) -> Sequence[Parameter]:
    if layer_count is None:
        return graph.parameters
    return [parameter for parameter in graph.parameters if parameter.layer_index < layer_count]


def _is_excluded(metadata: DarknetMetadata, parameter: Parameter) -> bool:
    options = metadata.layers[parameter.layer_index].options
    is_batch_norm = parameter.name in _BATCH_NORM_TENSOR_NAMES
    return options.dontload or (options.dontloadscales and is_batch_norm)


def _read_tensors(
    file: WeightsFile, metadata: DarknetMetadata, stored: Sequence[Parameter]
) -> MutableWeights:
    weights: MutableWeights = {}
    for parameter, read_tensor in _iterate_tensor_readers(file, metadata, stored):
        weights.setdefault(parameter.layer_name, {})[parameter.name] = read_tensor()
    return weights


def _iterate_tensor_readers(
    file: WeightsFile, metadata: DarknetMetadata, stored: Sequence[Parameter]
) -> Iterator[tuple[Parameter, Callable[[], Float32Array]]]:
    """Yield each parameter with a function that reads it. The file is open while one exists."""
    reader, offset = WeightsReader(file), 0
    for parameter in stored:
        yield parameter, partial(_read_tensor, reader, metadata, parameter, offset)
        offset += parameter.size


def _read_tensor(
    reader: WeightsReader, metadata: DarknetMetadata, parameter: Parameter, offset: int
) -> Float32Array:
    file, values = reader.file, reader.read_floats(offset, parameter.size)
    minimum, maximum = float(values.min()), float(values.max())
    layer = _describe_layer(metadata, parameter.layer_index)
    if not (math.isfinite(minimum) and math.isfinite(maximum)):
        raise FormatError(
            f"{file.path}: NaN or infinity in the {parameter.name} of {layer}. "
            "The training that wrote this file had diverged, or the file is damaged"
        )
    if parameter.name == "variance" and minimum <= -NORM_EPSILON:
        raise FormatError(
            f"{file.path}: a negative variance in {layer}. "
            "These weights belong to another cfg, or the file is damaged"
        )
    layout = metadata.file_layouts[parameter.key]
    if layout == "connected" and file.has_transposed_connected:
        layout = "flipped"
    return _convert_from_file_layout(values, parameter.shape, layout)


def _convert_from_file_layout(
    values: Float32Array, shape: tuple[int, ...], layout: FileLayout
) -> Float32Array:
    if layout == "flipped":
        return np.ascontiguousarray(values.reshape(-1, shape[0]).T).reshape(shape)
    if layout == "deconvolution":
        return _mirror_filters(values.reshape(shape[1], shape[0], *shape[2:]))
    return values.reshape(shape)


def _convert_to_file_layout(tensor: Float32Array, layout: FileLayout) -> Float32Array:
    if layout == "flipped":
        return tensor.reshape(len(tensor), -1).T
    return _mirror_filters(tensor) if layout == "deconvolution" else tensor


def _mirror_filters(filters: Float32Array) -> Float32Array:
    """Convert between the filters of a transposed convolution and of its plain equivalent."""
    return np.ascontiguousarray(filters.swapaxes(0, 1)[:, :, ::-1, ::-1])


def _describe_layer(metadata: DarknetMetadata, index: int) -> str:
    layer = metadata.layers[index]
    return f"layer {index} ([{layer.section_type}], cfg line {layer.line})"


def _find_layer_at_offset(offset: int, stored: Sequence[Parameter]) -> tuple[int | None, bool]:
    """Return the index of the layer that holds byte `offset`, and whether it starts there."""
    for index, parameters in itertools.groupby(stored, lambda parameter: parameter.layer_index):
        byte_count = count_stored_bytes(list(parameters))
        if offset < byte_count:
            return index, offset == 0
        offset -= byte_count
    return None, False


def _make_size_error(
    file: WeightsFile, model: DarknetModel, stored: Sequence[Parameter]
) -> FormatError:
    graph, metadata = model
    expected_size = file.header_size + count_stored_bytes(stored)
    end_index, is_boundary = _find_layer_at_offset(file.data_size, stored)
    class_count = infer_class_count(model, file.size - expected_size)
    if class_count and graph.is_detector:
        reason = (
            f"It would fit classes={class_count}, where the cfg has classes={graph.class_count}"
        )
    elif end_index is None:
        reason = "It is too long, so it belongs to another cfg"
    elif is_boundary and end_index != stored[0].layer_index:
        layer = _describe_layer(metadata, end_index)
        reason = f"It ends before {layer}: a backbone, only good for training"
    else:
        layer = _describe_layer(metadata, end_index)
        reason = f"It ends inside {layer}: it is cut off, or is for another cfg"
    return FormatError(
        f"{file.path} has {file.size:,} bytes; the cfg needs {expected_size:,}. {reason}"
    )
