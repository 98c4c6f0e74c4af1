"""A drop-in replacement for OpenCV 4's `cv2.dnn`, for Darknet models. It does not need OpenCV.

Entry points: `readNetFromDarknet`, `blobFromImage`, `NMSBoxes` and `DetectionModel`. Public names
and keywords are OpenCV's, and docs/guide/migrating.md lists the differences in behavior.
"""

from darkcl.compat.dnn.blobs import blobFromImage as blobFromImage
from darkcl.compat.dnn.blobs import blobFromImages as blobFromImages
from darkcl.compat.dnn.constants import *  # noqa: F403
from darkcl.compat.dnn.models import ClassificationModel as ClassificationModel
from darkcl.compat.dnn.models import DetectionModel as DetectionModel
from darkcl.compat.dnn.models import Model as Model
from darkcl.compat.dnn.net import Net as Net
from darkcl.compat.dnn.nms import NMSBoxes as NMSBoxes
from darkcl.compat.dnn.nms import NMSBoxesBatched as NMSBoxesBatched
from darkcl.compat.dnn.readers import readNet as readNet
from darkcl.compat.dnn.readers import readNetFromDarknet as readNetFromDarknet
