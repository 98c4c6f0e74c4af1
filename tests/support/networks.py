"""Small networks for tests: from a line of text, one for each cfg feature, or drawn at random."""

import os
from functools import cache

import numpy as np
from hypothesis import strategies as st

from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.errors import FormatError
from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.ir import ops
from darkcl.ir.weights import generate_weights
from darkcl.kernels.conv import gpu
from darkcl.kernels.conv.registry import CONV_ALGORITHMS

# Every network compiles its own kernels, so variants of `tiled` run only with DARKCL_EXAMPLES.
RANDOM_NETWORK_ALGORITHMS = [
    name
    for name in CONV_ALGORITHMS
    if "DARKCL_EXAMPLES" in os.environ or not name.startswith(("tiled_", "fused_", "subgroup"))
]

TREE = "thing -1\nidea -1\nanimal 0\nvehicle 0\nplant 0\ncat 2\ndog 2\nbus 3\n"


def format_cfg(layers, width=9, height=7, channels=3):
    """Format a cfg. `layers` holds sections and keys, separated by spaces instead of newlines."""
    return "\n".join(f"[net] width={width} height={height} channels={channels} {layers}".split())


def import_layers(layers, *shape, directory=None):
    """`shape` is the input's width, height and channels. With a `directory`, tree=tree works."""
    if directory:
        (directory / "tree").write_text(TREE)
    return import_cfg(
        parse_cfg(format_cfg(layers, *shape), directory / "net.cfg" if directory else "cfg")
    )


def build_test_graph(layers, *shape, directory=None):
    return import_layers(layers, *shape, directory=directory).graph


@cache
def simulate_gpu(device):
    """Return `device`, with a GPU's kernels, batch sizes and tensor layout if it is a CPU."""
    return device if device.capabilities.is_gpu else Device(device.handle, "GPU", Capabilities())


@cache
def simulate_gpu_with_extensions(device):
    """Return `simulate_gpu(device)`, with the runtime's fp16 and sub-groups and AMD's v_dot2."""
    if device.capabilities.is_gpu:
        return device
    capabilities = Capabilities(
        amd_arch="gfx1030",
        extensions=device.capabilities.extensions,
        subgroup_sizes=device.capabilities.subgroup_sizes,
    )
    return Device(device.handle, "GPU", capabilities)


def select_test_target(device, algorithm):
    """Return the device and the precision with which `algorithm` runs."""
    target = simulate_gpu_with_extensions(device) if algorithm in gpu.ALGORITHM_NAMES else device
    return target, "fp16" if algorithm.endswith(("matrix", "_half", "_dot")) else "fp32"


def generate_weights_and_input(graph, batch_size=2, seed=0):
    x = np.random.default_rng(seed).uniform(-3, 3, (batch_size, *graph.input_shape))
    return generate_weights(graph, seed), x.astype(np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    """Compare arrays pairwise. `tolerance` is relative to the largest expected value, or to 1."""
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert actual_array.shape == expected_array.shape
        max_error = tolerance * max(1, np.abs(expected_array).max())
        np.testing.assert_allclose(actual_array, expected_array, rtol=0, atol=max_error)


# Each is (layers, width, height, channels). Few have convolutions, which are slow to compile.
FEATURES = {
    "reorg": ("[reorg] stride=2", 6, 4, 20),
    "reorg3d": ("[reorg3d] stride=3", 6, 9, 16),
    "reorg reversed": ("[reorg3d] stride=2 reverse=1", 3, 5, 12),
    "reorg extra": ("[reorg] extra=2", 3, 5, 2),
    "crop": ("[crop] crop_width=6 crop_height=4", 9, 7, 3),
    "downsample": ("[upsample] stride=-2 scale=0.3", 9, 7, 5),
    "antialiasing": ("[maxpool] size=2 stride=2 antialiasing=1", 9, 7, 5),
    "batchnorm": ("[batchnorm]", 5, 3, 19),
    "deconvolution": ("[deconvolutional] filters=5 size=3 stride=2 padding=2", 5, 3, 3),
    "local": ("[local] filters=35 size=3 stride=2 pad=1 activation=leaky", 5, 4, 5),
    "implicit": ("[empty] [implicit] filters=19 [scale_channels] from=0", 5, 3, 19),
    "maxpool_depth": ("[maxpool] maxpool_depth=1 out_channels=5", 5, 3, 19),
    "normalize relu": ("[activation] activation=normalize_channels", 5, 3, 19),
    "normalize exp": ("[activation] activation=normalize_channels_softmax", 5, 3, 19),
    "normalize shifted": ("[activation] activation=normalize_channels_softmax_maxval", 5, 3, 19),
    "spatial softmax": ("[softmax] spatial=1", 5, 3, 19),
    "l2norm": ("[l2norm]", 5, 3, 19),
    "lrn": ("[lrn] size=4 alpha=0.02", 5, 3, 19),
    "softmax tree": ("[softmax] tree=tree temperature=2", 2, 1, 4),
    "narrower shortcut": (
        "[empty] [route] layers=0 groups=2 group_id=1 [route] layers=0 [shortcut] from=1",
        *(5, 3, 32),
    ),
    "flat route": ("[empty] [maxpool] stride=2 [route] layers=0,1 [softmax]", 4, 3, 2),
    "larger shortcut": ("[empty] [maxpool] stride=2 [shortcut] from=0 beta=0.5", 6, 4, 5),
    "smaller shortcut": ("[empty] [upsample] [shortcut] from=0", 3, 2, 5),
    "weighted shortcut": (
        "[empty] [logistic] [shortcut] from=0,0 weights_type=per_channel "
        "weights_normalization=softmax activation=mish",
        *(5, 3, 19),
    ),
}

_ANCHORS = "num=3 anchors=1,2,3,2,4,5"
HEADS = {
    "yolo": (f"[yolo] classes=3 {_ANCHORS} mask=2,0 scale_x_y=1.2", 5, 3, 16),
    "new_coords": (f"[logistic] [yolo] classes=3 {_ANCHORS} mask=1 new_coords=1", 5, 3, 8),
    "gaussian": (
        f"[Gaussian_yolo] classes=2 {_ANCHORS} mask=1,2 scale_x_y=1.1 yolo_point=left_top",
        *(5, 3, 22),
    ),
    "region": (f"[region] classes=2 {_ANCHORS} softmax=1", 5, 3, 21),
    "region tree": (f"[region] classes=8 {_ANCHORS} softmax=1 tree=tree", 5, 3, 39),
    "detection": ("[detection] classes=3 coords=4 side=3 num=2 sqrt=1", 1, 1, 117),
    "detection softmax": ("[detection] classes=3 coords=4 side=2 num=1 softmax=1", 2, 4, 4),
}

# A discontinuous activation would amplify rounding errors.
_CONTINUOUS_ACTIVATIONS = [name for name in ops.ACTIVATIONS if name != "stair"]


def _make_section_strategy(name, **choices):
    def format_section(values):
        return " ".join([f"[{name}]", *(f"{key}={value}" for key, value in values.items())])

    strategies = {key: st.sampled_from(values) for key, values in choices.items()}
    return st.fixed_dictionaries(strategies).map(format_section)


def _make_next_section_strategy(shapes):
    """Make a strategy for the next section. `shapes` lists the input and then each layer."""
    last, layers = shapes[-1], range(len(shapes) - 1)
    convolution = _make_section_strategy(
        "convolutional",
        filters=[16, 32, 5, 24, last.channels],
        size=[3, 1, 3, 1, 2, 5],
        stride=[1, 1, 1, 2],
        pad=[1, 1, 1, 0],
        groups=[1, 1, 1, 2, last.channels],
        dilation=[1, 1, 1, 2],
        batch_normalize=[1, 0],
        activation=["leaky", "linear", *_CONTINUOUS_ACTIVATIONS],
    )
    options = [
        *[convolution.map(str) for _ in range(5)],  # one_of drops equal strategies
        _make_section_strategy("maxpool", size=[2], stride=[2]),
        _make_section_strategy(
            "maxpool", size=[2, 3, 5, 9], stride=[1, 1, 2], antialiasing=[0, 0, 1, 2]
        ),
        _make_section_strategy("upsample", stride=[2, 3, -2], scale=[1, 1, 0.5]),
        st.one_of(
            _make_section_strategy("local_avgpool", size=[2, 3], stride=[1, 2]),
            _make_section_strategy("reorg3d", stride=[2], reverse=[0, 1]),
            _make_section_strategy(
                "connected", output=[7, 16], batch_normalize=[0, 1], activation=["leaky"]
            ),
            _make_section_strategy(
                "deconvolutional", filters=[6], size=[2, 3], stride=[1, 2], pad=[0, 1]
            ),
            _make_section_strategy(
                "activation", activation=[*_CONTINUOUS_ACTIVATIONS, "normalize_channels_softmax"]
            ),
            st.sampled_from(["[avgpool]", "[dropout]", "[batchnorm]", "[reorg] stride=2"]),
        ).map(str),
    ]
    if layers:
        same_size_layers = [i for i in layers if shapes[i + 1][1:] == last[1:]]
        index_lists = st.lists(st.sampled_from(same_size_layers), min_size=1, max_size=3)
        index_texts = index_lists.map(lambda indices: ",".join(map(str, indices)))
        shortcut_keys = ["", "", "weights_type=per_feature weights_normalization=relu"]
        options += [
            st.builds("[route] layers={}".format, index_texts),
            st.builds("[route] layers=-1,{}".format, index_texts),
            _make_section_strategy("route", layers=layers, groups=[1, 2], group_id=[0, 1]),
            st.builds("[shortcut] from={} {}".format, index_texts, st.sampled_from(shortcut_keys)),
            _make_section_strategy("shortcut", activation=["linear", "leaky"], **{"from": layers}),
            st.builds("[sam] from={}".format, st.sampled_from(same_size_layers)),
        ]
    return st.one_of(options)


@st.composite
def random_networks(draw, max_layer_count=7):
    """Draw the arguments of `build_test_graph` for a valid network with no dead layer."""
    side = st.sampled_from([8, 12, 7, 13, 16, 1])
    shape = draw(side), draw(side), draw(st.sampled_from([3, 16, 1, 5, 32]))
    layers = "[empty]"
    graph, metadata = import_layers(layers, *shape)
    for _ in range(draw(st.integers(max_layer_count // 2, max_layer_count))):
        shapes = [graph.input_shape, *(layer.shape for layer in metadata.layers)]
        extended_layers = f"{layers} {draw(_make_next_section_strategy(shapes))}"
        try:
            candidate = import_layers(extended_layers, *shape)
        except FormatError:
            continue
        if candidate.metadata.layers[-1].shape.size < 50_000:
            layers, metadata = extended_layers, candidate.metadata
    # A second output keeps a branch alive that the last route does not read.
    dead_layers = [i for i, layer in enumerate(metadata.layers) if layer.node is None][-1:]
    if dead_layers:
        for layer in len(metadata.layers) - 1, *dead_layers:
            layers += f" [route] layers={layer} [convolutional] filters=6 [yolo] classes=1"
    return layers, *shape
