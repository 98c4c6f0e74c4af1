"""Generate the cfg text of the built-in architectures, for any class count and anchors.

The YOLO architectures have the official layers in the official order, so published weights and
`.conv.N` backbones fit them. By default their heads decode with `new_coords=1`, which darkcl's
training recipe needs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

CfgValue: TypeAlias = int | float | str | Sequence[int] | Sequence[float]
Anchors: TypeAlias = Sequence[tuple[int, int]]
HeadKeys: TypeAlias = Mapping[str, CfgValue]

ANCHORS_PER_HEAD = 3

# As in `ir.heads`, whose import would load NumPy for `darkcl --help`.
_BOX_FIELD_COUNT = 5
_RECIPE_HEAD_KEYS: HeadKeys = {
    "new_coords": 1,
    "scale_x_y": 2.0,
    "iou_loss": "ciou",
    "iou_normalizer": 0.05,
    "ignore_thresh": 0.7,
}


class CfgWriter:
    """A cfg being written. Each method adds sections and returns the index of the last one."""

    def __init__(
        self,
        class_count: int,
        anchors: Anchors,
        size: tuple[int, int],
        head_keys: Sequence[HeadKeys],
    ) -> None:
        self.head_keys = head_keys
        self.class_count = class_count
        self.anchors = anchors
        self.size = size
        self.activation = "leaky"
        self.sections: list[str] = []

    @property
    def last_index(self) -> int:
        return len(self.sections) - 1

    def add_section(self, name: str, **options: CfgValue) -> int:
        self.sections.append(_format_section(name, options))
        return self.last_index

    def add_conv(self, filters: int, size: int, stride: int = 1) -> int:
        options = {"batch_normalize": 1, "filters": filters, "size": size, "stride": stride}
        return self.add_section("convolutional", **options, pad=1, activation=self.activation)

    def add_bottlenecks(self, filters: int, count: int) -> int:
        """Add `count` alternating 1x1 and 3x3 convolutions; the 3x3 have twice the filters."""
        for index in range(count):
            if index % 2:
                self.add_conv(2 * filters, 3)
            else:
                self.add_conv(filters, 1)
        return self.last_index

    def add_residual_block(self, hidden_filters: int, filters: int) -> int:
        self.add_conv(hidden_filters, 1)
        self.add_conv(filters, 3)
        return self.add_section("shortcut", **{"from": -3}, activation="linear")

    def add_pool(self, size: int = 2, stride: int = 2) -> int:
        return self.add_section("maxpool", size=size, stride=stride)

    def add_route(self, *layers: int) -> int:
        return self.add_section("route", layers=layers)

    def add_upsample(self, filters: int) -> int:
        self.add_conv(filters, 1)
        return self.add_section("upsample", stride=2)

    def add_head(self, level: int) -> int:
        """Add a head and the convolution that feeds it. Level 0 has the smallest anchors."""
        keys: dict[str, CfgValue] = {
            "mask": range(level * ANCHORS_PER_HEAD, (level + 1) * ANCHORS_PER_HEAD),
            "anchors": ", ".join(f"{width},{height}" for width, height in self.anchors),
            "classes": self.class_count,
            "num": len(self.anchors),
            **self.head_keys[level],
        }
        filters = ANCHORS_PER_HEAD * (_BOX_FIELD_COUNT + self.class_count)
        activation = "logistic" if keys.get("new_coords") else "linear"
        self.add_section(
            "convolutional", filters=filters, size=1, stride=1, pad=1, activation=activation
        )
        return self.add_section("yolo", **keys)


def _write_yolov3_tiny(writer: CfgWriter) -> None:
    for filters in (16, 32, 64, 128, 256):
        fine_features = writer.add_conv(filters, 3)
        writer.add_pool()
    writer.add_conv(512, 3)
    writer.add_pool(stride=1)
    writer.add_conv(1024, 3)
    _write_tiny_heads(writer, fine_features)


def _write_yolov4_tiny(writer: CfgWriter) -> None:
    writer.add_conv(32, 3, stride=2)
    writer.add_conv(64, 3, stride=2)
    for filters in (64, 128, 256):
        stage_input = writer.add_conv(filters, 3)
        writer.add_section("route", layers=-1, groups=2, group_id=1)
        first = writer.add_conv(filters // 2, 3)
        writer.add_route(writer.add_conv(filters // 2, 3), first)
        fine_features = writer.add_conv(filters, 1)
        writer.add_route(stage_input, fine_features)
        writer.add_pool()
    writer.add_conv(512, 3)
    _write_tiny_heads(writer, fine_features)


def _write_tiny_heads(writer: CfgWriter, fine_features: int) -> None:
    coarse_features = writer.add_conv(256, 1)
    writer.add_conv(512, 3)
    writer.add_head(1)
    writer.add_route(coarse_features)
    writer.add_route(writer.add_upsample(128), fine_features)
    writer.add_conv(256, 3)
    writer.add_head(0)


_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # filters, residual blocks


def _write_yolov3(writer: CfgWriter) -> None:
    writer.add_conv(32, 3)
    stages = []
    for filters, block_count in _STAGES:
        writer.add_conv(filters, 3, stride=2)
        for _ in range(block_count):
            writer.add_residual_block(filters // 2, filters)
        stages.append(writer.last_index)
    for level, filters in ((2, 512), (1, 256), (0, 128)):
        branch = writer.add_bottlenecks(filters, 5)
        writer.add_conv(2 * filters, 3)
        writer.add_head(level)
        if level:
            writer.add_route(branch)
            writer.add_route(writer.add_upsample(filters // 2), stages[level + 1])


def _write_csp_darknet(writer: CfgWriter) -> list[int]:
    writer.activation = "mish"
    writer.add_conv(32, 3)
    stages = []
    for filters, block_count in _STAGES:
        width = max(filters // 2, 64)
        stage_input = writer.add_conv(filters, 3, stride=2)
        bypass = writer.add_conv(width, 1)
        writer.add_route(stage_input)
        writer.add_conv(width, 1)
        for _ in range(block_count):
            writer.add_residual_block(filters // 2, width)
        writer.add_route(writer.add_conv(width, 1), bypass)
        stages.append(writer.add_conv(filters, 1))
    writer.activation = "leaky"
    return stages


def _write_yolov4(writer: CfgWriter) -> None:
    stages = _write_csp_darknet(writer)
    pyramid = [writer.add_bottlenecks(512, 3)]
    for size in (5, 9, 13):
        if size > 5:
            writer.add_route(pyramid[0])
        pyramid.append(writer.add_pool(size, stride=1))
    writer.add_route(*reversed(pyramid))
    levels = [writer.add_bottlenecks(512, 3)]
    for stage, filters in ((stages[3], 256), (stages[2], 128)):
        upsampled = writer.add_upsample(filters)
        writer.add_route(stage)
        writer.add_route(writer.add_conv(filters, 1), upsampled)
        levels.insert(0, writer.add_bottlenecks(filters, 5))
    branch = levels[0]
    for level, filters in enumerate((128, 256, 512)):
        if level:
            writer.add_route(branch)
            writer.add_route(writer.add_conv(filters, 3, stride=2), levels[level])
            branch = writer.add_bottlenecks(filters, 5)
        writer.add_conv(2 * filters, 3)
        writer.add_head(level)


def _write_classifier(writer: CfgWriter) -> None:
    """Add stages until the feature map is under 8 pixels wide, to suit any input size."""
    side, filters = min(writer.size), 16
    writer.add_conv(filters, 3)
    while side >= 8:
        side, filters = side // 2, min(2 * filters, 512)
        writer.add_pool()
        writer.add_conv(filters, 3)
        writer.add_conv(filters, 3)
    writer.add_section("avgpool")
    writer.add_section("connected", output=writer.class_count, activation="linear")
    writer.add_section("softmax")


@dataclass(frozen=True)
class Architecture:
    write_layers: Callable[[CfgWriter], None]
    head_count: int

    def generate_cfg_text(
        self,
        class_count: int,
        anchors: Anchors,
        size: tuple[int, int],
        net_keys: Mapping[str, CfgValue],
        head_keys: Sequence[HeadKeys] = (),
    ) -> str:
        """Return the cfg text. `size` is (width, height); `net_keys` are the other keys of `[net]`.

        `head_keys` replaces the recipe's `[yolo]` keys, starting with the smallest anchors' head.
        """
        writer = CfgWriter(
            class_count, anchors, size, head_keys or [_RECIPE_HEAD_KEYS] * self.head_count
        )
        self.write_layers(writer)
        net = _format_section(
            "net", {"width": size[0], "height": size[1], "channels": 3, **net_keys}
        )
        return "\n".join([net, *writer.sections])


ARCHITECTURES = {
    "yolov3-tiny": Architecture(_write_yolov3_tiny, head_count=2),
    "yolov4-tiny": Architecture(_write_yolov4_tiny, head_count=2),
    "yolov3": Architecture(_write_yolov3, head_count=3),
    "yolov4": Architecture(_write_yolov4, head_count=3),
    "classifier": Architecture(_write_classifier, head_count=0),
}


def format_cfg_value(value: CfgValue) -> str:
    """Format a value for a cfg."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def _format_section(name: str, options: Mapping[str, CfgValue]) -> str:
    return f"[{name}]\n" + "".join(
        f"{key}={format_cfg_value(value)}\n" for key, value in options.items()
    )
