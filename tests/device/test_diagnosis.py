import locale
import os
import sys
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from darkcl.device import drivers
from darkcl.device.capabilities import Capabilities
from darkcl.device.diagnostics import diagnosis
from darkcl.device.diagnostics.diagnosis import diagnose_cpu_runtime, diagnose_unusable_gpus

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="builds a Linux file tree")

NVIDIA, AMD, INTEL, ASPEED = "0x10de", "0x1002", "0x8086", "0x1a03"
RENDER = {"dev/dri/renderD128": ""}


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "CUDA_VISIBLE_DEVICES", "RUSTICL_ENABLE":
        monkeypatch.delenv(name, raising=False)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def add_card(root, vendor, driver, bus=1):
    card = root / f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
    properties = {"class": "0x030000\n", "vendor": f"{vendor}\n", "device": "0x2204\n"}
    write_files(card, properties | {"drm/renderD128/dev": ""})
    if driver:
        (root / driver).mkdir(exist_ok=True)
        (card / "driver").symlink_to(root / driver)


def make_visible_gpu(vendor, bus=None):
    return SimpleNamespace(is_gpu=True, pci_bus=bus, capabilities=Capabilities(vendor=vendor))


@pytest.mark.parametrize(
    ("vendor", "driver", "files", "reason", "fix"),
    [
        (NVIDIA, None, {}, "no kernel driver", "reboot"),
        (NVIDIA, "nouveau", RENDER, "nouveau", "NVIDIA's driver"),
        (NVIDIA, "nvidia", {}, "nvidiactl is missing", "--gpus all"),
        (NVIDIA, "nvidia", {"dev/nvidiactl": ""}, "no OpenCL driver", "nvidia-opencl-icd"),
        (AMD, "vfio-pci", {}, "virtual machines", "unbind"),
        (AMD, "amdgpu", RENDER, "no OpenCL driver", "rocm-opencl-runtime"),
        (AMD, "amdgpu", RENDER | {"opt/rocm-6.4/lib/libamdocl64.so": ""}, "no ICD file", "amd.icd"),
        (
            AMD,
            "amdgpu",
            RENDER | {"etc/OpenCL/vendors/rusticl.icd": "libRusticlOpenCL.so.1\n"},
            "Rusticl",
            "RUSTICL_ENABLE=radeonsi",
        ),
        (
            INTEL,
            "i915",
            RENDER | {"etc/OpenCL/vendors/intel.icd": "/gone/libigdrcl.so\n"},
            "does not load (",
            "intel-opencl-icd",
        ),
    ],
)
def test_driver_problem_gets_reason_and_fix(tmp_path, vendor, driver, files, reason, fix):
    add_card(tmp_path, vendor, driver)
    write_files(tmp_path, files)
    [problem] = diagnose_unusable_gpus([], tmp_path)
    assert reason in problem.reason
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"dev/dxg": "", "usr/lib/wsl/lib/libcuda.so.1": ""}, "no OpenCL under WSL2"),
        ({"dev/dxg": ""}, "WSL2 has no OpenCL driver"),
        ({"etc/nv_tegra_release": ""}, "Jetson"),
        ({"dev/nvidia3": ""}, "no OpenCL driver"),
        ({"dev/mali0": ""}, "no OpenCL driver"),
    ],
)
def test_gpu_without_pci_bus_is_diagnosed(tmp_path, files, reason):
    write_files(tmp_path, files)
    [problem] = diagnose_unusable_gpus([], tmp_path)
    assert reason in problem.reason


def test_missing_permission_suggests_render_group(tmp_path, monkeypatch):
    add_card(tmp_path, INTEL, "i915")
    write_files(tmp_path, RENDER)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert "usermod -aG render" in diagnose_unusable_gpus([], tmp_path)[0].fix


def test_unsupported_gpu_suggests_legacy_driver(tmp_path, monkeypatch):
    add_card(tmp_path, INTEL, "i915")
    write_files(tmp_path, RENDER | {"etc/OpenCL/vendors/intel.icd": "libigdrcl.so"})
    monkeypatch.setattr(drivers, "get_load_error", lambda library: None)
    assert "legacy1" in diagnose_unusable_gpus([], tmp_path)[0].fix


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "OCL_ICD_VENDORS"])
def test_hiding_variable_is_reported(tmp_path, monkeypatch, variable):
    add_card(tmp_path, NVIDIA, "nvidia")
    write_files(tmp_path, {"dev/nvidiactl": "", "etc/OpenCL/vendors/n.icd": drivers.NVIDIA_LIBRARY})
    monkeypatch.setenv(variable, "none")
    assert f"unset {variable}" in diagnose_unusable_gpus([], tmp_path)[0].fix


def test_only_missing_gpu_is_reported_by_name(tmp_path):
    for bus, vendor, driver in (0, INTEL, "i915"), (1, NVIDIA, None), (2, NVIDIA, "nvidia"):
        add_card(tmp_path, vendor, driver, bus)
    add_card(tmp_path, ASPEED, "ast", 3)
    table = "# PCI\n10de  NVIDIA\n\t0008  NV1\n# note\n\t2204  GA102 [GeForce RTX 3090]\n"
    write_files(tmp_path, {"usr/share/misc/pci.ids": table})
    [problem] = diagnose_unusable_gpus(
        [make_visible_gpu("nvidia", bus=2), make_visible_gpu("intel")], tmp_path
    )
    assert problem.device == "NVIDIA GA102 [GeForce RTX 3090] at 0000:01:00.0"


def test_older_tbb_is_reported(monkeypatch):
    monkeypatch.setattr(drivers, "find_pip_runtime", lambda: "libintelocl.so")
    monkeypatch.setattr(
        drivers, "get_load_error", lambda library: "libtbb.so.12: version not found"
    )
    assert "before importing OpenVINO" in diagnose_cpu_runtime([])[0].fix


@pytest.mark.parametrize(
    ("user_name", "code_page", "missing_library", "expected_reasons"),
    [
        ("ann", "cp1252", "msvcp140.dll", ["Visual C++ runtime is missing (msvcp140.dll)"]),
        ("张伟", "cp1252", None, ["outside the ANSI code page (cp1252)"]),
        ("Иван", "cp1252", "msvcp140.dll", ["Visual C++", "ANSI code page"]),
        ("张伟", "cp936", None, ["loader skipped it"]),
        ("José", "cp1252", None, ["loader skipped it"]),
    ],
)
def test_windows_cpu_runtime_problem_is_reported(
    monkeypatch, user_name, code_page, missing_library, expected_reasons
):
    runtime = PureWindowsPath("C:/Users", user_name, "venv/Library/bin/intelocl64.dll")
    monkeypatch.setattr(diagnosis, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(locale, "getencoding", lambda: code_page)
    monkeypatch.setattr(drivers, "find_pip_runtime", lambda: runtime)
    monkeypatch.setattr(drivers, "get_load_error", {missing_library: "not found"}.get)
    for problem, expected_reason in zip(diagnose_cpu_runtime([]), expected_reasons, strict=True):
        assert expected_reason in problem.reason
