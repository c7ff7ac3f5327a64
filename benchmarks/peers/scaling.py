"""ppmix beside itself: more rows, more components, more cores."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from timing import Row, clusters, per_step, timed

import ppmix

CORES = os.sched_getaffinity(0)  # read before the runner pins the process to one of them


def _pass(x: np.ndarray, k: int) -> float:
    start = {"means": x[:k], "covariances": [4 * np.eye(x.shape[1])] * k}
    return per_step(
        lambda steps: ppmix.fit(ppmix.GaussianMixture(k), x, "em", init=start, max_iter=steps, tol=0), 1, 6
    )


def growth() -> Iterator[Row]:
    """Linear growth is a ratio of 1."""
    large = clusters(10_000_000, 2, 5)
    base = _pass(large[:1_000_000], 5)
    yield Row("EM pass, growth in N", "10^7 rows", "10 passes on 10^6", _pass(large, 5), 10 * base, 0.9, True)
    yield Row(
        "EM pass, growth in K",
        "K=40, 10^6 rows",
        "8 passes at K=5",
        _pass(large[:1_000_000], 40),
        8 * base,
        0.9,
        True,
    )

    def sweep(n: int) -> tuple[float, np.ndarray]:
        counts = np.random.default_rng(0).poisson(np.repeat([4, 20], n // 2))
        run = partial(ppmix.fit, ppmix.PoissonMixture(2), counts, chains=1, draws=100, seed=0)
        return per_step(lambda tune: run(tune=tune), 100, 400_100), run().params["rates"]

    (many, rates), (few, _) = sweep(10**7), sweep(10**4)
    yield Row(
        "Gibbs sweep, one count column",
        "10^7 rows",
        "10^4 rows",
        many,
        few,
        0.9,
        np.allclose(rates, [4, 20], rtol=0.01),
    )


def two_cores() -> Iterator[Row]:
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    x = clusters(2_000_000, 4, 6, apart=4)
    jobs: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        ("em", x, {}),
        ("gibbs", x[:500_000], {"draws": 20, "tune": 5}),
        ("collapsed", x[:1000], {"draws": 1000}),
    ]
    for method, rows, options in jobs:
        run = partial(ppmix.fit, ppmix.GaussianMixture(6), rows, method, seed=0, **options)
        (two, a), (one, b) = (timed(partial(run, cores=cores), budget=3) for cores in (2, 1))
        same = all(np.array_equal(a.params[name], b.params[name]) for name in a.params)
        yield Row(f"{method} fit, two cores", f"N={len(rows):,}, D=4, K=6", "one core", two, one, 1.7, same)
    os.sched_setaffinity(0, pinned)
