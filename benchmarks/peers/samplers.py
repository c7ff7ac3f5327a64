"""Gibbs, collapsed Gibbs and NUTS, beside nutpie, bayesm and PyMC's latent-label form."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from timing import Row, per_step, timed
from whole_fits import DATA

import ppmix
from ppmix.results import convergence

BAYESM = """
a <- commandArgs(TRUE); y <- as.matrix(read.csv(a[1])); k <- as.integer(a[2]); set.seed(1)
v <- as.numeric(a[-(1:2)]); d <- ncol(y)
prior <- list(ncomp = k, a = rep(1, k), Mubar = matrix(0, 1, d), A = matrix(v[1]), nu = v[2], V = matrix(v[-(1:2)], d))
run <- function(n) bayesm::rnmixGibbs(list(y = y), prior, list(R = n, keep = 100, nprint = 0))
invisible(capture.output(run(100), seconds <- system.time(out <- run(40000))[["elapsed"]]))
cat(seconds / 40000, mean(apply(out$nmix$probdraw[-(1:100), ], 1, max)))
"""


def _sets() -> Iterator[tuple[str, np.ndarray, int]]:
    for case, name, k in (("Old Faithful", "faithful", 2), ("iris", "iris", 3)):
        x = pd.read_csv(DATA / f"{name}.csv").to_numpy()
        yield case, (x - x.mean(axis=0)) / x.std(axis=0), k


def _idiomatic(x: np.ndarray, fit: ppmix.Fit, latent: bool) -> pm.Model:
    """PyMC's usual mixture on standardised data, with an LKJ prior, started at EM's optimum."""
    (k, d), params = fit.params["means"].shape, fit.params
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(k), initval=params["weights"])
        means, parts = pm.Normal("means", 0, 3, shape=(k, d), initval=params["means"]), []
        for j, covariance in enumerate(params["covariances"]):
            packed = pm.LKJCholeskyCov(
                f"root{j}", n=d, eta=1, sd_dist=pm.HalfNormal.dist(1), compute_corr=False
            )
            model.set_initval(packed, np.linalg.cholesky(covariance)[np.tril_indices(d)])
            parts.append(pm.expand_packed_triangular(d, packed))
        if latent:
            labels = pm.Categorical("labels", weights, shape=len(x), initval=fit.predict())
            each = pt.stack([pm.logp(pm.MvNormal.dist(means[j], chol=parts[j]), x) for j in range(k)])
            pm.Potential("x", each[labels, np.arange(len(x))].sum())
        else:
            pm.Mixture(
                "x", weights, [pm.MvNormal.dist(means[j], chol=parts[j]) for j in range(k)], observed=x
            )
    return model


def _effective(draws: Any) -> float:
    """The least bulk ESS among the weights and means."""
    values = np.concatenate(
        [
            np.reshape(np.asarray(draws[name]), (4, -1, np.size(draws[name][0][0])))
            for name in ("weights", "means")
        ],
        -1,
    )
    return float(convergence.ess_bulk(np.moveaxis(values, -1, 0)).min())


def _alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """The priors differ, so the posterior means are asked to agree to half a posterior sd."""
    return bool((abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) < 0.5 * ours.std(axis=(0, 1))).all())


def _typical(sample: Any, warm: bool) -> tuple[float, Any]:
    """The median of three seeds: now and then a chain strays into a minor mode, and its run is worth little."""
    runs = (timed(partial(sample, seed), warm=warm and seed == 0, budget=0.3) for seed in range(3))
    return sorted(
        ((1000 * seconds / _effective(draws), draws) for seconds, draws in runs), key=lambda run: run[0]
    )[1]


def effective_draws() -> Iterator[Row]:
    """Seconds for a thousand effective draws, over the whole warm call with its defaults."""
    for case, x, k in _sets():
        model = ppmix.GaussianMixture(k)
        idiomatic = _idiomatic(x, ppmix.fit(model, x, "em", seed=0), latent=False)
        compiled = nutpie.compile_pymc_model(
            idiomatic, default_initialization_strategy="support_point", jitter_rvs=set()
        )
        sample = partial(nutpie.sample, compiled, chains=4, cores=1, progress_bar=False)
        theirs, trace = _typical(lambda seed, sample=sample: sample(seed=seed).posterior, warm=False)
        for method, target in (("gibbs", 50), ("nuts", 1)):
            fit = partial(ppmix.fit, model, x, method, cores=1)
            ours, draws = _typical(lambda seed, fit=fit: fit(seed=seed).draws, warm=True)
            same = _alike(draws["means"], trace["means"].values)
            yield Row(f"{method}, 1000 effective draws", case, "nutpie", ours, theirs, target, same)


def sweeps() -> Iterator[Row]:
    for case, x, k in _sets():
        model = ppmix.GaussianMixture(k)

        def run(method: str, tune: int, model: Any = model, x: np.ndarray = x) -> ppmix.Fit:
            return ppmix.fit(model, x, method, chains=1, tune=tune, draws=200, seed=0)

        fit = run("gibbs", 100)
        weights, prior = fit.draws["weights"], fit.model.prior
        given = [prior.beta, prior.dof, *np.linalg.inv(prior.scale).ravel()]
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(x).to_csv(path := Path(folder) / "x.csv", index=False)
            printed = subprocess.run(
                ["Rscript", "-e", BAYESM.replace("\n", ";").strip(";"), path, str(k), *map(str, given)],
                capture_output=True,
                check=True,
            )
        theirs, largest = map(float, printed.stdout.split())
        same = abs(largest - weights.max(axis=-1).mean()) < 0.05
        yield Row(
            "Gibbs sweep", case, "bayesm", per_step(partial(run, "gibbs"), 100, 20_100), theirs, 8, same
        )

        stamps: list[float] = []
        with _idiomatic(x, ppmix.fit(model, x, "em", seed=0), latent=True):
            options = {
                "chains": 1,
                "random_seed": 0,
                "progressbar": False,
                "compute_convergence_checks": False,
            }
            trace = pm.sample(
                200,
                tune=200,
                callback=lambda stamps=stamps, **_: stamps.append(time.perf_counter()),
                **options,
            )
        same = (
            abs(trace.posterior["weights"].values.mean(axis=(0, 1)) - weights.mean(axis=(0, 1))).max() < 0.05
        )
        ours = per_step(partial(run, "collapsed"), 100, 2100)
        yield Row(
            "Collapsed sweep",
            case,
            "PyMC, latent labels",
            ours,
            float(np.diff(stamps[200:]).mean()),
            500,
            same,
        )
