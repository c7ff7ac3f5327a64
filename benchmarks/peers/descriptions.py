"""Describing a fit should take no longer than the sampling that it describes, beyond a second."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from timing import Row, clusters, timed

import ppmix


def _describe(fit: ppmix.Fit) -> bool:
    """On a copy, which has nothing cached."""
    fit = replace(fit, sampled=replace(fit.posterior))
    diagnostics, summary = fit.diagnostics, fit.summary()
    with tempfile.TemporaryDirectory() as folder:
        fit.to_html(Path(folder, "report.html"))
    return diagnostics.converged and bool(summary["mean"].notna().all())


def descriptions() -> Iterator[Row]:
    for n, d, k in ((300, 2, 2), (2000, 4, 4), (4000, 12, 6)):
        model, x = ppmix.GaussianMixture(k), clusters(n, d, k)
        _describe(ppmix.fit(model, x, "gibbs", draws=50, seed=0, cores=1))  # imports and compilation
        began = time.perf_counter()
        fit = ppmix.fit(model, x, "gibbs", seed=0, cores=1)
        sampling = time.perf_counter() - began
        ours, sound = timed(lambda fit=fit: _describe(fit), warm=False)
        case = f"N={n:,}, D={d}, K={k}"
        yield Row("Diagnostics, summary and report", case, "the sampling + 1 s", ours, sampling + 1, 1, sound)
