"""What a model's files define: the graph, weights, class names and settings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darkcl.frontends.darknet.metadata import DarknetMetadata, DarknetModel
from darkcl.frontends.darknet.summary import format_layer_table
from darkcl.frontends.onnx.summary import OnnxMetadata, format_node_table
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Weights
from darkcl.zoo.locate import ModelFiles, OnnxFiles


@dataclass(frozen=True, kw_only=True)
class ModelDefinition(ABC):
    """Everything that a model's files define, in any format.

    Attributes:
        graph: What runs on images.
        class_names: One per class, or empty if the model has no names.
        letterbox: Whether images keep their aspect ratio and are padded, instead of stretched.
    """

    graph: Graph
    weights: Weights
    class_names: Sequence[str]
    letterbox: bool

    @property
    @abstractmethod
    def input_paths(self) -> list[Path]:
        """The files that were read."""

    @property
    def forward_graph(self) -> Graph:
        """What `Model.forward` runs."""
        return self.graph

    @property
    def has_generated_weights(self) -> bool:
        return False

    @abstractmethod
    def format_layers(self) -> str:
        """Return the table that `darkcl info` prints."""


@dataclass(frozen=True, kw_only=True)
class DarknetDefinition(ModelDefinition):
    """A cfg. The weights are random if `files.weights` is None."""

    files: ModelFiles
    metadata: DarknetMetadata

    @property
    def darknet_model(self) -> DarknetModel:
        return DarknetModel(self.graph, self.metadata)

    @property
    def input_paths(self) -> list[Path]:
        return [path for path in self.files if path]

    @property
    def has_generated_weights(self) -> bool:
        return self.files.weights is None

    def format_layers(self) -> str:
        return format_layer_table(self.darknet_model)


@dataclass(frozen=True, kw_only=True)
class OnnxDefinition(ModelDefinition):
    """An ONNX file. `output_graph` computes all its outputs."""

    files: OnnxFiles
    metadata: OnnxMetadata
    output_graph: Graph

    @property
    def input_paths(self) -> list[Path]:
        return [path for path in (*self.files, *self.metadata.data_paths) if path]

    @property
    def forward_graph(self) -> Graph:
        return self.output_graph

    def format_layers(self) -> str:
        return format_node_table(self.graph, self.weights, self.metadata)
