"""`cv2.dnn.Net`: OpenCV's methods and overloads, on top of a `BlobExecutor`."""

import time
from collections.abc import Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.dnn import constants
from darkcl.compat.dnn.blobs import Scalar, normalize_blob
from darkcl.compat.dnn.executor import BlobExecutor
from darkcl.compat.dnn.layers import HEAD_LAYER_TYPE, Layer, list_opencv_layers
from darkcl.errors import UsageError
from darkcl.vision.nms import Float32Array

_Blobs: TypeAlias = Sequence[NDArray[Any]] | None

_FP16_TARGETS = {
    constants.DNN_TARGET_CPU_FP16,
    constants.DNN_TARGET_CUDA_FP16,
    constants.DNN_TARGET_OPENCL_FP16,
}


class Net:
    """A network from `readNet` or `readNetFromDarknet`. Each blob size compiles at first use."""

    def __init__(self, cfg: Path, weights: Path | None) -> None:
        self.executor = BlobExecutor(cfg, weights)
        self._layers = list_opencv_layers(self.executor.cfg, self.executor.model)
        self._layer_ids = {layer.name: layer_id for layer_id, layer in enumerate(self._layers)}
        self._blob: Float32Array | None = None
        self._forward_nanoseconds = 0

    def empty(self) -> bool:
        """Return False: a cfg without layers fails to load."""
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """Do nothing: the backend is always OpenCL."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Allow half precision if `targetId` is an `_FP16` target. It does not select a device."""
        self.executor.precision = "auto" if targetId in _FP16_TARGETS else "fp32"

    def enableFusion(self, fusion: bool) -> None:
        """Do nothing: layers are always fused."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Do nothing: darkcl selects each layer's algorithm."""

    def getLayerNames(self) -> tuple[str, ...]:
        """Return the names of the layers after the input. Layer id `i` is at index `i - 1`."""
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        """Return the id of the layer named `layer`, or -1 if there is none."""
        return self._layer_ids.get(layer, -1)

    def getLayer(self, layerId: int | str = -1, *, layerName: str | None = None) -> Layer:
        """Return the layer with an id or a name."""
        key = layerId if layerName is None else layerName
        layer_id = self.getLayerId(key) if isinstance(key, str) else key
        if not 0 <= layer_id < len(self._layers):
            output_names = ", ".join(self.getUnconnectedOutLayersNames())
            raise UsageError(f"there is no layer {key!r}; the outputs are {output_names}")
        return self._layers[layer_id]

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """Return the layer ids of a detector's heads, or else of the last layer."""
        head_ids = [
            layer_id for layer_id, layer in enumerate(self._layers) if layer.type == HEAD_LAYER_TYPE
        ]
        return np.array(head_ids or [len(self._layers) - 1], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """Return the names of the layers of `getUnconnectedOutLayers`."""
        return tuple(self._layers[layer_id].name for layer_id in self.getUnconnectedOutLayers())

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """Return the last `forward` call's total time and per-layer times, in nanoseconds.

        Fused layers cannot be timed separately, so the last layer gets the total.
        """
        layer_nanoseconds = np.zeros(len(self._layers) - 1)
        layer_nanoseconds[-1] = self._forward_nanoseconds
        return self._forward_nanoseconds, layer_nanoseconds

    def setInput(
        self,
        blob: NDArray[Any],
        name: str = "",
        scalefactor: float | None = 1.0,
        mean: Scalar | None = 0,
    ) -> None:
        """Store `(blob - mean) * scalefactor` as the input. `blob` is NCHW; `name` is ignored."""
        if np.ndim(blob) != 4 or not np.size(blob):
            raise UsageError(
                "blob must be nonempty, with the shape (images, channels, height, width), "
                f"got {np.shape(blob)}"
            )
        self._blob = np.array(blob, np.float32)
        has_mean = mean is not None and np.any(mean)
        if has_mean or scalefactor not in (None, 1):
            normalize_blob(self._blob, scalefactor, mean)

    @overload
    def forward(self, outputName: str | None = ...) -> Float32Array: ...
    @overload
    def forward(
        self, outBlobNames: Sequence[str], outputBlobs: _Blobs = ...
    ) -> tuple[Float32Array, ...]: ...
    @overload
    def forward(self, outputBlobs: _Blobs, outputName: str = ...) -> tuple[Float32Array, ...]: ...
    def forward(self, *args: Any, **kwargs: Any) -> Float32Array | tuple[Float32Array, ...]:
        """Return one layer's output, by default the last layer's, or a tuple of outputs.

        A head's output has the shape (boxes, 5 + classes), with a leading batch axis for several
        images. A row is the box's center and size as fractions of the blob, the objectness, and the
        class scores. `outputBlobs` only selects the overload; the outputs are always new arrays.
        """
        names, returns_tuple = _resolve_forward_overload(*args, **kwargs)
        if self._blob is None:
            raise UsageError("call setInput before forward")
        start_nanoseconds = time.perf_counter_ns()
        section_indices = [self._get_section_index(name or self._layers[-1].name) for name in names]
        outputs = self.executor.compute_outputs(self._blob, section_indices)
        self._forward_nanoseconds = time.perf_counter_ns() - start_nanoseconds
        return outputs if returns_tuple else outputs[0]

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Float32Array], ...]:
        """Return the output of each layer in `outBlobNames`, in a tuple of its own."""
        return tuple((output,) for output in self.forward(list(outBlobNames)))

    def _get_section_index(self, layer_name: str) -> int:
        section_index = self.getLayer(layer_name).section_index
        if section_index is None:
            later_layers = self._layers[self._layer_ids[layer_name] :]
            last_name = next(
                layer.name for layer in later_layers if layer.section_index is not None
            )
            raise UsageError(
                f"{layer_name} is fused with the layers up to {last_name}; request that layer"
            )
        return section_index


def _resolve_forward_overload(
    first: Any = None,
    second: Any = None,
    /,
    *,
    outputName: str | Sequence[str] | None = None,
    outBlobNames: Sequence[str] | None = None,
    outputBlobs: _Blobs | EllipsisType = ...,
) -> tuple[Sequence[str], bool]:
    """Return the layer names among the arguments of `forward`, and whether it returns a tuple.

    An empty name means the last layer.
    """
    arguments: list[Any] = [first, second, outputName, outBlobNames]
    for argument in arguments:
        if _is_name_sequence(argument):
            return argument, True
    name = next((argument for argument in arguments if isinstance(argument, str)), "")
    has_output_blobs = (
        outputBlobs is not ... or second is not None or isinstance(first, list | tuple)
    )
    return [name], has_output_blobs


def _is_name_sequence(argument: Any) -> bool:
    if argument is None or isinstance(argument, str):
        return False
    return len(argument) > 0 and isinstance(argument[0], str)
