"""Distinguishing missing time from a variable frame rate."""

import math

from darkcl.media.frame import FrameRange
from darkcl.media.video.packet_decoder import DecodedFrame
from darkcl.media.video.timeline import Gap, GapList

_MIN_HOLE_INTERVALS = 0.5  # of missing time, beyond the previous frame's own interval
_MIN_PAUSE_INTERVALS = 5


class GapDetector:
    """Collects in `gaps` the time of `frame_range` for which there is no intact frame.

    A long step between frames is a gap only with evidence of damage, or if it exceeds
    `max_hold_seconds` and several typical intervals. Damage lasts until the next key frame.
    """

    def __init__(self, frame_range: FrameRange, max_hold_seconds: float = math.inf) -> None:
        self.gaps = GapList(frame_range.start, frame_range.end)
        self._max_hold_seconds = max_hold_seconds
        self._intact_end = 0.0  # of the last intact frame
        self._end = 0.0  # of the last frame
        self._is_damaged = False
        self._is_interrupted = False
        self.longest_hold: Gap = 0.0, 0.0  # of the pauses that are no gaps

    def add_frame(self, frame: DecodedFrame) -> None:
        missing_seconds = frame.time - self._end
        follows_loss = frame.may_follow_loss and (
            missing_seconds > _MIN_HOLE_INTERVALS * frame.interval
        )
        is_first = not self._end
        follows_hold = not is_first and missing_seconds > _MIN_PAUSE_INTERVALS * frame.interval
        follows_pause = follows_hold and missing_seconds > self._max_hold_seconds
        if is_first and not follows_loss:  # Decoding may begin anywhere in the file.
            self._intact_end = frame.time
        was_damaged = self._is_damaged
        self._is_damaged = frame.is_corrupt or (
            (was_damaged or follows_loss) and not frame.image.key_frame
        )
        self._end = frame.time + min(frame.duration, frame.interval)
        if self._is_damaged:
            self.gaps.add_gap(min(self._intact_end, frame.time), self._end)
            return
        if was_damaged or follows_loss or follows_pause or self._is_interrupted:
            self.gaps.add_gap(self._intact_end, frame.time)
        elif follows_hold and missing_seconds > self.longest_hold[1] - self.longest_hold[0]:
            self.longest_hold = self._intact_end, frame.time
        self._intact_end, self._is_interrupted = self._end, False

    def add_missing_tail(self, seconds: float) -> None:
        """Record that a file should go on for `seconds` after its last frame."""
        if seconds:
            self.gaps.add_gap(self._intact_end, self._end + seconds)

    def add_outage(self, time: float) -> None:
        """Record that a camera has been disconnected since its last frame, and is so at `time`."""
        self._is_interrupted = True
        self.gaps.add_gap(self._intact_end, time)
