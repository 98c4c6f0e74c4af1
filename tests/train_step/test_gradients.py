"""Each operation's backward pass against finite differences."""

import os
from unittest import mock

import pytest
from hypothesis import Phase, given, settings
from support.gradients import assert_gradient_matches_reference
from support.networks import (
    FEATURES,
    RANDOM_NETWORK_ALGORITHMS,
    build_test_graph,
    random_networks,
    select_test_target,
)

from darkcl.ir.ops import ACTIVATIONS

EXAMPLE_COUNT = int(os.environ.get("DARKCL_EXAMPLES", "1"))  # each compiles its own kernels
STEM = "[conv] filters=16 size=1 activation=linear"
COST = "[cost] scale=0.00001"  # so that no gradient of a shortcut's weights is clipped
NETWORKS = {
    "routes": """
        [conv] filters=32 size=3 pad=1 batch_normalize=1 activation=leaky
        [route] layers=-1 groups=2 group_id=1
        [conv] filters=16 size=1 batch_normalize=1 activation=leaky
        [conv] filters=16 size=1 batch_normalize=1 activation=leaky
        [shortcut] from=-2
        [route] layers=-1,-3,0,-1
        [maxpool] size=2 stride=2
        [upsample] stride=2 scale=0.5
    """,
    "unaligned routes": """
        [conv] filters=6 size=1 activation=leaky
        [route] layers=-1 groups=2 group_id=1
        [route] layers=-1,0
        [maxpool] size=3 stride=1
        [local_avgpool] size=3 stride=2
    """,
    "strides": f"""{STEM}
        [conv] filters=5 size=3 pad=1 stride=2 activation=linear
        [conv] filters=5 size=1 stride=2 activation=linear
    """,
    "groups": f"""{STEM}
        [conv] filters=16 groups=16 size=3 pad=1 dilation=2 activation=linear
        [conv] filters=6 groups=2 size=2 activation=linear
    """,
    "gates": f"""{STEM}
        [avgpool]
        [scale_channels] from=0 activation=leaky
        [sam] from=0
        [conv] filters=1 size=1 activation=linear
        [scale_channels] from=-2 scale_wh=1
        [shortcut] from=0,2 activation=leaky
        [activation] activation=leaky
        [connected] output=3 activation=linear
    """,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_gradient_matches_finite_differences(device, name):
    assert_gradient_matches_reference(device, build_test_graph(NETWORKS[name] + "[cost]", 6, 5))


def test_mixed_precision_gradient_matches_finite_differences(device):
    layers = """
        [conv] filters=32 size=3 pad=1 stride=2 batch_normalize=1 activation=mish
        [conv] filters=32 size=3 pad=1 stride=2 batch_normalize=1 activation=mish
        [cost]
    """
    assert_gradient_matches_reference(
        device, build_test_graph(layers, 12, 10), tolerance=2e-2, precision="fp16"
    )


@pytest.mark.parametrize("name", FEATURES)
def test_section_gradient_matches_finite_differences(device, tmp_path, name):
    layers, width, height, channels = FEATURES[name]
    # The stem is layer 0, where some of these have an [empty] one.
    stem = f"[conv] filters={channels} size=1 activation=linear"
    layers = f"{stem} {layers.removeprefix('[empty]')} [activation] activation=tanh {COST}"
    assert_gradient_matches_reference(
        device, build_test_graph(layers, width, height, directory=tmp_path)
    )


def test_activation_gradients_match_finite_differences(device):
    branches = "".join(f"[route] layers=0 [activation] activation={name} " for name in ACTIVATIONS)
    ends = ",".join(str(3 + 2 * i) for i in range(len(ACTIVATIONS)))
    # The sum of eight copies reaches the saturated ranges of relu6 and plse.
    stem = f"{STEM} [shortcut] from=0,0,0,0,0,0,0"
    branches = branches.replace("layers=0", "layers=1")
    assert_gradient_matches_reference(
        device, build_test_graph(f"{stem} {branches} [route] layers={ends} [cost]", 6, 5)
    )


@pytest.mark.parametrize(
    "algorithm", ["", *RANDOM_NETWORK_ALGORITHMS], ids=lambda name: name or "default"
)
@settings(
    max_examples=EXAMPLE_COUNT,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
)
@given(network=random_networks(max_layer_count=5))
def test_random_network_gradient_matches_finite_differences(device, algorithm, network):
    layers, *shape = network
    layers = layers.split(" [convolutional] filters=6 [yolo]")[0]  # only its first output
    layers = layers.replace("[empty]", f"[conv] filters={shape[2]} activation=linear", 1)
    target, precision = select_test_target(device, algorithm)
    cost = "[cost]" if precision == "fp16" and "weights_type" not in layers else COST
    graph = build_test_graph(f"{layers.replace('[dropout]', '[empty]')} {cost}", *shape)
    # In half precision, rounding moves values across the non-differentiable points of activations.
    tolerance = 0.2 if precision == "fp16" else 1e-2
    with mock.patch.dict(os.environ, DARKCL_FAMILY=algorithm):
        assert_gradient_matches_reference(target, graph, tolerance, precision=precision)
