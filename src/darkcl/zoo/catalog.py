"""The named models, and the URLs and checksums of their weights."""

from typing import NamedTuple

from darkcl.zoo.architectures import Anchors, HeadKeys

DEFAULT_MODEL = "traffic"  # ships in the package


class Download(NamedTuple):
    """A published file. Any one of the `sha256` digests is valid."""

    url: str
    sha256: tuple[str, ...]
    byte_count: int

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class PublishedModel(NamedTuple):
    """Official weights, and the cfg values that inference with them needs.

    The layers are those of the architecture of the same name. `head_keys` starts with the head of
    the smallest anchors.
    """

    weights: Download
    input_size: int
    anchors: Anchors
    head_keys: tuple[HeadKeys, ...]


_ALEXEYAB_URL = "https://github.com/AlexeyAB/darknet/releases/download"
_PJREDDIE_URL = "https://pjreddie.com/media/files"
_YOLOX_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"

# fmt: off
_TINY_ANCHORS = (10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)
_YOLOV3_ANCHORS = (
    (10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)
)
_YOLOV4_ANCHORS = (
    (12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401)
)
# fmt: on
_YOLOV4_TINY_HEAD: HeadKeys = {"scale_x_y": 1.05, "nms_kind": "greedynms"}

PUBLISHED_MODELS = {
    "yolov3-tiny": PublishedModel(
        Download(
            f"{_PJREDDIE_URL}/yolov3-tiny.weights",
            ("dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",),
            byte_count=35_434_956,
        ),
        input_size=416,
        anchors=_TINY_ANCHORS,
        # The official cfg has mask=0,1,2, but the weights were trained with 1,2,3.
        head_keys=({"mask": (1, 2, 3)}, {}),
    ),
    "yolov4-tiny": PublishedModel(
        Download(
            f"{_ALEXEYAB_URL}/darknet_yolo_v4_pre/yolov4-tiny.weights",
            ("cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",),
            byte_count=24_251_276,
        ),
        input_size=416,
        anchors=_TINY_ANCHORS,
        head_keys=({**_YOLOV4_TINY_HEAD, "mask": (1, 2, 3)}, _YOLOV4_TINY_HEAD),
    ),
    "yolov3": PublishedModel(
        Download(
            f"{_PJREDDIE_URL}/yolov3.weights",
            ("523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",),
            byte_count=248_007_048,
        ),
        input_size=416,
        anchors=_YOLOV3_ANCHORS,
        head_keys=({}, {}, {}),
    ),
    "yolov4": PublishedModel(
        Download(
            f"{_ALEXEYAB_URL}/darknet_yolo_v3_optimal/yolov4.weights",
            # Two versions of this file are in circulation.
            (
                "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
                "8463fde6ee7130a947a73104ce73c6fa88618a9d9ecd4a65d0b38f07e17ec4e4",
            ),
            byte_count=257_717_640,
        ),
        input_size=608,
        anchors=_YOLOV4_ANCHORS,
        head_keys=tuple(
            {"scale_x_y": scale, "nms_kind": "greedynms"} for scale in (1.2, 1.1, 1.05)
        ),
    ),
}

ONNX_MODELS = {
    "yolox-nano": Download(
        f"{_YOLOX_URL}/yolox_nano.onnx",
        ("c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",),
        byte_count=3_659_407,
    ),
    "yolox-tiny": Download(
        f"{_YOLOX_URL}/yolox_tiny.onnx",
        ("427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",),
        byte_count=20_219_662,
    ),
}

MODEL_NAMES = (DEFAULT_MODEL, *PUBLISHED_MODELS, *ONNX_MODELS)
