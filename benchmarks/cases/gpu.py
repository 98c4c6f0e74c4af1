"""Long videos on a GPU, compared with decoding them on all cores, and with Ultralytics."""

from collections.abc import Iterator
from functools import partial

from host_limit import decode_files, repeat_clip

from cases.case import Case, Reference, make_in_process_call
from cases.counting_peer import make_count_call, make_peer_call
from cases.inputs import SIZE_1080P, Inputs, Video

MIN_DECODING_SPEEDUP, MIN_PEER_SPEEDUP = 0.9, 10.0
FILE_COUNT = 32


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    if inputs.built_in_model.session.is_on_cpu:
        return
    video = inputs.get_video(SIZE_1080P, 250)
    for name, videos in (
        ("one 1080p file", [_repeat_video(video, "-long", FILE_COUNT)]),
        (
            f"{FILE_COUNT} 1080p files",
            [_repeat_video(video, f"-{n}", 1) for n in range(FILE_COUNT)],
        ),
    ):
        paths = [each.path for each in videos]
        frame_count = sum(each.frame_count for each in videos)
        workload = f"GPU, {name}, {frame_count:,} frames"
        make_case = partial(Case, workload=workload, item_count=frame_count)
        ffmpeg = Reference.from_call("FFmpeg's decoding", partial(decode_files, paths))
        for command, options in (
            ("detect --no-draw", ()),
            ("count --no-draw --stride 1", ("--line", video.line)),
        ):
            make_call = partial(make_in_process_call, "darkcl", *command.split(), *options)
            yield make_case(
                interface=f"`{command}`",
                call=make_call(*paths),
                reference=ffmpeg,
                min_speedup=MIN_DECODING_SPEEDUP,
                warm_up_calls=[make_call(video.path)],
            )
        if inputs.onnx_path:
            model_path = inputs.peer_gpu_model_path or inputs.onnx_path
            yield make_case(
                interface="`count --no-draw --stride 1`, process",
                call=make_count_call(inputs, videos, "--stride", 1),
                reference=Reference.from_call(
                    "Ultralytics", make_peer_call(inputs, videos, model_path, "0"), is_slow=True
                ),
                min_speedup=MIN_PEER_SPEEDUP,
                warm_up_calls=[
                    make_count_call(inputs, [video]),
                    make_peer_call(inputs, [video], model_path, "0"),
                ],
            )


def _repeat_video(video: Video, suffix: str, repeat_count: int) -> Video:
    path = repeat_clip(video.path, video.path.with_stem(video.path.stem + suffix), repeat_count)
    return Video(path, video.frame_count * repeat_count, video.size)
