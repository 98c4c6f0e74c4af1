"""Run and train Darknet/YOLO models on any GPU or the CPU, through OpenCL.

Entry points: `load` returns a `Model` for detection or classification, `count` counts objects in
video and `report` writes that up, `train` and `evaluate` take a dataset, and `devices` lists the
OpenCL devices. `Tracker` and `Counter` process one frame at a time.
docs/reference/python-api.md is the reference.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darkcl.errors import DarkclError, DeviceError, DeviceMemoryError, FormatError, UsageError
from darkcl.version import __version__ as __version__

if TYPE_CHECKING:
    from darkcl.analytics.counter import Counter as Counter
    from darkcl.analytics.geometry import Line as Line
    from darkcl.analytics.geometry import Zone as Zone
    from darkcl.device.discovery import devices as devices
    from darkcl.evaluation.api import evaluate as evaluate
    from darkcl.media.frame import Frame as Frame
    from darkcl.model.model import Model as Model
    from darkcl.model.model import Prediction as Prediction
    from darkcl.model.model import load as load
    from darkcl.pipeline.counting import count as count
    from darkcl.reports.study.api import report as report
    from darkcl.study.results import Study as Study
    from darkcl.tracking.tracker import Tracker as Tracker
    from darkcl.training.api import train as train
    from darkcl.vision.detections import Detection as Detection
    from darkcl.vision.detections import Detections as Detections


# Imported on first access, so that `import darkcl` loads neither NumPy nor OpenCL.
_MODULES_BY_EXPORT = {
    "Counter": "darkcl.analytics.counter",
    "Detection": "darkcl.vision.detections",
    "Detections": "darkcl.vision.detections",
    "Frame": "darkcl.media.frame",
    "Line": "darkcl.analytics.geometry",
    "Model": "darkcl.model.model",
    "Prediction": "darkcl.model.model",
    "Study": "darkcl.study.results",
    "Tracker": "darkcl.tracking.tracker",
    "Zone": "darkcl.analytics.geometry",
    "count": "darkcl.pipeline.counting",
    "devices": "darkcl.device.discovery",
    "evaluate": "darkcl.evaluation.api",
    "load": "darkcl.model.model",
    "report": "darkcl.reports.study.api",
    "train": "darkcl.training.api",
}

__all__ = ["DarkclError", "DeviceError", "DeviceMemoryError", "FormatError", "UsageError"]
__all__ += _MODULES_BY_EXPORT


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module 'darkcl' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_EXPORT[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
