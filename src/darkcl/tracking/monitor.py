"""Deciding, from the tracks of key frames, where the frames between them are needed too."""

import math

import numpy as np

from darkcl.tracking.affinity import compute_travel
from darkcl.tracking.tracker import Tracker
from darkcl.tracking.tracks import OnlineTracks, OnlineUpdate
from darkcl.vision.detections import Detections

# In box sizes between two key frames. A track is predictable if it has a clear box and a velocity.
_MAX_TRAVEL, _MAX_PREDICTABLE_TRAVEL = 0.5, 1.0
_MIN_MOVING_SPEED = 0.5  # box sizes per second
_EDGE_MARGIN = 0.1  # in box sizes
_CLEAR_SCORE_RATIO, _MAX_CLEAR_SCORE = 2.0, 0.5  # The ratio is to the threshold.
# For how long every frame is needed after an event. Neither is a multiple of a common key frame
# interval, so the rounding of a joined file's timestamps changes no decision.
_FAST_HOLD_SECONDS, _DISCONTINUITY_HOLD_SECONDS = 1.05, 0.45


class MotionMonitor:
    """Tracks the boxes that reach `threshold` in the key frames of one video.

    It depends on no line, zone or ignored region, so the same frames serve any later recount.
    """

    def __init__(self, threshold: float) -> None:
        self._tracker = Tracker(threshold)
        self._clear_score = min(_CLEAR_SCORE_RATIO * threshold, _MAX_CLEAR_SCORE)
        self._previous: OnlineTracks | None = None
        self._hold_end_time = -math.inf

    def check_key_frame(self, detections: Detections, time: float, size: tuple[int, int]) -> bool:
        """Track a key frame, and return whether the frames since the previous one are needed."""
        detections = detections[detections.confidence >= self._tracker.threshold]
        update = self._tracker.track_frame(detections, time, size)
        if self._previous is not None and self._has_fast_track(self._previous, update.active):
            self._hold_end_time = time + _FAST_HOLD_SECONDS
        elif self._has_discontinuity(update, size):
            self._hold_end_time = max(self._hold_end_time, time + _DISCONTINUITY_HOLD_SECONDS)
        self._previous = update.active
        return time < self._hold_end_time

    def _has_fast_track(self, previous: OnlineTracks, tracks: OnlineTracks) -> bool:
        is_clear, has_velocity = tracks.score >= self._clear_score, tracks.hit_count > 2
        is_checked = (is_clear | tracks.is_confirmed) & tracks.is_visible & (tracks.hit_count > 1)
        rows = is_checked.nonzero()[0]
        previous_rows = previous.find_rows(tracks.id[rows])
        travel = compute_travel(previous.box[previous_rows], tracks.box[rows])
        limits = np.where((is_clear & has_velocity)[rows], _MAX_PREDICTABLE_TRAVEL, _MAX_TRAVEL)
        return bool((previous.is_visible[previous_rows] & (travel > limits)).any())

    def _has_discontinuity(self, update: OnlineUpdate, size: tuple[int, int]) -> bool:
        """Return whether a clear box has appeared, or a moving one vanished, inside the frame.

        Its object is too fast to be matched, or is at an occluder, where every weak box matters.
        """
        frame, tracks = update.frame, update.active
        travel = compute_travel(tracks.box, tracks.predicted_box)
        is_event = (tracks.hit_count == 1) | (travel > _MIN_MOVING_SPEED * frame.step)
        is_event &= frame.time - tracks.last_hit_time <= frame.step
        boxes = tracks.box[is_event & (tracks.score >= self._clear_score)]
        clearances = np.minimum(boxes[:, :2], size - boxes[:, :2]) / boxes[:, 2:] - 0.5
        return bool((clearances > _EDGE_MARGIN).all(axis=1).any())
