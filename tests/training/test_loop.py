from contextlib import closing

import pytest
from support.shapes import DETECTOR, write_dataset

from darkcl.evaluation.options import ScoringOptions
from darkcl.training.callbacks import Evaluator
from darkcl.training.config import TrainOptions
from darkcl.training.initialization import create_random_weights
from darkcl.training.loop import OptionSpelling, TrainingCallback, run_training_loop
from darkcl.training.setup import load_setup
from darkcl.training.trainer import Trainer

SPELLING = OptionSpelling("--lr ", "--precision fp32")


class RecordingCallback(TrainingCallback):
    def __init__(self, stop_after=None):
        self.stop_after = stop_after
        self.reported_iterations = []
        self.updates = []

    def on_step(self, report):
        self.reported_iterations.append(report.iteration)

    def on_update(self, update):
        self.updates.append(update)
        self.is_stop_requested = update.iteration == self.stop_after


@pytest.fixture
def trainer(tmp_path, device):
    cfg_path = tmp_path / "net.cfg"
    cfg_path.write_text(DETECTOR)
    options = TrainOptions(model=str(cfg_path), iterations=8)
    setup = load_setup(write_dataset(tmp_path, 8, 2), options)
    with closing(Trainer(setup, create_random_weights(setup), device)) as trainer:
        yield trainer


def test_evaluations_follow_the_interval_and_include_the_last_update(trainer):
    callback = RecordingCallback()
    evaluator = Evaluator(ScoringOptions(), first_iteration=2, interval=4)
    assert run_training_loop(trainer, [evaluator, callback], SPELLING)
    assert callback.reported_iterations == list(range(1, 9))
    assert [update.iteration for update in callback.updates if update.evaluation] == [2, 6, 8]


def test_stop_request_makes_the_next_update_final(trainer):
    callback = RecordingCallback(stop_after=2)
    assert not run_training_loop(trainer, [callback], SPELLING)
    assert [update.is_final for update in callback.updates] == [False, False, True]
    assert callback.reported_iterations == [1, 2, 3]
