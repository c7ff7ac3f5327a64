"""Whole fits and predictions, through the function, the estimator and the command, beside scikit-learn."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import cluster, mixture
from timing import Row, clusters, timed

import ppmix
import ppmix.sklearn

DATA = Path(__file__).parents[2] / "examples" / "data"
SCRIPT = """
import sys, pandas, sklearn.mixture
x = pandas.read_csv(sys.argv[1])
print(sklearn.mixture.GaussianMixture(int(sys.argv[2]), random_state=0, **eval(sys.argv[3])).fit(x).score(x) * len(x))
"""


def _as_good(peer: Any, x: np.ndarray, k: int, wanted: float) -> tuple[dict[str, Any], bool]:
    """scikit-learn's cheapest setting that reaches the wanted log-likelihood from each of its seeds."""
    seeds = range(5 if len(x) <= 10_000 else 1)
    for n_init in (1, 3, 10):
        for slack in (1.0, 1e-2, 1e-4):
            setting = {"n_init": n_init, "tol": slack / len(x), "max_iter": 2000}
            fits = (peer(k, random_state=seed, **setting).fit(x) for seed in seeds)
            if all(fitted.score(x) * len(x) > wanted for fitted in fits):
                return setting, True
    return setting, False


def _command(x: np.ndarray, k: int, setting: dict[str, Any], case: str, same: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "rows.csv")
        pd.DataFrame(x).add_prefix("x").to_csv(path, index=False)
        commands = (
            ["-m", "ppmix", "fit", path, "-k", str(k), "--method", "em"],
            ["-c", SCRIPT, path, str(k), repr(setting)],
        )
        runs = (
            partial(subprocess.run, [sys.executable, *each], check=True, capture_output=True)
            for each in commands
        )
        ours, theirs = (timed(run, warm=len(x) < 1000, budget=3)[0] for run in runs)
    return Row("EM fit, command", case, "scikit-learn script", ours, theirs, 2, same)


def _sets(shapes: list[tuple[int, int, int, int]]) -> Iterator[tuple[str, np.ndarray, int]]:
    for n, d, k, apart in shapes:
        yield f"N={n:,}, D={d}, K={k}, {apart} sds apart", clusters(n, d, k, apart=apart), k


def em_fits() -> Iterator[Row]:
    sets = [
        ("iris", pd.read_csv(DATA / "iris.csv").to_numpy(), 3),
        ("Old Faithful", pd.read_csv(DATA / "faithful.csv").to_numpy(), 2),
        *_sets(
            [(800, 5, 3, 12), (2000, 3, 4, 7), (10_000, 8, 8, 7), (15_000, 40, 4, 12), (60_000, 12, 5, 12)]
        ),
        *_sets([(100_000, 2, 3, 7), (1_000_000, 5, 5, 7)]),
    ]
    for case, x, k in sets:
        ours, fit = timed(partial(ppmix.fit, ppmix.GaussianMixture(k), x, "em", seed=0))
        setting, same = _as_good(mixture.GaussianMixture, x, k, fit.objective - 0.1)
        theirs, peer = timed(
            partial(mixture.GaussianMixture(k, random_state=0, **setting).fit, x), warm=False
        )
        same &= fit.objective > peer.score(x) * len(x) - 0.1
        yield Row("EM fit, function", case, "scikit-learn", ours, theirs, 10, same)
        if len(x) in (272, 1_000_000):
            estimator = timed(partial(ppmix.sklearn.GaussianMixture(k, random_state=0).fit, x))[0]
            yield Row("EM fit, estimator", case, "scikit-learn", estimator, theirs, 10, same)
            yield _command(x, k, setting, case, same)


def _bayesian(k: int, **options: Any) -> mixture.BayesianGaussianMixture:
    weights = {"weight_concentration_prior_type": "dirichlet_distribution", "weight_concentration_prior": 1.0}
    return mixture.BayesianGaussianMixture(n_components=k, **weights, **options)


def vb_fits() -> Iterator[Row]:
    """The priors differ, so an optimum is as good if it scores the rows to within a twentieth of a nat each."""
    faithful = "Old Faithful", pd.read_csv(DATA / "faithful.csv").to_numpy(), 2
    for case, x, k in (faithful, *_sets([(4000, 4, 4, 12), (200_000, 6, 4, 7)])):
        ours, fit = timed(partial(ppmix.fit, ppmix.GaussianMixture(k), x, "vb", seed=0))
        setting, same = _as_good(_bayesian, x, k, fit.log_likelihood - 0.05 * len(x))
        theirs = timed(partial(_bayesian(k, random_state=0, **setting).fit, x), warm=False)[0]
        yield Row("VB fit", case, "scikit-learn", ours, theirs, 10, same)


def kmeans_fits() -> Iterator[Row]:
    small = [(300, 2, 3, 7), (1500, 4, 4, 12), (6000, 3, 3, 12), (10_000, 8, 8, 7)]
    large = [(1_000_000, 2, 5, 7), (200_000, 8, 16, 7), (50_000, 64, 16, 7), (15_000, 150, 6, 12)]
    for case, x, k in _sets(small + large):
        ours, fit = timed(partial(ppmix.fit, ppmix.GaussianMixture(k), x, "kmeans", seed=0))
        for n_init in (1, 3, 10):
            theirs, peer = timed(partial(cluster.KMeans(k, n_init=n_init, random_state=0).fit, x))
            if peer.inertia_ < fit.objective * 1.002:
                break
        same = fit.objective < peer.inertia_ * 1.002
        yield Row("K-means fit", case, "scikit-learn", ours, theirs, 2 if x.shape[1] <= 8 else 1, same)


def predictions() -> Iterator[Row]:
    for n, d, k in ((300, 2, 3), (1_000_000, 2, 5), (100_000, 8, 8), (20_000, 32, 16)):
        x = clusters(n, d, k)
        fit = ppmix.fit(ppmix.GaussianMixture(k), x[:20_000], "em", n_init=1, seed=0)
        peer = mixture.GaussianMixture(k)
        peer.weights_, peer.means_ = fit.params["weights"], fit.params["means"]
        peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(fit.params["covariances"])).mT
        for name in ("predict_proba", "score_samples"):
            (ours, a), (theirs, b) = (timed(partial(getattr(side, name), x)) for side in (fit, peer))
            yield Row(name, f"N={n:,}, D={d}, K={k}", "scikit-learn", ours, theirs, 5, np.allclose(a, b))
