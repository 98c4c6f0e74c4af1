"""The graph passes, without a device."""

from support.networks import build_test_graph

from darkcl.compiler.passes.fusion import ConvChainStep, fuse_graph
from darkcl.compiler.passes.layout import assign_layout
from darkcl.compiler.passes.simplify import simplify_graph
from darkcl.ir.ops import Pool


def format_conv(filters, size=3):
    return f"[convolutional] filters={filters} size={size} pad=1 activation=leaky "


def count_copies(graph):
    return sum(map(len, assign_layout(graph, 1, 16, half=False).copies.values()))


def test_csp_block_and_pool_fuse_into_convolutions():
    block = (
        format_conv(32)
        + "[route] layers=-1 groups=2 group_id=1 "
        + format_conv(16)
        + format_conv(16)
    )
    block += (
        "[route] layers=-1,-2 " + format_conv(32, 1) + "[route] layers=-6,-1 [maxpool] stride=2"
    )
    graph = simplify_graph(build_test_graph(block, 8, 8))
    chains = [step for step in fuse_graph(graph) if isinstance(step, ConvChainStep)]
    convolutions = [fused for chain in chains for fused in chain.convolutions]
    assert [(c.pool_index is not None, c.stores_result) for c in convolutions] == [
        (True, True),
        (False, True),
        (False, True),
        (True, False),
    ]
    assert count_copies(graph) == 0


def test_shortcut_and_upsample_fuse_into_preceding_convolution():
    graph = build_test_graph(format_conv(16) + format_conv(16) + "[shortcut] from=-2 [upsample]")
    [_], [fused] = (step.convolutions for step in fuse_graph(graph))
    assert fused.residual_add.residual_index == 1
    assert (fused.result_index, fused.upsample_index) == (3, 4)


def test_routes_copy_only_unaligned_or_repeated_inputs():
    assert (
        count_copies(build_test_graph(format_conv(16) + format_conv(5) + "[route] layers=0,1")) == 0
    )
    assert (
        count_copies(build_test_graph(format_conv(16) + format_conv(5) + "[route] layers=1,0")) == 2
    )
    assert count_copies(build_test_graph(format_conv(16) + "[route] layers=0,0")) == 1


def test_spp_pools_reuse_smaller_pools():
    pools = "".join(f"[route] layers=0 [maxpool] size={size} stride=1 " for size in (5, 9, 13))
    graph = simplify_graph(build_test_graph(format_conv(16) + pools + "[route] layers=2,4,6"))
    assert [node.op.size for node in graph.nodes if isinstance(node.op, Pool)] == [5, 5, 5]
