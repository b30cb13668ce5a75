import io
import queue
import re
import sys

import pytest

from jaxsel import progress
from jaxsel.progress import report_message, report_progress


class QueueStream(io.StringIO):
    """A redirected standard error, which queues its text when flushed."""

    def __init__(self):
        super().__init__()
        self.flushed = queue.Queue()

    def flush(self):
        self.flushed.put(self.getvalue())
        self.seek(0), self.truncate()

    def wait_for(self, text):
        while text not in (line := self.flushed.get(timeout=30)):
            pass
        return line


def test_short_run_logs_only_its_messages(capsys):
    with report_progress(True) as report:
        report("Fitting", 1, 2)
        report_message("Best fit: [bold] 1")
    report_message("outside a run")
    assert capsys.readouterr() == ("", "Best fit: [bold] 1\n")


def test_long_run_logs_plain_lines_without_further_reports(monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", stream := QueueStream())
    with report_progress(True) as report:
        report("Fitting\x1b mocks", 1500, 20_000)
        for _ in range(2):
            assert re.fullmatch(r"\[0:00:\d\d\] Fitting  mocks: 1,500 of 20,000\n", stream.wait_for("mocks"))
        report("Warming up", 200, None)
        assert stream.wait_for("Warming").endswith("] Warming up: 200\n")


def test_log_is_rate_limited(monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LOG_INTERVALS_PER_REPEAT", 10**9)
    monkeypatch.setattr(sys, "stderr", stream := QueueStream())
    with report_progress(True) as report:
        report("Drawing", 0, 1000)
        stream.wait_for("Drawing")
        for completed in range(1000):
            report("Drawing", completed, 1000)
        with pytest.raises(queue.Empty):
            stream.flushed.get(timeout=0.1)


def test_terminal_gets_a_bar_and_messages(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with report_progress(True) as report:
        report("Fitting", 1, 2)
        report_message("Best fit: [bold] 1")
    stdout, stderr = capsys.readouterr()
    assert not stdout and "Best fit: [bold] 1" in stderr and "1/2" in stderr


@pytest.mark.parametrize("reporter", [False, lambda stage, completed, total: None])
def test_other_reporters_print_no_message(reporter, capsys):
    with report_progress(reporter):
        report_message("Best fit")
    assert capsys.readouterr() == ("", "")
