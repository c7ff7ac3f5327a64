"""One pass of EM or VB, from the same start, beside scikit-learn, mlpack and gmmx."""

from collections.abc import Callable, Iterator
from typing import Any

import gmmx
import jax
import mlpack
import numpy as np
from sklearn import mixture
from timing import Row, clusters, per_step

import ppmix

STEPS = 5
SHAPES = [(100_000, 2, 5, 30), (100_000, 8, 8, 15), (20_000, 32, 16, 5), (10_000, 128, 8, 2)]
# Run n steps; mean log-likelihood of the result.
type Peer = tuple[Callable[[int], Any], Callable[[Any], float]]


def _start(x: np.ndarray, k: int, covariance: str) -> dict[str, np.ndarray]:
    return ppmix.fit(
        ppmix.GaussianMixture(k, covariance=covariance), x, "em", n_init=1, max_iter=1, tol=0, seed=0
    ).params


def _scikit_learn(x: np.ndarray, start: dict[str, np.ndarray], covariance: str) -> Peer:
    inverse = np.linalg.inv(start["covariances"])
    inverse = (inverse + inverse.mT) / 2
    diagonals = np.einsum("kii->ki", inverse)
    precisions = {"full": inverse, "tied": inverse[0], "diag": diagonals, "spherical": diagonals[:, 0]}[
        covariance
    ]
    given = {"weights_init": start["weights"], "means_init": start["means"], "precisions_init": precisions}

    def run(steps: int) -> Any:
        options = {
            "covariance_type": covariance,
            "max_iter": steps,
            "tol": 0,
            "init_params": "random_from_data",
        }
        return mixture.GaussianMixture(len(inverse), **options, **given).fit(x)

    return run, lambda fitted: fitted.score(x)


def _gmmx(x: np.ndarray, start: dict[str, np.ndarray], covariance: str) -> Peer:
    """In float32, which is its default and its fastest."""
    matrices = start["covariances"] if covariance == "full" else np.einsum("kii->ki", start["covariances"])
    rows, means, matrices, weights = (
        jax.numpy.asarray(a) for a in (x, start["means"], matrices, start["weights"])
    )
    model = gmmx.GaussianMixtureModelJax.from_squeezed(means, matrices, weights, covariance)

    def run(steps: int) -> Any:
        return jax.block_until_ready(gmmx.EMFitter(max_iter=steps, tol=0.0).fit(rows, model))

    return run, lambda fitted: float(jax.nn.logsumexp(fitted.gmm.log_prob(rows), axis=1).mean())


def _mlpack(x: np.ndarray, start: dict[str, np.ndarray], covariance: str) -> Peer:
    """It takes no given start, so it begins from its own K-means, and reaches the same answer only roughly."""
    k = len(start["weights"])
    options = {
        "gaussians": k,
        "diagonal_covariance": covariance == "diag",
        "no_force_positive": True,
        "seed": 1,
    }

    def run(steps: int) -> Any:
        return mlpack.gmm_train(
            input_=x, max_iterations=steps + 1, tolerance=0.0, kmeans_max_iterations=3, **options
        )

    def score(fitted: Any) -> float:
        return float(
            np.log(mlpack.gmm_probability(input_=x, input_model=fitted["output_model"])["output"]).mean()
        )

    return run, score


def _rows(n: int, d: int, k: int, target: float, covariance: str) -> Iterator[Row]:
    x, model = clusters(n, d, k), ppmix.GaussianMixture(k, covariance=covariance)
    start, case = _start(x, k, covariance), f"N={n:,}, D={d}, K={k}"

    def run(steps: int, method: str = "em") -> ppmix.Fit:
        return ppmix.fit(model, x, method, init=start, max_iter=steps, tol=0)

    ours, reached = per_step(run, 1, 1 + 4 * STEPS), run(STEPS).log_likelihood / n
    peers = {"scikit-learn": (_scikit_learn, 1e-5)}
    if covariance in ("full", "diag"):
        peers |= {"gmmx": (_gmmx, 1e-4), "mlpack": (_mlpack, 0.02)}
    rows = []
    for name, (make, tolerance) in peers.items():
        theirs, score = make(x, start, covariance)
        same = abs(score(theirs(STEPS)) / reached - 1) < tolerance
        wanted = target if (name, covariance) == ("scikit-learn", "full") else 2
        rows.append(Row(f"EM pass, {covariance}", case, name, ours, per_step(theirs, 1, STEPS), wanted, same))
    fastest = min(rows, key=lambda row: row.theirs)
    yield from dict.fromkeys([rows[0], fastest] if covariance == "full" else [fastest])
    if covariance == "full":

        def bayesian(steps: int) -> Any:
            options = {"weight_concentration_prior_type": "dirichlet_distribution"}
            return mixture.BayesianGaussianMixture(
                n_components=k, max_iter=steps, tol=0, random_state=0, **options
            ).fit(x)

        # scikit-learn's VB takes no given start either, so only a rough match is asked of it.
        same = abs(bayesian(3 * STEPS).score(x) / (run(3 * STEPS, "vb").log_likelihood / n) - 1) < 0.03
        ours = per_step(lambda steps: run(steps, "vb"), 1, 1 + 4 * STEPS)
        yield Row("VB pass, full", case, "scikit-learn", ours, per_step(bayesian, 1, STEPS), target, same)


def passes() -> Iterator[Row]:
    for covariance in ("full", "tied", "diag", "spherical"):
        for shape in SHAPES:
            yield from _rows(*shape, covariance)
