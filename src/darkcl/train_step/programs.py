"""Compile a mini-batch program for each input size. All sizes share one pool of buffers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from darkcl.compiler.selection import KernelSelector
from darkcl.ir.graph import Graph
from darkcl.ir.shape import Shape
from darkcl.kernels.launch import Argument, Launch
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.runtime.memory_plan import list_storages, plan_memory
from darkcl.runtime.program import Program, Workspace
from darkcl.runtime.work_groups import retry_with_smaller_work_groups
from darkcl.train_step.plan import StepPlan

# The stages of a mini-batch program.
PACK_WEIGHTS_STAGE = 0
FORWARD_BACKWARD_STAGE = 1


class MiniBatchProgram(NamedTuple):
    program: Program
    input: TensorView


class ProgramCache:
    """Request the largest input size first: a new largest size discards all cached programs."""

    def __init__(self, workspace: Workspace, plan: StepPlan, selector: KernelSelector) -> None:
        self._workspace, self._plan, self._selector = workspace, plan, selector
        self._programs: dict[tuple[Shape, int], MiniBatchProgram] = {}
        self._storage_pool: list[Storage] = []

    def get_mini_batch_program(self, graph: Graph, stop_layer_index: int) -> MiniBatchProgram:
        """Call this between updates: building a program resets the accumulated gradients."""
        key = graph.input_shape, stop_layer_index
        if key not in self._programs:
            if all(graph.input_shape.size > shape.size for shape, _ in self._programs):
                self._workspace.queue.finish()  # so that the old buffers are freed immediately
                self._programs, self._storage_pool = {}, []
            build_program = partial(self._build_mini_batch_program, graph, stop_layer_index)
            self._programs[key] = self._selector.build_with_fallback(build_program)
        return self._programs[key]

    def build_update_program(self) -> Program:
        """Call this before writing the weights, which the dry run may change."""

        def build_program() -> Program:
            program = Program(self._workspace, self._plan.build_update_launches())
            self._dry_run_on_gpu(program)
            return program

        return retry_with_smaller_work_groups(self._workspace.device, build_program)

    def _build_mini_batch_program(self, graph: Graph, stop_layer_index: int) -> MiniBatchProgram:
        tape = self._plan.record_mini_batch(graph, stop_layer_index)
        value_storages = self._plan.parameters.value_storages
        packed_weights = [
            storage
            for storage in list_storages(tape.setup_launches)
            if storage.persistent and storage.data is None and storage not in value_storages
        ]
        substitutions = self._assign_pool_storages(
            [*tape.setup_launches, *tape.run_launches], packed_weights
        )
        # All sizes share the input storage of the first program, which is the largest.
        input_view = tape.values[0]
        first_input = next((cached.input for cached in self._programs.values()), input_view)
        substitutions[input_view.storage] = first_input.storage
        program = Program(
            self._workspace,
            _substitute_storages(tape.setup_launches, substitutions),
            _substitute_storages(tape.run_launches, substitutions),
        )
        self._dry_run_on_gpu(program)
        return MiniBatchProgram(program, replace(input_view, storage=first_input.storage))

    def _dry_run_on_gpu(self, program: Program) -> None:
        """Launch once, since only then does a GPU report low memory or an oversized work-group."""
        workspace = self._workspace
        if workspace.device.capabilities.is_gpu:
            program.enqueue_kernels()
            for storage in self._plan.accumulators:
                workspace.queue.enqueue_zero_fill(workspace.get_buffer(storage))
            workspace.queue.finish()

    def _assign_pool_storages(
        self, launches: Sequence[Launch], packed_weights: Sequence[Storage]
    ) -> dict[Storage, Storage]:
        """Map each temporary storage and packed weight tensor to a storage of the pool."""
        memory_plan = plan_memory(launches)
        sizes, buffer_indices = list(memory_plan.buffer_sizes), dict(memory_plan.buffer_indices)
        for storage in packed_weights:
            buffer_indices[storage] = len(sizes)
            sizes.append(storage.size)

        # Best fit, from the largest buffer to the smallest.
        free_storages = sorted(self._storage_pool, key=lambda storage: storage.size)
        pool_storages = {}
        for index, size in sorted(enumerate(sizes), key=lambda item: -item[1]):
            if best_fit := next((s for s in free_storages if s.size >= size), None):
                free_storages.remove(best_fit)
                pool_storages[index] = best_fit
            else:
                pool_storages[index] = Storage(size, persistent=True)
                self._storage_pool.append(pool_storages[index])
        return {storage: pool_storages[index] for storage, index in buffer_indices.items()}


def _substitute_storages(
    launches: Sequence[Launch], substitutions: Mapping[Storage, Storage]
) -> list[Launch]:
    def substitute_argument(argument: Argument) -> Argument:
        return substitutions.get(argument, argument) if isinstance(argument, Storage) else argument

    return [
        replace(launch, arguments=tuple(map(substitute_argument, launch.arguments)))
        for launch in launches
    ]
