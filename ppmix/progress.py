"""Progress on stderr. An entry point turns it on with `reporting`; the work below just reports."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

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
def bar(label: str, total: int | None, unit: str = "it") -> Iterator[Any]:
    """Yield `advance(steps)`. The bar appears only once the work has lasted a second."""
    if not enabled():
        yield lambda steps: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, delay=1, leave=False, file=sys.stderr) as shown:
        yield shown.update
