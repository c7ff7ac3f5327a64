"""What the Gaussian families share: the Normal belief about a mean, and the rule for a collapse."""

from math import log, pi
from typing import Any

import numpy as np

from ppmix.compiled import triangular
from ppmix.compiled.jit import compiled, inlined
from ppmix.compiled.rows import Rows
from ppmix.compiled.stats import Stats
from ppmix.families.family import Family
from ppmix.spec import Arrays


@inlined
def group(k: int, components: int, groups: int) -> int:
    """Which precision matrix component k uses."""
    return k if groups == components else k * groups // components


@compiled
def update_means(prior: Any, stats: Stats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """beta' = beta + n and mean' = (beta mean + n xbar) / beta'.

    Also returns gap = sqrt(beta n / beta') (xbar - mean), whose square joins the scatter.
    """
    mean, beta, gap = np.empty(prior.mean.shape), np.empty(len(stats.n)), np.empty(prior.mean.shape)
    for k in range(len(beta)):
        beta[k] = prior.beta[k] + stats.n[k]
        pull = prior.beta[k] / max(beta[k], 1e-200)
        for i in range(mean.shape[1]):
            difference = stats.mean[k, i] - prior.mean[k, i]
            mean[k, i] = stats.mean[k, i] - pull * difference if pull < 1.0 else prior.mean[k, i]
            gap[k, i] = (pull * stats.n[k]) ** 0.5 * difference
    return mean, beta, gap


@inlined
def move_mean(predictive: Any, k: int, x: np.ndarray, row: int, sign: float, prior: Any) -> float:
    """Add or remove one row from a predictive's mean and beta.

    Leaves x - mean in `deviation` and returns sign * beta / (beta + 1), both for the belief *without* the row:
    the scatter changes by that factor times deviation deviation'.
    """
    mean, before = predictive.mean[k], predictive.beta[k]
    emptied = before + sign < prior.beta[k] + 0.5  # subtraction would leave rounding in place of a tiny beta
    after = prior.beta[k] if emptied else before + sign
    for i in range(len(mean)):
        moved = prior.mean[k, i] if emptied else mean[i] + sign / after * (x[row, i] - mean[i])
        predictive.deviation[i] = x[row, i] - (mean[i] if sign > 0 else moved)
        mean[i] = moved
    predictive.beta[k] = after
    without = min(before, after)
    return sign * without / (without + 1.0)


@inlined
def has_no_spread(variance: float, mean: float, pooled: float) -> bool:
    """A variance that is only rounding, beside the values themselves or beside the other components."""
    return variance <= max((1e-15 * mean) ** 2, max(1e-22 * pooled, 1e-240))


@inlined
def rests_on_few(n: float, needed: float, narrowness: float) -> bool:
    """A component with hardly more rows than a covariance needs, and far thinner than the others.

    `narrowness` is the pooled within-component variance over its own, in its thinnest direction.
    """
    return n < needed - 0.5 or (n < 2.0 * needed + 2.0 and narrowness > 500.0)


@compiled
def _colour(
    x: np.ndarray, rows: np.ndarray, labels: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> None:
    """Turn standard normal `rows` of x into mean + L x, where L L' is the covariance of their sorted `labels`."""
    d = x.shape[1]
    factor = np.zeros((d, d))
    for place in range(len(rows)):
        row, k = x[rows[place]], labels[place]
        if place == 0 or k != labels[place - 1]:
            triangular.cholesky(covariances[k], factor)
        for i in range(d - 1, -1, -1):
            row[i] = means[k, i] + triangular.dot(factor[i], row, i + 1)


class GaussianFamily(Family):
    location = "means"

    def log_base(self, rows: Rows) -> float:
        return -0.5 * self.d * log(2 * pi)

    def simulate(
        self, named: Arrays, labels: np.ndarray, exposure: Any, rng: np.random.Generator
    ) -> np.ndarray:
        x, order = rng.standard_normal((len(labels), self.d)), np.argsort(labels)
        means, covariances = (
            np.array(named[name], np.float64, order="C") for name in ("means", "covariances")
        )
        _colour(x, order, labels[order].astype(np.int64), means, covariances)
        return x

    def euclidean(self, rows: Rows) -> np.ndarray:
        return rows.x


def mean_divisor(dof: np.ndarray, size: int) -> np.ndarray:
    """E[covariance] = scatter / (dof - size - 1). Where no mean exists, scatter / dof stands in for it."""
    return np.where(dof > size + 1.01, dof - size - 1, dof)
