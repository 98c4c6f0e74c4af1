"""The shape of a tensor."""

from typing import NamedTuple


class Shape(NamedTuple):
    """The shape of a tensor without its batch axis. It prints as width x height x channels."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"
