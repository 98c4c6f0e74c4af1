"""Detection heads, which decode a node's tensor into candidate boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, TypeAlias

from darkcl.ir.losses import DetectionLoss, RegionLoss, YoloLoss
from darkcl.ir.shape import Shape
from darkcl.ir.tree import Tree
from darkcl.vision.final_boxes import NmsSettings
from darkcl.vision.nms import NmsKind

BoxPoint: TypeAlias = Literal["center", "left_top", "right_bottom"]
BoxFormat: TypeAlias = Literal["center", "corners", "grid"]
ObjectnessKind: TypeAlias = Literal["absent", "factor", "applied"]

MAX_CLASSES = 100_000

# A box is center x, center y, width, height and objectness. The class scores follow.
OBJECTNESS_INDEX = 4
BOX_FIELD_COUNT = 5


class EvaluationSettings(NamedTuple):
    """How a model family measures its published accuracy. The defaults are Darknet's."""

    min_score: float = 0.005
    nms_iou_threshold: float = 0.45


DARKNET_EVALUATION = EvaluationSettings()


@dataclass(frozen=True, kw_only=True)
class Head:
    """Base of all heads.

    Attributes:
        source: Index of the node that feeds the head.
        layer_index: Index of the head's own layer in the source model.
        source_location: Where that layer is defined. For messages only.
        beta_nms: The exponent of the DIoU penalty in NMS.
        class_map: The network's class id for each class id of a data set; empty for the identity.
        is_single_label: Whether a detection reports only the best class of its box.
        clips_boxes: Whether detections are clipped to the image.
        max_detections: The limit for one image, if there is one.
    """

    source: int
    layer_index: int
    source_location: str = field(compare=False)
    class_count: int
    nms_kind: NmsKind = "default"
    beta_nms: float = 0.6
    class_map: tuple[int, ...] = ()
    is_single_label: bool = False
    clips_boxes: bool = False
    max_detections: int | None = None
    evaluation: EvaluationSettings = DARKNET_EVALUATION

    @property
    def nms_settings(self) -> NmsSettings:
        """The settings for detection, with the default IoU threshold and all classes."""
        return NmsSettings(
            nms_kind=self.nms_kind,
            beta=self.beta_nms,
            max_count=self.max_detections,
            is_single_label=self.is_single_label,
        )

    def remap_sources(self, new_indices: Sequence[int] | Mapping[int, int]) -> Self:
        return replace(self, source=new_indices[self.source])

    def count_candidates(self, source: Shape) -> int:
        """Count the candidate boxes of one image, given the shape of the head's input."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class MaskedHead(Head):
    """A head that uses the `anchors` whose indices are in `mask`.

    `anchors` holds the (width, height) pairs of all heads, in input pixels.
    """

    anchors: tuple[tuple[float, float], ...]
    mask: tuple[int, ...]
    scale_x_y: float = 1.0
    loss: YoloLoss = field(default_factory=YoloLoss)

    def count_candidates(self, source: Shape) -> int:
        return len(self.mask) * source.height * source.width

    def compute_anchor_sizes(self, source: Shape, input_shape: Shape) -> list[tuple[float, float]]:
        """Return the (width, height) of each masked anchor, as fractions of the input."""
        anchors = (self.anchors[index] for index in self.mask)
        return [(w / input_shape.width, h / input_shape.height) for w, h in anchors]


@dataclass(frozen=True, kw_only=True)
class YoloHead(MaskedHead):
    """YOLOv3 and v4. With `new_coords`, the input has already passed through a sigmoid."""

    new_coords: bool = False


@dataclass(frozen=True, kw_only=True)
class GaussianHead(MaskedHead):
    """Gaussian YOLOv3: an uncertainty follows each coordinate. x and y locate the box's `point`."""

    point: BoxPoint = "center"

    @property
    def center_offset(self) -> float:
        """The offset from `point` to the box's center, as a fraction of the box's size."""
        return {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}[self.point]


@dataclass(frozen=True, kw_only=True)
class RegionHead(Head):
    """YOLOv2. `anchors` are (width, height) pairs in grid cells."""

    anchors: tuple[tuple[float, float], ...]
    softmax: bool = False
    tree: Tree | None = None
    loss: RegionLoss = field(default_factory=RegionLoss)

    def count_candidates(self, source: Shape) -> int:
        return len(self.anchors) * source.height * source.width

    def compute_anchor_sizes(self, source: Shape, input_shape: Shape) -> list[tuple[float, float]]:
        """Return the (width, height) of each anchor, as fractions of the input."""
        return [(w / source.width, h / source.height) for w, h in self.anchors]


@dataclass(frozen=True, kw_only=True)
class DetectionHead(Head):
    """YOLOv1. Its flat input holds all cells' class scores, then confidences, then boxes."""

    grid_size: int  # of the grid, in cells
    boxes_per_cell: int  # per cell
    softmax: bool = False
    sqrt: bool = False
    loss: DetectionLoss = field(default_factory=DetectionLoss)

    def count_candidates(self, source: Shape) -> int:
        return self.boxes_per_cell * self.grid_size**2


@dataclass(frozen=True, kw_only=True)
class PredictionHead(Head):
    """A grid of predictions whose class scores the graph has already activated.

    `source` holds the scores. `box_source` has the same grid, and for each anchor four coordinates
    and then the objectness, if there is one.

    Attributes:
        first_score_channels: Where each anchor's scores start in `source`.
        box_format: "center" is (center x, center y, width, height), and "corners" is (left, top,
            right, bottom). "grid" is the center's offset from the cell and the size's logarithm.
        box_unit: The (width, height) of one coordinate unit, as fractions of the input.
        objectness: "factor" multiplies the scores, and "applied" has multiplied them already. With
            "absent", the best score is the objectness.
    """

    box_source: int
    first_score_channels: tuple[int, ...]
    box_format: BoxFormat
    box_unit: tuple[float, float]
    objectness: ObjectnessKind

    def remap_sources(self, new_indices: Sequence[int] | Mapping[int, int]) -> Self:
        return replace(super().remap_sources(new_indices), box_source=new_indices[self.box_source])

    def count_candidates(self, source: Shape) -> int:
        return len(self.first_score_channels) * source.height * source.width


@dataclass(frozen=True, kw_only=True)
class SelectionHead(Head):
    """Final detections, which are the rows of the graph's first result. `source` is unused.

    Attributes:
        box_column: The first of four columns: left, top, right and bottom in input pixels.
        image_column: The column of the image's index, or None if the array has a batch axis.
    """

    box_column: int
    score_column: int
    class_column: int
    image_column: int | None = None
