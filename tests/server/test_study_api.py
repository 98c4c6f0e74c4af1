import csv
import io
import threading

import av
import numpy as np
import openpyxl
import pytest
from PIL import Image
from support.cameras import read_frame_index, render_frame_index, wait_until
from support.media import write_video
from support.serving import CAR, GATE, TRUCK

import darkcl
from darkcl.media.frame import Frame
from darkcl.model.detector import DetectOptions
from darkcl.pipeline.tasks.counting import CountingTask
from darkcl.study.site import read_site


@pytest.fixture
def counted(serve, clips):
    client = serve()
    camera = client.add_camera("=road", {"lines": [GATE]}, files=[str(clips / "road.mp4")])
    client.count_recording(camera)
    return client, camera


def correct_crossing(client, camera, action, crossing, **changes):
    keys = "time", "line", "direction", "name", "track_id"
    body = {key: crossing[key] for key in keys} | changes | {"action": action}
    return client.post(f"api/{camera}/corrections", json=body)


def read_shown_index(pixels):
    return read_frame_index(Frame(np.asarray(pixels), None))


def test_layout_is_recounted_without_the_video_and_saved_as_site_file(serve, clips, tmp_path):
    client = serve()
    camera = client.add_camera("road", files=[str(clips / "road.mp4")])
    assert client.get(f"api/{camera}/results").status_code == 409
    assert client.count_recording(camera)["count"]["fraction"] == 1
    assert len(client.call_api("GET", f"{camera}/trajectories")) == 3

    video = (clips / "road.mp4").read_bytes()
    (clips / "road.mp4").write_bytes(b"")
    left_lane = {"name": "no", "points": [[0, 64], [28, 64]], "directions": ["in", "out"]}
    arms = [{"name": "N", "points": [[0, 40], [128, 40]]}]
    corners = [0, 0], [128, 0], [128, 128], [0, 128]
    ground_points = [{"pixel": pixel, "ground": [n / 10 for n in pixel]} for pixel in corners]
    layout = {"lines": [GATE, left_lane], "arms": arms, "ground_points": ground_points[:3]}
    assert len(client.call_api("PUT", f"{camera}/layout", layout)["warnings"]) == 2
    assert client.get_totals(camera) == [1, 2, 1, 1]

    (clips / "road.mp4").write_bytes(video)
    arms.append({"name": "S", "points": [[0, 88], [128, 88]]})
    layout |= {"ground_points": ground_points, "zones": [{"name": "1", "points": corners}]}
    assert client.call_api("PUT", f"{camera}/layout", layout)["warnings"] == []
    client.call_api("PATCH", "site", {"name": "Main Street", "timezone": "Europe/Oslo"})
    client.call_api("PATCH", camera, {"start_time": "2024-05-14T07:14:00"})
    results = client.call_api("GET", f"{camera}/results")
    assert [each["total"] for each in results["movements"]] == [0, 2, 1, 0]
    assert results["flows"][1]["mean_kmh"] == pytest.approx(54, rel=0.05)
    with darkcl.Study(tmp_path / "out") as study:
        stored = study.cameras[0].read_counts()
    assert stored.total == 5 and stored.clock.format_time(0) == "2024-05-14T07:14:00.000+02:00"

    assert read_site(clips / "site.yaml").cameras[0].layout == study.cameras[0].settings.layout


def test_invalid_edit_is_named_and_changes_nothing(counted, clips):
    client, camera = counted
    text = (clips / "site.yaml").read_text()
    bow_tie = {"name": "z", "points": [[0, 0], [9, 9], [9, 0], [0, 9]]}
    video = str(clips / "road.mp4")
    for method, path, body, message in (
        ("PUT", f"{camera}/layout", {"lines": [GATE, GATE]}, "two lines have the name"),
        ("PUT", f"{camera}/layout", {"lines": [GATE | {"points": [[0, 0], [129, 0]]}]}, "outside"),
        ("PUT", f"{camera}/layout", {"lines": [GATE | {"name": " "}]}, "lines.0.name"),
        ("PUT", f"{camera}/layout", {"zones": [bow_tie]}, "crosses itself"),
        ("PUT", f"{camera}/layout", {"line": []}, "line: Extra inputs"),
        ("PATCH", "site", {"timezone": "Europe/Olso"}, "Europe/Olso"),
        ("PATCH", camera, {"start_time": "noon"}, "noon"),
        ("POST", "cameras", {"name": "other", "files": [video]}, "already has this recording"),
    ):
        assert message in client.request(method, f"api/{path}", json=body).json()["error"]
    assert (clips / "site.yaml").read_text() == text

    (clips / "site.yaml").write_text(text.replace("lines", "lnes"))
    assert "site.yaml:4: unknown key 'lnes'" in client.get("api/site").json()["error"]
    assert client.get("healthz").status_code == 503
    (clips / "site.yaml").write_text(text.replace("0, 64, 128", "28, 64, 128"))
    assert client.get("healthz").ok and client.get_totals(camera) == [0, 1]


def test_corrections_follow_their_line_and_reach_the_downloads(counted, serve):
    client, camera = counted
    crossings = client.call_api("GET", f"{camera}/crossings")["crossings"]
    confidences = [crossing["confidence"] for crossing in crossings]
    assert len(crossings) == 3 and confidences == sorted(confidences)
    first, second, upward = client.call_api("GET", f"{camera}/crossings", order="time")["crossings"]
    assert correct_crossing(client, camera, "delete", first).ok
    assert correct_crossing(client, camera, "reclassify", second, name=TRUCK).ok
    assert correct_crossing(client, camera, "add", upward, time=2.2, track_id=0).ok
    mistake = correct_crossing(client, camera, "delete", upward).json()
    client.call_api("DELETE", f"{camera}/corrections/{mistake['id']}")
    assert correct_crossing(client, camera, "delete", first).status_code == 404
    assert correct_crossing(client, camera, "reclassify", second, name="tram").status_code == 400
    assert correct_crossing(client, camera, "add", upward, time=9, track_id=0).status_code == 400

    renamed = GATE | {"name": "<b>", "directions": ["north", "south"]}
    for line in renamed, renamed | {"points": [[0, 60], [128, 70]]}:
        client.call_api("PUT", f"{camera}/layout", {"lines": [line]})
    client = serve()
    client.count_recording(camera)
    results = client.call_api("GET", f"{camera}/results")
    assert [flow["classes"] for flow in results["flows"]] == [{CAR: 2}, {TRUCK: 1}]
    assert (results["correction_count"], results["unmatched_correction_count"]) == (3, 0)

    rows = list(csv.DictReader(io.StringIO(client.get(f"api/{camera}/crossings.csv").text)))
    assert [(row["source"], row["direction"], row["name"]) for row in rows] == [
        ("'=road", "south", f"'{TRUCK}"),
        *[("'=road", "north", CAR)] * 2,
    ]
    totals = csv.DictReader(io.StringIO(client.get(f"api/{camera}/totals.csv").text))
    assert [row["total"] for row in totals] == ["2", "1"]
    workbook = openpyxl.load_workbook(io.BytesIO(client.get("api/report.xlsx").content))
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    assert "3 (1 delete, 1 reclassify, 1 add)" in [cell.value for cell in cells]
    assert {cell.data_type for cell in cells if cell.value == TRUCK} == {"s"}


def test_removed_camera_regains_its_results_when_added_again(counted, clips):
    client, camera = counted
    client.call_api("DELETE", camera)
    assert client.call_api("GET", "site")["cameras"] == []
    assert client.get("api/report.html").status_code == 409
    camera = client.add_camera("again", {"lines": [GATE]}, files=[str(clips / "road.mp4")])
    assert client.get_totals(camera) == [1, 2]


def test_ignored_region_asks_for_a_count(counted):
    client, camera = counted
    region = {"name": "lane", "points": [[28, 0], [128, 0], [128, 128], [28, 128]]}
    client.call_api("PUT", f"{camera}/layout", {"lines": [GATE], "ignored_regions": [region]})
    assert "ignored regions" in client.call_api("GET", camera)["stored"]["recount_reason"]
    assert client.count_recording(camera)["stored"]["recount_reason"] is None
    assert client.get_totals(camera) == [1, 1]


def test_cancelled_count_reports_progress_and_keeps_its_part(serve, clips, monkeypatch):
    read_results, may_continue = CountingTask.read_results, threading.Event()

    def pause_halfway(task, context):
        for result in read_results(task, context):
            if result.frame.index >= 30:
                may_continue.wait()
            yield result

    monkeypatch.setattr(CountingTask, "read_results", pause_halfway)
    client = serve()
    camera = client.add_camera("road", {"lines": [GATE]}, files=[str(clips / "road.mp4")])
    try:
        client.call_api("POST", f"{camera}/count")
        wait_until(lambda: (client.call_api("GET", camera)["count"]["fraction"] or 0) >= 0.45)
        wait_until(lambda: client.call_api("GET", camera)["count"]["remaining_seconds"])
        assert client.post(f"api/{camera}/count").status_code == 409
        client.call_api("DELETE", f"{camera}/count")
    finally:
        may_continue.set()
    status = client.wait_for_count(camera)
    assert status["count"]["state"] == "cancelled" and status["stored"]["is_partial"]
    assert client.get_totals(camera) == [0, 2]


def test_frames_and_clips_follow_the_timeline_of_joined_files(serve, clips):
    frames = [render_frame_index(index) for index in range(150)]
    paths = [write_video(clips / "a.mp4", frames[:100]), write_video(clips / "b.mkv", frames[100:])]
    client = serve(detect_options=DetectOptions(classes=[TRUCK]))  # Stripes give many cars.
    camera = client.add_camera("joined", files=list(map(str, paths)))
    for is_counted in False, True:
        if is_counted:
            assert client.count_recording(camera)["duration"] == pytest.approx(6)
        for index in 0, 83, 130:
            jpeg = client.get(f"api/{camera}/frame.jpg?time={index / 25 - 0.01 if index else 0}")
            assert read_shown_index(Image.open(io.BytesIO(jpeg.content))) == index
        response = client.get(f"api/{camera}/clip.mp4?start=3.79&duration=0.4")
        assert float(response.headers["X-Clip-Start"]) == pytest.approx(3.8)
        with av.open(io.BytesIO(response.content)) as clip:
            indices = [read_shown_index(frame.to_image()) for frame in clip.decode(video=0)]
        assert indices == list(range(95, 105))
    assert client.get(f"api/{camera}/frame.jpg?time=7").status_code == 404


def test_blur_applies_to_frames_before_a_count_and_after_a_restart(serve, clips):
    def read_frame(client):
        jpeg = client.get(f"api/{camera}/frame.jpg?time=0.4").content
        return np.asarray(Image.open(io.BytesIO(jpeg)))

    client = serve()
    camera = client.add_camera("road", files=[str(clips / "road.mp4")])
    plain = read_frame(client)
    client = serve(blur=[CAR])
    blurred = read_frame(client)
    client.count_recording(camera)
    assert np.abs(plain.astype(int) - blurred).max() > 50
    assert np.array_equal(read_frame(serve()), blurred)
