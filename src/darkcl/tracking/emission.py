"""Turning the decided frames of a window into one `TrackUpdate` each."""

from collections.abc import Iterator, Sequence

import numpy as np

from darkcl.tracking.table import Indices, Mask
from darkcl.tracking.tracks import OnlineUpdate, Tracks, TrackUpdate
from darkcl.tracking.window import Window

NO_TRACKS = Tracks.create_empty()


def create_updates(
    online_updates: Sequence[OnlineUpdate],
    previous: Tracks,
    tracks: Tracks,
    objects: Window,
    rows: Indices,
    due: slice,
    is_active: Mask,
) -> Iterator[TrackUpdate]:
    """Yield an update for each of `online_updates`, which are the frames `due` of `objects`.

    Args:
        previous: The active tracks of the frame before them.
        tracks: The ids, states, classes and confidences of the `rows` of `objects`. Its other
            columns are overwritten.
        is_active: The frames in which each track exists, with the shape (rows, due frames).
    """
    continued = np.isin(previous.id, tracks.id).nonzero()[0]
    continued_rows = tracks.find_rows(previous.id[continued])
    for name in "box", "last_hit_time", "last_hit_frame":
        getattr(tracks, name)[continued_rows] = getattr(previous, name)[continued]

    interpolated = objects.interpolate_boxes(rows)[:, :, due]
    boxes = np.where(np.isnan(interpolated), objects.boxes[:, rows, due], interpolated)
    is_visible = objects.is_visible[rows, due]
    new_rows = np.setdiff1d(np.arange(len(rows)), continued_rows, assume_unique=True)
    is_visible[new_rows, is_active[new_rows].argmax(axis=1)] = True  # A track starts with a box.
    columns = boxes.astype(np.float64), is_visible, ~np.isnan(interpolated[0]) & ~is_visible
    for update, is_present, *frame_columns in zip(
        online_updates, is_active.T, *(column.T.copy() for column in columns), strict=True
    ):
        tracks.predicted_box, tracks.is_visible, tracks.is_interpolated = frame_columns
        np.copyto(tracks.box, tracks.predicted_box, where=tracks.is_visible[:, None])
        tracks.last_hit_time[tracks.is_visible] = update.frame.time
        tracks.last_hit_frame[tracks.is_visible] = update.frame.source_index
        active = tracks.select_rows(is_present.nonzero()[0])
        yield TrackUpdate(
            update.frame, active, *_find_changes(previous, active), update.class_names
        )
        previous = active


def _find_changes(previous: Tracks, active: Tracks) -> tuple[Tracks, Tracks]:
    """Return the started and the ended tracks."""
    started = ended = NO_TRACKS
    continued_count = active.id.searchsorted(previous.id[-1] if previous else 0, "right")
    if continued_count < len(active):
        started = active.select_rows(np.arange(continued_count, len(active)))
    if continued_count < len(previous):
        is_ended = np.ones(len(previous), np.bool_)
        is_ended[previous.find_rows(active.id[:continued_count])] = False
        ended = previous.select_rows(is_ended.nonzero()[0])
    return started, ended
