"""Compute the outputs of cfg sections for a blob, with OpenCV's numerics and shapes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkcl.device.discovery import open_device
from darkcl.errors import UsageError
from darkcl.frontends.darknet.cfg import Section, read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.weights import load_weights
from darkcl.inference.session import InferenceSession
from darkcl.ir.ops import NORM_EPSILON
from darkcl.ir.weights import MutableWeights
from darkcl.vision.candidates import OBJECTNESS_COLUMN, SCORE_COLUMNS
from darkcl.vision.nms import Float32Array, run_nms
from darkcl.zoo.loading import warn_if_mask_mismatch
from darkcl.zoo.locate import ModelFiles

_HEAD_SECTION_NAMES = "yolo", "gaussian_yolo", "region", "detection"
_OPENCV_NORM_EPSILON = 1e-6
_MAX_CACHED_SESSIONS = 8
_DECODE_ALL_THRESHOLD = -1  # below any objectness
# The device's threshold is exclusive and OpenCV's is inclusive, so the former is set lower.
_INCLUSIVE_THRESHOLD_FACTOR = 0.999


class _ScoreFilter(NamedTuple):
    """OpenCV's filtering of one head's class scores. An `iou_threshold` of 0 disables NMS."""

    score_threshold: float
    iou_threshold: float

    def zero_rejected_scores(self, candidates: Float32Array) -> None:
        # A score never exceeds its objectness, so this skips most rows.
        indices = np.flatnonzero(candidates[:, OBJECTNESS_COLUMN] > self.score_threshold)
        keep_indices, class_ids, keep_scores = run_nms(
            candidates[indices], self.score_threshold, self.iou_threshold
        )
        scores = candidates[:, SCORE_COLUMNS]
        scores[...] = 0
        scores[indices[keep_indices], class_ids] = keep_scores


class _SessionKey(NamedTuple):
    width: int
    height: int
    output_section_index: int | None  # None selects the whole network.
    precision: str


class BlobExecutor:
    """A Darknet model with a cache of inference sessions, one per blob size and output section."""

    def __init__(self, cfg_path: Path, weights_path: Path | None) -> None:
        self.cfg = read_cfg(cfg_path)
        # This precedes the import, which warns about every key that has not been read.
        self._score_filters = {
            index: _read_score_filter(section)
            for index, section in enumerate(self.cfg.layers)
            if section.name in _HEAD_SECTION_NAMES
        }
        self.model = import_cfg(self.cfg)
        self._weights: MutableWeights = {}
        if weights_path:
            self._weights = load_weights(weights_path, self.model)
            _apply_opencv_epsilon(self._weights)
        warn_if_mask_mismatch(ModelFiles(cfg_path, weights_path, None), self.model.graph)
        self.precision = "fp32"
        self._sessions: dict[_SessionKey, InferenceSession] = {}

    def disable_head_nms(self) -> None:
        self._score_filters = {
            index: score_filter._replace(iou_threshold=0)
            for index, score_filter in self._score_filters.items()
        }

    def compute_outputs(
        self, blob: Float32Array, section_indices: Sequence[int]
    ) -> tuple[Float32Array, ...]:
        """Return each section's output: candidates for a head, otherwise a tensor."""
        outputs: dict[int, Float32Array] = {}
        for index in section_indices:
            if index in outputs:
                continue
            if index in self._score_filters:
                outputs |= self._decode_heads(blob)
            else:
                outputs[index] = self._compute_tensor(blob, index)
        return tuple(outputs[index] for index in section_indices)

    def compute_candidates(self, blob: Float32Array, min_score: float) -> Float32Array:
        """Return the candidates of all heads for one image. Some may be below `min_score`."""
        score_filter, *other_filters = set(self._score_filters.values())
        if min_score <= 0 or other_filters:
            return np.concatenate(list(self._decode_heads(blob).values()))
        # With one filter, a row's head is irrelevant, so the device can drop the low scores.
        device_threshold = _INCLUSIVE_THRESHOLD_FACTOR * min_score
        [candidates] = self._get_session(blob).compute_array_candidates(blob, device_threshold)
        score_filter.zero_rejected_scores(candidates)
        return candidates

    def _decode_heads(self, blob: Float32Array) -> dict[int, Float32Array]:
        """Return all candidates by section index. A batch of one image has no batch axis."""
        session = self._get_session(blob)
        candidates_by_image = session.compute_array_candidates(blob, _DECODE_ALL_THRESHOLD)
        outputs, start = {}, 0
        for head in session.graph.heads:
            end = start + head.count_candidates(session.graph.nodes[head.source].shape)
            batch = [candidates[start:end] for candidates in candidates_by_image]
            for candidates in batch:
                self._score_filters[head.layer_index].zero_rejected_scores(candidates)
            outputs[head.layer_index] = batch[0] if len(batch) == 1 else np.stack(batch)
            start = end
        return outputs

    def _compute_tensor(self, blob: Float32Array, section_index: int) -> Float32Array:
        """Return an NCHW tensor. As in OpenCV, it is (N, C) from a connected layer onward."""
        [tensor] = self._get_session(blob, section_index).compute_outputs(blob)
        layers = self.model.metadata.layers[: section_index + 1]
        follows_connected = any(layer.section_type == "connected" for layer in layers)
        if follows_connected and tensor.shape[2:] == (1, 1):
            return tensor[:, :, 0, 0]
        return tensor

    def _get_session(
        self, blob: Float32Array, output_section_index: int | None = None
    ) -> InferenceSession:
        _, _, height, width = blob.shape
        key = _SessionKey(width, height, output_section_index, self.precision)
        if key not in self._sessions:
            session = self._create_session(key)
            if len(self._sessions) == _MAX_CACHED_SESSIONS:
                oldest_key = next(iter(self._sessions))
                del self._sessions[oldest_key]
            self._sessions[key] = session
        return self._sessions[key]

    def _create_session(self, key: _SessionKey) -> InferenceSession:
        loaded_graph = self.model.graph
        if not self._weights and loaded_graph.parameters:
            raise UsageError(f"{self.cfg.path} was read without its weights")
        graph, metadata = import_cfg(self.cfg, (key.width, key.height))
        if graph.parameters != loaded_graph.parameters:
            _, height, width = loaded_graph.input_shape
            raise UsageError(
                f"{self.cfg.path} takes only blobs of size ({width}, {height}), "
                f"got ({key.width}, {key.height})"
            )
        if key.output_section_index is not None:
            layer = metadata.layers[key.output_section_index]
            node = graph.outputs[0] if layer.section_type == "cost" else layer.node
            if node is None:
                raise UsageError(
                    f"layer {key.output_section_index} is not computed: no output depends on it"
                )
            graph = replace(graph, outputs=(node,), heads=())
        return InferenceSession(
            graph, self._weights or graph.constants, open_device(), key.precision
        )


def _read_score_filter(section: Section) -> _ScoreFilter:
    """Read a head's thresholds, with OpenCV's defaults."""
    if section.name == "region":
        return _ScoreFilter(score_threshold=section.get_float("thresh", 0.001), iou_threshold=0.4)
    return _ScoreFilter(
        score_threshold=section.get_float("thresh", 0.2),
        iou_threshold=section.get_float("nms_threshold", 0.0),
    )


def _apply_opencv_epsilon(weights: MutableWeights) -> None:
    """Shift each variance so that batch norm adds OpenCV's epsilon instead of Darknet's.

    The difference can change a candidate by more than 1e-3.
    """
    for tensors in weights.values():
        if "variance" in tensors:
            variance = tensors["variance"].clip(0)
            tensors["variance"] = variance - (NORM_EPSILON - _OPENCV_NORM_EPSILON)
