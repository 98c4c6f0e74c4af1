import pytest

from darkcl.device.context import Device
from darkcl.errors import UsageError

SOURCE = "// ops/fill.cl\n__kernel void fill(__global int* values) { *values = 1; }\n"


def compile_on_new_device(device):
    Device(device.handle, device.name, device.capabilities).compile_programs([SOURCE])


def test_sources_are_dumped_even_if_cached(device, tmp_path, monkeypatch):
    compile_on_new_device(device)
    monkeypatch.setenv("DARKCL_DUMP_KERNELS", str(tmp_path / "kernels"))
    compile_on_new_device(device)
    [path] = (tmp_path / "kernels").glob("fill-*.cl")
    assert path.read_text() == SOURCE


def test_unwritable_dump_directory_is_a_usage_error(device, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DARKCL_DUMP_KERNELS", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="DARKCL_DUMP_KERNELS"):
        compile_on_new_device(device)
