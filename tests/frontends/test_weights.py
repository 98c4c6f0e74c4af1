import struct
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from support.networks import (
    assert_close,
    generate_weights_and_input,
    import_layers,
    random_networks,
)

from darkcl.errors import FormatError
from darkcl.frontends.darknet import weights as weights_module
from darkcl.frontends.darknet.weights import (
    load_inference_weights,
    load_partial_weights,
    load_weights,
    sample_initial_weights,
    save_weights,
)
from darkcl.ir.weights import generate_weights
from darkcl.selftest import reference

LAYERS = (
    "[convolutional] filters=4 size=3 batch_normalize=1 [maxpool] [convolutional] filters=5 "
    "[convolutional] filters={} [yolo] classes={}"
)
MODEL = import_layers(LAYERS.format(7, 2))
WEIGHTS = generate_weights(MODEL.graph)


@pytest.fixture
def path(tmp_path):
    save_weights(tmp_path / "my.weights", MODEL, WEIGHTS, seen_image_count=2**33)
    return tmp_path / "my.weights"


def write_floats(path, values, version=(0, 2, 5)):
    path.write_bytes(struct.pack("<3iQ", *version, 0) + np.float32(values).tobytes())
    return path


@settings(
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(random_networks())
def test_saved_weights_load_unchanged(tmp_path, network):
    model = import_layers(*network)
    weights = generate_weights(model.graph)
    save_weights(tmp_path / "w", model, weights)
    np.testing.assert_equal(load_weights(tmp_path / "w", model), weights)


@pytest.mark.parametrize(
    "header",
    [(0, 1, 0, 640), (0, 2, 0, 640), (0, 0, 0, 640, 0)],
    ids=["old", "32-bit build", "PyTorch port"],
)
def test_header_variants_load(path, header):
    path.write_bytes(np.array(header, "<i4").tobytes() + path.read_bytes()[20:])
    np.testing.assert_equal(load_weights(path, MODEL), WEIGHTS)
    assert load_partial_weights(path, MODEL).seen_image_count == 640


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-3], "It ends inside layer 3 .*cut off"),
        (lambda data: data[:-4], "It ends inside layer 3 .*cut off"),
        (lambda data: data + bytes(4), "too long"),
        (lambda data: data[: 20 + 4 * 124], "ends before layer 2 .*backbone"),
        (lambda data: data + bytes(4 * 6 * 3), "would fit classes=5"),
        (lambda data: b"", "is empty"),
        (lambda data: b"\n<!DOCTYPE html><title>404</title>", "a web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"PK\x03\x04" + data, "PyTorch checkpoint"),
    ],
)
def test_invalid_file_error_gives_reason_and_expected_size(path, corrupt, message):
    size = path.stat().st_size
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(FormatError, match=message) as caught:
        load_weights(path, MODEL)
    assert f"{size:,}" in str(caught.value)
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights", np.nan, "NaN or infinity in the weights of layer 0"),
        ("bias", -np.inf, "NaN or infinity in the bias of layer 0"),
        ("variance", -0.5, "negative variance in layer 0"),
    ],
)
def test_invalid_tensor_values_are_rejected(path, name, value, message):
    weights = generate_weights(MODEL.graph)
    weights["0"][name].flat[2] = value
    save_weights(path, MODEL, weights)
    with pytest.raises(FormatError, match=message):
        load_weights(path, MODEL)


def test_backbone_loads_up_to_layer_boundary(path):
    assert load_partial_weights(path, MODEL).seen_image_count == 2**33
    save_weights(path, MODEL, WEIGHTS, layer_count=3)
    partial = load_partial_weights(path, MODEL)
    assert partial.layer_count == 3
    np.testing.assert_equal(partial.weights, {"0": WEIGHTS["0"], "2": WEIGHTS["2"]})
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(FormatError, match="ends inside layer 2"):
        load_partial_weights(path, MODEL)


def test_first_layers_load_despite_different_class_count(path):
    other = import_layers(LAYERS.format(6, 1))
    with pytest.raises(FormatError, match="would fit classes=2"):
        load_partial_weights(path, other)
    assert set(load_partial_weights(path, other, layer_count=3).weights) == {"0", "2"}


def test_dontloadscales_tensors_are_absent_from_file(tmp_path):
    model = import_layers(
        "[convolutional] batch_normalize=1 dontloadscales=1 [convolutional]", 1, 1, 1
    )
    partial = load_partial_weights(write_floats(tmp_path / "w", [1, 2, 3, 4]), model)
    flat = {
        layer_name: {r: t.item() for r, t in tensors.items()}
        for layer_name, tensors in partial.weights.items()
    }
    assert flat == {"0": {"bias": 1, "weights": 2}, "1": {"bias": 3, "weights": 4}}


def test_batchnorm_loads_without_stored_bias(tmp_path):
    model = import_layers("[batchnorm]", 1, 1, 1)
    weights = load_weights(write_floats(tmp_path / "w", [3, 1, 4]), model)
    assert_close(
        reference.compute_outputs(model.graph, weights, [[[[5.0]]]]), [np.full((1, 1, 1, 1), 6)]
    )


def test_old_file_version_transposes_connected_layers(tmp_path):
    model = import_layers("[connected] output=2", 1, 1, 3)
    path = write_floats(tmp_path / "w", [0, 0, 1, 2, 3, 4, 5, 6], version=(1001, 0, 0))
    assert load_weights(path, model)["0"]["weights"].reshape(2, 3).tolist() == [
        [1, 3, 5],
        [2, 4, 6],
    ]


def test_deconvolution_scatters_stored_weights(tmp_path):
    model = import_layers("[deconv] filters=3 size=4 stride=2 padding=1 activation=linear", 3, 2, 2)
    stored = np.random.default_rng(0).random((2, 3, 4, 4))
    weights = load_weights(write_floats(tmp_path / "w", [0, 0, 0, *stored.flat]), model)
    _, x = generate_weights_and_input(model.graph, batch_size=1)
    expected = np.zeros((1, 3, 6, 8))
    for channel, y, u in np.ndindex(2, 2, 3):
        expected[0, :, 2 * y : 2 * y + 4, 2 * u : 2 * u + 4] += (
            x[0, channel, y, u] * stored[channel]
        )
    assert_close(reference.compute_outputs(model.graph, weights, x), [expected[..., 1:-1, 1:-1]])


def test_initial_weights_follow_darknet_distribution():
    first = sample_initial_weights(MODEL.graph)["0"]
    assert 0.9 < np.abs(first["weights"]).max() / np.sqrt(2 / 27) <= 1
    assert (first["scale"] == 1).all()
    assert not first["bias"].any()


@pytest.mark.parametrize("activation", ["leaky", "mish", "linear"])
def test_generated_weights_keep_deep_activations_in_range(activation):
    convolution = (
        f"[convolutional] filters=32 size=3 pad=1 batch_normalize=1 activation={activation} "
    )
    model = import_layers(convolution + f"{convolution * 2} [shortcut] from=-3 " * 30)
    weights, x = generate_weights_and_input(model.graph, batch_size=1)
    deviations = [
        result.std() for result in reference.compute_node_results(model.graph, weights, x)
    ]
    assert min(deviations) > 0.1
    assert max(deviations) < 50


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps all weights in memory")
def test_filters_on_disk_survive_replacement_but_not_overwriting(path, monkeypatch):
    monkeypatch.setattr(weights_module, "MAX_RESIDENT_BYTES", 0)
    weights = load_inference_weights(path, MODEL)
    save_weights(path, MODEL, generate_weights(MODEL.graph, seed=1))
    np.testing.assert_equal({name: dict(layer) for name, layer in weights.items()}, WEIGHTS)

    weights = load_inference_weights(path, MODEL)
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(FormatError, match="overwritten after it was loaded"):
        dict(weights["0"])
