import json

import numpy as np
import pytest
from support.media import decode_video

from darkcl.cli.main import main
from darkcl.demo.scene import RoadScene


@pytest.fixture(scope="module")
def scene():
    return RoadScene()


def test_ground_truth_boxes_follow_the_cars(scene):
    (image, first), (_, second), (road, no_cars) = (
        scene.render_frame(1.0),
        scene.render_frame(1.2),
        scene.render_frame(99),
    )
    assert len(first) >= 4
    assert not no_cars
    later = {car.track_id: car.xyxy for car in second}
    for car in first:
        left, top, right, bottom = map(round, car.xyxy)
        assert (image != road).any(axis=2)[top:bottom, left:right].mean() > 0.7
        assert np.abs(np.subtract(later.get(car.track_id, 0), car.xyxy)).max() > 0
    assert len(later.keys() & set(first.track_id)) >= 3


def test_built_in_model_detects_the_demo_cars(scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scene, "times", scene.times[::10])
    monkeypatch.setattr("darkcl.demo.scene.RoadScene", lambda: scene)
    assert main(["demo", "--json", "boxes.json"]) == 0
    messages = capsys.readouterr().err
    assert all(words in messages for words in ("drawn", "Device:", "FPS", "darkcl detect"))
    assert len(decode_video("darkcl-out/drawn-road.darkcl.mp4").images) == len(scene.times)
    records, hits = json.loads((tmp_path / "boxes.json").read_text()), []
    for record, (_, ground_truth) in zip(records, scene, strict=True):
        cars = [o["relative_coordinates"].values() for o in record["objects"] if o["name"] == "car"]
        boxes = np.array(list(map(list, cars))).reshape(-1, 4) * ((scene.width, scene.height) * 2)
        low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
        for box in ground_truth.xyxy:
            intersection = (
                (np.minimum(high, box[2:]) - np.maximum(low, box[:2])).clip(0).prod(axis=1)
            )
            union = boxes[:, 2:].prod(axis=1) + (box[2:] - box[:2]).prod() - intersection
            hits.append((intersection > 0.5 * union).any())
    assert np.mean(hits) > 0.7
