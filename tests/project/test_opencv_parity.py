"""Compare `darkcl.compat.dnn` with the recorded outputs of OpenCV 4 (tests/fixtures/README.md)."""

import numpy as np
import pytest
from fixtures import parity_cases

from darkcl.compat import dnn


@pytest.mark.parametrize("name", parity_cases.OPENCV_CASES)
def test_dnn_matches_opencv(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parity_cases.write_inputs()
    results = parity_cases.OPENCV_CASES[name](dnn)
    with np.load(parity_cases.RECORDED_DIRECTORY / "opencv" / f"{name}.npz") as recorded:
        assert list(results) == list(recorded)
        for key, expected in recorded.items():
            actual = np.asarray(results[key])
            assert expected.size > 0
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), key
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=key)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=key)
