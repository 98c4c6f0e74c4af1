import pytest
from support.scenes import SIZE, Vehicle, drive_down, simulate_detections

from darkcl.tracking.monitor import MotionMonitor


def list_eventful_times(vehicle):
    monitor = MotionMonitor(0.25)
    key_frames = simulate_detections([vehicle], fps=8, miss_rate=0)
    return [time for boxes, time in key_frames if monitor.check_key_frame(boxes, time, SIZE)]


def test_steady_vehicle_needs_only_key_frames():
    assert list_eventful_times(drive_down(300)) == []


def test_fast_vehicle_needs_every_frame_until_after_it_has_left():
    times = list_eventful_times(drive_down(300, 1, seconds=0.8))
    assert times == [index / 8 for index in range(9, 19)]


def test_occlusion_of_a_moving_vehicle_needs_every_frame():
    assert list_eventful_times(drive_down(300, occluded=(2, 2.3))) == [2, 2.125, 2.25, 2.375]


def test_sudden_appearance_needs_every_frame():
    vehicle = Vehicle([(1, 300, 300), (4, 300, 780)])
    assert list_eventful_times(vehicle) == pytest.approx([1, 1.125, 1.25, 1.375])


def test_flicker_of_a_parked_vehicle_needs_only_key_frames():
    vehicle = Vehicle([(0, 300, 300), (4, 300, 300)], occluded=(2, 2.3))
    assert max(list_eventful_times(vehicle)) < 0.5
