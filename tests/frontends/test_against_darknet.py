"""The graph, the weights reader and the reference, against results recorded from Darknet."""

import importlib.util
import json

import pytest

from darkcl.frontends.darknet.cfg import parse_cfg, read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.weights import load_weights
from darkcl.selftest import reference


@pytest.fixture(scope="module")
def golden(shared):
    spec = importlib.util.spec_from_file_location("golden", shared / "golden/check_networks.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_shapes_and_weight_counts_match_darknet(shared, golden):
    paths = sorted(shared.glob("golden/networks/*.json"))
    assert paths
    for path in paths:
        case = json.loads(path.read_text())
        graph, metadata = import_cfg(parse_cfg(golden.make_cfg(case, path.parent).decode(), path))
        for layer, (_, *recorded) in zip(metadata.layers, case["layers"], strict=True):
            assert not recorded or list(layer.shape) == recorded[:3], (path.stem, layer)
        floats = sum(count for _, count, _ in case["tensors"])
        assert sum(parameter.size for parameter in graph.parameters) == floats, path.stem


def test_reference_outputs_match_darknet(shared, golden, tmp_path):
    paths = sorted(shared.glob("golden/networks/feature-*.json"))
    assert paths
    for path in paths:
        case, cfg, weights, x = golden.write_case(path, tmp_path)
        model = import_cfg(read_cfg(cfg))
        outputs = reference.compute_outputs(model.graph, load_weights(weights, model), x)
        for output, expected in zip(outputs, case["outputs"], strict=True):
            assert golden.relative_error(output, expected) < 1e-4, (path.stem, expected["layer"])
