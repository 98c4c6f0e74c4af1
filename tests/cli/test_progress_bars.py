import sys

import pytest

from darkcl.console import make_progress_callback


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_appears_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    report_progress = make_progress_callback("image", "Evaluating")
    for done_count in range(3):
        report_progress(done_count, 2)
    assert bool(capsys.readouterr().err) == is_terminal
