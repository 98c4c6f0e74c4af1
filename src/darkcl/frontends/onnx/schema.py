"""ONNX's protobuf messages and tensors, without the second that `import onnx` takes.

That import loads `ml_dtypes`, which only the rare element types need.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray


def _import_messages() -> ModuleType:
    """Execute the generated module of the `onnx` package, but not the package's `__init__`."""
    name = "onnx.onnx_ml_pb2"
    if name in sys.modules:
        return sys.modules[name]
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as messages
else:
    messages = _import_messages()

__all__ = ["decode_attribute", "decode_tensor", "get_stored_type", "messages"]

_NUMPY_TYPES: dict[int, str] = {
    messages.TensorProto.FLOAT: "<f4",
    messages.TensorProto.FLOAT16: "<f2",
    messages.TensorProto.DOUBLE: "<f8",
    messages.TensorProto.INT32: "<i4",
    messages.TensorProto.INT64: "<i8",
    messages.TensorProto.BOOL: "?",
}
_LIST_FIELDS: dict[int, str] = {
    messages.TensorProto.FLOAT: "float_data",
    messages.TensorProto.INT64: "int64_data",
}
_ATTRIBUTE_FIELDS: dict[int, str] = {
    messages.AttributeProto.FLOAT: "f",
    messages.AttributeProto.INT: "i",
    messages.AttributeProto.STRING: "s",
    messages.AttributeProto.TENSOR: "t",
    messages.AttributeProto.FLOATS: "floats",
    messages.AttributeProto.INTS: "ints",
}


def get_stored_type(element_type: int) -> np.dtype[Any]:
    """Return the dtype of an ONNX element type."""
    if element_type in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[element_type])
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def decode_tensor(tensor: "messages.TensorProto") -> NDArray[Any]:
    """Return the values of a tensor whose external data has been loaded."""
    element_type, shape = tensor.data_type, tuple(tensor.dims)
    if element_type in _NUMPY_TYPES and tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, _NUMPY_TYPES[element_type]).reshape(shape)
    if element_type in _LIST_FIELDS:
        values = getattr(tensor, _LIST_FIELDS[element_type])
        return np.array(values, _NUMPY_TYPES[element_type]).reshape(shape)
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def decode_attribute(attribute: "messages.AttributeProto") -> Any:
    """Return an attribute's value: a number, bytes, a message, or a list of those."""
    if field_name := _ATTRIBUTE_FIELDS.get(attribute.type):
        value = getattr(attribute, field_name)
        return list(value) if field_name in ("floats", "ints") else value
    from onnx import helper

    return helper.get_attribute_value(attribute)
