"""The self-test's report, in Markdown. It names no path, user or host."""

import getpass
import platform
import re
import socket
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from darkcl.device.context import Device
from darkcl.utils.files import get_cache_directory
from darkcl.version import __version__

# A path that starts at the root, a drive, a UNC share or a replaced directory.
_PATH_PATTERN = re.compile(r"""(?:<path>|(?<![\w.])(?:[A-Za-z]:|~|\\)?[/\\](?=\S))[^\s"'():,]*""")
_MAX_MESSAGE_LINE_COUNT = 20


class StepResult(NamedTuple):
    """`messages` are the errors and warnings of the step."""

    name: str
    has_passed: bool
    detail: str
    messages: Sequence[str]


@dataclass
class Report:
    """The results so far.

    Attributes:
        running_step: What was started last, unless the self-test has finished. If the driver
            crashes the process, the saved report names the cause.
        skipped_steps: The timings that did not start before the time limit.
    """

    device: Device
    checks: list[StepResult] = field(default_factory=list)
    timings: list[StepResult] = field(default_factory=list)
    skipped_steps: list[str] = field(default_factory=list)
    running_step: str | None = None
    seconds: float = 0.0

    @property
    def failures(self) -> list[StepResult]:
        return [result for result in (*self.checks, *self.timings) if not result.has_passed]

    def format_summary(self) -> str:
        step_count = len(self.checks) + len(self.timings)
        summary = f"{step_count - len(self.failures)} of {step_count} steps passed"
        if self.running_step:
            return f"Stopped during: {self.running_step}. Until then, {summary}."
        return f"{summary}, in {self.seconds:.0f} s."

    def format_markdown(self) -> str:
        skipped_rows = [(name, "skipped", "time limit") for name in self.skipped_steps]
        result_header = "Step", "Result", "Detail"
        sections = {
            "Failures": "\n\n".join(map(_format_failure, self.failures)),
            "System": _format_table(("Property", "Value"), _list_properties(self.device)),
            "Models": _format_table(result_header, [*map(_make_row, self.timings), *skipped_rows]),
            "Calibration": _format_calibration(self.device),
            "Checks": _format_table(result_header, list(map(_make_row, self.checks))),
        }
        paragraphs = [f"# darkcl selftest: {self.device}", self.format_summary()]
        paragraphs += [f"## {title}\n\n{text}" for title, text in sections.items() if text]
        return "\n\n".join(paragraphs) + "\n"


def redact_text(text: str) -> str:
    """Replace the paths, the user's name and the host's name in a driver's message."""
    # Known directories come first, since the pattern ends a path at a space.
    directories = [Path.cwd(), get_cache_directory(), Path(sys.prefix), Path(tempfile.gettempdir())]
    names = [socket.gethostname()]
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name or home
        directories.append(Path.home())
        names.append(getpass.getuser())
    spellings = {
        s for d in directories if d.is_absolute() and d.name for s in (str(d), d.as_posix())
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(spelling)}", "<path>", text, flags=re.IGNORECASE)
    text = _PATH_PATTERN.sub("<path>", text)
    for name in filter(None, names):
        text = re.sub(rf"\b{re.escape(name)}\b", "<name>", text, flags=re.IGNORECASE)
    return text


def _list_properties(device: Device) -> list[tuple[str, object]]:
    handle, capabilities = device.handle, device.capabilities
    return [
        ("darkcl", __version__),
        ("Python", platform.python_version()),
        ("Packages", ", ".join(f"{name} {version(name)}" for name in ("pyopencl", "numpy"))),
        # The rest of a kernel's release can name who built it.
        ("System", f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}"),
        ("Platform", " ".join(handle.platform.version.split())),
        ("Driver", handle.driver_version.strip()),
        *(
            (item.name, " ".join(map(str, value)) if isinstance(value, tuple) else value)
            for item in fields(capabilities)
            if "calibration" not in item.name
            for value in [getattr(capabilities, item.name)]
        ),
    ]


def _format_calibration(device: Device) -> str:
    rates, measurements, _ = device.capabilities.calibration
    if rates is None:
        return ""
    rows = [
        (m.layer_type, m.candidate, f"{m.seconds * 1e6:.0f} us" if m.seconds else m.outcome)
        for m in measurements
    ]
    last_rate = f"int16 products {rates.int16_speedup:.2f} times as fast"
    if device.capabilities.is_gpu:
        last_rate = f"{1e6 * rates.seconds_per_launch:.1f} us per launch"
    summary = (
        f"{2e-9 * rates.multiply_adds_per_second:.0f} GFLOP/s in fp32, "
        f"{1e-9 * rates.bytes_per_second:.0f} GB/s, {last_rate}."
    )
    return f"{summary}\n\n{_format_table(('Layer', 'Kernel', 'Result'), rows)}".rstrip()


def _make_row(result: StepResult) -> tuple[str, ...]:
    return result.name, "passed" if result.has_passed else "**failed**", result.detail


def _format_failure(result: StepResult) -> str:
    lines = [
        f"    {line}"
        for message in result.messages or [result.detail]
        for line in redact_text(message).splitlines()[:_MAX_MESSAGE_LINE_COUNT]
    ]
    return "\n".join([f"{result.name}:", "", *lines])


def _format_table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) if rows else ""
