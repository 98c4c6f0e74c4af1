"""The options of scoring, for `darkcl.evaluate`, training and the `darknet` command."""

from dataclasses import dataclass, replace

from darkcl.errors import UsageError

DEFAULT_TOP_K = 5
_MAX_RECALL_POINTS = 100_001


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """`darkcl.evaluate` documents each field."""

    threshold: float = 0.25
    iou: float = 0.5
    points: int = 0
    top: int | None = None
    letterbox: bool = False
    nms_order: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise UsageError(f"threshold must be in [0, 1], got {self.threshold}")
        if not 0 < self.iou < 1:
            raise UsageError(f"iou must be in (0, 1), got {self.iou}")
        if self.points != 0 and not 2 <= self.points <= _MAX_RECALL_POINTS:
            raise UsageError(f"points must be 0 or in [2, {_MAX_RECALL_POINTS}], got {self.points}")
        if self.top is not None and self.top < 1:
            raise UsageError(f"top must be at least 1, got {self.top}")

    def with_defaults(self, *, top: int | None, letterbox: bool) -> "ScoringOptions":
        """Return a copy with the data set's `top` and the model's `letterbox` where unset."""
        return replace(self, top=self.top or top, letterbox=self.letterbox or letterbox)
