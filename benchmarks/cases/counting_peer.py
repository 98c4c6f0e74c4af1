"""Whole counting processes, compared with Ultralytics, ByteTrack and supervision's `LineZone`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cases.case import Call, Case, Reference, make_subprocess_call
from cases.inputs import SIZE_720P, Inputs, Video

MIN_SPEEDUP, MIN_SKIPPING_SPEEDUP = 2.5, 6.0

_PEER_SCRIPT_PATH = Path(__file__).resolve().parents[1] / "peers" / "ultralytics_count.py"


def make_count_call(inputs: Inputs, videos: Sequence[Video], *options: object) -> Call:
    """Return a `darkcl count` process with the ONNX model. `videos` have one size."""
    options = "--line", videos[0].line, "--no-draw", "--model", inputs.onnx_path, *options
    return make_subprocess_call("darkcl", "count", *(video.path for video in videos), *options)


def make_peer_call(inputs: Inputs, videos: Sequence[Video], model_path: Path, device: str) -> Call:
    arguments = model_path, device, videos[0].line, *(video.path for video in videos)
    return make_subprocess_call(inputs.peer_python, _PEER_SCRIPT_PATH, "count", *arguments)


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    if not inputs.onnx_path:
        return
    video, short_video = inputs.get_video(SIZE_720P, 500), inputs.get_video(SIZE_720P, 25)
    model_directory = inputs.directory / f"{inputs.onnx_path.stem}_openvino_model"
    warm_up_calls = [
        make_subprocess_call(
            inputs.peer_python, _PEER_SCRIPT_PATH, "export", inputs.onnx_path, model_directory
        ),
        make_peer_call(inputs, [short_video], model_directory, "cpu"),
        make_count_call(inputs, [short_video], "--device", "cpu"),
    ]
    peer = Reference.from_call(
        "Ultralytics with OpenVINO",
        make_peer_call(inputs, [video], model_directory, "cpu"),
        is_slow=True,
    )
    for interface, options, min_speedup in (
        ("`count --no-draw --stride 1`", ("--stride", 1), MIN_SPEEDUP),
        ("`count --no-draw`, skipping frames", (), MIN_SKIPPING_SPEEDUP),
    ):
        yield Case(
            workload=f"`{inputs.onnx_path.name}` on the CPU, {video.frame_count} frames, process",
            interface=interface,
            call=make_count_call(inputs, [video], "--device", "cpu", *options),
            reference=peer,
            min_speedup=min_speedup,
            item_count=video.frame_count,
            warm_up_calls=warm_up_calls,
        )
