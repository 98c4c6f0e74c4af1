"""A pytest plugin for `.ci/portability`: further checks on the kernels that a test runs."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from support import amd

from darkcl.device.context import Device

_checked_sources = set()


@pytest.fixture(autouse=True)
def assert_no_oclgrind_diagnostics():
    log = Path(os.environ.get("OCLGRIND_LOG", os.devnull))
    before = len(log.read_bytes()) if log.exists() else 0
    yield
    diagnostics = log.read_bytes()[before:] if log.exists() else b""
    assert not diagnostics, diagnostics[:1500].decode()


@pytest.fixture(autouse=True)
def assert_gpu_kernels_compile_for_amd(monkeypatch):
    sources, bind = set(), Device.bind_kernel

    def record_source(device, source, *rest):
        sources.add(source)
        return bind(device, source, *rest)

    monkeypatch.setattr(Device, "bind_kernel", record_source)
    yield
    for source in sources - _checked_sources:
        _checked_sources.add(source)
        for target in os.environ.get("AMD_TARGETS", "").split():
            if "#define GPU 1\n" in source:
                amd.assert_compiles_for_amd(source, target)


@pytest.fixture(autouse=True)
def run_cpu_algorithms_on_oclgrind(request, device, monkeypatch):
    if request.path.name.startswith("test_cpu_") and "Oclgrind" in device.name:
        monkeypatch.setattr(device, "capabilities", replace(device.capabilities, is_gpu=False))
