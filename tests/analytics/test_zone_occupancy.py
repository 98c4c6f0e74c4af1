import pytest
from support.scenes import Vehicle, count_vehicles, drive_down

BAY = "bay=400,200,800,200,800,500,400,500"


def test_zones_give_dwell_and_occupancy():
    parking = Vehicle([(0, 500, 0), (2, 500, 400), (5, 500, 400), (7, 500, 800)], occluded=(3, 4))
    counts = count_vehicles([parking, drive_down(700, 1.5), drive_down(1000)], [], [BAY])
    assert [visit.dwell for visit in counts.visits] == pytest.approx([1.43, 4.5], abs=0.15)
    assert [occupancy for _, occupancy in counts.occupancy["bay"]] == [1, 2, 1, 0]
    assert counts.zone_totals()["bay"]["peak_occupancy"] == 2


def test_jitter_on_the_zone_border_is_one_visit():
    counts = count_vehicles([Vehicle([(0, 500, 0), (1, 500, 200), (8, 500, 200)])], [], [BAY])
    assert len(counts.visits) == 1


def test_notch_of_a_concave_zone_is_outside():
    zone = "100,100,900,100,900,600,700,600,700,200,300,200,300,600,100,600"
    counts = count_vehicles([Vehicle([(0, 0, 400), (6, 1280, 400)])], [], [zone])
    assert len(counts.visits) == 2
