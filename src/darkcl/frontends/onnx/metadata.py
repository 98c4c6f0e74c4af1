"""The metadata properties that Ultralytics and darkcl write into an ONNX file."""

import ast
import json
from typing import Any

from darkcl.errors import FormatError, UsageError
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.ir.shape import Shape

_DEFAULT_DETECTOR_SIDE = 640  # the size at which the YOLO families are trained
_IMAGE_CHANNEL_COUNTS = 1, 3
_MIN_IMAGE_SIDE = 28


def read_property(file: OnnxFile, key: str) -> Any:
    """Parse a property that is JSON or a Python literal. Return None if it is absent."""
    if key not in file.metadata:
        return None
    try:
        return json.loads(file.metadata[key])
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(file.metadata[key])
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise FormatError(f"{file.path}: the metadata property {key!r} is malformed") from error


def read_class_names(file: OnnxFile) -> list[str]:
    """Read `names`: a list, or a mapping from class ids. Return an empty list if it is absent."""
    names = read_property(file, "names") or []
    if isinstance(names, dict):
        names_by_id = {str(class_id): name for class_id, name in names.items()}
        names = [names_by_id.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list | tuple) or None in names:
        raise FormatError(
            f"{file.path}: the metadata property 'names' must name classes 0 to N - 1"
        )
    return list(map(str, names))


def read_numbers(file: OnnxFile, key: str, count: int) -> tuple[float, ...] | None:
    """Read a list of `count` numbers, or one number that stands for all of them."""
    value = read_property(file, key)
    if value is None:
        return None
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    numbers *= count if len(numbers) == 1 else 1
    if len(numbers) != count or not all(isinstance(number, int | float) for number in numbers):
        raise FormatError(f"{file.path}: the metadata property {key!r} must be {count} numbers")
    return tuple(numbers)


def select_input_shape(file: OnnxFile, size: tuple[int, int] | None) -> Shape:
    """Return the file's input shape. Its dynamic sides are `size`, or else from the metadata."""
    _, channels, height, width = file.input_shape
    if width in _IMAGE_CHANNEL_COUNTS and min(channels or 0, height or 0) >= _MIN_IMAGE_SIDE:
        raise FormatError(
            f"{file.path} takes (batch, height, width, channels); export it with channels first"
        )
    if size and (size[0] != (width or size[0]) or size[1] != (height or size[1])):
        raise UsageError(
            f"{file.path} has a fixed input of {width or 'any'}x{height or 'any'}, so its size "
            f"cannot be {size[0]}x{size[1]}; export it at that size, or with a dynamic size"
        )
    if not (height and width):
        default_size = read_numbers(file, "imgsz", 2) or (_DEFAULT_DETECTOR_SIDE,) * 2
        default_width, default_height = size or map(int, default_size[::-1])
        height, width = height or default_height, width or default_width
    return Shape(channels or 3, height, width)
