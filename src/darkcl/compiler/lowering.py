"""Lower a graph and its weights to the launches of one forward pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from darkcl.compiler.op_lowering import LoweringContext, lower_op, make_padded_bias
from darkcl.compiler.passes.fusion import ConvChainStep, FusedConv, NodeStep, fuse_graph
from darkcl.compiler.passes.half_storage import list_half_storage_nodes
from darkcl.compiler.passes.layout import TensorLayout, assign_layout
from darkcl.compiler.passes.stem import rewrite_stem
from darkcl.compiler.precision import Precision
from darkcl.compiler.selection import KernelSelector
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Constant, Conv, Upsample, Weights
from darkcl.ir.weights import fold_bias, fold_filters
from darkcl.kernels.conv.chains import Chain, get_fusible_prefix
from darkcl.kernels.conv.problem import ConvProblem, Filters
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.elementwise import build_copy_channels
from darkcl.kernels.tensor import FLOAT_BYTES, BufferSlice, Storage, TensorView


@dataclass(kw_only=True)
class LoweredGraph:
    """The launches of a graph at one batch size and precision.

    Attributes:
        persistent_tensors: The storages of the input, the outputs and the constant tensors. The
            forward pass writes no other persistent storage.
        setup_stages: For each convolution, the launches that pack its weights. They hold the
            unpacked weights.
        run_launches: The forward pass, labeled with layer indices.
        tunable_chains: The convolutions and separable chains whose kernels the tuner may change.
    """

    precision: Precision
    input: TensorView
    outputs: list[TensorView]
    persistent_tensors: set[Storage]
    setup_stages: list[Sequence[Launch]] = field(default_factory=list)
    run_launches: list[Launch] = field(default_factory=list)
    tunable_chains: list[Chain] = field(default_factory=list)


def lower_graph(
    graph: Graph,
    weights: Weights,
    selector: KernelSelector,
    batch_size: int,
    precision: Precision,
    on_source: Callable[[str], object] = lambda source: None,
) -> LoweredGraph:
    """Lay out, fuse and lower a simplified graph. `on_source` gets each run launch's source."""
    if not selector.capabilities.is_gpu:
        graph, weights = rewrite_stem(graph, weights)
    constant_indices = [i for i, node in enumerate(graph.nodes) if isinstance(node.op, Constant)]
    layout = assign_layout(
        graph,
        batch_size,
        selector.capabilities.vector_size,
        half=precision.half,
        half_indices=list_half_storage_nodes(graph, weights) if precision.int16 else (),
        persistent_indices=[*graph.outputs, *constant_indices],
    )
    lowering = _GraphLowering(
        graph=graph,
        weights=weights,
        selector=selector,
        layout=layout,
        precision=precision,
        on_source=on_source,
    )
    for step in fuse_graph(graph):
        match step:
            case NodeStep(node_index):
                lowering.lower_node(node_index)
            case ConvChainStep(convolutions):
                lowering.lower_conv_chain(convolutions)
    return lowering.result


@dataclass(kw_only=True)
class _GraphLowering:
    graph: Graph
    weights: Weights
    selector: KernelSelector
    layout: TensorLayout
    precision: Precision
    on_source: Callable[[str], object]

    def __post_init__(self) -> None:
        views = self.layout.views
        self.result = LoweredGraph(
            precision=self.precision,
            input=views[0],
            outputs=[views[index] for index in self.graph.outputs],
            persistent_tensors={view.storage for view in views if view.storage.persistent},
        )

    def lower_node(self, index: int) -> None:
        if index in self.layout.copies:
            capabilities, copies = self.selector.capabilities, self.layout.copies[index]
            self._emit_launches(
                [build_copy_channels(capabilities, *copy) for copy in copies], [index]
            )
            return
        node, views = self.graph.nodes[index], self.layout.views
        context = LoweringContext(
            selector=self.selector,
            weights=self.weights,
            target=views[index],
            sources=[views[source] for source in node.inputs],
            setup_stages=self.result.setup_stages,
        )
        self._emit_launches(lower_op(node.op, context), [index])

    def lower_conv_chain(self, convolutions: Sequence[FusedConv]) -> None:
        problems = [self._make_conv_problem(fused) for fused in convolutions]
        start = 0
        for segment, kernels in self.selector.build_chain_kernels(problems):
            self.result.setup_stages.append(kernels.setup)
            # The tuner may change how a chain is fused, and the kernel of an unfused layer.
            fusible_prefix = get_fusible_prefix(problems[start:])
            self.result.tunable_chains.append(fusible_prefix)
            if len(segment) != len(fusible_prefix):
                self.result.tunable_chains.append(segment)
            end = start + len(segment)
            node_indices = [i for fused in convolutions[start:end] for i in fused.node_indices]
            self._emit_launches(kernels.run, node_indices)
            start = end

    def _emit_launches(self, launches: Sequence[Launch], node_indices: Iterable[int]) -> None:
        layer_indices = sorted({self.graph.nodes[index].layer_index for index in node_indices})
        label = "+".join(map(str, layer_indices))
        self.result.run_launches += [replace(launch, label=label) for launch in launches]
        for launch in launches:
            self.on_source(launch.source)

    def _make_conv_problem(self, fused: FusedConv) -> ConvProblem:
        node, views = self.graph.nodes[fused.conv_index], self.layout.views
        op = node.op
        assert isinstance(op, Conv)
        source, target, upsample_factor = views[node.inputs[0]], views[fused.result_index], 1
        if fused.upsample_index is not None:
            upsample_op = self.graph.nodes[fused.upsample_index].op
            assert isinstance(upsample_op, Upsample)
            upsample_factor = upsample_op.stride
            target = views[fused.upsample_index].subsample_pixels(
                0, 0, (upsample_factor, upsample_factor)
            )
        tensors = self.weights[op.layer_name]
        filter_shape = (target.channels, source.channels // op.groups, *op.kernel)
        filter_bytes = FLOAT_BYTES * math.prod(filter_shape)
        filters = Storage(filter_bytes, persistent=True, compute_data=lambda: fold_filters(tensors))
        residual_add = fused.residual_add
        return ConvProblem(
            source=source,
            target=target,
            filters=Filters.from_dense(BufferSlice(filters), filter_shape, op.groups),
            kernel=op.kernel,
            stride=op.stride,
            padding=op.padding,
            dilation=op.dilation,
            groups=op.groups,
            bias=make_padded_bias(fold_bias(tensors), self.selector.capabilities),
            activation=op.activation,
            residual=views[residual_add.residual_index] if residual_add else None,
            residual_activation=residual_add.activation if residual_add else "linear",
            pooled=None if fused.pool_index is None else views[fused.pool_index],
            keep_target=fused.stores_result,
            upsample=upsample_factor,
            allows_int16=self.precision.int16,
        )
