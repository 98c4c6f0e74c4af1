"""One ONNX node as plain data, and the errors that name it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class UnsupportedNodeError(Exception):
    """The device cannot compute a node. The message, if any, says which form of it is meant."""


@dataclass(frozen=True, kw_only=True, eq=False)
class OnnxNode:
    """`inputs` and `outputs` are value names; an omitted optional input is ""."""

    op_type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    opset: int

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def get_integers(self, name: str, value: Array | None) -> list[int] | None:
        """Return a list that is an input in later opsets, and an attribute in earlier ones."""
        integers = self.attributes.get(name) if value is None else value.reshape(-1).tolist()
        return None if integers is None else list(integers)
