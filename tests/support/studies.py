"""Storing simulated traffic in a study database, without a video or a device."""

from support.scenes import NAMES, SIZE, simulate_detections

from darkcl.analytics.counter import Counter
from darkcl.analytics.counts import Counts
from darkcl.analytics.layout import Layout
from darkcl.analytics.recount import recount_tracks
from darkcl.analytics.trajectories import TrajectoryRecorder
from darkcl.study.database import StudyDatabase
from darkcl.study.recording import Recording, RecordingSettings


def record_vehicles(vehicles, layout, database=None, gap=(0, 0), **simulation_options):
    """Return the frame-by-frame counts, and the recording of the tracks."""
    counter, recorder = Counter(layout.lines, layout.zones), TrajectoryRecorder()
    counter.add_analyzer(recorder)
    settings = RecordingSettings(source="road", layout=Layout(), class_names=NAMES)
    database = database or StudyDatabase(None)
    recording = Recording.create_empty(database, "road", settings, is_live=False)
    for index, (boxes, time) in enumerate(simulate_detections(vehicles, **simulation_options)):
        if gap[0] <= time < gap[1]:
            continue
        if time >= gap[1] > 0 and not counter.counts.gaps:
            counter.add_gap(*gap)
        counter.update(boxes, time, SIZE)
        if index % 50 == 0:
            recording.write_tracks(recorder)
    counts = counter.finish()
    recording.write_tracks(recorder)
    recording.write_coverage(counts)
    return counts, recording


def recount_layout(recording, layout):
    counts = Counts("road", [], []).apply_layout(layout)
    recount_tracks(recording, counts)
    return counts


def recount_vehicles(vehicles, layout, **simulation_options):
    _, recording = record_vehicles(vehicles, Layout(), **simulation_options)
    with recording.database:
        return recount_layout(recording, layout)
