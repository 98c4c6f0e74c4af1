"""Run the self-test's steps: calibration, the checks, and the timing of the standard models."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler

from darkcl.compiler.calibration.store import calibrate_device
from darkcl.device.context import Device
from darkcl.inference.benchmark import time_forward_pass
from darkcl.inference.session import InferenceSession
from darkcl.ir.analysis import count_node_flops
from darkcl.selftest.checks import Check, Verdict, check_detections
from darkcl.selftest.report import Report, StepResult
from darkcl.zoo.loading import load_model_definition

_MODEL_NAMES = "traffic", "yolov4-tiny", "yolov3-tiny", "yolov4"
_TIMING_SECONDS = 0.5
_MAX_REFERENCE_FLOPS = 2e10  # NumPy takes too long for a larger model
_MAX_WARNING_COUNT = 1000


def iterate_timings(device: Device) -> Iterator[Check]:
    """Yield the steps that time the standard models. They need no download."""
    for name in _MODEL_NAMES:
        yield Check(f"{name}, one image", partial(_time_model, device, name, is_batched=False))
    if device.capabilities.is_gpu:
        for name in _MODEL_NAMES:
            yield Check(f"{name}, batched", partial(_time_model, device, name, is_batched=True))


def run_selftest(
    device: Device,
    checks: Iterable[Check],
    timings: Iterable[Check],
    *,
    timeout_seconds: float,
    on_step: Callable[[Report, int], None],
) -> Report:
    """Calibrate the device again, run every check, and run the timings.

    Args:
        timeout_seconds: After this long, no timing but the first is started.
        on_step: Called before each step, with the report so far and the total number of steps.
    """
    report, start_time = Report(device), time.monotonic()

    def run_step(step: Check, step_count: int) -> StepResult:
        report.running_step = step.name
        on_step(report, step_count)
        return _run_check(step)

    report.checks.append(run_step(Check("calibration", partial(_recalibrate, device)), 1))
    checks, timings = list(checks), list(timings)
    step_count = len(report.checks) + len(checks) + len(timings)
    for check in checks:
        report.checks.append(run_step(check, step_count))
    for timing in timings:
        if not report.timings or time.monotonic() - start_time < timeout_seconds:
            report.timings.append(run_step(timing, step_count))
        else:
            report.skipped_steps.append(timing.name)
    report.running_step, report.seconds = None, time.monotonic() - start_time
    return report


def _run_check(check: Check) -> StepResult:
    """A warning is a failure too: it means that a kernel was replaced."""
    error_messages = []
    with _capture_warnings() as records:
        try:
            has_passed, detail = check.run()
        except Exception as error:  # whatever it is, the report is to show it
            has_passed, detail = False, type(error).__name__
            error_messages.append(f"{detail}: {error}")
    messages = [*(record.getMessage() for record in records), *error_messages]
    return StepResult(check.name, has_passed and not messages, detail, messages)


@contextmanager
def _capture_warnings() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("darkcl"), BufferingHandler(_MAX_WARNING_COUNT)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _recalibrate(device: Device) -> Verdict:
    calibrate_device(device, refresh=True)
    return Verdict(True)


def _time_model(device: Device, name: str, *, is_batched: bool) -> Verdict:
    """Time the forward pass, and compare the result for one image with NumPy."""
    definition = load_model_definition(name, require_weights=False)
    graph, weights = definition.graph, definition.weights
    session = InferenceSession(graph, weights, device)
    batch_size, timing = time_forward_pass(
        session, session.default_batch_size if is_batched else 1, _TIMING_SECONDS
    )
    _, height, width = graph.input_shape
    detail = (
        f"{width}x{height}, {session.precision}, batch {batch_size}: "
        f"{1e3 * timing.median_seconds / batch_size:.2f} ms per image"
    )
    flop_count = sum(count_node_flops(graph, node) for node in graph.nodes)
    if is_batched or flop_count > _MAX_REFERENCE_FLOPS:
        return Verdict(True, detail)
    verdict = check_detections(session, weights, image_count=1)
    return verdict._replace(detail=f"{detail}; {verdict.detail}")
