"""Convert a parsed cfg into an IR graph and its Darknet metadata."""

from collections.abc import Callable, Mapping

from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.cfg import Cfg, Section
from darkcl.frontends.darknet.context import ImportContext
from darkcl.frontends.darknet.extension_keys import find_misplaced_extension_keys
from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.frontends.darknet.options import (
    MAX_BATCH,
    NetOptions,
    read_options,
    warn_of_experimental_keys,
)
from darkcl.frontends.darknet.sections import heads, merging, pointwise, spatial, weighted
from darkcl.ir.builder import InputSizeError
from darkcl.ir.graph import Graph
from darkcl.ir.shape import Shape
from darkcl.utils.text import find_closest_match, quote_text

SECTION_IMPORTERS: Mapping[str, Callable[[ImportContext], int | None]] = {
    "convolutional": weighted.import_convolutional,
    "deconvolutional": weighted.import_deconvolutional,
    "connected": weighted.import_connected,
    "local": weighted.import_local,
    "batchnorm": weighted.import_batchnorm,
    "implicit": weighted.import_implicit,
    "maxpool": spatial.import_maxpool,
    "local_avgpool": spatial.import_local_avgpool,
    "avgpool": spatial.import_avgpool,
    "upsample": spatial.import_upsample,
    "reorg": spatial.import_reorg,
    "reorg3d": spatial.import_reorg,
    "crop": spatial.import_crop,
    "route": merging.import_route,
    "shortcut": merging.import_shortcut,
    "scale_channels": merging.import_scale_channels,
    "sam": merging.import_sam,
    "activation": pointwise.import_activation,
    "logistic": pointwise.import_logistic,
    "l2norm": pointwise.import_l2norm,
    "normalization": pointwise.import_normalization,
    "dropout": pointwise.import_dropout,
    "empty": pointwise.import_empty,
    "softmax": pointwise.import_softmax,
    "cost": pointwise.import_cost,
    "contrastive": pointwise.import_contrastive,
    "yolo": heads.import_yolo,
    "gaussian_yolo": heads.import_gaussian_yolo,
    "region": heads.import_region,
    "detection": heads.import_detection,
}
_SECTION_ALIASES = {
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}
_UNSUPPORTED_SECTIONS = {
    **dict.fromkeys(["rnn", "gru", "lstm", "crnn", "conv_lstm", "history"], "recurrent"),
    "iseg": "instance segmentation",
}
# These configure Darknet's own implementation, or its recurrent and contrastive training.
# fmt: off
_IGNORED_NET_KEYS = (
    "time_steps", "track", "augment_speed", "sequential_subdivisions", "seq_scales", "try_fix_nan",
    "seen", "use_cuda_graph", "dynamic_minibatch", "optimized_memory",
    "workspace_size_limit_mb", "contrastive_jit_flip", "contrastive_color", "unsupervised",
    "max_chart_loss", "show_receptive_field", "max_epochs", "inputs", "notruth", "loss_scale",
)
_EXPERIMENTAL_NET_KEYS = (
    "weights_reject_freq", "equidistant_point", "badlabels_rejection_percentage",
    "num_sigmas_reject_badlabels",
)
# fmt: on


def import_cfg(cfg: Cfg, size: tuple[int, int] | None = None) -> DarknetModel:
    """Convert a cfg into a graph and its metadata. `size` overrides the cfg's (width, height)."""
    section_types = [_resolve_section_type(section) for section in cfg.layers]
    shape = _read_input_shape(cfg.net, size)
    for key in ("batch", "subdivisions"):
        cfg.net.get_integer(key, 1, maximum=MAX_BATCH)
    for section, key, message in find_misplaced_extension_keys(cfg):
        section.ignore_keys(key)
        section.warn_once(message, key)
    try:
        context = _import_layers(cfg, section_types, shape)
    except InputSizeError as error:
        raise FormatError(f"{error}{_suggest_input_size(cfg, section_types, shape)}") from None
    options = read_options(
        cfg.net,
        NetOptions,
        min_crop=shape.width,
        max_crop=2 * shape.width,
        sgdr_cycle=cfg.net.get_integer("max_batches", 0),
    )
    cfg.net.ignore_keys(*_IGNORED_NET_KEYS)
    warn_of_experimental_keys(cfg.net, *_EXPERIMENTAL_NET_KEYS)
    cfg.net.warn_of_unknown_keys()
    return context.build_model(options)


def build_graph(cfg: Cfg, size: tuple[int, int] | None = None) -> Graph:
    """Import a cfg for a caller that needs no Darknet metadata."""
    return import_cfg(cfg, size).graph


def _resolve_section_type(section: Section) -> str:
    name = _SECTION_ALIASES.get(section.name, section.name)
    if name in _UNSUPPORTED_SECTIONS:
        category = _UNSUPPORTED_SECTIONS[name]
        raise section.make_error(f"darkcl does not run {category} layers such as [{name}]")
    if name in ("net", "network"):
        raise section.make_error("[net] can only come first")
    if name not in SECTION_IMPORTERS:
        hint = f"Did you mean [{find_closest_match(name, SECTION_IMPORTERS)}]?"
        raise section.make_error(f"unknown section {quote_text(f'[{name}]')}. {hint}")
    return name


def _read_input_shape(net: Section, size: tuple[int, int] | None) -> Shape:
    if size is not None and min(size) < 1:
        raise UsageError(f"the size must be at least 1x1, not {size[0]}x{size[1]}")
    missing = [key for key in ("width", "height", "channels") if key not in net]
    if len(missing) == 3 and "inputs" in net:
        return Shape(net.get_integer("inputs", 1, minimum=1), 1, 1)
    if missing:
        raise net.make_error(f"[net] needs {missing[0]}=")
    width, height = size or (net.get_integer("width", 1, 1), net.get_integer("height", 1, 1))
    return Shape(net.get_integer("channels", 1, minimum=1), height, width)


def _import_layers(cfg: Cfg, section_types: list[str], shape: Shape) -> ImportContext:
    context = ImportContext(cfg, section_types, shape)
    for section, section_type in zip(cfg.layers, section_types, strict=True):
        context.begin_layer(section)
        context.end_layer(SECTION_IMPORTERS[section_type](context))
        section.warn_of_unknown_keys()
    return context


def _suggest_input_size(cfg: Cfg, section_types: list[str], shape: Shape) -> str:
    """Return a sentence that names a valid input size near `shape`, or "" if there is none."""
    for step in (32, 64, 128, 256):
        height, width = (max(1, round(side / step)) * step for side in shape[1:])
        try:
            _import_layers(cfg, section_types, Shape(shape.channels, height, width))
        except FormatError:
            continue
        return (
            f". The cause is the input size {shape.width}x{shape.height}: use multiples of {step}, "
            f"such as width={width} and height={height}"
        )
    return ""
