"""Compile a graph for one batch size and precision, and cache the results."""

import logging
import threading
from collections.abc import Callable
from functools import cached_property

from darkcl.compiler.lowering import LoweredGraph, lower_graph
from darkcl.compiler.precision import Precision
from darkcl.compiler.selection import KernelSelector
from darkcl.errors import DeviceMemoryError
from darkcl.inference.input_stages import ArrayInput
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Weights
from darkcl.kernels.launch import Launch
from darkcl.runtime.memory_plan import list_storages
from darkcl.runtime.packed_weights import PackedWeights
from darkcl.runtime.program import Program, Workspace

log = logging.getLogger("darkcl")

FP32 = Precision()

_MAX_BATCH_SIZE = 2**16
_MAX_REPLICA_BYTES = 160 << 20  # of the temporary tensors of all replicas


class Executable:
    """A graph's forward pass with packed weights.

    Attributes:
        body: The program that computes the `outputs` tensors from the `input` tensor. `bind_body`
            creates it.
    """

    body: Program

    def __init__(
        self, workspace: Workspace, graph: Graph, precision: Precision, lowered_graph: LoweredGraph
    ) -> None:
        self.workspace, self.graph, self.precision = workspace, graph, precision
        self.capabilities = workspace.device.capabilities
        self.input, self.outputs = lowered_graph.input, lowered_graph.outputs
        self.batch_size = self.input.batch
        self._lowered_graph = lowered_graph
        self._uncached_weights: PackedWeights | None = None
        self._replicas: dict[int, Executable] = {}

    def load_packed_weights(self) -> None:
        """Take the packed weights from the disk cache, or else make `bind_body` store them."""
        setup_stages = self._lowered_graph.setup_stages
        weights = PackedWeights(self.workspace, setup_stages, self._lowered_graph.run_launches)
        if weights.load_from_cache():
            setup_stages.clear()
        else:
            self._uncached_weights = weights

    def list_launches(self) -> list[Launch]:
        """List the launches whose programs `bind_body` needs."""
        stages = self._lowered_graph.run_launches, *self._lowered_graph.setup_stages
        return [launch for stage in stages for launch in stage]

    def bind_body(self) -> None:
        """Pack the weights and create `body`. This consumes the lowered graph."""
        workspace, lowered_graph = self.workspace, self._lowered_graph
        sources = [launch.source for launch in self.list_launches()]
        workspace.device.compile_programs(sources, workspace.progress)
        # Pack one layer at a time and drop all references to its unpacked weights, which frees
        # them before the next layer's are uploaded.
        lowered_graph.tunable_chains.clear()
        while lowered_graph.setup_stages:
            Program(workspace, lowered_graph.setup_stages.pop()).run_and_wait()
        if self._uncached_weights:
            self._uncached_weights.save_to_cache()
        self.body = Program(workspace, lowered_graph.run_launches)
        if self.capabilities.is_gpu:
            # A GPU reports insufficient memory or an oversized work-group only at launch.
            self.body.run_and_wait()

    def get_replica(self, stream_index: int) -> "Executable":
        """Return an executable with the same weights, and its own tensors and queue.

        Replicas run concurrently. That of stream 0 is this executable, and streams share replicas
        beyond `_MAX_REPLICA_BYTES`.
        """
        stream_index %= 1 + _MAX_REPLICA_BYTES // max(self.body.temporary_bytes, 1)
        if stream_index and stream_index not in self._replicas:
            launches, tensors = self.body.launches, self._lowered_graph.persistent_tensors
            weights = (s for s in list_storages(launches) if s.persistent and s not in tensors)
            workspace = self.workspace.fork(shared=weights, copied=tensors)
            replica = Executable(workspace, self.graph, self.precision, self._lowered_graph)
            replica.body = Program(workspace, launches)
            self._replicas[stream_index] = replica
        return self._replicas.get(stream_index, self)

    @cached_property
    def array_input(self) -> ArrayInput:
        """An input stage for benchmarks that run `body` directly."""
        return ArrayInput(self.workspace, self.input)


class ExecutableCache:
    """Compiles one executable per batch size on demand. Threads may share it.

    Attributes:
        lock: Serializes the use of the workspace and of the executables' tensors.
        build_stage_launches: Returns the launches that are expected to run before and after a new
            executable, whose programs are then compiled in parallel with its own.
    """

    def __init__(
        self,
        workspace: Workspace,
        graph: Graph,
        weights: Weights,
        precision: Precision,
        *,
        caches_packed_weights: bool = False,
    ) -> None:
        self.workspace, self.graph, self.precision = workspace, graph, precision
        self.selector = KernelSelector(workspace.device)
        self.lock = threading.RLock()
        self.build_stage_launches: Callable[[Executable], list[Launch]] = lambda executable: []
        self._weights, self._caches_packed_weights = weights, caches_packed_weights
        self._executables: dict[int, Executable] = {}
        self._max_batch_size = _MAX_BATCH_SIZE

    def get_executable(self, batch_size: int) -> Executable:
        """Return the executable for `batch_size`, halved until it fits in device memory."""
        with self.lock:
            # With int16, the tiles and so the rounding would depend on the batch size.
            batch_size = 1 if self.precision.int16 else min(batch_size, self._max_batch_size)
            while batch_size not in self._executables:
                try:
                    self._executables[batch_size] = self.compile_executable(batch_size)
                except DeviceMemoryError:
                    if batch_size == 1:
                        raise
                    self._max_batch_size = batch_size = batch_size // 2
            return self._executables[batch_size]

    def is_compiled(self, batch_size: int) -> bool:
        return batch_size in self._executables

    def compile_executable(self, batch_size: int) -> Executable:
        """Compile with the selector's current choices, bypassing the cache."""
        return self.selector.build_with_fallback(lambda: self._build_executable(batch_size))

    def lower_for_batch(
        self, batch_size: int, on_source: Callable[[str], object] = lambda source: None
    ) -> LoweredGraph:
        return lower_graph(
            self.graph, self._weights, self.selector, batch_size, self.precision, on_source
        )

    def switch_to_fp32(self) -> None:
        """Discard the 16-bit executables, and compile in fp32 from now on."""
        with self.lock:
            log.warning(
                "This model's values overflow %s, so it runs in fp32 from here on.",
                self.precision.name,
            )
            self.precision = FP32
            self._executables.clear()

    def _build_executable(self, batch_size: int) -> Executable:
        """Compile the preferred kernels while their algorithms are verified, which rarely fails."""
        workspace, programs, is_verified = self.workspace, self.workspace.device.programs, False
        while not is_verified:
            with self.selector.defer_verification() as checks:
                lowered_graph = self.lower_for_batch(batch_size, programs.start_loading)
            executable = Executable(workspace, self.graph, self.precision, lowered_graph)
            if self._caches_packed_weights:
                executable.load_packed_weights()
            stage_launches = self.build_stage_launches(executable)
            sources = [launch.source for launch in (*executable.list_launches(), *stage_launches)]
            with programs.compile_in_background(sources, workspace.progress):
                is_verified = all(check() for check in checks)
            checks.clear()  # they reference the storages of unpacked weights
        executable.bind_body()
        return executable
