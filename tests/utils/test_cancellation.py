import signal

import pytest

from darkcl.utils.cancellation import CancellationToken, cancel_on_signals


@pytest.fixture(autouse=True)
def handle_interrupts():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous_handler) is signal.default_int_handler


def test_signals_cancel_token_until_third_one_raises():
    with cancel_on_signals(cancellation := CancellationToken()):
        signal.raise_signal(signal.SIGINT)
        assert cancellation.is_cancelled
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_first_signal_raises_if_it_cannot_be_deferred():
    with cancel_on_signals(CancellationToken(), lambda: False), pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
