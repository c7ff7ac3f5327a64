"""Run independent jobs here, or on the caller's executor."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def map_on(executor: Any, function: Callable, jobs: Iterable) -> Iterator[Any]:
    """`function(job)` for each job, in order. Jobs that have not begun are cancelled if the caller stops.

    `executor` is None, a `concurrent.futures.Executor` or a Dask `Client`.
    """
    if executor is None:
        yield from map(function, jobs)
        return
    if not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor or a Dask Client, got {executor!r}")
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    futures = [executor.submit(function, job) for job in jobs]
    try:
        for future in futures:
            yield future.result()
    finally:
        for future in futures:
            future.cancel()
