"""What the commands that run a job print: progress, each frame's results, and the summary."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from darkcl.cli.options import print_device
from darkcl.console import (
    format_count,
    make_compile_progress_callback,
    open_progress_bar,
    print_message,
    print_result,
)
from darkcl.media.frame import Frame
from darkcl.media.multiplexer import partition_sources
from darkcl.media.sources import Source
from darkcl.model.model import Model
from darkcl.pipeline.plan import JobPlan
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.status import JobCallbacks, JobResult, SourceResult
from darkcl.utils.timing import Stage

_MAX_LISTED_PATHS = 4


class ModelCallbacks(JobCallbacks):
    """Prints the model's device, and the progress of compiling."""

    def __init__(self) -> None:
        self._report_compile_progress = make_compile_progress_callback()

    def on_model_loaded(self, model: Model) -> None:
        print_device(model)

    def on_compile_progress(self, done_count: int, total_count: int) -> None:
        self._report_compile_progress(done_count, total_count)


class ProgressCallbacks(ModelCallbacks):
    """Also shows a bar: of frames for one video or for cameras, and otherwise of files."""

    _bar: "tqdm[Any]"

    def open_progress_bar(self, sources: Sequence[Source]) -> None:
        source_types = {source.source_type for source in sources}
        is_single_video = len(sources) == 1 and source_types == {"video"}
        self._counts_frames = is_single_video or source_types == {"live"}
        files, live_sources = partition_sources(sources)
        self._source_indices = {source: index for index, source in enumerate(files)}
        self._source_indices |= dict.fromkeys(live_sources, 0)
        self._begun_count = 0
        self._interleaved_sources: set[Source] = set()  # those that have not ended
        if self._counts_frames:
            self._bar = open_progress_bar(None, "frame")
        else:
            self._bar = open_progress_bar(len(sources), "file")

    def close(self) -> None:
        self._bar.close()

    def on_frame(self, frame: Frame) -> None:
        bar = self._bar
        if self._counts_frames:
            bar.total = frame.video_info.frame_count
            bar.update(1 + frame.skipped_count)
            return
        if frame.is_last:
            self._interleaved_sources.discard(frame.source)
        elif frame.is_interleaved:
            self._interleaved_sources.add(frame.source)
        self._begun_count = max(self._begun_count, self._source_indices[frame.source] + 1)
        is_open = frame.time is not None and not frame.is_interleaved
        done_count = self._begun_count - len(self._interleaved_sources) - is_open
        if frame.time is None:
            bar.set_postfix_str("", refresh=False)
        else:
            bar.set_postfix_str(f"frame {frame.index + 1}", refresh=False)
        bar.update(done_count - bar.n)

    def on_tile_progress(self, done_count: int, total_count: int) -> None:
        self._bar.set_postfix_str(f"tile {done_count} of {total_count}", refresh=False)
        self._bar.update(0)


class GridCallbacks(JobCallbacks):
    """Prints the path and size of each saved grid image."""

    def __init__(self) -> None:
        self._sizes: dict[Source, str] = {}

    def on_frame(self, frame: Frame) -> None:
        self._sizes[frame.source] = f"{frame.width}x{frame.height}"

    def on_source_finished(self, source_result: SourceResult) -> None:
        assert source_result.paths
        print_message(
            f"Saved {source_result.paths.annotated_path} ({self._sizes[source_result.source]})"
        )


class ImageSummaryPrinter(Sink):
    """Prints the number of boxes by class for each image, and nothing for video."""

    def write_frame(self, result: FrameResult) -> None:
        if result.frame.time is None:
            class_counts = Counter(result.detections.labels).most_common()
            summary = ", ".join(f"{count} {name}" for name, count in class_counts)
            print_result(f"{result.frame.source.name}: {summary or 'nothing'}")


class PredictionPrinter(Sink):
    """Prints the best classes of each frame."""

    def write_frame(self, result: FrameResult) -> None:
        frame = result.frame
        time = "" if frame.time is None else f" at {frame.time:.2f} s"
        classes = ", ".join(
            f"{name} {confidence:.1%}" for _, name, confidence in result.predictions
        )
        print_result(f"{frame.source.name}{time}: {classes}")


def print_summary(plan: JobPlan, result: JobResult) -> None:
    """Print what was skipped, the speed, and where the outputs are."""
    if skipped_count := sum(source_result.is_skipped for source_result in result.source_results):
        print_message(
            f"Skipped {skipped_count} of {plan.source_count} files, which were finished already."
        )
    if result.frame_count > sum(each.is_recounted for each in result.source_results):
        assert plan.model
        _print_statistics(result, plan.model.session.peak_memory_bytes)
        _print_codecs(result.source_results)
    if result.saved_paths:
        print_message(f"Saved {_format_paths(result.saved_paths)}")


def _print_statistics(result: JobResult, memory_bytes: int) -> None:
    frame_count, seconds = result.frame_count, result.total_seconds
    print_message(
        f"{format_count(frame_count, 'frame')} in {seconds:.2f} s, "
        f"{frame_count / seconds:.1f} FPS; peak device memory {memory_bytes / 2**20:.0f} MiB"
    )
    stage_times = (
        f"{stage} {1000 * result.stage_seconds[stage] / frame_count:.2f}"
        for stage in Stage
        if stage in result.stage_seconds
    )
    print_message(f"Time per frame (ms): {', '.join(stage_times)}")


def _print_codecs(source_results: Sequence[SourceResult]) -> None:
    decoder_names = {name for each in source_results for name in each.decoder_names}
    encoder_names = {each.encoder_name for each in source_results if each.encoder_name}
    if decoder_names:
        encoders = f"; encoder: {', '.join(sorted(encoder_names))}" if encoder_names else ""
        print_message(f"Video decoder: {', '.join(sorted(decoder_names))}{encoders}")


def _format_paths(paths: Sequence[Path]) -> str:
    if len(paths) <= _MAX_LISTED_PATHS:
        return ", ".join(map(str, paths))
    file_counts = Counter(path.parent for path in paths)
    entries = [f"{format_count(count, 'file')} in {path}" for path, count in file_counts.items()]
    if len(entries) > _MAX_LISTED_PATHS:
        entries[_MAX_LISTED_PATHS:] = ["..."]
    return ", ".join(entries)
