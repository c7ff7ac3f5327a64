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
from timing import Row, clusters, per_step, timed
from whole_fits import DATA

import ppmix
from ppmix.results import convergence

BAYESM = """
a <- commandArgs(TRUE); y <- as.matrix(read.csv(a[1])); k <- as.integer(a[2]); set.seed(1)
v <- as.numeric(a[-(1:2)]); d <- ncol(y); n <- if (nrow(y) < 1000) 40000 else 4000
prior <- list(ncomp = k, a = rep(1, k), Mubar = matrix(0, 1, d), A = matrix(v[1]), nu = v[2], V = matrix(v[-(1:2)], d))
run <- function(n) bayesm::rnmixGibbs(list(y = y), prior, list(R = n, keep = 100, nprint = 0))
invisible(capture.output(run(100), seconds <- system.time(out <- run(n))[["elapsed"]]))
cat(seconds / n, median(apply(out$nmix$probdraw, 1, max)))
"""


def _sets() -> Iterator[tuple[str, np.ndarray, Any]]:
    for case, name, k in (("Old Faithful", "faithful", 2), ("iris", "iris", 3)):
        x = pd.read_csv(DATA / f"{name}.csv").to_numpy()
        yield case, (x - x.mean(axis=0)) / x.std(axis=0), ppmix.GaussianMixture(k)
    x = clusters(3000, 3, 3)
    yield "N=3,000, D=3, K=3", (x - x.mean(axis=0)) / x.std(axis=0), ppmix.GaussianMixture(3)
    yield (
        "500 counts, rates 110 and 140",
        np.random.default_rng(0).poisson([110, 140] * 250),
        ppmix.PoissonMixture(2),
    )


def _idiomatic_counts(x: np.ndarray, fit: ppmix.Fit, latent: bool) -> pm.Model:
    params = fit.params
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(fit.model.k), initval=params["weights"])
        rates = pm.Exponential("rates", 1 / x.mean(), shape=fit.model.k, initval=params["rates"])
        if latent:
            labels = pm.Categorical("labels", weights, shape=len(x), initval=fit.predict())
            pm.Poisson("x", rates[labels], observed=x)
        else:
            pm.Mixture("x", weights, pm.Poisson.dist(rates), observed=x)
    return model


def _idiomatic(x: np.ndarray, fit: ppmix.Fit, latent: bool) -> pm.Model:
    """PyMC's usual mixture on standardised data, with an LKJ prior, started at EM's optimum."""
    if fit.model.family == "poisson":
        return _idiomatic_counts(x, fit, latent)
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


def _locations(draws: Any) -> np.ndarray:
    return np.asarray(draws["rates" if "rates" in draws else "means"])


def _effective(draws: Any) -> float:
    """The least bulk ESS among the weights, and the means or rates."""
    parts = [a.reshape(*a.shape[:2], -1) for a in (np.asarray(draws["weights"]), _locations(draws))]
    return float(convergence.ess_bulk(np.moveaxis(np.concatenate(parts, -1), -1, 0)).min())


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
    for case, x, model in _sets():
        idiomatic = _idiomatic(x, ppmix.fit(model, x, "em", seed=0), latent=False)
        compiled = nutpie.compile_pymc_model(
            idiomatic, default_initialization_strategy="support_point", jitter_rvs=set()
        )
        sample = partial(nutpie.sample, compiled, chains=4, cores=1, progress_bar=False)
        theirs, trace = _typical(lambda seed, sample=sample: sample(seed=seed).posterior, warm=False)
        for method, target in (("gibbs", 50), ("nuts", 1)):
            fit = partial(ppmix.fit, model, x, method, cores=1)
            ours, draws = _typical(lambda seed, fit=fit: fit(seed=seed).draws, warm=True)
            same = _alike(_locations(draws), _locations(trace))
            yield Row(f"{method}, 1000 effective draws", case, "nutpie", ours, theirs, target, same)


def _bayesm(x: np.ndarray, fit: ppmix.Fit) -> tuple[float, bool]:
    """It starts by dealing rows to the components in turn, so they come in an order that starts it well."""
    k, prior = fit.model.k, fit.model.prior
    dealt = x[fit.predict().argsort(kind="stable")].reshape(k, -1, x.shape[1]).swapaxes(0, 1).reshape(x.shape)
    given = [k, prior.beta, prior.dof, *np.linalg.inv(prior.scale).ravel()]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(dealt).to_csv(path := Path(folder) / "x.csv", index=False)
        command = ["Rscript", "-e", BAYESM.replace("\n", ";").strip(";"), path, *map(str, given)]
        seconds, largest = map(float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split())
    return seconds, abs(largest - np.median(fit.draws["weights"].max(axis=-1))) < 0.05


def _latent_labels(x: np.ndarray, fit: ppmix.Fit) -> tuple[float, bool]:
    stamps: list[float] = []
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    with _idiomatic(x, ppmix.fit(fit.model, x, "em", seed=0), latent=True):
        trace = pm.sample(
            200,
            tune=200,
            chains=1,
            random_seed=0,
            callback=lambda **_: stamps.append(time.perf_counter()),
            **quiet,
        )
    gap = trace.posterior["weights"].values.mean(axis=(0, 1)) - fit.params["weights"]
    return float(np.diff(stamps[200:]).mean()), abs(gap).max() < 0.05


def sweeps() -> Iterator[Row]:
    for case, x, model in _sets():

        def run(method: str, tune: int, model: Any = model, x: np.ndarray = x) -> ppmix.Fit:
            return ppmix.fit(model, x, method, chains=1, tune=tune, draws=200, seed=0)

        fit = run("gibbs", 100)
        if model.family == "gaussian":
            theirs, same = _bayesm(x, fit)
            yield Row(
                "Gibbs sweep", case, "bayesm", per_step(partial(run, "gibbs"), 100, 10_100), theirs, 8, same
            )
        if len(x) <= 500:  # PyMC's sweep grows with the square of the rows
            (theirs, same), ours = _latent_labels(x, fit), per_step(partial(run, "collapsed"), 100, 2100)
            yield Row("Collapsed sweep", case, "PyMC, latent labels", ours, theirs, 500, same)
