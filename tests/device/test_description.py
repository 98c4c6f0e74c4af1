"""Capabilities of Intel's GPUs, whose drivers count execution units."""

from types import SimpleNamespace

import pytest

from darkcl.compiler.calibration.layers import LayerShape
from darkcl.device import description
from darkcl.device.opencl import cl
from darkcl.device.vendor_queries import query_subgroup_sizes
from darkcl.kernels.conv.registry import CONV_ALGORITHMS


def describe_intel_gpu(monkeypatch, platform_name, reported_count, subslice_size):
    monkeypatch.setattr(description, "query_execution_units_per_subslice", lambda _: subslice_size)
    handle = SimpleNamespace(
        platform=SimpleNamespace(name=platform_name),
        name="Intel(R) Graphics",
        vendor="Intel(R) Corporation",
        type=cl.device_type.GPU,
        driver_version="1.0",
        extensions="",
        global_mem_size=8 << 30,
        local_mem_size=64 << 10,
        local_mem_type=cl.device_local_mem_type.LOCAL,
        max_clock_frequency=2400,
        max_compute_units=reported_count,
        max_mem_alloc_size=2 << 30,
        max_work_group_size=1024,
        max_work_item_sizes=[1024] * 3,
        native_vector_width_float=1,
    )
    return description.describe_device(handle).capabilities


@pytest.mark.parametrize(
    ("platform_name", "reported_count", "subslice_size", "expected"),
    [
        pytest.param("Intel(R) OpenCL Graphics", 512, 16, 32, id="Arc A770"),
        pytest.param("Intel(R) OpenCL HD Graphics", 24, 0, 3, id="UHD 620, old driver"),
        pytest.param("rusticl", 6, 0, 6, id="Rusticl counts subslices"),
    ],
)
def test_compute_units_are_subslices(
    monkeypatch, platform_name, reported_count, subslice_size, expected
):
    capabilities = describe_intel_gpu(monkeypatch, platform_name, reported_count, subslice_size)
    assert capabilities.compute_units == expected


def test_arc_does_not_split_layer_that_fills_it(monkeypatch):
    capabilities = describe_intel_gpu(monkeypatch, "Intel(R) OpenCL Graphics", 512, 16)
    layer = LayerShape(side=104, channel_count=64, filter_count=64, kernel_size=3)
    problem = layer.make_problem("convolution", capabilities, half=True)
    assert CONV_ALGORITHMS["tiled"].list_configs(problem, capabilities)[0]["SPLIT_K"] == 1


def test_subgroup_sizes_come_from_driver(device):
    has_extension = "cl_intel_required_subgroup_size" in device.handle.extensions
    assert (16 in query_subgroup_sizes(device.handle)) == has_extension
