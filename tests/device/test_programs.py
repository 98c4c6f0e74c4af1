import subprocess
import sys

import numpy as np
import pytest

from darkcl.device import programs
from darkcl.device.compiler_process import CompilerProcess
from darkcl.device.context import Device
from darkcl.device.queue import Queue
from darkcl.errors import DeviceError

SOURCES = [f"__kernel void fill(__global int* value) {{ *value = {i}; }}" for i in range(4)]


@pytest.fixture
def cold_device(device, tmp_path, monkeypatch):
    """The device with an empty cache, on which four programs justify a compiler process."""
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setattr(programs, "MIN_PROGRAMS_FOR_PROCESSES", len(SOURCES))
    return Device(device.handle, device.name, device.capabilities)


def run_fill_kernel(device, source):
    queue, buffer, value = Queue(device), device.allocate_buffer(4), np.zeros(1, np.int32)
    queue.enqueue_kernels([device.bind_kernel(source, "fill", (1,), (1,), [buffer])])
    queue.read_buffer(buffer, value)
    return value[0]


def test_compiler_process_survives_an_invalid_source(device):
    process = CompilerProcess(device.handle)
    assert process.compile_source("no_such_thing") is None
    assert process.compile_source(SOURCES[0])
    process.close()
    assert process.compile_source(SOURCES[0]) is None


@pytest.mark.parametrize("interpreter", [sys.executable, "/no/such/python"])
def test_programs_are_usable_during_background_compilation(cold_device, interpreter, monkeypatch):
    processes, start_process, reports = [], subprocess.Popen, []

    def record_process(*arguments, **keywords):
        processes.append(start_process(*arguments, **keywords))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_process)
    monkeypatch.setattr(sys, "executable", interpreter)
    with cold_device.programs.compile_in_background(SOURCES, lambda *p: reports.append(p)):
        assert run_fill_kernel(cold_device, SOURCES[3]) == 3
    assert [run_fill_kernel(cold_device, source) for source in SOURCES] == [0, 1, 2, 3]
    assert reports == [(done_count, 4) for done_count in range(5)]
    assert len(list(cold_device.cache.directory.iterdir())) == 4
    assert all(process.poll() is not None for process in processes)


def test_invalid_source_raises_with_the_build_log(device):
    with pytest.raises(DeviceError, match=r"(?s)could not compile.*no_such_thing"):
        device.compile_programs([SOURCES[0], "no_such_thing x;"])
