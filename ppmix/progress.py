"""Progress on stderr. An entry point turns it on with `reporting`; the work below just reports."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

SLOW = 3.0  # seconds
FIRST_LINE = 5.0  # seconds of work before a log hears of it

_enabled: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def reporting(progress: bool | None) -> Iterator[None]:
    """Turn progress on or off inside the block. None leaves it as the caller set it."""
    token = _enabled.set(_enabled.get() if progress is None else progress)
    try:
        yield
    finally:
        _enabled.reset(token)


def enabled() -> bool:
    """Unless it was set, progress is shown on a terminal only."""
    setting = _enabled.get()
    return sys.stderr is not None and sys.stderr.isatty() if setting is None else setting


def note(text: str) -> None:
    """One line about slow work that has no steps to count, such as compiling."""
    if enabled():
        from tqdm import tqdm

        tqdm.write(text, file=sys.stderr)


@contextmanager
def note_if_slow(text: str) -> Iterator[None]:
    """For work that is quick when a cache is warm."""
    timer = threading.Timer(SLOW, copy_context().run, (note, text))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def bar(label: str, total: int | None, unit: str = "it") -> Iterator[Any]:
    """Yield `advance(steps)`. A terminal gets a bar once the work has lasted a second; a log gets a few lines."""
    if not enabled():
        yield lambda steps: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        from tqdm import tqdm

        with tqdm(desc=label, total=total, unit=unit, delay=1, leave=False, file=sys.stderr) as shown:
            yield shown.update
    else:
        yield _lines(label, total, unit)


def _lines(label: str, total: int | None, unit: str) -> Callable[[int], None]:
    """Each wait is twice as long as the last, up to a minute."""
    began, done, due = time.monotonic(), 0, FIRST_LINE

    def advance(steps: int) -> None:
        nonlocal done, due
        done += steps
        if (seconds := time.monotonic() - began) >= due:
            due = seconds + min(seconds, 60)
            note(f"{label}: {unit} {done:,}{f' of {total:,}' if total else ''}, after {seconds:.0f} s")

    return advance
