"""Other devices, simulated by their limits on the available one."""

import itertools

import numpy as np
import pytest
from support import amd
from support.gradients import assert_gradient_matches_reference
from support.networks import assert_close, build_test_graph, generate_weights_and_input

from darkcl.device.cache import DiskCache
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.importer import build_graph
from darkcl.frontends.darknet.weights import sample_initial_weights
from darkcl.inference.session import InferenceSession
from darkcl.kernels.tensor import Storage
from darkcl.kernels.train.optimizer import OptimizerOptions
from darkcl.selftest import reference
from darkcl.train_step.plan import StepPlan
from darkcl.train_step.selection import DefaultKernelSelector
from darkcl.train_step.settings import StepSettings
from darkcl.zoo.architectures import ARCHITECTURES

ONE_ITEM = Capabilities(max_group_size=1)
DEVICES = {
    "Apple M": Capabilities(vendor="apple", compute_units=10, max_allocation=1 << 30),
    "Iris in an old Mac": Capabilities(vendor="intel", compute_units=40, max_allocation=192 << 20),
    "Radeon": Capabilities(vendor="amd", compute_units=60, local_memory=64 << 10),
    "Mali": Capabilities(vendor="arm", compute_units=4, max_group_size=64, has_local_memory=False),
    "CPU of an old Mac": Capabilities(False, "apple", 4, 4, 1, has_local_memory=False),
    "groups of one": ONE_ITEM,
}
LAYERS = """
    [convolutional] filters=16 size=3 pad=1 batch_normalize=1 activation=swish
    [convolutional] filters=16 size=3 pad=1 groups=16 activation=linear
    [convolutional] filters=14 size=3 pad=1 activation=linear
"""
DETECTOR = LAYERS + "[maxpool] size=3 stride=1 [yolo] classes=2 num=2 anchors=2,3,4,2"


def make_simulated_device(device, capabilities):
    return Device(device.handle, "a simulated device", capabilities)


def list_training_launches(graph, capabilities, mini_batch):
    settings = StepSettings(OptimizerOptions(), mini_batch)
    plan = StepPlan(graph, settings, DefaultKernelSelector(capabilities), capabilities.is_gpu)
    tape = plan.record_mini_batch(graph, -1)
    return [*tape.setup_launches, *tape.run_launches, *plan.build_update_launches()]


class AllVerifiedCache(DiskCache):
    """A cache with no tuning, in which every kernel is verified, so that none is compiled."""

    def read_entry(self, name):
        return b"{}"


def list_inference_launches(device, graph, capabilities):
    simulated_device = make_simulated_device(device, capabilities)
    simulated_device.cache = AllVerifiedCache("simulated")
    session = InferenceSession(graph, sample_initial_weights(graph, 0), simulated_device)
    lowered = session.lower_for_batch(session.default_batch_size)
    return [*itertools.chain(*lowered.setup_stages), *lowered.run_launches]


@pytest.mark.parametrize("name", DEVICES)
def test_launches_respect_device_limits(device, name):
    limits = DEVICES[name]
    cfg = ARCHITECTURES["yolov4-tiny"].generate_cfg_text(3, [(30, 30)] * 6, (416, 416), {})
    graph = build_graph(parse_cfg(cfg))
    launches = list_inference_launches(device, graph, limits)
    launches += list_training_launches(graph, limits, mini_batch=4)
    for launch in launches:
        assert np.prod(launch.local_size or 1) <= limits.max_group_size, launch.entry
        assert not np.remainder(launch.global_size, launch.local_size or 1).any(), launch.entry
        sizes = [argument.size for argument in launch.arguments if isinstance(argument, Storage)]
        assert max(sizes) <= limits.max_allocation, launch.entry
        # Windows resets a GPU after 2 s in one launch. Any compute unit does 2 GFLOP in a second.
        assert launch.flops < 2e9 * limits.compute_units, launch.entry


def assert_detection_matches_reference(target):
    graph = build_test_graph(DETECTOR)
    weights, _ = generate_weights_and_input(graph)
    image = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    outputs = reference.compute_outputs(graph, weights, image.transpose(2, 0, 1)[None] / 255)
    rows = InferenceSession(graph, weights, target).compute_candidates([image], -1, "stretch")
    assert_close(rows, reference.decode_candidates(graph, outputs), 1e-2)


def test_detection_works_with_work_groups_of_one(device):
    assert_detection_matches_reference(make_simulated_device(device, ONE_ITEM))


def test_training_works_with_work_groups_of_one(device):
    assert_gradient_matches_reference(
        make_simulated_device(device, ONE_ITEM), build_test_graph(LAYERS + "[cost]", 5, 4), 1e-2
    )


@pytest.mark.skipif(not amd.is_amd_supported(), reason="needs clang")
def test_detector_compiles_for_amd(device):
    launches = list_inference_launches(device, build_test_graph(DETECTOR), DEVICES["Radeon"])
    for source in {launch.source for launch in launches}:
        amd.assert_compiles_for_amd(source, "gfx1030")
