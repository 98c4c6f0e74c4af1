"""Batching, pipelining and buffer ownership."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.networks import build_test_graph, generate_weights_and_input, simulate_gpu

from darkcl.inference.session import InferenceSession


def create_identity_session(device) -> InferenceSession:
    return InferenceSession(build_test_graph("[empty]"), {}, device, "fp32")


@pytest.mark.parametrize(("batch_size", "expected_read_count"), [(1, 1), (2, 4)])
def test_pipeline_reads_two_batches_unless_batch_size_is_one(
    device, batch_size, expected_read_count
):
    images = iter([np.zeros((7, 9, 3), np.uint8)] * 10)
    next(
        create_identity_session(simulate_gpu(device)).compute_scores(images, "stretch", batch_size)
    )
    assert 10 - len(list(images)) == expected_read_count


def test_concurrent_streams_match_serial_run(device):
    # The constant is stored in the output tensor, so each stream needs a copy of it.
    graph = build_test_graph(
        "[convolutional] filters=16 size=1 activation=leaky [avgpool] [implicit] filters=16 "
        "[route] layers=1,2"
    )
    session = InferenceSession(graph, generate_weights_and_input(graph)[0], device, "fp32")
    images = [np.full((7, 9, 3), 20 * index, np.uint8) for index in range(12)]
    expected = list(session.compute_scores(images, "stretch", 1))

    def compute_pipelined(_):
        return list(session.compute_scores(images, "stretch"))

    with ThreadPoolExecutor(3) as executor:
        for actual in executor.map(compute_pipelined, range(3)):
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=1e-5 * device.capabilities.is_gpu
            )


@pytest.mark.parametrize("is_pinned", [False, True])
def test_forward_outputs_are_not_overwritten_by_next_call(device, is_pinned):
    session = create_identity_session(simulate_gpu(device) if is_pinned else device)
    ones = np.ones((1, 3, 7, 9), np.float32)
    [first], [second] = session.compute_outputs(ones), session.compute_outputs(2 * ones)
    assert (first == 1).all() and (second == 2).all()


def test_forward_retains_neither_input_nor_output(device):
    session, x = create_identity_session(device), np.ones((1, 3, 7, 9), np.float32)
    [output] = session.compute_outputs(x)
    references = weakref.ref(x), weakref.ref(output if output.base is None else output.base)
    del x, output
    assert [reference() for reference in references] == [None, None]


def test_forward_accepts_empty_batch(device):
    [output] = create_identity_session(device).compute_outputs(np.ones((0, 3, 7, 9), np.float32))
    assert output.shape == (0, 3, 7, 9)


def test_outputs_that_are_still_referenced_are_not_overwritten(device):
    session = InferenceSession(build_test_graph("[empty]"), {}, device, "fp32")
    inputs = [np.full((1, 3, 7, 9), value, np.float32) for value in range(4)]
    views = [session.compute_outputs(x)[0][0, 1] for x in inputs]
    assert [view.mean() for view in views] == [0, 1, 2, 3]
