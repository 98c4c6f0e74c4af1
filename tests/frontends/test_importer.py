import math
import re

import pytest
from support.networks import build_test_graph, format_cfg, import_layers

from darkcl.errors import FormatError
from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.importer import build_graph, import_cfg
from darkcl.ir import ops

VALID_CFG = """[net]
width=32
height=32
channels=3
steps=80,90
[convolutional]
filters=6
activation=leaky
[route]
layers=-1
[yolo]
classes=1
anchors=10,14
"""
UNET = "[empty] [maxpool] stride=32 [upsample] stride=32 [route] layers=-1,0"


def import_text(text, size=None):
    return import_cfg(parse_cfg(text, "my.cfg"), size)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("width=32", "width=32#608"),
        ("width=32", " width = 32 ; was 608, then 416"),
        ("=leaky", "=leaky # note"),
        ("=leaky", "=Leaky"),
        ("filters=6", "Filters=6.0"),
        ("80,90", "80.0, 90.0"),
        ("layers=-1", "layers=-1,"),
        ("layers=-1", "layers=-1 # not 3,4"),
        ("10,14", "10.,  14,"),
        ("[yolo]", "[YOLO] # head"),
        ("[convolutional]", "[conv]"),
    ],
)
def test_equivalent_cfg_syntax_imports_equal_model(original, replacement, caplog):
    assert import_text(VALID_CFG.replace(original, replacement)) == import_text(VALID_CFG)
    assert not caplog.text


@pytest.mark.parametrize(
    ("original", "replacement", "warning"),
    [
        ("filters=6", "filters=6\nfilters=8", "my.cfg:8: 'filters=8' comes after line 7"),
        ("filters=6", "filters=6\nstrid=2", "my.cfg:8: [convolutional] has no key 'strid'"),
        ("filters=6", "filters=6\nstride 2", "my.cfg:8: 'stride 2' is not of the form"),
        ("channels=3", "channels=3\nmosiac=1", "my.cfg:5: [net] has no key 'mosiac'"),
        ("80,90", "80.4,90", "my.cfg:5: steps='80.4' is read as 80"),
        ("10,14", "10,14,3,4", "my.cfg:13: num=1 needs 2 numbers in anchors, not 4"),
    ],
)
def test_ignored_cfg_text_warns_once(original, replacement, warning, caplog):
    cfg = parse_cfg(VALID_CFG.replace(original, replacement), "my.cfg")
    assert build_graph(cfg).nodes == import_text(VALID_CFG).graph.nodes
    build_graph(cfg, (64, 64))
    assert [warning in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("[convolutional]", "[convolutinal]", r"6: unknown section.*mean \[convolutional\]"),
        ("=leaky", "=leeky", "8: unknown activation 'leeky'. Did you mean leaky"),
        ("steps=80,90", "policy=stepss", "5: unknown policy 'stepss'. Did you mean steps"),
        ("steps=80,90", "learning_rate=0,001", "5: learning_rate takes one number, with a point"),
        ("filters=6", "filters=255", "7: filters=255 does not fit.*Set filters=6, or classes=250"),
        ("filters=6", "filters=many", "7: filters must be a number, not 'many'"),
        ("filters=6", "filters=0", "7: filters=0 is invalid"),
        ("filters=6", "filters=6\ngroups=2", "8: groups=2 must divide.*groups=3 would work"),
        ("filters=6", "filters=6\nxnor=1", "8: darkcl does not run xnor"),
        ("layers=-1", "layers=1", "10: layers=1 is not an earlier layer"),
        ("classes=1", "classes=1\nmask=1", "13: with num=1, mask can only hold 0 to 0"),
        ("[route]", "[lstm]", r"9: darkcl does not run recurrent layers such as \[lstm\]"),
        ("[net]\n", "", r"1: a cfg starts with \[net\]"),
        ("height=32\n", "", r"1: \[net\] needs height="),
        ("14\n", "14\n[maxpool]", r"14: this layer reads the \[yolo\] of line 11"),
        ("width=32", "width=99999999", "1: .* over the limit of 2,147,483,647 values"),
        ("filters=6", "filters=2000000\nsize=31", "6: over the limit of 2,147,483,647 weights"),
        ("filters=6", "size=5000", "7: size=5000 is over the limit of 4096"),
    ],
)
def test_cfg_error_names_file_line_and_fix(original, replacement, message):
    with pytest.raises(FormatError, match=rf"^my\.cfg:{message}"):
        import_text(VALID_CFG.replace(original, replacement))


def test_layer_count_over_limit_is_rejected():
    with pytest.raises(FormatError, match="limit of 10000 layers"):
        build_test_graph("[empty] " * 10_001)


def test_invalid_input_size_error_suggests_valid_size():
    with pytest.raises(FormatError, match=r"my\.cfg:11: \[route\] cannot join") as caught:
        import_text(format_cfg(UNET), (400, 300))
    size = re.search(r"width=(\d+) and height=(\d+)", str(caught.value)).groups()
    assert size == ("384", "288")
    assert import_text(format_cfg(UNET), (384, 288)).graph.nodes[-1].shape == (6, 288, 384)


def test_dead_layer_keeps_parameters_but_has_no_node():
    graph, metadata = import_layers(
        "[empty] [convolutional] filters=4 [contrastive] [route] layers=0 [avgpool]"
    )
    assert [node.op for node in graph.nodes] == [ops.Input(), ops.GlobalMean()]
    assert [layer.node for layer in metadata.layers] == [0, None, None, 0, 1]
    assert [p.key for p in graph.parameters] == [("1", "bias"), ("1", "weights")]


def test_training_keys_are_imported():
    graph, metadata = import_layers(
        "max_batches=500 B1=0.8 policy=sgdr "
        "[convolutional] filters=6 stopbackward=1 learning_rate=0.1 "
        "[yolo] classes=1 iou_loss=ciou jitter=.3 counters_per_class=7 nms_kind=greedynms"
    )
    options, layer, head = metadata.options, metadata.layers[0].options, graph.heads[0]
    assert (options.b1, options.policy, options.sgdr_cycle, options.max_crop) == (
        0.8,
        "sgdr",
        500,
        18,
    )
    assert (layer.stopbackward, layer.learning_rate) == (1, 0.1)
    training = graph.layer_training[0]
    assert (training.stop_gradient_until, training.learning_rate_factor) == (math.inf, 0.1)
    assert (head.loss.iou_loss, head.loss.counters_per_class) == ("ciou", (7,))
    assert (metadata.head_augmentation.jitter, head.nms_kind) == (0.3, "greedynms")
