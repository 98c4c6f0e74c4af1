"""The models whose kernels are compared. Together they use every kernel template."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

CLASS_NAMES = "animal", "vehicle", "cat"
_CLASS_TREE = "animal -1\nvehicle -1\ncat 0\n"
_IMAGE_COUNT = 6
_ANCHORS = "num=2 anchors=2,3,5,4"
_STEM = "[convolutional] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"


class Model(NamedTuple):
    """`cfg` is a named architecture, or cfg text with spaces in place of line breaks."""

    cfg: str
    input_size: int = 32
    is_classifier: bool = False
    forced_algorithm: str = ""
    precision: str = "auto"


_CONVOLUTIONS = f"""
    {_STEM}
    [convolutional] filters=96 size=1 batch_normalize=1 activation=relu6
    [convolutional] filters=96 size=3 pad=1 groups=96 batch_normalize=1 activation=relu6
    [convolutional] filters=16 size=1 batch_normalize=1 activation=linear
    [shortcut] from=-4
    [convolutional] filters=64 size=3 pad=1 batch_normalize=1 activation=mish
    [maxpool] size=2 stride=2
    [convolutional] filters=64 size=5 pad=1 groups=64 activation=swish
    [convolutional] filters=64 size=1 activation=leaky
    [convolutional] filters=64 size=3 pad=1 groups=2 activation=leaky
    [shortcut] from=-2
    [convolutional] filters=30 size=3 pad=1 dilation=2 activation=leaky
    [convolutional] filters=15 size=3 pad=1 groups=5 activation=leaky
    [convolutional] filters=16 size=1 activation=linear
    [yolo] classes=3 {_ANCHORS} iou_loss=ciou iou_thresh=0.3 max_delta=5
"""
_OPERATIONS = f"""
    adam=1 blur=1 gaussian_noise=10
    {_STEM}
    [dropout] probability=0.1 dropblock=1 dropblock_size_abs=3
    [avgpool] [scale_channels] from=0 [sam] from=0
    [shortcut] from=0 weights_type=per_channel weights_normalization=softmax
    [lrn] size=4 [l2norm] [activation] activation=normalize_channels_softmax
    [implicit] filters=16 [scale_channels] from=-2
    [maxpool] maxpool_depth=1 out_channels=6
    [route] layers=-1 groups=2 group_id=1 [route] layers=-1,-2
    [local_avgpool] size=3 stride=2 [maxpool] size=3 stride=1 [reorg3d] stride=2 [upsample]
    [deconvolutional] filters=5 size=3 stride=2 padding=2 [batchnorm]
    [local] filters=9 size=3 stride=2 pad=1 activation=leaky
    [dropout] [connected] output=12 [softmax] groups=2 [connected] output=3 [softmax] [cost]
"""
_HEAD_INPUT = _STEM + " [convolutional] size=1 activation=linear filters="

MODELS = {
    "yolov4-tiny": Model("yolov4-tiny", input_size=416),
    "convolutions": Model(_CONVOLUTIONS, input_size=96),
    "emulated-matrix": Model(_CONVOLUTIONS, forced_algorithm="matrix", precision="fp16"),
    "operations": Model(_OPERATIONS, is_classifier=True),
    "gaussian": Model(f"{_HEAD_INPUT}24 [Gaussian_yolo] classes=3 {_ANCHORS} yolo_point=left_top"),
    "region": Model(f"{_HEAD_INPUT}16 [region] classes=3 {_ANCHORS} softmax=1"),
    "tree": Model(f"{_HEAD_INPUT}16 [region] classes=3 {_ANCHORS} softmax=1 tree=classes.tree"),
    "detection": Model(
        f"{_STEM} [connected] output=52 activation=linear "
        "[detection] classes=3 coords=4 side=2 num=2 sqrt=1"
    ),
}


def write_cfg(model: Model, directory: Path) -> str:
    """Return the `model` argument of `darkcl.train`, and write the cfg file that it names."""
    if "[" not in model.cfg:
        return model.cfg
    text = f"[net] width={model.input_size} height={model.input_size} channels=3 {model.cfg}"
    (directory / "classes.tree").write_text(_CLASS_TREE)
    (directory / "network.cfg").write_text("\n".join(text.split()))
    return str(directory / "network.cfg")


def write_dataset(model: Model, directory: Path) -> Path:
    """Write a few images of noise with labels, and return the path of the .data file."""
    random = np.random.default_rng(0)
    image_paths = []
    for index in range(_IMAGE_COUNT):
        class_id = index % len(CLASS_NAMES)
        path = directory / CLASS_NAMES[class_id] / f"{index}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 256, (40, 48, 3), np.uint8)).save(path)
        if not model.is_classifier:
            path.with_suffix(".txt").write_text(f"{class_id} 0.5 0.5 0.{index + 2} 0.4\n")
        image_paths.append(f"{path}\n")
    (directory / "train.txt").write_text("".join(image_paths[:-2]))
    (directory / "valid.txt").write_text("".join(image_paths[-2:]))
    (directory / "classes.names").write_text("\n".join(CLASS_NAMES))
    names_key = "labels" if model.is_classifier else "names"
    data_path = directory / "dataset.data"
    data_path.write_text(f"classes=3\ntrain=train.txt\nvalid=valid.txt\n{names_key}=classes.names")
    return data_path
