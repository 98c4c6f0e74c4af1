"""The update and the optimizer's state, on one small classifier."""

import threading

import numpy as np
import pytest
from support.gradients import assert_is_gradient
from support.networks import build_test_graph

from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.device.queue import Queue
from darkcl.errors import FormatError, UsageError, WorkGroupSizeError
from darkcl.ir.weights import generate_weights
from darkcl.kernels.train.optimizer import OptimizerOptions
from darkcl.runtime.staging import RING_SLOT_COUNT
from darkcl.selftest import reference
from darkcl.selftest.gradients import compute_device_gradient, create_step, run_mini_batch
from darkcl.train_step.step import TrainingStep, estimate_memory_bytes

ADAMW = OptimizerOptions("adamw", decay=0.05, epsilon=1e-8)
TARGETS = np.eye(8, dtype=np.float32)[[5, 7]]


def build_classifier(first="", second="", end="[softmax]", size=(6, 5), directory=None):
    norm = "filters=16 size=1 batch_normalize=1 activation=leaky"
    layers = f"[conv] {norm} {first} [conv] {norm} {second} [avgpool]"
    return build_test_graph(
        f"{layers} [conv] filters=8 activation=linear {end}", *size, directory=directory
    )


def make_images(index, size=(6, 5)):
    return np.random.default_rng(index).random((2, 3, size[1], size[0]), np.float32)


def train_iterations(step: TrainingStep, iterations, rate=0.01):
    for iteration in iterations:
        count = step.settings.mini_batch_count
        for index in range((iteration - 1) * count, iteration * count):
            run_mini_batch(step, make_images(index), TARGETS, index)
        report = step.apply_update(iteration, rate, 0.25).wait_for_report()
    return report


def list_changed_parameters(step: TrainingStep, graph):
    before, after = generate_weights(graph), step.read_weights()
    return {
        f"{layer_name}.{name}"
        for layer_name in before
        for name in before[layer_name]
        if not np.array_equal(before[layer_name][name], after[layer_name][name])
    }


def assert_same_state(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name in first.keys() - {"status"}:
        np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=name)


def test_softmax_gradient_matches_cross_entropy(device):
    graph, x = build_classifier(), make_images(0)
    weights = generate_weights(graph)

    def compute_loss(weights):
        return -np.log(
            reference.compute_node_results(graph, weights, x, training=True)[-1][[0, 1], [5, 7]]
        ).sum()

    report, gradient = compute_device_gradient(create_step(device, graph), x, TARGETS)
    assert report.loss == pytest.approx(compute_loss(weights) / 2, rel=1e-5)
    assert_is_gradient(gradient, weights, compute_loss)
    _, doubled = compute_device_gradient(
        create_step(device, build_classifier(end="[softmax] [cost]")), x, TARGETS
    )
    np.testing.assert_allclose(doubled["3", "bias"], 2 * gradient["3", "bias"], rtol=1e-5)


def test_tree_softmax_trains_groups_on_class_path(device, tmp_path):
    graph, x = build_classifier(end="[softmax] tree=tree", directory=tmp_path), make_images(0)

    def compute_loss(weights):
        p = reference.compute_node_results(graph, weights, x, training=True)[-1]
        return -np.log(p[0, [5, 2, 0]]).sum() - np.log(p[1, [7, 3, 0]]).sum()

    _, gradient = compute_device_gradient(create_step(device, graph), x, TARGETS)
    assert_is_gradient(gradient, generate_weights(graph), compute_loss)


@pytest.mark.parametrize(
    ("cost_type", "slope", "cost"),
    [
        (
            "smooth",
            lambda e: np.clip(e, -1, 1),
            lambda e: np.where(abs(e) > 1, 2 * abs(e) - 1, e * e),
        ),
        ("l1", np.sign, np.abs),
        ("masked", lambda e: e, np.square),
    ],
)
def test_cost_type_sets_loss_and_gradient(device, cost_type, slope, cost):
    graph, x, targets = (
        build_classifier(end=f"[cost] type={cost_type} scale=3"),
        make_images(0),
        4 * TARGETS,
    )
    error = (
        targets
        - reference.compute_node_results(graph, generate_weights(graph), x, training=True)[-1][
            ..., 0, 0
        ]
    )
    if cost_type == "masked":
        targets[0, 1], error[0, 1] = -1234, 0
    report, gradient = compute_device_gradient(create_step(device, graph), x, targets)
    assert report.loss == pytest.approx(cost(error).sum() / 2, rel=1e-5)
    np.testing.assert_allclose(gradient["3", "bias"], -3 * slope(error).sum(0), atol=1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        OptimizerOptions(decay=0.1),
        OptimizerOptions(clip_norm=0.1),
        OptimizerOptions("adam", decay=0.1),
        ADAMW,
    ],
    ids=["sgd", "clipped", "adam", "adamw"],
)
def test_update_matches_optimizer_formula(device, optimizer: OptimizerOptions):
    graph, base_rate, optimizer_type = (
        build_classifier(second="learning_rate=2"),
        0.01,
        optimizer.optimizer_type,
    )
    step = create_step(device, graph, optimizer=optimizer, ema=True)
    averages, first_moments, second_moments = step.read_weights(), {}, {}
    for t in (1, 2):
        weights = step.read_weights()
        _, gradient = compute_device_gradient(
            create_step(device, graph, weights), make_images(t - 1), TARGETS
        )
        norm = np.sqrt(sum(((g / 2) ** 2).sum() for g in gradient.values()))
        clip_factor = min((optimizer.clip_norm or norm) / norm, 1)
        train_iterations(step, [t], base_rate)
        for key, summed_gradient in gradient.items():
            layer_name, name = key
            w, g = weights[layer_name][name], summed_gradient / 2 * clip_factor
            decay = optimizer.decay * w if name == "weights" or optimizer_type == "adam" else 0
            if optimizer_type == "sgd":
                change = optimizer.momentum * first_moments.get(key, 0) + g + decay
                first_moments[key] = change
            else:
                g = 2 * (g + decay) if optimizer_type == "adam" else g
                first_moments[key] = 0.9 * first_moments.get(key, 0) + 0.1 * g
                second_moments[key] = 0.999 * second_moments.get(key, 0) + 0.001 * g * g
                denominator = np.sqrt(second_moments[key] / (1 - 0.999**t)) + optimizer.epsilon
                change = first_moments[key] / (1 - 0.9**t) / denominator
                if optimizer_type == "adamw":
                    change = change + decay
            expected = w - (2 * base_rate if layer_name == "1" else base_rate) * change
            averages[layer_name][name] += 0.25 * (expected - averages[layer_name][name])
            np.testing.assert_allclose(step.read_weights()[layer_name][name], expected, atol=2e-6)
            actual_average = step.read_weights(ema=True)[layer_name][name]
            np.testing.assert_allclose(actual_average, averages[layer_name][name], atol=2e-6)


def test_running_statistics_update_per_mini_batch(device):
    graph = build_classifier()
    step, start = (
        create_step(device, graph, subdivisions=2, norm_momentum=0.1),
        generate_weights(graph)["0"],
    )
    train_iterations(step, [1])
    mean, variance = start["mean"], start["variance"]
    for index in range(2):
        z = np.einsum("fc,nchw->fnhw", start["weights"][..., 0, 0], make_images(index)).reshape(
            16, -1
        )
        mean, variance = 0.9 * mean + 0.1 * z.mean(1), 0.9 * variance + 0.1 * z.var(1, ddof=1)
    np.testing.assert_allclose(step.read_weights()["0"]["mean"], mean, atol=1e-6)
    np.testing.assert_allclose(step.read_weights()["0"]["variance"], variance, atol=1e-6)


def test_two_ranks_match_two_subdivisions(device):
    graph, barrier, contributions = build_classifier(), threading.Barrier(2, timeout=60), {}

    def all_reduce(array):
        contributions[threading.get_ident()] = array.copy()
        barrier.wait()
        array[...] = sum(contributions.values())
        barrier.wait()

    def run_rank(rank, step: TrainingStep):
        run_mini_batch(step, make_images(rank), TARGETS, rank)
        step.apply_update(1, 0.01)

    steps = [create_step(device, graph, all_reduce=all_reduce, rank_count=2) for _ in range(2)]
    threads = [threading.Thread(target=run_rank, args=pair) for pair in enumerate(steps)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    single_rank_step = create_step(device, graph, subdivisions=2)
    train_iterations(single_rank_step, [1])
    assert_same_state(steps[0].read_state(), steps[1].read_state())
    assert_same_state(steps[0].read_state(), single_rank_step.read_state(), 1e-6)


def test_restored_state_continues_exactly(device):
    graph = build_classifier(second="[dropout] probability=0.3")
    uninterrupted, resumed = (
        create_step(device, graph, optimizer=ADAMW, ema=True) for _ in range(2)
    )
    train_iterations(uninterrupted, [1, 2])
    resumed.restore_state(uninterrupted.read_state())
    assert train_iterations(uninterrupted, [3, 4]) == train_iterations(resumed, [3, 4])
    assert_same_state(uninterrupted.read_state(), resumed.read_state())


def test_restore_accepts_other_settings_and_rejects_other_shapes(device):
    first, second = (
        create_step(device, build_classifier(), optimizer=ADAMW, ema=ema) for ema in (False, True)
    )
    train_iterations(first, [1])
    second.restore_state(first.read_state())
    np.testing.assert_array_equal(
        second.read_weights(ema=True)["3"]["bias"], first.read_weights()["3"]["bias"]
    )
    with pytest.raises(FormatError, match="layer 3"):
        second.restore_state({**first.read_state(), "values.3.bias": np.zeros(9, np.float32)})


def test_state_has_keys_and_dtypes_of_release_0_2_0(device):
    state = create_step(device, build_classifier(), optimizer=ADAMW, ema=True).read_state()
    trainable = TRAINABLE_KEYS | LAST_LAYER_KEYS
    assert state.keys() == {
        *(
            f"{prefix}.{key}"
            for prefix in ("values", "averages")
            for key in trainable | STATISTIC_KEYS
        ),
        *(f"{prefix}.{key}" for prefix in ("momenta", "squares") for key in trainable),
        "status",
        "half",
    }
    weights = state["momenta.1.weights"]
    assert (weights.shape, weights.dtype) == ((16, 16, 1, 1), np.float32)
    assert (state["half"].shape, state["half"].dtype.kind, state["half"]) == ((), "i", 0)
    assert state["status"].dtype.descr == [
        ("loss_scale", "<f4"),
        ("clean_steps", "<u4"),
        ("updates", "<u4"),
        ("skipped", "<u4"),
        ("loss", "<f4"),
        ("to_mean", "<f4"),
    ]


def test_stored_status_fields_match_last_update(device):
    step = create_step(device, build_classifier())
    report = train_iterations(step, [1, 2, 3])
    [status] = step.read_state()["status"]
    assert (status["loss_scale"], status["updates"], status["skipped"]) == (1, 3, 0)
    assert status["loss"] == report.loss


def test_unread_reports_survive_reuse_of_staging_buffers(device):
    iterations = range(1, RING_SLOT_COUNT + 3)
    synchronous, asynchronous = (create_step(device, build_classifier()) for _ in range(2))
    expected = [train_iterations(synchronous, [iteration]) for iteration in iterations]
    pending_reports = []
    for iteration in iterations:
        run_mini_batch(asynchronous, make_images(iteration - 1), TARGETS, iteration - 1)
        pending_reports.append(asynchronous.apply_update(iteration, 0.01))
    assert [pending.wait_for_report() for pending in pending_reports] == expected


def test_nan_gradient_skips_update_and_reports_divergence(device):
    step = create_step(device, build_classifier(), optimizer=ADAMW, ema=True)
    train_iterations(step, [1])
    before = step.read_state()
    run_mini_batch(step, make_images(1) * np.nan, TARGETS, 1)
    assert step.apply_update(2, 0.01, 0.25).wait_for_report().diverged
    assert_same_state(step.read_state(), before)
    assert not train_iterations(step, [3]).skipped


def test_fp16_overflow_lowers_loss_scale(device):
    graph = build_classifier(end="[cost] scale=10000")
    step = create_step(device, graph, precision="fp16")
    first = train_iterations(step, [1])
    assert first.skipped and not first.diverged and not list_changed_parameters(step, graph)
    last = train_iterations(step, range(2, 12), rate=1e-9)
    assert (
        not last.skipped
        and last.loss_scale < first.loss_scale
        and list_changed_parameters(step, graph)
    )


TRAINABLE_KEYS = {f"{n}.{name}" for n in (0, 1) for name in ("weights", "scale", "bias")}
STATISTIC_KEYS = {f"{n}.{name}" for n in (0, 1) for name in ("mean", "variance")}
LAST_LAYER_KEYS = {"3.weights", "3.bias"}


def select_layer(layer_index, keys):
    return {key for key in keys if key[0] == str(layer_index)}


@pytest.mark.parametrize(
    ("layer_keys", "changed_initially", "changed_later"),
    [
        ("stopbackward=1", select_layer(1, STATISTIC_KEYS), select_layer(1, STATISTIC_KEYS)),
        ("stopbackward=3", STATISTIC_KEYS, STATISTIC_KEYS | TRAINABLE_KEYS),
        ("onlyforward=1", STATISTIC_KEYS, STATISTIC_KEYS),
        ("train_only_bn=1", STATISTIC_KEYS, STATISTIC_KEYS),
        (
            "dont_update=2",
            STATISTIC_KEYS | select_layer(0, TRAINABLE_KEYS),
            STATISTIC_KEYS | TRAINABLE_KEYS,
        ),
        (
            "burnin_update=1",
            STATISTIC_KEYS | select_layer(0, TRAINABLE_KEYS),
            STATISTIC_KEYS | TRAINABLE_KEYS,
        ),
    ],
)
def test_cfg_keys_freeze_layers(device, layer_keys, changed_initially, changed_later):
    graph = build_classifier(second=layer_keys)
    step = create_step(device, graph, burn_in=3)
    train_iterations(step, [1, 2])
    assert list_changed_parameters(step, graph) == changed_initially | LAST_LAYER_KEYS
    train_iterations(step, [3])
    assert list_changed_parameters(step, graph) == changed_later | LAST_LAYER_KEYS


def test_rejected_work_groups_are_halved(device, monkeypatch):
    original_method = Queue.enqueue_kernels

    def reject_large_groups(queue, kernels):
        for kernel in kernels:
            if kernel.local_size[0] > 128:
                raise WorkGroupSizeError("too many work-items")
            original_method(queue, [kernel])

    graph = build_test_graph("[empty] [implicit] filters=8 [cost]", 6, 5)
    expected = create_step(device, graph)
    train_iterations(expected, [1])
    monkeypatch.setattr(Queue, original_method.__name__, reject_large_groups)
    step = create_step(Device(device.handle, "GPU", Capabilities()), graph)
    train_iterations(step, [1])
    assert_same_state(step.read_state(), expected.read_state(), 1e-6)


def test_clip_bounds_weights(device):
    step = create_step(device, build_classifier(first="clip=0.25"))
    train_iterations(step, [1])
    assert np.abs(step.read_weights()["0"]["weights"]).max() == 0.25


def test_input_sizes_reuse_weights_and_memory(device):
    sizes, settings = [(6, 5), (4, 3), (6, 5)], {"optimizer": ADAMW}
    step = create_step(device, build_classifier(), **settings)
    for index, size in enumerate(sizes):
        fresh = create_step(device, build_classifier(size=size), **settings)
        fresh.restore_state(step.read_state())
        step.resize_input(build_classifier(size=size))
        for each_step in (step, fresh):
            run_mini_batch(each_step, make_images(index, size), TARGETS, index)
            each_step.apply_update(index + 1, 0.01)
        assert_same_state(step.read_state(), fresh.read_state())
    estimated_bytes = estimate_memory_bytes(build_classifier(), step.settings, device.capabilities)
    assert step.workspace.peak_memory_bytes == pytest.approx(estimated_bytes, rel=0.1)


@pytest.mark.parametrize("keys", ["", "dropblock=1 dropblock_size_abs=2"])
def test_dropout_uses_same_mask_forward_and_backward(device, keys):
    # With an input of ones and targets of zero, the gradient is the squared mask.
    layers = f"[implicit] filters=64 [upsample] stride=4 [dropout] probability=0.5 {keys} [cost]"
    graph = build_test_graph(f"[empty] {layers}", 1, 1)
    weights = {"1": {"weights": np.ones((64, 1, 1), np.float32)}}
    step, x, zeros = (
        create_step(device, graph, weights),
        np.zeros((2, 3, 1, 1)),
        np.zeros((2, 1024)),
    )
    (report, gradient), (_, other) = (compute_device_gradient(step, x, zeros, i) for i in (0, 1))
    squares = gradient["1", "weights"]
    assert squares.sum() == pytest.approx(2 * report.loss, rel=1e-5)
    assert not np.array_equal(squares, other["1", "weights"])
    keep_probability = 1 - 4 / 16 * (1 - (1 - 0.5 / 4) ** 16) if keys else 0.5
    assert report.loss / 1024 == pytest.approx(1 / keep_probability, rel=0.06)


@pytest.mark.parametrize(
    ("layers", "settings", "message"),
    [
        ("[conv] filters=6", {}, "no loss"),
        ("[conv] filters=6 [yolo] classes=1", {"loss": "modern"}, "new_coords=1"),
    ],
)
def test_untrainable_cfg_raises_usage_error(device, layers, settings, message):
    with pytest.raises(UsageError, match=message):
        create_step(device, build_test_graph(layers), **settings)
