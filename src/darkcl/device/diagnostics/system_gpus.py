"""The GPUs that the operating system knows of, whether or not OpenCL does."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Other display adapters (server consoles, virtual machines) cannot compute.
_PCI_VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_BOARD_GPUS = {
    "dev/mali0": ("arm", "Arm Mali GPU"),
    "dev/kgsl-3d0": ("qualcomm", "Qualcomm Adreno GPU"),
}


@dataclass(frozen=True)
class SystemGpu:
    vendor: str
    name: str
    system: str = "linux"  # or windows, wsl, jetson
    kernel_driver: str | None = None  # empty where none is bound; None where that is not known
    nodes: tuple[Path, ...] = ()  # device files that a process must be able to open
    pci_bus: int | None = None


def list_system_gpus(root: Path = Path("/")) -> list[SystemGpu]:
    if sys.platform == "win32":
        return list(_iterate_windows_gpus())
    if (root / "etc/nv_tegra_release").exists():
        return [SystemGpu("nvidia", "NVIDIA Jetson GPU", "jetson")]
    if (root / "dev/dxg").exists():  # WSL2 hides the hardware, but mounts the Windows driver.
        nvidia = (root / "usr/lib/wsl/lib/libcuda.so.1").exists()
        return [SystemGpu("nvidia" if nvidia else "other", "The GPU shared by Windows", "wsl")]
    gpus = list(_iterate_pci_gpus(root))
    if not any(gpu.vendor == "nvidia" for gpu in gpus):  # Sandboxes show only the device files.
        for node in sorted(root.glob("dev/nvidia[0-9]*")):
            gpus.append(SystemGpu("nvidia", f"NVIDIA GPU {node.name}", nodes=(node,)))
    for file, (vendor, name) in _BOARD_GPUS.items():
        if (root / file).exists():
            gpus.append(SystemGpu(vendor, name, nodes=(root / file,)))
    return gpus


def _iterate_pci_gpus(root: Path) -> Iterator[SystemGpu]:
    for directory in sorted(root.glob("sys/bus/pci/devices/*")):
        if not _read_text(directory / "class").startswith(("0x03", "0x12")):  # display, accelerator
            continue
        vendor_id, device_id = (
            _read_text(directory / "vendor")[2:],
            _read_text(directory / "device")[2:],
        )
        vendor = _PCI_VENDORS.get(vendor_id)
        if vendor is None or (
            vendor != "amd" and _read_text(directory / "class").startswith("0x12")
        ):
            continue
        link = directory / "driver"
        driver = link.resolve().name if link.exists() else ""
        nodes = [root / "dev/dri" / node.name for node in directory.glob("drm/renderD*")]
        if driver == "nvidia":
            nodes = [root / "dev/nvidiactl"]
        elif driver == "amdgpu" and (root / "dev/kfd").exists():
            nodes.append(root / "dev/kfd")
        model = _look_up_pci_name(root, vendor_id, device_id) or f"GPU {vendor_id}:{device_id}"
        name = f"{_VENDOR_NAMES[vendor]} {model} at {directory.name}"
        bus = int(directory.name.split(":")[1], 16)
        yield SystemGpu(vendor, name, "linux", driver, tuple(nodes), bus)


def _look_up_pci_name(root: Path, vendor_id: str, device_id: str) -> str | None:
    table = _read_text(root / "usr/share/misc/pci.ids") or _read_text(
        root / "usr/share/hwdata/pci.ids"
    )
    entry = re.search(rf"\n{vendor_id}  .*\n(?:[\t#].*\n)*?\t{device_id}  (.*)", table)
    return entry[1] if entry else None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


if sys.platform == "win32":
    import ctypes
    import winreg

    _DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
    _PRESENT_IN_CLASS = 0x300  # CM_GETIDLIST_FILTER_PRESENT | CM_GETIDLIST_FILTER_CLASS

    def _iterate_windows_gpus() -> Iterator[SystemGpu]:
        ids = ctypes.create_unicode_buffer(1 << 14)
        list_devices = ctypes.WinDLL("cfgmgr32").CM_Get_Device_ID_ListW
        list_devices(_DISPLAY_CLASS, ids, len(ids), _PRESENT_IN_CLASS)
        for match in re.finditer(r"PCI\\VEN_(\w{4})[^\0]*", "".join(ids)):
            if vendor := _PCI_VENDORS.get(match[1].lower()):
                name = f"{_VENDOR_NAMES[vendor]} GPU"
                path = rf"SYSTEM\CurrentControlSet\Enum\{match[0]}"
                with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                    name = winreg.QueryValueEx(key, "DeviceDesc")[0].rpartition(";")[2]
                yield SystemGpu(vendor, name, "windows")
