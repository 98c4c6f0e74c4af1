"""What a calibration measured on one device and driver. `compiler.calibration` produces it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

Operation: TypeAlias = Literal["convolution", "weight gradient"]
Outcome: TypeAlias = Literal["timed", "spills", "spills in a model", "fails", "wrong"]


class Rates(NamedTuple):
    """The peak rates of an entire device, by the host's clock."""

    multiply_adds_per_second: float  # in float32
    bytes_per_second: float
    seconds_per_launch: float
    int16_speedup: float = 0.0  # a CPU's rate of int16 products, relative to float32


class Candidate(NamedTuple):
    """A kernel that many layers can use.

    Attributes:
        half: Whether its tensors are fp16.
        tile: Its config, without the parameters that depend on the layer's size.
    """

    operation: Operation
    half: bool
    algorithm: str
    tile: str

    def __str__(self) -> str:
        precision = "fp16" if self.half else "fp32"
        return f"{self.algorithm} {self.operation} in {precision} ({self.tile or 'one tile'})"


class Measurement(NamedTuple):
    """One candidate on the representative of one type of layer.

    Attributes:
        outcome: "fails" if it did not compile or launch, and "wrong" if its result was.
            A tile that was not measured "spills in a model" if it does so in any layer there.
        seconds: The duration of one run, if it was timed.
        estimated_cycles: What the algorithm's cost model predicted for that run.
    """

    candidate: Candidate
    layer_type: str
    outcome: Outcome
    seconds: float = 0.0
    estimated_cycles: float = 0.0
    uses_matrix_instruction: bool = False


class Calibration(NamedTuple):
    """The default is that of an uncalibrated device, on which the cost models decide alone.

    Attributes:
        max_private_bytes: A kernel that needs more private memory than this spills.
    """

    rates: Rates | None = None
    measurements: tuple[Measurement, ...] = ()
    max_private_bytes: int = 0

    @property
    def is_matrix_instruction_slow(self) -> bool:
        """Whether it was tried, and lost on every layer. A GTX 1660 emulates it, for example."""
        fastest = [
            self.find_fastest(m.candidate.operation, m.layer_type, half=True)
            for m in self.measurements
            if m.uses_matrix_instruction
        ]
        return bool(fastest) and not any(m and m.uses_matrix_instruction for m in fastest)

    def add_measurements(self, measurements: Iterable[Measurement]) -> "Calibration":
        return self._replace(measurements=(*self.measurements, *measurements))

    def list_measurements(
        self, operation: Operation, layer_type: str, *, half: bool
    ) -> list[Measurement]:
        return [
            m
            for m in self.measurements
            if (m.candidate.operation, m.layer_type, m.candidate.half)
            == (operation, layer_type, half)
        ]

    def find_fastest(
        self, operation: Operation, layer_type: str, *, half: bool
    ) -> Measurement | None:
        """Return the fastest measurement of an algorithm that gave no wrong result."""
        timed = [
            m
            for m in self.list_measurements(operation, layer_type, half=half)
            if m.outcome == "timed" and not self.is_wrong(m.candidate)
        ]
        return min(timed, key=lambda measurement: measurement.seconds, default=None)

    def is_wrong(self, candidate: Candidate) -> bool:
        """Whether any tile of the algorithm was wrong, since a compiler's bug may affect all."""
        return any(
            m.outcome == "wrong" and m.candidate._replace(tile=candidate.tile) == candidate
            for m in self.measurements
        )
