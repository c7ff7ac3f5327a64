"""The predictive of a Normal-Wishart belief: a Student-t for each component, which follows single rows in O(D^2)."""

from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import elementary, lanes, triangular
from ppmix.compiled.blocks import Block, quadratic_form
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import WIDTH, Lanes, load_like, where_equal
from ppmix.families.gaussian import group, move_mean


class StudentTs(NamedTuple):
    """With s = beta / (beta + 1), p(x) is

    Gamma((dof + 1) / 2) / Gamma((dof + 1 - D) / 2) * det(s W / pi)^(1/2)
        * (1 + s (x - mean)' W (x - mean))^(-(dof + 1) / 2)
    """

    mean: np.ndarray  # (K, D)
    beta: np.ndarray  # (K,)
    terms: np.ndarray  # (K, 2): D log(2 s) / 2, as it is and with one row fewer
    dof: np.ndarray  # (G,)
    scale: np.ndarray  # (G, D, D): W
    half_log_det: np.ndarray  # (G,)
    gammas: np.ndarray  # (G, 2): the log ratio of gamma functions, likewise
    deviation: np.ndarray  # (D,), scratch
    product: np.ndarray  # (D,), scratch

    @inlined
    def log_density(self, k: int, block: Block, r: int, labels: Lanes) -> Lanes:
        """Without its own row, det(W^-1) is smaller by the factor 1 - beta / (beta - 1) (x - mean)' W (x - mean)."""
        g, beta = group(k, len(self.mean), len(self.dof)), self.beta[k]
        distance = quadratic_form(block, r, self.mean[k], self.scale[g], labels)
        s, power, gammas = beta / (beta + 1.0), self.dof[g] + 1.0, self.gammas[g, 0] + 0.0 * labels
        if len(self.dof) < len(self.mean) and lanes.total(labels + 1.0) > 0:  # tied: every W loses the row
            farther, shrinkage = _without_own_row(self, k, block, r, labels)
            distance += where_equal(labels, 1.0 * k, 0.0, farther)
            power, gammas = self.dof[g], self.gammas[g, 1] - 0.5 * elementary.log(shrinkage)
        spread = 1.0 + where_equal(labels, 1.0 * k, -beta / (beta - 1.0), s) * distance
        tail = elementary.log(lanes.maximum(spread, 1e-16))
        inside = self.terms[k, 1] + self.gammas[g, 1] + 0.5 * (self.dof[g] - 1.0) * tail
        outside = self.terms[k, 0] + gammas - 0.5 * power * tail
        return where_equal(labels, 1.0 * k, inside, outside) + self.half_log_det[g]

    @inlined
    def move(self, k: int, x: np.ndarray, row: int, exposure: float, sign: float, prior: Any) -> None:
        """W^-1 changes by s v v', so W changes by -s (W v)(W v)' / (1 + s v' W v) (Sherman and Morrison)."""
        g, d, distance = group(k, len(self.mean), len(self.dof)), len(self.deviation), 0.0
        s = move_mean(self, k, x, row, sign, prior)
        for i in range(d):
            product = 0.0
            for j in range(d):
                product += self.scale[g, i, j] * self.deviation[j]
            self.product[i] = product
            distance += product * self.deviation[i]
        growth = max(1.0 + s * distance, 1e-16)
        for i in range(d):
            factor = s / growth * self.product[i]
            for j in range(d):
                self.scale[g, i, j] -= factor * self.product[j]
        self.half_log_det[g] -= 0.5 * log(growth)
        self.dof[g] += sign
        new = 0 if sign > 0 else 1  # the other is the one that this was
        self.gammas[g, 1 - new], self.gammas[g, new] = self.gammas[g, new], _gammas(self.dof[g] - new, d)
        _refresh_terms(self, k)


@loop
def _without_own_row(ts: StudentTs, k: int, block: Block, r: int, labels: Lanes) -> tuple[Lanes, Lanes]:
    """A tied W gains f (W v)(W v)' / (1 - f v' W v), with v = x - mean and f = beta / (beta - 1) of the row's label.

    Returns what that adds to the row's distance from component k, and the denominator.
    """
    v, d, f = block.spare[2], len(ts.deviation), 0.0 * labels
    for c in range(len(ts.mean)):
        f = where_equal(labels, 1.0 * c, ts.beta[c] / (ts.beta[c] - 1.0), f)
    for i in range(d):
        mean = 0.0 * labels
        for c in range(len(ts.mean)):
            mean = where_equal(labels, 1.0 * c, ts.mean[c, i], mean)
        lanes.store(v, i * WIDTH, load_like(block.x, (i, r), labels) - mean)
    own = across = 0.0 * labels
    for i in range(d):
        product = 0.0 * labels
        for j in range(d):
            product += ts.scale[0, i, j] * load_like(v, j * WIDTH, labels)
        own += product * load_like(v, i * WIDTH, labels)
        across += product * (load_like(block.x, (i, r), labels) - ts.mean[k, i])
    shrinkage = lanes.maximum(1.0 - f * own, 1e-16)
    return f * across * across / shrinkage, shrinkage


@inlined
def _gammas(dof: float, d: int) -> float:
    return lgamma(0.5 * (dof + 1.0)) - lgamma(0.5 * (dof + 1.0 - d))


@inlined
def _refresh_terms(ts: StudentTs, k: int) -> None:
    for fewer in range(2):
        beta = ts.beta[k] - fewer
        ts.terms[k, fewer] = 0.5 * len(ts.deviation) * log(2.0 * beta / (beta + 1.0)) if beta > 0 else 0.0


@compiled
def student_ts(belief: Any) -> StudentTs:
    (components, d), groups = belief.mean.shape, len(belief.dof)
    out = StudentTs(
        belief.mean.copy(),
        belief.beta.copy(),
        np.empty((components, 2)),
        belief.dof.copy(),
        np.zeros(belief.root.shape),
        np.empty(groups),
        np.empty((groups, 2)),
        np.empty(d),
        np.empty(d),
    )
    for g in range(groups):
        triangular.gram(belief.root[g], out.scale[g])
        out.half_log_det[g] = triangular.log_diagonal(belief.root[g])
        out.gammas[g, 0], out.gammas[g, 1] = _gammas(belief.dof[g], d), _gammas(belief.dof[g] - 1.0, d)
    for k in range(components):
        _refresh_terms(out, k)
    return out
