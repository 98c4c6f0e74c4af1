"""Generate small networks from the blocks of YOLO models."""

import random

from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.importer import build_graph
from darkcl.ir.graph import Graph

_CHANNEL_COUNTS = 16, 24, 32, 48
_ACTIVATIONS = "leaky", "mish", "swish"

# In cfg syntax with spaces for newlines. Each block keeps its input's size and channel count.
_BLOCKS = {
    "residual": "{conv} filters=20 size=1 {conv} filters={channels} size=3 [shortcut] from=-3",
    "separable": (
        "{conv} filters=56 size=1 {conv} filters=56 groups=56 size=3 "
        "{conv} filters={channels} size=1"
    ),
    "cross-stage": (
        "[route] layers=-1 groups=2 group_id=1 {conv} filters=16 size=3 [route] layers=-1,-3 "
        "{conv} filters={channels} size=1"
    ),
    "pyramid": (
        "{conv} filters=32 size=3 groups=2 [maxpool] size=2 stride=2 [maxpool] size=5 stride=1 "
        "{conv} filters={channels} size=1 [upsample] stride=2"
    ),
}
_YOLO_HEAD = "[conv] filters=14 size=1 activation=linear [yolo] classes=2 num=2 anchors=6,9,20,14"


def generate_detector(seed: int) -> Graph:
    """Return a detector with every block, in a random order and of random sizes."""
    generator = random.Random(seed)
    block_names = generator.sample(list(_BLOCKS), len(_BLOCKS))
    return _build_network(generator, block_names, generator.choice(_ACTIVATIONS), _YOLO_HEAD)


def generate_regressor(seed: int) -> Graph:
    """Return a network that ends in [cost]. It is smooth, so rounding changes no derivative."""
    return _build_network(random.Random(seed), ["separable"], "mish", "[cost]")


def _build_network(
    generator: random.Random, block_names: list[str], activation: str, head: str
) -> Graph:
    # The stem halves the size, and a block needs an even one.
    width, height = (4 * generator.randint(4, 11) for _ in range(2))
    template = " ".join(
        [
            f"[net] width={width} height={height} channels=3",
            "{conv} filters={channels} size=3 stride=2",
            *(_BLOCKS[name] for name in block_names),
            "{conv} filters=32 size=3 stride=2",
            head,
        ]
    )
    text = template.format(
        conv=f"[conv] batch_normalize=1 pad=1 activation={activation}",
        channels=generator.choice(_CHANNEL_COUNTS),
    )
    return build_graph(parse_cfg("\n".join(text.split()), "generated.cfg"))
