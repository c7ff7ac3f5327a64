"""A pass over many rows is the sum of passes over chunks of them, wherever those are.

The chunks depend on the problem's shape alone, each has its own random stream, and their sums are added in order.
So threads, a memory map and a Dask cluster all give the same result, to the last bit.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import ceil
from typing import Any

import numba
import numpy as np

from ppmix.compiled import stats
from ppmix.compiled.blocks import BLOCK
from ppmix.compiled.jit import Interpreted
from ppmix.compiled.rows import NO_CROSS, Rows, as_rows
from ppmix.data import Data

# Work is counted in multiply-adds, of which a core does some 10^10 a second.
LEAST_WORK, MOST_WORK = 1.6e7, 1e9
MOST_VALUES = 2**21  # of x in one chunk

_thread = threading.local()


def row_work(k: int, d: int, cross: int) -> float:
    """Roughly the multiply-adds that one pass spends on one row."""
    return k * (25 + 3 * d + cross * cross / 2) + 4 * d


def all_cores() -> int:
    """The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


class Threads:
    """An ordered map over a few threads, which start only when there is work for two. A map within one is serial."""

    def __init__(self, cores: int | None) -> None:
        self.cores = cores or all_cores()

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.cores, initializer=setattr, initargs=(_thread, "is_worker", True))

    def map(self, task: Callable[[Any], Any], items: Any) -> Iterator[Any]:
        parallel = self.cores > 1 and len(items) > 1 and not hasattr(_thread, "is_worker")
        return self._pool.map(task, items) if parallel else map(task, items)


def _run(task: Callable[..., Any], parts: Iterable[Any], start: int, args: tuple[Any, ...]) -> Any:
    return task(as_rows(*parts), start, *args)


def _filled(
    task: Callable[..., None], parts: Iterable[Any], shape: Any, dtype: Any, args: tuple[Any, ...]
) -> Any:
    out = np.empty(shape, dtype)
    task(as_rows(*parts), out, *args)
    return out


def _share(
    rows: Rows, start: int, components: Any, log_weights: np.ndarray, key: int | None, *args: Any
) -> Any:
    rng = None if key is None else np.random.default_rng([key, start])
    return rows.share(components, log_weights, rng, *args)


def _nearest(rows: Rows, start: int, *args: Any) -> Any:
    return rows.nearest(*args)


def _sum(parts: Iterator[tuple[stats.Stats, float]]) -> tuple[stats.Stats, float]:
    sums, total = next(parts)
    sums = stats.Stats(*map(np.array, sums))  # what came from a worker may be read-only
    for more, value in parts:
        stats.add(sums, more)
        total += value
    return sums, total


class Chunks(Interpreted):
    """Stands in for `Rows` in any algorithm."""

    def __init__(self, data: Data, work: float, threads: Threads) -> None:
        most = min(MOST_WORK / work, MOST_VALUES / data.d)
        count = max(min(16, data.n * work // LEAST_WORK), ceil(data.n / most))
        count += count % 2 if count > 1 else 0  # an even number keeps two cores equally busy
        self.size = BLOCK * ceil(data.n / (count * BLOCK))
        self.starts = range(0, data.n, self.size)
        self.parts, self.threads = (data.x, data.weight, data.exposure), threads
        self.lazy, self.cross = data.lazy, NO_CROSS

    @cached_property
    def _delayed(self) -> list[Any]:
        blocks = self.parts[0].rechunk((self.size, -1)).to_delayed().ravel()
        return [[block, *self._slices(start)[1:]] for block, start in zip(blocks, self.starts, strict=True)]

    def _slices(self, start: int) -> list[Any]:
        return [None if part is None else part[start : start + self.size] for part in self.parts]

    def map(self, task: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """`task(rows, first row number, *args)` for each chunk, in order."""
        if not self.lazy:
            return self.threads.map(lambda start: _run(task, self._slices(start), start, args), self.starts)
        import dask

        shared = dask.delayed(args, traverse=False)
        pieces = zip(self._delayed, self.starts, strict=True)
        return iter(
            dask.compute(*(dask.delayed(_run)(task, parts, start, shared) for parts, start in pieces))
        )

    def by_row(self, task: Callable[..., None], shape: tuple[int, ...], dtype: Any, *args: Any) -> Any:
        """An (N, *shape) array that `task(rows, its part, *args)` fills; a lazy one if the rows are lazy."""
        n = self.starts.stop
        if not self.lazy:
            out = np.empty((n, *shape), dtype)
            list(self.map(lambda rows, start: task(rows, out[start : start + self.size], *args)))
            return out
        import dask
        import dask.array as da

        shared, pieces = dask.delayed(args, traverse=False), []
        for parts, start in zip(self._delayed, self.starts, strict=True):
            size = (min(self.size, n - start), *shape)
            pieces.append(
                da.from_delayed(dask.delayed(_filled)(task, parts, size, dtype, shared), size, dtype)
            )
        return da.concatenate(pieces)

    def simplest(self) -> "Rows | Chunks":
        """A single chunk in memory lets a whole algorithm stay inside compiled code."""
        return self if self.lazy or len(self.starts) > 1 else as_rows(*self.parts)

    gather: Any = Rows.gather  # its source, run in Python, calls the `share` below

    def share(
        self, components: Any, log_weights: np.ndarray, rng: Any, *args: Any
    ) -> tuple[stats.Stats, float]:
        key = None if rng is None else int(rng.integers(2**63))
        return _sum(self.map(_share, components, log_weights, key, *args))

    def nearest(self, centres: np.ndarray) -> tuple[stats.Stats, float]:
        return _sum(self.map(_nearest, centres))
