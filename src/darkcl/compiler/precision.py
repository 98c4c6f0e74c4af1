"""Validate and resolve the `precision` option."""

from typing import NamedTuple

from darkcl.compiler.calibration.ranking import is_half_faster_for_inference
from darkcl.device.context import Device
from darkcl.errors import UsageError

INFERENCE_PRECISIONS = "auto", "fp32", "fp16", "int16"
_MIN_INT16_SPEEDUP = 1.25  # of the products alone; rounding the inputs costs the rest


class Precision(NamedTuple):
    """How a network computes.

    Attributes:
        half: Whether tensors are stored in fp16.
        int16: Whether a CPU multiplies in scaled 16-bit integers, and stores large tensors in fp16.
    """

    half: bool = False
    int16: bool = False

    @property
    def name(self) -> str:
        return "int16" if self.int16 else format_precision(half=self.half)


def resolve_precision(precision: str, device: Device) -> Precision:
    """Return how `device` runs inference under the option `precision`."""
    capabilities = device.capabilities
    if precision not in INFERENCE_PRECISIONS:
        raise UsageError(f"precision must be auto, fp32, fp16 or int16, not {precision!r}")
    if capabilities.is_gpu:
        if precision == "int16":
            raise UsageError(f"precision int16 needs a CPU, but the device is {device}")
        is_half_faster = is_half_faster_for_inference(capabilities)
        return Precision(half=is_half_precision(precision, is_half_faster=is_half_faster))
    rates = capabilities.calibration.rates
    is_int16_faster = rates is not None and rates.int16_speedup >= _MIN_INT16_SPEEDUP
    int16 = precision == "int16" or (precision == "auto" and is_int16_faster)
    return Precision(half=precision == "fp16", int16=int16)


def validate_precision(precision: str) -> None:
    """Check the option of a training run, which has no int16 form."""
    if precision not in ("auto", "fp32", "fp16"):
        raise UsageError(f"precision must be auto, fp32 or fp16, not {precision!r}")


def is_half_precision(precision: str, *, is_half_faster: bool) -> bool:
    """Return whether `precision` selects fp16. "auto" does so if `is_half_faster`."""
    validate_precision(precision)
    return is_half_faster if precision == "auto" else precision == "fp16"


def format_precision(*, half: bool) -> str:
    return "fp16" if half else "fp32"
