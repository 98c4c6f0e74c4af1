"""Decide which model family a file belongs to."""

from dataclasses import replace

from darkcl.errors import FormatError
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.metadata import read_class_names, read_numbers
from darkcl.frontends.onnx.recognition.darkcl_export import recognize_darkcl_export
from darkcl.frontends.onnx.recognition.predictions import recognize_predictions
from darkcl.frontends.onnx.recognition.selections import recognize_selection
from darkcl.frontends.onnx.recognition.task import ULTRALYTICS_FORMAT, Task, UnknownTaskError
from darkcl.frontends.onnx.tensor import MappedTensor

_RAW_ANCHORED_RANK = 5  # (batch, anchors, height, width, fields)


def recognize_task(importer: GraphImporter) -> Task:
    """Raises UnknownTaskError unless the model's input format and results are certain."""
    file = importer.file
    if file.producer == "darkcl":
        return recognize_darkcl_export(importer)
    # Only an oriented box needs trigonometry.
    if file.metadata.get("task") == "obb" or any(node.op_type == "Cos" for node in importer.nodes):
        raise UnknownTaskError("It predicts oriented boxes (OBB), which darkcl does not support")

    outputs = [importer.values.get(name) for name in file.output_names]
    first = outputs[0]
    if isinstance(first, MappedTensor) and first.ndim > 1 and first.size == first.shape[1]:
        return _recognize_classifier(importer)

    has_ultralytics_metadata = "names" in file.metadata and not file.metadata.keys().isdisjoint(
        ("task", "stride")
    )
    class_count = len(read_class_names(file)) if has_ultralytics_metadata else None
    task = recognize_selection(importer, class_count) or recognize_predictions(
        importer, class_count
    )
    if task is None and class_count and "task" not in file.metadata:
        task = recognize_predictions(importer, None)
    if task:
        return task
    if all(output is not None and output.ndim == _RAW_ANCHORED_RANK for output in outputs):
        raise UnknownTaskError("It has no anchors; export a YOLOv7 model with --grid")
    raise UnknownTaskError


def _recognize_classifier(importer: GraphImporter) -> Task:
    file = importer.file
    mean, std = read_numbers(file, "mean", 3), read_numbers(file, "std", 3)
    input_format = ULTRALYTICS_FORMAT
    if mean and std:
        if min(std) <= 0:
            raise FormatError(f"{file.path}: the metadata property 'std' must be positive")
        input_format = replace(input_format, mean=mean, std=std)
    elif file.metadata.get("task") != "classify":
        raise UnknownTaskError(
            "If it is a classifier, state its normalization of RGB values from 0 to 1 in the "
            "metadata properties 'mean' and 'std'"
        )
    return Task(description="classifier", input_format=input_format, letterbox=False)
