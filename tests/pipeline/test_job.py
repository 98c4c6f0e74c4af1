"""`Job` as a library: sinks, callbacks, cancellation and errors."""

import errno
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.cameras import Camera, wait_until
from support.media import decode_video, write_video
from support.networks import simulate_gpu
from support.recordings import encode_video, overwrite_bytes, render_frames
from support.scenes import render_squares

import darkcl
from darkcl.errors import DarkclError, UsageError
from darkcl.inference.session import InferenceSession
from darkcl.media.sources import find_sources
from darkcl.model.detector import DetectOptions
from darkcl.model.model import Model
from darkcl.outputs.manifest import Status
from darkcl.pipeline.config import JobConfig, OutputConfig, ResumeConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.sinks.base import Sink
from darkcl.pipeline.status import JobCallbacks, JobState
from darkcl.pipeline.tasks.counting import CountingConfig, CountingTask
from darkcl.pipeline.tasks.detection import DetectionTask
from darkcl.utils.files import report_write_errors

FRAME_COUNT = 20
LINE = "0,64,128,64"


class RecordingSink(Sink):
    """Records its calls, and calls `on_frame` with each result."""

    def __init__(self, on_frame=lambda result: None):
        self.on_frame, self.results, self.statuses = on_frame, [], {}

    def write_frame(self, result):
        self.on_frame(result)
        self.results.append(result)

    def finish_source(self, source_result):
        self.statuses[source_result.source.name] = source_result.status


class RecordingCallbacks(JobCallbacks):
    def __init__(self):
        self.events = []

    def on_state_change(self, state):
        self.events.append(state)

    def on_source_finished(self, source_result):
        self.events.append(source_result.paths.annotated_path.as_posix())

    def on_source_error(self, source, error):
        self.events.append(f"error in {source.name}")


@pytest.fixture(scope="module")
def model(square_cfg):
    return darkcl.load(square_cfg)


@pytest.fixture(scope="module")
def gpu_model(model):
    """Return `model` on a device for which files are decoded concurrently."""
    definition, device = model.definition, simulate_gpu(model.device)
    return Model(InferenceSession(definition.graph, definition.weights, device, "fp32"), definition)


@pytest.fixture(autouse=True)
def videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in "a.mp4", "b.mp4":
        write_video(Path(name), [render_squares(index) for index in range(FRAME_COUNT)])


def make_config(model, *names, **settings):
    settings.setdefault("outputs", OutputConfig(path=Path("out")))
    return JobConfig(sources=find_sources(names or ["a.mp4", "b.mp4"]), model=model, **settings)


def read_json(path):
    return json.loads(Path(path).read_text())


def test_custom_sink_gets_every_frame_and_job_writes_and_prints_nothing(model, capfd):
    sink = RecordingSink()
    result = Job(make_config(model, outputs=None)).run([sink])
    assert [(each.frame.source.name, each.frame.index) for each in sink.results] == [
        (name, index) for name in ("a.mp4", "b.mp4") for index in range(FRAME_COUNT)
    ]
    assert sink.results[9].detections.labels == model.detect(sink.results[9].frame).labels != []
    assert sink.statuses == {"a.mp4": Status.COMPLETE, "b.mp4": Status.COMPLETE}
    assert (result.frame_count, result.is_cancelled) == (2 * FRAME_COUNT, False)
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "b.mp4"]
    assert capfd.readouterr() == ("", "")


def test_preview_sink_gets_annotated_frames_in_order(model):
    sink, preview_sink = RecordingSink(), RecordingSink()
    Job(make_config(model, "a.mp4", outputs=None)).run([sink], [preview_sink])
    assert [each.frame.index for each in preview_sink.results] == list(range(FRAME_COUNT))
    assert (preview_sink.results[9].frame.rgb != sink.results[9].frame.rgb).any()
    assert preview_sink.statuses == {"a.mp4": Status.COMPLETE}


def test_callbacks_and_status_follow_job(model):
    job = Job(make_config(model), callbacks := RecordingCallbacks())
    assert job.get_status().state is JobState.PENDING
    result = job.run()
    expected = [JobState.STARTING, JobState.RUNNING, "out/a.mp4", "out/b.mp4", JobState.FINISHED]
    assert callbacks.events == expected
    status = job.get_status()
    assert (status.frame_count, status.finished_source_count) == (2 * FRAME_COUNT, 2)
    assert sorted(result.saved_paths) == sorted(Path("out").glob("[!.]*"))
    with pytest.raises(UsageError, match="runs only once"):
        job.run()


def test_cancel_from_another_thread_saves_partial_result(model):
    job, is_paused, is_cancelled = Job(make_config(model)), threading.Event(), threading.Event()

    def pause_at_fifth_frame(result):
        if result.frame.index == 4:
            is_paused.set()
            is_cancelled.wait(60)

    sink = RecordingSink(pause_at_fifth_frame)
    with ThreadPoolExecutor() as executor:
        future = executor.submit(job.run, [sink])
        assert is_paused.wait(120)
        assert job.get_status().state is JobState.RUNNING
        job.cancel()
        is_cancelled.set()
        assert future.result().is_cancelled
    assert (job.get_status().state, sink.statuses) == (
        JobState.CANCELLED,
        {"a.mp4": Status.PARTIAL},
    )
    assert len(read_json("out/a.json")) == len(decode_video("out/a.mp4").images) == 5
    assert not Path("out/b.json").exists()


def test_cancel_ends_job_while_camera_is_disconnected(model, caplog):
    with ThreadPoolExecutor() as executor:
        with Camera(render_squares) as camera:
            job = Job(make_config(model, camera.url))
            future = executor.submit(job.run)
            wait_until(lambda: job.get_status().frame_count)
        wait_until(lambda: "trying again" in caplog.text)
        job.cancel()
        [source_result] = future.result(30).source_results
    with Camera(render_squares, port=camera.port):  # The reader stops at its next frame.
        wait_until(lambda: all(thread.name != "darkcl-live" for thread in threading.enumerate()))
    assert source_result.is_camera
    assert len(read_json(source_result.paths.get_sidecar_path(".json"))) > 0


def test_job_cancelled_before_run_reads_nothing(model):
    job = Job(make_config(model))
    job.cancel()
    result = job.run()
    assert (result.is_cancelled, result.frame_count) == (True, 0)


def test_finish_early_saves_complete_result(model):
    job = Job(make_config(model))
    sink = RecordingSink(lambda result: job.finish_early())
    assert not job.run([sink]).is_cancelled
    assert (len(read_json("out/a.json")), sink.statuses) == (1, {"a.mp4": Status.COMPLETE})


def test_unreadable_source_fails_alone(model):
    Path("a.mp4").write_text("not a video")
    result = Job(make_config(model), callbacks := RecordingCallbacks()).run()
    assert ["a.mp4" in str(error) for error in result.failures] == [True]
    assert {"error in a.mp4", "out/b.mp4", JobState.FINISHED} <= set(callbacks.events)


@pytest.mark.parametrize(
    ("error_number", "expected_statuses"),
    [
        (errno.EIO, {"a.mp4": Status.PARTIAL, "b.mp4": Status.COMPLETE}),
        (errno.ENOSPC, {"a.mp4": Status.PARTIAL}),
    ],
)
def test_write_error_ends_job_only_if_it_is_fatal(model, error_number, expected_statuses):
    def fail_on_first_video(result):
        if result.frame.source.name == "a.mp4" and result.frame.index == 3:
            with report_write_errors(Path("custom")):
                raise OSError(error_number, "failed")

    result = Job(make_config(model)).run([sink := RecordingSink(fail_on_first_video)])
    assert [str(error) for error in result.failures] == ["cannot write custom: failed"]
    assert (result.has_write_failure, sink.statuses) == (True, expected_statuses)


def test_other_exception_from_sink_ends_job_with_valid_files(model):
    job = Job(make_config(model, "a.mp4", outputs=OutputConfig(json_path=Path("all.json"))))
    with pytest.raises(ZeroDivisionError):
        job.run([RecordingSink(lambda result: 1 / (result.frame.index - 3))])
    assert job.get_status().state is JobState.FAILED
    assert (len(read_json("all.json")), len(decode_video("darkcl-out/a.mp4").images)) == (4, 3)
    assert not list(Path().rglob("*.part"))


def test_invalid_config_is_rejected_before_any_write(model):
    with pytest.raises(UsageError, match="resume needs a ModelConfig"):
        make_config(model, resume=ResumeConfig())
    with pytest.raises(DarkclError, match="is an input"):
        Job(make_config(model, outputs=OutputConfig(json_path=Path("b.mp4")))).run()
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "b.mp4"]


def test_counting_settings_and_resume_apply_per_source(square_cfg):
    def count_with_second_line(line):
        sources = find_sources(["a.mp4", "b.mp4"])
        config = JobConfig(
            sources=sources,
            model=ModelConfig(model=square_cfg),
            task=CountingTask(CountingConfig([LINE]), {sources[1]: CountingConfig([line])}),
            outputs=OutputConfig(save_annotated=False),
            resume=ResumeConfig(),
        )
        return [
            (each.counts.total, each.is_skipped) for each in Job(config).run().available_results
        ]

    assert count_with_second_line(darkcl.Line((0, 64), (32, 64))) == [(2, False), (1, False)]
    assert count_with_second_line(darkcl.Line((0, 64), (128, 64))) == [(2, True), (2, False)]


@pytest.fixture
def interrupt_at_tenth_frame(monkeypatch):
    update = darkcl.Counter.update

    def update_and_interrupt(counter, *arguments, **options):
        if counter.counts.frames == 9:
            signal.raise_signal(signal.SIGINT)
        return update(counter, *arguments, **options)

    monkeypatch.setattr(darkcl.Counter, "update", update_and_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_count_api_saves_file_and_raises_on_ctrl_c(model, interrupt_at_tenth_frame):
    with pytest.raises(KeyboardInterrupt):
        darkcl.count("a.mp4", [LINE], model=model, out="out")
    assert read_json("out/a.json")["sources"][0]["frames"] == 10


def test_count_api_returns_camera_counts_on_ctrl_c(model, interrupt_at_tenth_frame):
    with Camera(render_squares) as camera:
        assert darkcl.count(camera.url, [LINE], model=model).frames == 10


def test_cancel_takes_effect_between_tiles_of_one_frame(model):
    class CancellingCallbacks(JobCallbacks):
        def on_tile_progress(self, done_count, total_count):
            job.cancel()

    job = Job(make_config(model, detect_options=DetectOptions(tile=64)), CancellingCallbacks())
    result = job.run()
    assert (result.is_cancelled, result.frame_count) == (True, 0)


@pytest.mark.parametrize("task", [DetectionTask(track=True), CountingTask(CountingConfig([LINE]))])
def test_results_are_identical_for_any_decoder_count_and_batch_size(gpu_model, monkeypatch, task):
    encode_video("long.mp4", render_frames(), b_frames=2)
    overwrite_bytes(encode_video("damaged.ts", render_frames(3)), 0.6, bytes(4000))
    names, results = ["long.mp4", "a.mp4", "damaged.ts", "b.mp4"], []
    for decoder_count, batch_size in (1, 1), (5, 4):
        monkeypatch.setenv("DARKCL_DECODERS", str(decoder_count))
        monkeypatch.setattr(gpu_model.session, "default_batch_size", batch_size)
        directory = Path(f"out{decoder_count}")
        outputs = OutputConfig(path=directory, csv_path=directory / "all.csv", save_annotated=False)
        result = Job(make_config(gpu_model, *names, task=task, outputs=outputs)).run()
        assert [(each.source.name, each.status) for each in result.source_results] == [
            (name, Status.DAMAGED if name == "damaged.ts" else Status.COMPLETE) for name in names
        ]
        paths = [path for path in result.saved_paths if path.suffix in (".json", ".csv")]
        results.append({path.name: path.read_text() for path in paths})
    assert results[0]["all.csv"].count("long.mp4") >= 8
    assert results[0] == results[1]


def test_camera_runs_with_interleaved_files_which_finish_at_their_ends(gpu_model):
    encode_video("long.mp4", render_frames())
    source_types = []

    def cancel_after_files(result):
        source_types.append(result.frame.source.source_type)
        if len(sink.statuses) == 2:
            job.cancel()
        elif "live" not in source_types:
            time.sleep(0.25)  # The camera is connecting.

    with Camera(render_squares) as camera:
        outputs = OutputConfig(save_annotated=False)
        job = Job(make_config(gpu_model, camera.url, "long.mp4", "a.mp4", outputs=outputs))
        result = job.run([sink := RecordingSink(cancel_after_files)])
    assert "video" in source_types[source_types.index("live") :]
    assert [(each.source.path, each.status) for each in result.source_results] == [
        (Path("long.mp4"), Status.COMPLETE),
        (Path("a.mp4"), Status.COMPLETE),
        (None, Status.PARTIAL),
    ]


def test_summary_names_decoder_and_encoder(darkcl_main, capsys):
    assert darkcl_main("detect", "a.mp4") == 0
    assert "Video decoder: h264 (software); encoder: libx264" in capsys.readouterr().err
