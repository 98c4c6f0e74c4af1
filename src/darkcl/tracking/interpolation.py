"""Restoring the tracks of skipped frames, so that events keep the resolution of the source."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from darkcl.tracking.emission import NO_TRACKS
from darkcl.tracking.tracks import TrackUpdate


def interpolate_updates(previous: TrackUpdate, update: TrackUpdate) -> Iterator[TrackUpdate]:
    """Yield an update for each frame that was skipped between `previous` and `update`.

    They have the tracks of `previous`. One that is visible at both ends is visible between them.
    """
    tracks, continued = previous.active, slice(update.first_started_index)
    rows = tracks.find_rows(update.active.id[continued])
    displacement, is_visible = np.zeros((len(tracks), 4)), np.zeros(len(tracks), np.bool_)
    displacement[rows] = update.active.predicted_box[continued] - tracks.predicted_box[rows]
    is_visible[rows] = update.active.is_visible[continued] & tracks.is_visible[rows]

    step_count = update.frame.skipped_count + 1
    for step in range(1, step_count):
        fraction = step / step_count
        frame = previous.frame._replace(
            time=previous.frame.time + fraction * (update.frame.time - previous.frame.time),
            source_index=previous.frame.source_index + step,
        )
        # A recount must see the same boxes, and it reads them as float32.
        boxes = (tracks.predicted_box + fraction * displacement).astype(np.float32).astype(float)
        active = replace(
            tracks,
            predicted_box=boxes,
            box=np.where(is_visible[:, None], boxes, tracks.box),
            is_visible=is_visible,
            last_hit_time=np.where(is_visible, frame.time, tracks.last_hit_time),
            last_hit_frame=np.where(is_visible, frame.source_index, tracks.last_hit_frame),
        )
        yield TrackUpdate(frame, active, NO_TRACKS, NO_TRACKS, previous.class_names)
