"""The self-test's steps and report. Running all its checks takes minutes, so tests select some."""

import getpass
import logging
import socket
from pathlib import Path

import pytest
from support.networks import build_test_graph, generate_weights_and_input

from darkcl.cli import selftest as command
from darkcl.cli.main import main
from darkcl.compiler.precision import Precision
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.errors import DeviceError
from darkcl.inference.session import InferenceSession
from darkcl.kernels.conv.gpu import direct
from darkcl.kernels.conv.registry import (
    CONV_ALGORITHMS,
    FUSED_ALGORITHMS,
    WEIGHT_GRADIENT_ALGORITHMS,
)
from darkcl.selftest.checks import (
    Check,
    Verdict,
    check_detections,
    iterate_algorithm_checks,
    iterate_checks,
)
from darkcl.selftest.networks import generate_detector
from darkcl.selftest.report import redact_text

PASSING_CHECK = Check("first check", lambda: Verdict(True, "error 1e-7"))


@pytest.fixture
def run_command(device, tmp_path, monkeypatch):
    """Run `darkcl selftest` with the given steps, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DARKCL_CALIBRATE", "0")

    def run_with_steps(checks, *arguments, timings=()):
        monkeypatch.setattr(command, "iterate_checks", lambda device: checks)
        monkeypatch.setattr(command, "iterate_timings", lambda device: timings)
        return main(["selftest", *arguments])

    return run_with_steps


def test_every_registered_algorithm_is_checked_on_some_device(device):
    devices = [
        Capabilities(is_gpu=False, has_local_memory=False, vector_width=16),
        Capabilities(vendor="nvidia", nvidia_arch=86),
        Capabilities(vendor="amd", amd_arch="gfx1030", extensions=("cl_khr_fp16",)),
        Capabilities(
            vendor="intel",
            extensions=(
                "cl_intel_required_subgroup_size",
                "cl_intel_subgroups",
                "cl_intel_subgroups_short",
                "cl_khr_fp16",
            ),
            subgroup_sizes=(8, 16, 32),
        ),
    ]
    checked_names = {
        word
        for capabilities in devices
        for check in iterate_checks(Device(device.handle, "device", capabilities))
        for word in check.name.split()
    }
    assert {*CONV_ALGORITHMS, *FUSED_ALGORITHMS, *WEIGHT_GRADIENT_ALGORITHMS} <= checked_names


def test_algorithm_check_detects_wrong_kernel(device, monkeypatch):
    checks = dict(iterate_algorithm_checks(device, "convolution", Precision()))
    run_check, build_launches = checks["direct convolution, fp32"], direct.build_launches
    assert run_check().has_passed
    monkeypatch.setattr(direct, "build_launches", lambda *a: build_launches(*a)._replace(setup=[]))
    assert not run_check().has_passed


def test_detection_check_detects_wrong_output(device):
    graph = build_test_graph(
        "[convolutional] filters=6 size=1 activation=linear [yolo] classes=1 anchors=4,4"
    )
    weights, other_weights = (generate_weights_and_input(graph, seed=seed)[0] for seed in (0, 1))
    session = InferenceSession(graph, weights, device, "fp32")
    assert check_detections(session, weights, image_count=1).has_passed
    assert not check_detections(session, other_weights, image_count=1).has_passed


def test_generated_detector_depends_only_on_seed():
    assert generate_detector(0).parameters == generate_detector(0).parameters
    assert generate_detector(0).parameters != generate_detector(1).parameters


def test_report_does_not_replace_existing_file(run_command):
    Path("darkcl-selftest.md").write_text("notes")
    assert run_command([PASSING_CHECK]) == 0
    assert Path("darkcl-selftest.md").read_text() == "notes"
    assert "| first check | passed | error 1e-7 |" in Path("darkcl-selftest-2.md").read_text()


def test_errors_and_warnings_are_reported_without_paths(run_command, tmp_path):
    def raise_error():
        raise DeviceError(f"could not compile\n{tmp_path}/kernel.cl:3: syntax error")

    def log_warning():
        logging.getLogger("darkcl").warning("using slower ones")
        return Verdict(True)

    checks = [Check("raises", raise_error), Check("warns", log_warning), PASSING_CHECK]
    assert run_command(checks, "--out", "report.md") == 1
    report = Path("report.md").read_text()
    assert "| raises | **failed** |" in report and "| warns | **failed** |" in report
    assert "<path>:3: syntax error" in report and "using slower ones" in report
    assert tmp_path.name not in report


def test_report_names_step_during_which_process_ended(run_command):
    def interrupt():
        raise KeyboardInterrupt

    run_command([PASSING_CHECK, Check("second check", interrupt)], "--out", "report.md")
    assert "Stopped during: second check" in Path("report.md").read_text()


def test_timings_after_timeout_are_skipped(run_command, capsys):
    timings = [Check(name, lambda: Verdict(True, "1 ms")) for name in ("small", "large")]
    assert run_command([], "--seconds", "0", "--out", "-", timings=timings) == 0
    assert "| small | passed | 1 ms |\n| large | skipped |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/Ann Lee/.cache/x.cl:3:1: error", "<path>:3:1: error"),
        ("in '/tmp/comgr-1a/input/CompileSource'", "in '<path>'"),
        (r"C:\Users\bob\AppData\OCL1.cl(12): error", "<path>(12): error"),
        (r"\\server\share\a.cl and ~/b.cl", "<path> and <path>"),
        ("annlee@lab-7 failed", "<name>@<name> failed"),
        ("x = a / b + c/d; 12 GB/s", "x = a / b + c/d; 12 GB/s"),
    ],
)
def test_personal_names_are_redacted(monkeypatch, text, expected):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/Ann Lee"))
    monkeypatch.setattr(getpass, "getuser", lambda: "annlee")
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-7")
    assert redact_text(text) == expected
