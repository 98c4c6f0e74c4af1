"""Cars driving on the road, frame by frame, with their ground-truth boxes."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkcl.demo import car
from darkcl.demo.car import Array
from darkcl.demo.road import (
    EYE,
    HEIGHT,
    LANE_WIDTH,
    SUN,
    WIDTH,
    compute_rays,
    intersect_ground,
    project_points,
    render_road,
)
from darkcl.media.frame import Frame, VideoInfo
from darkcl.media.sources import Source
from darkcl.media.video.writer import VideoWriter
from darkcl.vision.boxes import compute_areas
from darkcl.vision.detections import Detections

_MIN_VISIBLE_Y, _MAX_VISIBLE_Y = 6.0, 85.0  # meters; a car is out of view beyond these
_SPRITE_DISTANCE, _SHADOW_MARGIN = 22.0, 0.9  # meters
_SPRITE_WIDTH = 420  # pixels
_POINT_STRIDE = 23  # The warp is fitted to a sample of the surface points.
_MAX_START_Y = 45  # meters; the road is filled up to here
_MIN_VISIBLE_FRACTION = 0.5
LANE_SPEEDS = {-1.5: -10.0, -0.5: -12.5, 0.5: 12.0, 1.5: 9.5}  # meters per second, by lane
_BODY_COLORS = (
    (0.8, 0.8, 0.8),
    (0.42, 0.02, 0.02),
    (0.03, 0.035, 0.04),
    (0.4, 0.42, 0.45),
    (0.02, 0.07, 0.26),
    (0.78, 0.77, 0.72),
    (0.11, 0.12, 0.13),
)


class _Car:
    """A car that is rendered once, as a sprite, and warped to its position in each frame."""

    def __init__(
        self,
        lane: float,
        start_y: float,
        style: car.BodyStyle,
        body_color: tuple[float, float, float],
    ) -> None:
        self._x, self._start_y, self._speed = lane * LANE_WIDTH, start_y, LANE_SPEEDS[lane]
        heading = np.array([[1], [np.sign(self._speed)], [1]], np.float32)
        position = np.array([[self._x], [_SPRITE_DISTANCE], [0]])
        max_x, max_y = car.HALF_WIDTH + _SHADOW_MARGIN, car.HALF_LENGTH + _SHADOW_MARGIN
        corners = product((-max_x, max_x), (-max_y, max_y), (0, car.HEIGHT))
        outline = project_points(np.array(list(corners)).T + position)
        low, high = outline.min(axis=1), outline.max(axis=1)
        step = (high[0] - low[0]) / _SPRITE_WIDTH
        columns, rows = np.arange(low[0], high[0], step), np.arange(low[1], high[1], step)
        rays = compute_rays(columns, rows)
        eye = (EYE - position[:, 0]) * heading[:, 0]
        hit, points, color = car.render_car(
            style, body_color, eye, rays * heading, SUN * heading[:, 0]
        )

        shadow_offset = np.abs(intersect_ground(rays) - position[:2] + 0.35 * SUN[:2, None])
        outside = (shadow_offset - [[car.HALF_WIDTH - 0.3], [car.HALF_LENGTH - 0.3]]).clip(0)
        rgba = np.zeros((len(hit), 4), np.uint8)
        rgba[:, 3] = 215 * ((0.62 - np.hypot(*outside)) / 0.4).clip(0, 1)  # the shadow
        rgba[hit] = 255 * np.c_[color.clip(0, 1) ** (1 / 2.2), np.ones(len(color))]
        self._sprite = Image.fromarray(rgba.reshape(len(rows), len(columns), 4)).convert("RGBa")
        self._points = (points * heading)[:, ::_POINT_STRIDE]
        row, column = divmod(hit.nonzero()[0][::_POINT_STRIDE], len(columns))
        self._sprite_points = np.array([column + 0.5, row + 0.5, np.ones(len(row))])

    def get_y(self, time: float) -> float:
        return self._start_y + self._speed * time

    def draw_sprite(self, image: Image.Image, time: float) -> Array:
        """Draw the car on `image`, and return its `xyxy` box."""
        projected = project_points(self._points + np.array([[self._x], [self.get_y(time)], [0]]))
        sprite_points = self._sprite_points
        # The least-squares affine map from the sprite to the image.
        warp = np.linalg.solve(sprite_points @ sprite_points.T, sprite_points @ projected.T).T
        width, height = self._sprite.size
        corners = warp @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        left, top = np.floor(corners.min(axis=1)).astype(int).tolist()
        right, bottom = np.ceil(corners.max(axis=1)).astype(int).tolist()
        oversampling = 2 if warp[0, 0] > 0.2 else 3  # per pixel and axis
        to_patch = np.vstack([(warp - [[0, 0, left], [0, 0, top]]) * oversampling, [0, 0, 1]])
        size = (right - left) * oversampling, (bottom - top) * oversampling
        inverse = np.linalg.inv(to_patch)[:2].ravel().tolist()
        patch = self._sprite.transform(size, Image.Transform.AFFINE, inverse).reduce(oversampling)
        image.paste(patch, (left, top), patch)
        body = warp @ sprite_points
        return np.concatenate([body.min(axis=1), body.max(axis=1)])


class RoadScene:
    """A fixed camera above a road. Cars on the left come towards it, and those on the right leave.

    Each `seed` gives other cars and gaps.
    """

    width, height = WIDTH, HEIGHT

    def __init__(self, seconds: float = 5.0, rate: int = 25, seed: int = 0) -> None:
        self.times = [index / rate for index in range(round(seconds * rate))]
        self._video_info = VideoInfo(frame_rate=Fraction(rate))
        rng = np.random.default_rng(seed)
        self._road = render_road(rng)
        self._cars: list[_Car] = []
        for lane, speed in LANE_SPEEDS.items():
            start_y = _MIN_VISIBLE_Y - max(speed * seconds, 0) + rng.uniform(4, 22)
            while start_y < _MAX_START_Y - min(speed * seconds, 0):
                style = (car.SEDAN, car.HATCHBACK, car.WAGON)[rng.integers(3)]
                body_color = _BODY_COLORS[(seed + len(self._cars)) % len(_BODY_COLORS)]
                self._cars.append(_Car(lane, start_y, style, body_color))
                start_y += rng.uniform(24, 38)

    def render_frame(self, time: float) -> tuple[NDArray[np.uint8], Detections]:
        """Return the RGB image, and the cars that are at least half visible, with `track_id`."""
        image, boxes, ids = self._road.copy(), [], []
        back_to_front = sorted(enumerate(self._cars, 1), key=lambda item: -item[1].get_y(time))
        for track_id, vehicle in back_to_front:
            if _MIN_VISIBLE_Y < vehicle.get_y(time) < _MAX_VISIBLE_Y:
                box = vehicle.draw_sprite(image, time)
                visible_box = box.clip(0, (WIDTH, HEIGHT) * 2)
                if compute_areas(visible_box) >= _MIN_VISIBLE_FRACTION * compute_areas(box):
                    boxes.append(visible_box)
                    ids.append(track_id)
        ground_truth = Detections(
            xyxy=np.array(boxes, np.float32).reshape(-1, 4),
            confidence=np.ones(len(ids), np.float32),
            class_id=np.zeros(len(ids), np.intp),
            names=["car"],
            track_id=np.array(ids, np.intp),
        )
        return np.asarray(image), ground_truth

    def __iter__(self) -> Iterator[tuple[NDArray[np.uint8], Detections]]:
        return map(self.render_frame, self.times)

    def write_video(self, path: Path) -> list[Detections]:
        """Write the video, and return each frame's ground truth."""
        source = Source(str(path), "video", None, path.stem)
        ground_truths, writer = [], None
        try:
            for index, (pixels, ground_truth) in enumerate(self):
                frame = Frame(pixels, source, index, self.times[index], video_info=self._video_info)
                writer = writer or VideoWriter(path, frame)
                writer.write_frame(frame)
                ground_truths.append(ground_truth)
        finally:
            if writer:
                writer.close()
        return ground_truths
