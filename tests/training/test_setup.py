"""The preparation of a run: schedules, generated and adapted cfgs, initial weights, memory."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.shapes import DETECTOR, write_dataset, write_images

from darkcl.datasets.dataset import load_dataset
from darkcl.device.capabilities import Capabilities
from darkcl.errors import DeviceMemoryError, FormatError, UsageError
from darkcl.frontends.darknet.cfg import parse_cfg, read_cfg
from darkcl.frontends.darknet.importer import build_graph, import_cfg
from darkcl.frontends.darknet.options import NetOptions
from darkcl.frontends.darknet.weights import save_weights
from darkcl.ir.weights import generate_weights
from darkcl.train_step.step import TrainingStep
from darkcl.training.cfg_editing import format_cfg
from darkcl.training.config import TrainOptions
from darkcl.training.held_out import hold_out_images
from darkcl.training.initialization import load_initial_weights
from darkcl.training.memory import compute_memory_budget
from darkcl.training.schedule import compute_input_size, compute_learning_rate
from darkcl.training.setup import load_setup
from darkcl.training.trainer import Trainer
from darkcl.zoo.architectures import ARCHITECTURES

OFFICIAL_BYTES = {
    "yolov3-tiny": 35_434_956,
    "yolov4-tiny": 24_251_276,
    "yolov3": 248_007_048,
    "yolov4": 257_717_640,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), 12, 2)


def generate_graph(name, classes=80):
    architecture = ARCHITECTURES[name]
    text = architecture.generate_cfg_text(
        classes, [(9, 9)] * 3 * architecture.head_count, (416, 416), {}
    )
    return build_graph(parse_cfg(text))


def load_setup_from_text(data, tmp_path, text, **options):
    (tmp_path / "net.cfg").write_text(text)
    return load_setup(data, TrainOptions(model=str(tmp_path / "net.cfg"), **options))


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"burn_in": 10}, {5: 1 / 16, 10: 1}),
        ({"policy": "steps", "steps": (5, 9), "scales": (0.1, 0.5)}, {4: 1, 5: 0.1, 9: 0.05}),
        ({"policy": "step", "step": 4, "scale": 0.5}, {3: 1, 9: 0.25}),
        ({"policy": "exp", "gamma": 0.5}, {3: 0.125}),
        ({"policy": "poly", "power": 2}, {50: 0.25, 100: 0}),
        ({"policy": "sigmoid", "gamma": 50, "step": 20}, {1: 1, 20: 0.5, 100: 0}),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0}, {5: 0.5, 10: 0, 20: 0.5}),
    ],
)
def test_learning_rate_follows_the_policy(keys, rates):
    net = NetOptions(learning_rate=1, max_batches=100, **keys)
    assert {t: compute_learning_rate(net, t) for t in rates} == pytest.approx(rates)


def test_random_sizes_start_and_end_at_the_largest():
    text = DETECTOR.replace("=32", "=416").replace("=150", "=3000") + "random=1"
    model = import_cfg(parse_cfg(text))
    widths = [compute_input_size(model, block)[0] for block in range(300)]
    assert {widths[0], *widths[-10:]} == {608}
    assert set(widths) == set(range(320, 609, 32))


@pytest.mark.parametrize("name", OFFICIAL_BYTES)
def test_generated_networks_have_the_official_length(name):
    assert 20 + 4 * sum(p.size for p in generate_graph(name).parameters) == OFFICIAL_BYTES[name]


@pytest.mark.parametrize("name", OFFICIAL_BYTES)
def test_generated_networks_have_the_official_layers(shared, name):
    actual = generate_graph(name)
    expected = build_graph(read_cfg(shared / f"data/cfg/alexeyab/{name}.cfg"), (416, 416))
    nodes = [
        replace(node, op=replace(node.op, activation="linear")) if index in actual.outputs else node
        for index, node in enumerate(actual.nodes)
    ]
    assert nodes == list(expected.nodes)


def test_named_architecture_is_adapted_to_the_data(data):
    setup = load_setup(data, TrainOptions(model="YOLOv3-tiny", iterations=200, size=(320, 160)))
    graph, metadata = import_cfg(parse_cfg(format_cfg(setup.cfg)))
    assert (graph.class_count, metadata.options.max_batches, metadata.options.burn_in) == (
        2,
        200,
        14,
    )
    fractions = np.array(graph.heads[0].anchors) / (320, 160)
    assert 0.2 < fractions.min() < fractions.max() < 0.46


def test_adapted_cfg_preserves_comments(data, tmp_path):
    text = DETECTOR.replace("classes=2", "classes=20").replace("filters=7", "filters=25 # mine")
    text = text.replace("policy=sgdr", "policy=steps\nsteps=120,135\nscales=.1,.1 # twice")
    setup = load_setup_from_text(
        data, tmp_path, text.replace("learning_rate=0.02\n", ""), iterations=50, lr=0.5
    )
    copy = format_cfg(setup.cfg)
    graph, metadata = import_cfg(parse_cfg(copy))
    assert graph.nodes == setup.graph.nodes
    assert (graph.class_count, metadata.options.steps, metadata.options.learning_rate) == (
        2,
        (40, 45),
        0.5,
    )
    assert "# twice" in copy


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("new_coords=1", "", r"net.cfg:14: recipe=modern needs"),
        ("zoom=0.8,1.2", "zoom=2", "net.cfg:15: zoom takes"),
        ("max_batches=150", "", "needs max_batches"),
        ("policy=sgdr", "policy=steps", "net.cfg:9: policy=steps needs"),
    ],
)
def test_invalid_recipe_is_reported_with_its_line(data, tmp_path, old, new, expected_message):
    with pytest.raises(FormatError, match=expected_message):
        load_setup_from_text(data, tmp_path, DETECTOR.replace(old, new))


def test_out_of_range_options_are_rejected():
    for options in ({"iterations": 0}, {"batch": -1}, {"lr": float("nan")}, {"seed": -1}):
        with pytest.raises(UsageError):
            TrainOptions(**options)


@pytest.mark.parametrize(
    ("classes", "layers", "expected_message"),
    [
        (80, None, "layers 0-1. Starting at random: 2."),
        (2, None, "layers 0-2."),
        (2, 1, "random: 1-2."),
    ],
)
def test_backbones_and_finished_models_load(
    data, tmp_path, caplog, classes, layers, expected_message
):
    text = DETECTOR.replace("classes=2", f"classes={classes}")
    source = import_cfg(parse_cfg(text.replace("filters=7", f"filters={5 + classes}")))
    tensors = generate_weights(source.graph)
    save_weights(tmp_path / "start", source, tensors, seen_image_count=10**7, layer_count=layers)
    with caplog.at_level("INFO", "darkcl"):
        weights = load_initial_weights(
            load_setup_from_text(data, tmp_path, DETECTOR), str(tmp_path / "start")
        )
    assert expected_message in caplog.text
    assert np.array_equal(weights["0"]["mean"], tensors["0"]["mean"])
    assert np.array_equal(weights["1"]["weights"], tensors["1"]["weights"]) == (layers is None)


def test_freezing_random_layers_logs_a_warning(data, tmp_path, caplog):
    text = DETECTOR.replace("size=3", "size=3\nstopbackward=1")
    load_initial_weights(load_setup_from_text(data, tmp_path, text), None)
    assert "net.cfg:30: this freezes layer 0" in caplog.text


def test_subdivisions_grow_until_the_step_fits(data):
    setup = load_setup(data, TrainOptions(model="yolov4-tiny"))

    def compute_budget(mebibytes):
        device = SimpleNamespace(
            capabilities=Capabilities(memory=mebibytes << 20, max_allocation=2**30)
        )
        return compute_memory_budget(
            setup, device, precision="fp32", rank_count=1, min_subdivisions=1
        )

    assert compute_budget(16_000).settings.subdivisions == 1
    small = compute_budget(600)
    assert (small.settings.batch_size, small.settings.subdivisions > 1) == (16, True)
    assert small.total_bytes < 600 << 20
    with pytest.raises(DeviceMemoryError, match="even one image at a time"):
        compute_budget(100)


def test_trainer_rejects_contrastive_layer(data, tmp_path, device):
    text = DETECTOR.replace("[yolo]", "[contrastive]\n[route]\nlayers=-2\n[yolo]")
    setup = load_setup_from_text(data, tmp_path, text)
    with pytest.raises(UsageError, match=r"cannot train \[contrastive\]"):
        Trainer(setup, generate_weights(setup.graph), device)


def test_trainer_adds_subdivisions_when_allocation_fails(data, tmp_path, device, monkeypatch):
    setup = load_setup_from_text(data, tmp_path, DETECTOR, subdivisions=1)
    mini_batch_sizes = []
    initialize_step = TrainingStep.__init__

    def fail_above_four_images(self, workspace, graph, weights, settings, all_reduce):
        mini_batch_sizes.append(settings.mini_batch_size)
        if settings.mini_batch_size > 4:
            raise DeviceMemoryError("out of memory")
        initialize_step(self, workspace, graph, weights, settings, all_reduce)

    monkeypatch.setattr(TrainingStep, "__init__", fail_above_four_images)
    with closing(Trainer(setup, generate_weights(setup.graph), device)) as trainer:
        assert (mini_batch_sizes, trainer.settings.subdivisions) == ([8, 4], 2)


def test_held_out_images_are_seeded_and_disjoint(tmp_path, caplog):
    write_images(tmp_path, 20)
    samples = load_dataset(tmp_path).splits["train"]
    train, valid = hold_out_images(samples, 1)
    assert sorted(train.paths + valid.paths) == sorted(samples.paths)
    assert hold_out_images(samples, 1)[1].paths == valid.paths
    assert hold_out_images(samples, 2)[1].paths != valid.paths
    expected = samples.ground_truth[samples.paths.index(valid.paths[0])]
    assert np.array_equal(valid.ground_truth[0], expected)
    assert "2 of the 20 images are held out" in caplog.text
