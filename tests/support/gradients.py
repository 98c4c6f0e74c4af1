"""Assertions on the errors that `darkcl.selftest.gradients` computes."""

from darkcl.selftest.gradients import compute_gradient_errors, compute_network_errors


def assert_is_gradient(gradient, weights, compute_loss, tolerance=2e-3):
    assert_errors_within(compute_gradient_errors(gradient, weights, compute_loss), tolerance)


def assert_gradient_matches_reference(device, graph, tolerance=2e-3, **settings):
    """Check a network that ends in [cost]."""
    assert_errors_within(compute_network_errors(device, graph, **settings), tolerance)


def assert_errors_within(errors, tolerance):
    excessive_errors = {name: error for name, error in errors.items() if not error <= tolerance}
    assert not excessive_errors, excessive_errors
