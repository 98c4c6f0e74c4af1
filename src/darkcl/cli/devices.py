"""`darkcl devices`: what can run networks here, and why anything else cannot."""

import argparse
from typing import TYPE_CHECKING

from darkcl.console import print_result

if TYPE_CHECKING:
    from darkcl.device.description import DeviceInfo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other commands take --device with an index from this list or part of a name."


def run(args: argparse.Namespace) -> int:
    from darkcl.device.diagnostics.diagnosis import diagnose_cpu_runtime, diagnose_unusable_gpus
    from darkcl.device.discovery import devices

    usable_devices = devices()
    for index, device in enumerate(usable_devices):
        print_result(
            f"{index}: {device}{'  [default]' if index == 0 else ''}\n   {_describe_device(device)}"
        )
    if not usable_devices:
        print_result("No OpenCL device is usable.")
    for problem in (*diagnose_unusable_gpus(usable_devices), *diagnose_cpu_runtime(usable_devices)):
        print_result(
            f"\nNot usable: {problem.device}\n   Cause: {problem.reason}\n   Fix: {problem.fix}"
        )
    return 0 if usable_devices else 1


def _describe_device(device: "DeviceInfo") -> str:
    capabilities = device.capabilities
    details = [
        device.kind,
        f"{capabilities.compute_units} compute units",
        f"{capabilities.memory / 2**30:.1f} GiB",
        f"driver {device.driver_version}",
    ]
    if capabilities.nvidia_arch:
        details.append(f"sm_{capabilities.nvidia_arch}")
    return ", ".join(details)
