"""Load a model's graph, weights, class names and settings. This needs no device."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.names import read_names
from darkcl.frontends.darknet.weights import load_inference_weights
from darkcl.ir.graph import Graph
from darkcl.ir.weights import generate_weights
from darkcl.utils.text import StrPath
from darkcl.utils.urls import reject_urls
from darkcl.zoo.catalog import PUBLISHED_MODELS
from darkcl.zoo.coco import COCO_DATASET_CLASS_NAMES
from darkcl.zoo.definitions import DarknetDefinition, ModelDefinition, OnnxDefinition
from darkcl.zoo.download import has_valid_checksum
from darkcl.zoo.locate import (
    ModelFiles,
    is_onnx_model,
    locate_model_files,
    locate_onnx_files,
)

log = logging.getLogger("darkcl")


def load_model_definition(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    names: StrPath | Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    *,
    require_weights: bool = True,
) -> ModelDefinition:
    """Locate, read and cross-check a model's files.

    Args:
        model: A model name, an .onnx, .cfg or .weights file, or a directory. None is the built-in
            model.
        weights: A .weights file; by default the one beside the cfg.
        names: Class names, or a .names or .data file; by default the .names beside the model.
        size: The input's (width, height) or side in pixels; by default the model's.
        require_weights: If false, a cfg gets random weights instead of absent or downloaded ones.
    """
    if model is not None and is_onnx_model(model):
        return _load_onnx_definition(model, weights, names, size)
    return load_darknet_definition(model, weights, names, size, require_weights=require_weights)


def load_darknet_definition(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    names: StrPath | Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    *,
    require_weights: bool = True,
) -> DarknetDefinition:
    """Do the same as `load_model_definition`, and reject other formats."""
    reject_urls(model, weights, names)
    files = locate_model_files(
        model, weights, _get_names_path(names), download_weights=require_weights
    )
    darknet_model = import_cfg(read_cfg(files.cfg), _convert_size(size))
    graph, metadata = darknet_model
    class_names = _read_class_names(names, files.names, graph)
    if files.weights or require_weights:
        tensors = load_inference_weights(files.require_weights(), darknet_model)
        warn_if_mask_mismatch(files, graph)
    else:
        tensors = generate_weights(graph)
    return DarknetDefinition(
        graph=graph,
        weights=tensors,
        class_names=class_names,
        letterbox=metadata.options.letter_box,
        files=files,
        metadata=metadata,
    )


def _load_onnx_definition(
    model: StrPath,
    weights: StrPath | None,
    names: StrPath | Sequence[str] | None,
    size: int | tuple[int, int] | None,
) -> OnnxDefinition:
    # A Darknet model does not need protobuf, which is slow to import.
    from darkcl.frontends.onnx.loader import load_onnx_model

    reject_urls(model, weights, names)
    files = locate_onnx_files(model, weights, _get_names_path(names))
    imported = load_onnx_model(files.model, _convert_size(size))
    graph = imported.graph
    class_names = imported.class_names
    if not graph.image_refusal:
        class_names = _read_class_names(names, files.names, graph) or class_names
    # YOLOX and YOLOv7 export no names, and their published models are trained on COCO.
    is_coco = graph.is_detector and graph.class_count == len(COCO_DATASET_CLASS_NAMES)
    if is_coco and not class_names and imported.may_omit_names:
        class_names = COCO_DATASET_CLASS_NAMES
    return OnnxDefinition(
        graph=graph,
        output_graph=imported.forward_graph,
        weights=imported.weights,
        class_names=class_names,
        letterbox=imported.letterbox,
        files=files,
        metadata=imported.metadata,
    )


def _get_names_path(names: StrPath | Sequence[str] | None) -> StrPath | None:
    return names if isinstance(names, str | os.PathLike) else None


def _convert_size(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    return (size, size) if isinstance(size, int) else size


def _read_class_names(
    names: StrPath | Sequence[str] | None, names_path: Path | None, graph: Graph
) -> Sequence[str]:
    if names is None or isinstance(names, str | os.PathLike):
        return read_names(names_path, graph.class_count) if names_path else ()
    if len(names) != graph.class_count:
        raise UsageError(
            f"{len(names)} names were given, but the model has {graph.class_count} classes"
        )
    return names


def warn_if_mask_mismatch(files: ModelFiles, graph: Graph) -> None:
    """Warn if the official yolov3-tiny weights meet the official cfg's incorrect anchor mask."""
    masks = [getattr(head, "mask", None) for head in graph.heads]
    if masks != [(3, 4, 5), (0, 1, 2)] or not files.weights:
        return
    # Comparing the size first avoids hashing the file of every fine-tuned model.
    published = PUBLISHED_MODELS["yolov3-tiny"].weights
    has_published_size = files.weights.stat().st_size == published.byte_count
    if has_published_size and has_valid_checksum(files.weights, published):
        log.warning(
            "%s has mask = 0,1,2, but the official yolov3-tiny weights need mask = 1,2,3 there. "
            "Small objects get boxes that are too small until you change it.",
            files.cfg,
        )
