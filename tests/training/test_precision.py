"""Ranks sum their scaled gradients, so they must use one precision."""

import threading
from contextlib import closing

from support.shapes import DETECTOR, write_dataset

from darkcl.ir.weights import generate_weights
from darkcl.train_step import step
from darkcl.training.config import TrainOptions
from darkcl.training.devices import run_on_devices
from darkcl.training.setup import load_setup
from darkcl.training.trainer import Trainer


def test_ranks_with_different_calibrations_agree_on_precision(device, tmp_path, monkeypatch):
    (tmp_path / "net.cfg").write_text(DETECTOR)
    (tmp_path / "data").mkdir()
    options = TrainOptions(model=str(tmp_path / "net.cfg"), subdivisions=1)
    setup = load_setup(write_dataset(tmp_path / "data", 4, 2), options)
    root_thread = threading.current_thread()
    monkeypatch.setattr(
        step, "is_half_faster_for_training", lambda _: threading.current_thread() is root_thread
    )

    def get_precision(device, communicator):
        weights = generate_weights(setup.graph)
        with closing(Trainer(setup, weights, device, communicator=communicator)) as trainer:
            return trainer.precision

    assert run_on_devices([device, device], get_precision) == ["fp32", "fp32"]
