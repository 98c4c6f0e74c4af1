"""The files that `darkcl export` writes."""

from darkcl.errors import FormatError
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.metadata import read_property
from darkcl.frontends.onnx.recognition.predictions import Predictions, build_prediction_heads
from darkcl.frontends.onnx.recognition.task import Task, UnknownTaskError
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir.head_records import deserialize_head
from darkcl.ir.heads import BOX_FIELD_COUNT, Head
from darkcl.vision.image import DARKNET_INPUT_FORMAT


def recognize_darkcl_export(importer: GraphImporter) -> Task:
    file = importer.file
    is_classifier = list(file.output_names) == ["output"]
    try:
        heads = () if is_classifier else _build_heads(importer)
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{file.path}: the metadata property 'heads' is invalid: {error}"
        ) from error
    return Task(
        description=f"Darknet {'classifier' if is_classifier else 'detector'}, exported by darkcl",
        input_format=DARKNET_INPUT_FORMAT,
        letterbox=bool(read_property(file, "letter_box")),
        heads=heads,
    )


def _build_heads(importer: GraphImporter) -> tuple[Head, ...]:
    file, builder = importer.file, importer.builder
    records = read_property(file, "heads")
    tensors = [importer.values.get(name) for name in file.output_names]
    if not all(isinstance(tensor, MappedTensor) for tensor in tensors):
        raise UnknownTaskError("A model with a class tree detects only if exported without --boxes")
    first_images = [tensor[0] for tensor in tensors if isinstance(tensor, MappedTensor)]

    if list(file.output_names) == ["boxes"]:
        [rows] = first_images
        class_count = rows.shape[1] - BOX_FIELD_COUNT
        predictions = Predictions.from_rows(rows, class_count, has_objectness=True)
        nms_options = {key: records[-1][key] for key in ("nms_kind", "beta_nms")} if records else {}
        return build_prediction_heads(importer, predictions, is_darknet=True, **nms_options)
    if not records:
        raise UnknownTaskError("It has no anchors; export it again with this version of darkcl")
    return tuple(
        deserialize_head(record, builder.materialize(tensor), tensor.shape, builder.source_location)
        for record, tensor in zip(records, first_images, strict=True)
    )
