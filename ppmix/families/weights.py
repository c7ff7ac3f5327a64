"""The belief about the mixing weights.

Break a stick: weights[k] = v[k] * prod(1 - v[:k]), with v[k] ~ Beta(a[k], b[k]) and the last v equal to 1.
Both priors have this form, and it is conjugate to the labels:

    Dirichlet(alpha, ..., alpha)   a[k] = alpha,  b[k] = alpha * (K - 1 - k)
    Dirichlet process              a[k] = 1,      b[k] = alpha

So for the Dirichlet, `update` gives exactly Dirichlet(alpha + n).
"""

from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.scalars import digamma, draw_log_gamma, log_add, pick
from ppmix.compiled.stats import Stats
from ppmix.spec import Mixture


class Sticks(NamedTuple):
    a: np.ndarray  # (K - 1,)
    b: np.ndarray  # (K - 1,)
    alpha: float
    ordered: bool  # a Dirichlet process, under which earlier components tend to be heavier

    @compiled
    def update(self, stats: Stats) -> "Sticks":
        """a' = a + n[k] and b' = b + sum(n[k + 1:])."""
        a, b, later = self.a.copy(), self.b.copy(), 0.0
        for k in range(len(a) - 1, -1, -1):
            later += stats.n[k + 1]
            a[k] += stats.n[k]
            b[k] += later
        return Sticks(a, b, self.alpha, self.ordered)

    @compiled
    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Log weights (K,)."""
        out = np.zeros(len(self.a) + 1)
        for k in range(len(self.a)):
            taken, left = draw_log_gamma(self.a[k], rng), draw_log_gamma(self.b[k], rng)
            _break(out, k, taken, left, log_add(taken, left))
        return out

    @compiled
    def estimate(self) -> np.ndarray:
        """log E[weights]."""
        out = np.zeros(len(self.a) + 1)
        for k in range(len(self.a)):
            _break(out, k, log(self.a[k]), log(self.b[k]), log(self.a[k] + self.b[k]))
        return out

    @compiled
    def expected(self) -> np.ndarray:
        """E[log weights]."""
        out = np.zeros(len(self.a) + 1)
        for k in range(len(self.a)):
            _break(out, k, digamma(self.a[k]), digamma(self.b[k]), digamma(self.a[k] + self.b[k]))
        return out

    @loop
    def log_normaliser(self) -> float:
        total = 0.0
        for k in range(len(self.a)):
            total += lgamma(self.a[k]) + lgamma(self.b[k]) - lgamma(self.a[k] + self.b[k])
        return total

    @loop
    def divergence(self, prior: Any) -> float:
        total = prior.log_normaliser() - self.log_normaliser()
        for k in range(len(self.a)):
            whole = digamma(self.a[k] + self.b[k])
            total += (self.a[k] - prior.a[k]) * (digamma(self.a[k]) - whole)
            total += (self.b[k] - prior.b[k]) * (digamma(self.b[k]) - whole)
        return total


@loop
def _break(log_weights: np.ndarray, k: int, taken: float, left: float, whole: float) -> None:
    """Split the length held at k between k and k + 1, on the log scale."""
    log_weights[k + 1] = log_weights[k] + (left - whole)
    log_weights[k] += taken - whole


@loop
def _log_order_ratio(n: np.ndarray, alpha: float) -> float:
    """log p(labels) - log q(this order), up to a constant, for `reorder`'s proposal q.

    The two differ only where the truncation bites: q may leave no gap once the clusters fill the places left,
    and the last stick is not broken.
    """
    rows, clusters, ratio = 0.0, 0, 0.0
    for place in range(len(n) - 1, -1, -1):
        rows, clusters = rows + n[place], clusters + (n[place] > 0)
        if clusters == len(n) - place:
            ratio += log(rows / (rows + alpha))
    last = n[len(n) - 1]
    return ratio + lgamma(1.0 + alpha + last) - lgamma(1.0 + last) - lgamma(1.0 + alpha)


@compiled
def reorder(n: np.ndarray, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """A new place on the stick for each cluster (-1 if empty), drawn given the partition.

    Gibbs updates alone almost never swap two clusters, and their order matters to a Dirichlet process. Each place
    in turn takes a remaining cluster in proportion to its size, or stays empty in proportion to alpha. That is the
    exact conditional without truncation; a Metropolis test makes it exact with it.
    """
    k, clusters = len(n), 0
    odds, places, proposed = np.empty(k + 1), np.full(k, -1), np.zeros(k)
    for cluster in range(k):
        odds[cluster] = n[cluster]
        clusters += n[cluster] > 0
    for place in range(k):
        odds[k] = alpha if clusters < k - place else 0.0
        cluster = pick(odds, rng.random())
        if cluster < k:
            places[cluster], proposed[place], odds[cluster] = place, n[cluster], 0.0
            clusters -= 1
    if log(1.0 - rng.random()) > _log_order_ratio(proposed, alpha) - _log_order_ratio(n, alpha):
        for cluster in range(k):
            places[cluster] = cluster
    return places


def weight_prior(model: Mixture) -> Sticks:
    if model.weights == "dirichlet_process":
        return Sticks(np.ones(model.k - 1), np.full(model.k - 1, model.alpha), model.alpha, True)
    later = np.arange(model.k - 1, 0, -1)
    return Sticks(np.full(model.k - 1, model.alpha), model.alpha * later, model.alpha, False)
