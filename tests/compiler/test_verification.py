from dataclasses import replace

import pytest
from support.networks import build_test_graph, generate_weights_and_input

from darkcl.compiler.lowering import lower_graph
from darkcl.compiler.precision import Precision
from darkcl.compiler.selection import KernelSelector
from darkcl.compiler.verification import KernelVerifier, check_convolution
from darkcl.device.context import Device


@pytest.mark.parametrize(
    "keys", ["size=3 pad=1 stride=2 groups=2", "size=3 pad=1 dilation=2", "size=2"]
)
def test_convolution_check_accepts_correct_kernel_and_rejects_wrong_one(device, keys):
    graph = build_test_graph(f"[convolutional] filters=6 {keys} activation=leaky", 9, 7, 6)
    selector = KernelSelector(device, verify=False)
    [[problem]] = lower_graph(
        graph, generate_weights_and_input(graph)[0], selector, 2, Precision(half=False)
    ).tunable_chains

    def build_with_activation(test_problem):
        return selector.build_conv_kernels(replace(test_problem, activation="leaky"))

    assert check_convolution(device, problem, selector.build_conv_kernels)
    assert not check_convolution(device, problem, build_with_activation)


def test_verifier_caches_only_successes_on_disk(device, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    device = Device(device.handle, "device", device.capabilities)
    verifier = KernelVerifier(device)
    assert not verifier.verify_once("example", "float32", lambda: False)
    assert "The example kernels give wrong results" in caplog.text
    assert not verifier.verify_once("example", "float32", lambda: True)
    assert KernelVerifier(device).verify_once("example", "float32", lambda: True)
    assert KernelVerifier(device).verify_once("example", "float32", lambda: False)
