"""Jobs on directories and videos, compared with their floor: decoding plus the forward pass."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import darkcl
from cases.case import Call, Case, make_in_process_call
from cases.inputs import SIZE_4K, SIZE_720P, SIZE_1080P, SIZE_1440P, Inputs, Video, warm_up_model
from cases.lower_bounds import decode_images, decode_video, make_floor
from darkcl.vision.tiling import compute_tiles

MAX_RATIO, MAX_CROWD_RATIO = 1.1, 1.3
CROWD_THRESHOLD = 0.005
SMALL_IMAGE_COUNT, SMALL_FRAME_COUNT = 8, 25

_make_darkcl_call = partial(make_in_process_call, "darkcl")
_make_darknet_call = partial(make_in_process_call, "darknet")


@dataclass
class _Workload:
    """`decode` takes the keyword `encode`. Each item costs `tile_count` forward passes."""

    name: str
    model: darkcl.Model
    decode: Callable[..., None]
    item_count: int
    max_ratio: float | None = None
    tile_count: int = 1
    warm_up_calls: tuple[Call, ...] = ()

    def generate_cases(
        self, calls: Mapping[str, Call], *, is_drawn: bool = False
    ) -> Iterator[Case]:
        """Yield a case for each of `calls`, whose keys are their interfaces."""
        image_count = self.item_count * self.tile_count
        floor = make_floor(self.decode, self.model, image_count, encode=is_drawn)
        for interface, call in calls.items():
            yield Case(
                workload=self.name,
                interface=interface,
                call=call,
                reference=floor,
                max_ratio=self.max_ratio,
                item_count=self.item_count,
                warm_up_calls=self.warm_up_calls,
            )


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    short_video = inputs.get_video(SIZE_720P, SMALL_FRAME_COUNT)
    warm_up_calls = (
        _make_darkcl_call("count", short_video.path, "--line", short_video.line),
        _make_darkcl_call("detect", short_video.path, inputs.single_image_path),
    )

    def make_workload(name: str, video: Video, max_ratio: float | None = None) -> _Workload:
        decode, model = partial(decode_video, video.path), inputs.built_in_model
        name = f"{name}, {video.frame_count} frames"
        return _Workload(name, model, decode, video.frame_count, max_ratio, 1, warm_up_calls)

    for name, size, frame_count in (
        ("720p", SIZE_720P, 250),
        ("1080p", SIZE_1080P, 250),
        ("4K", SIZE_4K, 100),
    ):
        video = inputs.get_video(size, frame_count)
        workload = make_workload(name, video, MAX_RATIO)
        if size == SIZE_1080P:
            yield from workload.generate_cases(_list_other_video_calls(inputs, video))
        yield from _generate_video_cases(workload, video)
    yield from _generate_video_cases(make_workload("720p", short_video), short_video)

    video = inputs.get_dense_scene_video(200)
    workload = make_workload(f"A crowd at threshold {CROWD_THRESHOLD}", video, MAX_CROWD_RATIO)
    yield from _generate_crowd_cases(inputs, workload, video)
    yield from _generate_image_cases(inputs, warm_up_calls)

    for input_size, frame_count in ((352, 288), 250), ((1024, 576), 100):
        video = inputs.get_video(SIZE_720P, frame_count)
        workload = make_workload("720p with the network at {}x{}".format(*input_size), video)
        model = workload.model = darkcl.load(size=input_size)
        workload.warm_up_calls = (_make_stream_call(model, short_video.path),)
        yield from workload.generate_cases({"`Model.stream`": _make_stream_call(model, video.path)})

    video = inputs.get_video(SIZE_1440P, 4)
    yield from _generate_tiling_cases(make_workload("1440p in tiles", video), video)
    yield from _generate_classifier_cases(inputs)


def _make_stream_call(model: darkcl.Model, source: Path, **options: object) -> Call:
    return lambda: deque(model.stream(source, **options), maxlen=0)


def _make_demo_call(inputs: Inputs, video: Video, *options: object) -> Call:
    arguments = "detector", "demo", *inputs.built_in_files, video.path, "-dont_show"
    return _make_darknet_call(*arguments, *options)


def _generate_video_cases(workload: _Workload, video: Video) -> Iterator[Case]:
    detect_arguments = "detect", video.path
    count_arguments = "count", video.path, "--line", video.line, "--stride", 1
    undrawn_calls = {
        "`detect --no-draw`": _make_darkcl_call(*detect_arguments, "--no-draw"),
        "`count --no-draw --stride 1`": _make_darkcl_call(*count_arguments, "--no-draw"),
    }
    yield from workload.generate_cases(undrawn_calls)
    drawn_calls = {
        "`detect`": _make_darkcl_call(*detect_arguments),
        "`count`": _make_darkcl_call(*count_arguments),
    }
    yield from workload.generate_cases(drawn_calls, is_drawn=True)


def _list_other_video_calls(inputs: Inputs, video: Video) -> dict[str, Call]:
    model = inputs.built_in_model
    count = partial(darkcl.count, video.path, [video.line], model=model)
    return {
        "`Model.stream`": _make_stream_call(model, video.path),
        "`darknet detector demo`": _make_demo_call(inputs, video),
        "`darkcl.count(stride=1)`": partial(count, stride=1),
        "`darkcl.count`, skipping frames": count,
    }


def _generate_crowd_cases(inputs: Inputs, workload: _Workload, video: Video) -> Iterator[Case]:
    arguments = "detect", video.path, "--threshold", CROWD_THRESHOLD
    undrawn_calls = {
        "`Model.stream`": _make_stream_call(workload.model, video.path, threshold=CROWD_THRESHOLD),
        "`darknet detector demo`": _make_demo_call(inputs, video, "-thresh", CROWD_THRESHOLD),
        "`detect --no-draw`": _make_darkcl_call(*arguments, "--no-draw"),
    }
    yield from workload.generate_cases(undrawn_calls)
    yield from workload.generate_cases({"`detect`": _make_darkcl_call(*arguments)}, is_drawn=True)


def _generate_image_cases(inputs: Inputs, warm_up_calls: tuple[Call, ...]) -> Iterator[Case]:
    model, all_paths = inputs.built_in_model, inputs.image_paths
    test_arguments = "detector", "test", *inputs.built_in_files, "-dont_show", "-out", "result.json"
    for sources, paths, max_ratio in (
        ([all_paths[0].parent], all_paths, MAX_RATIO),
        (all_paths[:SMALL_IMAGE_COUNT], all_paths[:SMALL_IMAGE_COUNT], None),
    ):
        name, decode = f"{len(paths)} mixed images", partial(decode_images, paths)
        workload = _Workload(name, model, decode, len(paths), max_ratio, 1, warm_up_calls)
        path_list = "\n".join(map(str, paths))
        undrawn_calls = {
            "`Model.detect`": partial(model.detect, paths),
            "`darknet detector test`": _make_darknet_call(*test_arguments, stdin=path_list),
            "`detect --no-draw`": _make_darkcl_call("detect", *sources, "--no-draw"),
        }
        yield from workload.generate_cases(undrawn_calls)
        drawn_call = _make_darkcl_call("detect", *sources)
        yield from workload.generate_cases({"`detect`": drawn_call}, is_drawn=True)


def _generate_tiling_cases(workload: _Workload, video: Video) -> Iterator[Case]:
    workload.tile_count = len(compute_tiles(*video.size, workload.model.size))
    calls = {
        "`Model.stream`": _make_stream_call(workload.model, video.path, tile=True),
        "`detect --no-draw`": _make_darkcl_call("detect", video.path, "--tile", "--no-draw"),
    }
    yield from workload.generate_cases(calls)


def _generate_classifier_cases(inputs: Inputs) -> Iterator[Case]:
    files, paths = inputs.classifier_files, inputs.image_paths
    model = warm_up_model(darkcl.load(files.cfg))
    predict_arguments = "classifier", "predict", *files
    workload = _Workload(
        f"Classifying {len(paths)} mixed images",
        model,
        partial(decode_images, paths),
        len(paths),
        warm_up_calls=(_make_darknet_call(*predict_arguments, paths[0]),),
    )
    calls = {
        "`Model.classify`": partial(model.classify, paths),
        "`classify`": _make_darkcl_call("classify", *paths, "--model", files.cfg),
        "`darknet classifier predict`": _make_darknet_call(*predict_arguments, *paths),
    }
    yield from workload.generate_cases(calls)
