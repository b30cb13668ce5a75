"""Progress, on standard error: a bar in a terminal or a notebook, and plain lines in a log."""

import contextlib
import contextvars
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

from jaxsel.errors import OutputError, replace_control_characters
from jaxsel.streams import write_line

# Called with the stage's name, its completed count, and its total count or None if that is unknown.
type ProgressCallback = Callable[[str, int, int | None], None]
type _MessageCallback = Callable[[str], None]

LOG_INTERVAL_SECONDS = 10.0  # the shortest time between lines, so a shorter run logs none
LOG_INTERVALS_PER_REPEAT = 3  # the wait before the same stage is logged again

_message_callback = contextvars.ContextVar[_MessageCallback | None]("message_callback", default=None)


@contextlib.contextmanager
def report_progress(progress: bool | ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield a callback: one that writes to standard error for True, a no-op for False, or else `progress` itself."""
    if not isinstance(progress, bool):
        yield progress
        return
    if not progress:
        yield lambda stage, completed, total: None
        return
    is_interactive = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    with _show_bar() if is_interactive else _log_stages() as (report, write_message):
        token = _message_callback.set(write_message)
        try:
            yield report
        finally:
            _message_callback.reset(token)


def report_message(text: str) -> None:
    """Write an interim result on standard error at once, if the calling thread's run has `progress=True`."""
    if write_message := _message_callback.get():
        write_message(text)


@contextlib.contextmanager
def _show_bar() -> Iterator[tuple[ProgressCallback, _MessageCallback]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:

        def update_bar(stage: str, completed: int, total: int | None) -> None:
            task = bar.task_ids[0] if bar.task_ids else bar.add_task(stage, total=total)
            bar.update(task, description=stage, completed=completed, total=total)

        yield update_bar, lambda text: bar.console.out(text, highlight=False)


@contextlib.contextmanager
def _log_stages() -> Iterator[tuple[ProgressCallback, _MessageCallback]]:
    """Log the latest stage from a thread, since a run reports nothing while it compiles."""
    start_time, finished = time.monotonic(), threading.Event()
    latest: tuple[str, int, int | None] = "Preparing", 0, None

    def record_stage(stage: str, completed: int, total: int | None) -> None:
        nonlocal latest
        latest = stage, completed, total

    def log_periodically() -> None:
        logged_stage, interval_count = None, 0
        while not finished.wait(LOG_INTERVAL_SECONDS):
            (stage, completed, total), interval_count = latest, interval_count + 1
            if stage != logged_stage or interval_count >= LOG_INTERVALS_PER_REPEAT:
                _write_to_log(_format_stage(time.monotonic() - start_time, stage, completed, total))
                logged_stage, interval_count = stage, 0

    thread = threading.Thread(target=log_periodically, daemon=True)
    thread.start()
    try:
        yield record_stage, _write_to_log
    finally:
        finished.set()
        thread.join()


def _format_stage(elapsed_seconds: float, stage: str, completed: int, total: int | None) -> str:
    count = f": {completed:,} of {total:,}" if total is not None else f": {completed:,}" if completed else ""
    return f"[{datetime.timedelta(seconds=round(elapsed_seconds))}] {replace_control_characters(stage)}{count}"


def _write_to_log(text: str) -> None:
    with contextlib.suppress(OutputError):  # a full log must not stop the run
        write_line(text, sys.stderr)
