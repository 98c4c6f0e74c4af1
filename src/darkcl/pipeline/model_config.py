"""How a job loads its model."""

from collections.abc import Callable
from dataclasses import dataclass

from darkcl.model.model import Model, load
from darkcl.utils.text import StrPath


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The arguments of `darkcl.load`, as the user spelled them."""

    model: StrPath | None = None
    weights: str | None = None
    names: str | None = None
    device: str | None = None
    precision: str = "auto"
    size: tuple[int, int] | None = None

    def load_model(self, on_compile_progress: Callable[[int, int], None]) -> Model:
        return load(
            self.model,
            self.weights,
            self.names,
            device=self.device,
            precision=self.precision,
            size=self.size,
            progress=on_compile_progress,
        )
