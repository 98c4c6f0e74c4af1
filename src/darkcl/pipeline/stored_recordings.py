"""Identifying a source in the study database, and reading it from there without inference."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from darkcl.analytics.layout import Layout
from darkcl.errors import DamagedVideoError, DarkclError, FormatError
from darkcl.media.frame import Frame
from darkcl.media.multiplexer import read_first_frame, read_frames
from darkcl.media.sources import Source
from darkcl.model.detector import DetectOptions, resolve_class_ids
from darkcl.outputs.group import identify_path
from darkcl.pipeline.resume import get_file_fingerprint, get_model_fingerprint
from darkcl.pipeline.sinks.base import FrameResult
from darkcl.pipeline.tasks.base import ReadContext
from darkcl.study.database import DATABASE_NAME, StudyDatabase
from darkcl.study.recording import DetectionReader, Recording, RecordingStatus
from darkcl.study.serialization import serialize_layout
from darkcl.utils.timing import Stage
from darkcl.utils.urls import redact_url
from darkcl.version import __version__

log = logging.getLogger("darkcl")


def get_camera_key(source: Source, layout: Layout, context: ReadContext, *, is_named: bool) -> str:
    """Return the key under which the database keeps the recordings of `source`."""
    if source.path:
        directory = context.study_directory
        return (directory and identify_path(source.path, directory)) or source.name
    if is_named or redact_url(source.address).is_complete:
        return source.name
    # Nothing derived from a secret is stored, so the layout tells such cameras apart.
    return f"{source.name} {_compute_digest(serialize_layout(layout))}"


def get_detection_key(source: Source, options: DetectOptions, context: ReadContext) -> str | None:
    """Return a digest of what determines the boxes of `source`, or None if it can change."""
    model, fingerprints = context.model, list(map(get_file_fingerprint, source.paths))
    if not (model and fingerprints and all(fingerprints)):
        return None
    if options.classes is not None:
        options = replace(options, classes=resolve_class_ids(options.classes, model.names))
    return _compute_digest(
        __version__,
        fingerprints,
        [part.start for part in source.parts],
        source.fps,
        context.frame_range,
        list(map(get_model_fingerprint, model.input_paths)),
        (list(model.names), model.size, model.precision),
        options,
    )


def get_tracking_key(layout: Layout, context: ReadContext) -> str:
    """Return a digest of what else determines the tracks."""
    options, regions = context.detect_options, layout.ignored_regions
    return _compute_digest(options.threshold, options.classes, [each.points for each in regions])


def open_database(context: ReadContext, *, create: bool) -> StudyDatabase | None:
    """Open the job's database. Without `create`, return None if there is none yet."""
    path = context.study_directory and context.study_directory / DATABASE_NAME
    if not create and not (path and os.path.isfile(path) and path.stat().st_size):  # noqa: PTH113
        return None
    return StudyDatabase(path, create=True)


def find_recording(database: StudyDatabase, camera: str, detection_key: str) -> Recording | None:
    """Return the finished recording that has the boxes which the detector would give."""
    for recording in reversed(Recording.read_all(database, camera)):
        is_finished = recording.status > RecordingStatus.PARTIAL
        if is_finished and recording.settings.detection_key == detection_key:
            return recording
    return None


def read_stored_results(
    source: Source,
    recording: Recording,
    layout: Layout,
    context: ReadContext,
    *,
    has_skipped_frames: bool = False,
) -> Iterator[FrameResult]:
    """Yield the stored frames with their boxes or, if the tracks suffice, only the first."""
    reader = DetectionReader(recording)

    def make_result(frame: Frame) -> FrameResult:
        if (detections := reader.find_detections(frame.time or 0)) is None:
            raise FormatError(
                f"{recording.database.path} lacks the frame of {source.name} at {frame.time} s; "
                "count it again with another --out"
            )
        return FrameResult(frame, detections)

    def make_results(frames: Iterator[Frame]) -> Iterator[FrameResult]:
        skipped_count = 0
        for frame in frames:
            if has_skipped_frames and reader.find_detections(frame.time or 0) is None:
                skipped_count += 1
            else:
                yield make_result(replace(frame, skipped_count=skipped_count))
                skipped_count = 0

    # At a low frame rate, reliability depends on the shapes, and is judged frame by frame.
    if (
        context.needs_every_frame
        or recording.frame.may_alias
        or recording.settings.tracking_key != get_tracking_key(layout, context)
    ):
        log.info("%s: using the stored detections, with no inference.", source.name)
        frames = read_frames(
            [source], context.frame_range, context.on_error, cancellation=context.cancellation
        )
        with closing(frames):
            yield from make_results(context.timer.time_iteration(Stage.DECODING, frames))
        return
    log.info("%s: counting the stored tracks, with no inference.", source.name)
    try:
        frame = read_first_frame(source, context.frame_range, context.cancellation)
    except DarkclError as error:
        context.on_error(source, error)
        return
    yield replace(make_result(frame), stored_recording=recording)
    if recording.status is RecordingStatus.DAMAGED:
        message = f"{source.name} is damaged or cut off; its results list the gaps"
        context.on_error(source, DamagedVideoError(message))


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
