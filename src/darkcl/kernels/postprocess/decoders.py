"""Box decoding and thresholding on the device, with one registered decoder per head type."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.ir.heads import DetectionHead, GaussianHead, Head, PredictionHead, RegionHead, YoloHead
from darkcl.ir.shape import Shape
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.postprocess.candidates import CandidateLayout
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage, TensorView, get_element_type

MAX_ANCHORED_HEADS = 4  # the tensor arguments of decode_anchored.cl

ANCHOR_RECORD_DTYPE = np.dtype(
    [
        # The anchor's size, as fractions of the input.
        ("width", np.float32),
        ("height", np.float32),
        ("scale_x_y", np.float32),
        ("head_index", np.int32),  # in the launch
        ("anchor_index", np.int32),  # in the head
        ("anchor_count", np.int32),
        ("grid_width", np.int32),
        ("grid_height", np.int32),
        ("first_candidate", np.int32),  # of the head
        # Where the anchor's channels are in the head's tensor, in elements.
        ("offset", np.int32),
        ("pixel_stride", np.int32),
        ("batch_stride", np.int32),
        ("new_coords", np.int32),
        ("softmax", np.int32),
        ("is_region", np.int32),
        ("first_item", np.int32),
    ]
)

_CHANNELS_BEFORE_CLASSES = 5  # of an anchor of [yolo] or [region]: the box and the objectness


class HeadInput(NamedTuple):
    """A head, its input tensor, and the candidates of one image in the heads before it.

    `box_view` is the second input of a `PredictionHead`.
    """

    head: Head
    view: TensorView
    shape: Shape
    first_candidate: int
    box_view: TensorView | None = None


class Decoder(NamedTuple):
    """A generator with the parameters of `build_decoders`, for up to `max_head_count` heads."""

    build: Callable[[Capabilities, Sequence[HeadInput], Shape, CandidateLayout, Storage], Launch]
    max_head_count: int = 1


def build_decoders(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> list[Launch]:
    """Build the launches that append the candidates of all `heads` to `candidate_buffer`."""
    heads_by_decoder: dict[Decoder, list[HeadInput]] = {}
    for head_input in heads:
        heads_by_decoder.setdefault(select_decoder(head_input.head), []).append(head_input)
    launches = []
    for (build, max_head_count), inputs in heads_by_decoder.items():
        for start in range(0, len(inputs), max_head_count):
            launch_heads = inputs[start : start + max_head_count]
            launches.append(
                build(capabilities, launch_heads, input_shape, layout, candidate_buffer)
            )
    return launches


@singledispatch
def select_decoder(head: Head) -> Decoder:
    raise NotImplementedError(f"no decoder is registered for {type(head).__name__}")


@select_decoder.register
def _select_yolo_decoder(head: YoloHead) -> Decoder:
    return Decoder(build_anchored_decoder, MAX_ANCHORED_HEADS)


@select_decoder.register
def _select_region_decoder(head: RegionHead) -> Decoder:
    if head.tree is not None:
        return Decoder(_build_tree_decoder)
    return Decoder(build_anchored_decoder, MAX_ANCHORED_HEADS)


@select_decoder.register
def _select_gaussian_decoder(head: GaussianHead) -> Decoder:
    return Decoder(_build_gaussian_decoder)


@select_decoder.register
def _select_detection_decoder(head: DetectionHead) -> Decoder:
    return Decoder(_build_detection_decoder)


@select_decoder.register
def _select_prediction_decoder(head: PredictionHead) -> Decoder:
    return Decoder(_build_prediction_decoder)


def build_anchored_decoder(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> Launch:
    """Build one launch for several [yolo] or [region] heads."""
    anchors = np.concatenate(
        [_make_anchor_records(heads, i, input_shape) for i in range(len(heads))]
    )
    cell_counts = anchors["grid_width"] * anchors["grid_height"]
    anchors["first_item"] = cell_counts.cumsum() - cell_counts
    view = heads[0].view
    # Unused tensor arguments repeat the others.
    storages = [heads[index % len(heads)].view.storage for index in range(MAX_ANCHORED_HEADS)]
    return build_launch(
        "postprocess/decode_anchored.cl",
        "decode",
        capabilities,
        Grid.for_items(capabilities, view.batch * int(cell_counts.sum())),
        defines={
            **layout.get_defines(),
            "AnchorRecord": ANCHOR_RECORD_DTYPE,
            "ELEMENT_TYPE": get_element_type(half=view.half),
            "BATCH_SIZE": view.batch,
            "ANCHOR_COUNT": len(anchors),
            "FIRST_ITEMS": anchors["first_item"].tolist(),
        },
        arguments=[candidate_buffer, Storage.from_array(anchors.view(np.uint8)), *storages],
    )


def _make_anchor_records(
    heads: Sequence[HeadInput], head_index: int, input_shape: Shape
) -> NDArray[np.void]:
    head, view, shape, first_candidate, _ = heads[head_index]
    assert isinstance(head, YoloHead | RegionHead)
    sizes = head.compute_anchor_sizes(shape, input_shape)
    anchor_indices = np.arange(len(sizes))
    records = np.zeros(len(sizes), ANCHOR_RECORD_DTYPE)
    records["width"], records["height"] = np.transpose(sizes)
    records["head_index"] = head_index
    records["anchor_index"] = anchor_indices
    records["anchor_count"] = len(sizes)
    records["grid_width"], records["grid_height"] = view.width, view.height
    records["first_candidate"] = first_candidate
    records["offset"] = view.offset + anchor_indices * (_CHANNELS_BEFORE_CLASSES + head.class_count)
    records["pixel_stride"], records["batch_stride"] = view.pixel_stride, view.batch_stride
    if isinstance(head, YoloHead):
        records["scale_x_y"], records["new_coords"] = head.scale_x_y, head.new_coords
    else:
        records["scale_x_y"], records["softmax"], records["is_region"] = 1, head.softmax, True
    return records


def _build_gaussian_decoder(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> Launch:
    [(head, view, shape, _, _)] = heads
    assert isinstance(head, GaussianHead)
    sizes = np.array(head.compute_anchor_sizes(shape, input_shape), np.float32)
    return build_launch(
        "postprocess/decode_gaussian.cl",
        "decode_gaussian",
        capabilities,
        Grid.for_items(capabilities, view.batch * head.count_candidates(shape)),
        defines={
            **_get_head_defines(heads[0], layout, len(sizes)),
            "SCALE_X_Y": head.scale_x_y,
            "CENTER_OFFSET": head.center_offset,
        },
        arguments=[candidate_buffer, view, Storage.from_array(sizes)],
    )


def _build_tree_decoder(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> Launch:
    [(head, view, shape, _, _)] = heads
    assert isinstance(head, RegionHead) and head.tree
    sizes = np.array(head.compute_anchor_sizes(shape, input_shape), np.float32)
    parents = np.array(head.tree.parents, np.int32)
    return build_launch(
        "postprocess/decode_tree.cl",
        "decode_tree",
        capabilities,
        Grid.for_items(capabilities, view.batch * head.count_candidates(shape)),
        defines=_get_head_defines(heads[0], layout, len(sizes)),
        arguments=[candidate_buffer, view, Storage.from_array(sizes), Storage.from_array(parents)],
    )


def _build_detection_decoder(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> Launch:
    [(head, view, shape, _, _)] = heads
    assert isinstance(head, DetectionHead)
    return build_launch(
        "postprocess/decode_detection.cl",
        "decode_detection",
        capabilities,
        Grid.for_items(capabilities, view.batch * head.count_candidates(shape)),
        defines={
            **_get_head_defines(heads[0], layout, head.boxes_per_cell),
            "SIDE": head.grid_size,
            "SOFTMAX": head.softmax,
            "SQRT": head.sqrt,
        },
        arguments=[candidate_buffer, view],
    )


def _build_prediction_decoder(
    capabilities: Capabilities,
    heads: Sequence[HeadInput],
    input_shape: Shape,
    layout: CandidateLayout,
    candidate_buffer: Storage,
) -> Launch:
    [(head, view, shape, _, box_view)] = heads
    assert isinstance(head, PredictionHead)
    return build_launch(
        "postprocess/decode_predictions.cl",
        "decode_predictions",
        capabilities,
        Grid.for_items(capabilities, view.batch * head.count_candidates(shape)),
        defines={
            **_get_head_defines(heads[0], layout, len(head.first_score_channels)),
            "boxes": box_view,
            "FIRST_SCORE_CHANNELS": head.first_score_channels,
            "IS_CORNERS": head.box_format == "corners",
            "IS_GRID": head.box_format == "grid",
            "UNIT_X": head.box_unit[0],
            "UNIT_Y": head.box_unit[1],
            "HAS_OBJECTNESS": head.objectness != "absent",
            "MULTIPLIES_BY_OBJECTNESS": head.objectness == "factor",
        },
        arguments=[candidate_buffer, view, box_view],
    )


def _get_head_defines(
    head_input: HeadInput, layout: CandidateLayout, anchors_per_cell: int
) -> dict[str, Define]:
    """Return the defines of `decode_common.cl`."""
    return {
        **layout.get_defines(),
        "head": head_input.view,
        "ANCHORS_PER_CELL": anchors_per_cell,
        "FIRST_CANDIDATE": head_input.first_candidate,
    }
