import numpy as np
import pytest
from support.networks import build_test_graph, generate_weights_and_input

from darkcl.device.context import Device
from darkcl.inference.session import InferenceSession
from darkcl.runtime import packed_weights

GRAPH = build_test_graph("[convolutional] filters=8 size=1 batch_normalize=1")


def test_packing_runs_once_for_each_content_of_the_weights(device, tmp_path, monkeypatch):
    if device.capabilities.is_gpu:
        pytest.skip("only a CPU caches packed weights")
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setattr(packed_weights, "MIN_CACHED_BYTES", 1)
    entries, bind_kernel = [], Device.bind_kernel

    def record_entry(device, source, entry, *arguments):
        entries.append(entry)
        return bind_kernel(device, source, entry, *arguments)

    def check_outputs(weights, *, expects_packing):
        [expected] = InferenceSession(GRAPH, weights, device).compute_outputs(x)
        entries.clear()
        session = InferenceSession(GRAPH, weights, device, caches_packed_weights=True)
        np.testing.assert_array_equal(session.compute_outputs(x)[0], expected)
        assert any("pack" in entry for entry in entries) == expects_packing

    monkeypatch.setattr(Device, "bind_kernel", record_entry)
    weights, x = generate_weights_and_input(GRAPH, batch_size=1)
    check_outputs(weights, expects_packing=True)
    check_outputs(weights, expects_packing=False)
    for name in "weights", "variance":
        weights["0"][name].flat[-1] += 1
        check_outputs(weights, expects_packing=True)
