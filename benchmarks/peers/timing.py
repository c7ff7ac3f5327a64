"""What the jobs share: data, a clock, and the row that each reports."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    job: str
    case: str
    peer: str
    ours: float  # seconds
    theirs: float
    target: float
    same: bool  # both reached the same answer


def clusters(n: int, d: int, k: int, seed: int = 2027, apart: float = 7.0) -> np.ndarray:
    """Correlated Gaussians of unequal weight, whose centres are typically `apart` sds from one another."""
    rng = np.random.default_rng([seed, n, d, k])
    labels = rng.choice(k, size=n, p=rng.dirichlet(np.full(k, 10.0)))
    centres, x = rng.normal(size=(k, d)) * apart / np.sqrt(2 * d), rng.normal(size=(n, d))
    for label in range(k):
        mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.3 / np.sqrt(d)
        x[labels == label] = x[labels == label] @ mixing + centres[label]
    return x


def timed(work: Callable[[], Any], warm: bool = True, budget: float = 1.0) -> tuple[float, Any]:
    """The median time of as many runs as fit the budget, and the result."""
    if warm:
        work()
    times: list[float] = []
    while sum(times) < budget and len(times) < 200:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return float(np.median(times)), result


def per_step(work: Callable[[int], Any], few: int, many: int) -> float:
    """The cost of one more step, which leaves out the cost of starting."""
    short, long = (
        timed(lambda: work(few), budget=0.4)[0],
        timed(lambda: work(many), warm=False, budget=0.8)[0],
    )
    return (long - short) / (many - few)
