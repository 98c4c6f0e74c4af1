import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_heads import generate_detector

from darkcl.frontends.onnx.schema import decode_tensor

LOAD_SCRIPT = """
import sys
from darkcl.zoo.loading import load_model_definition
load_model_definition(sys.argv[1])
assert "onnx" not in sys.modules
import onnx
assert onnx.load(sys.argv[1]).graph.node
"""


@pytest.mark.parametrize("type_name", ["FLOAT", "FLOAT16", "BFLOAT16", "INT64", "UINT8", "BOOL"])
def test_tensor_decodes_as_in_onnx(type_name):
    tensor = helper.make_tensor("t", getattr(TensorProto, type_name), (2, 2), [0, 1, 1, 0])
    expected = numpy_helper.to_array(tensor)
    for stored in tensor, numpy_helper.from_array(expected):
        np.testing.assert_array_equal(decode_tensor(stored), expected, strict=True)


def test_loading_does_not_import_onnx_or_break_a_later_import(tmp_path):
    detector = generate_detector("yolov8")
    path = detector.writer.save_model(tmp_path / "model.onnx", detector.outputs, detector.metadata)
    subprocess.run([sys.executable, "-c", LOAD_SCRIPT, path], check=True)
