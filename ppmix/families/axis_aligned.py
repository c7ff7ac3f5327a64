"""Gaussians with "diag" or "spherical" covariance, and their Normal-Gamma belief.

A component has G precisions for its D columns: G = D when diagonal, and G = 1 when spherical. Each serves
m = D / G columns, so one row adds m to its degrees of freedom. Nothing else differs.
"""

from math import lgamma, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import elementary, lanes
from ppmix.compiled.blocks import Block, score_scaled
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import Lanes, load_like, where_equal
from ppmix.compiled.scalars import digamma, draw_chi
from ppmix.compiled.stats import Stats
from ppmix.families.gaussian import (
    GaussianFamily,
    has_no_spread,
    mean_divisor,
    move_mean,
    rests_on_few,
    update_means,
)
from ppmix.spec import Arrays


@inlined
def served(belief: Any) -> int:
    """m, the number of columns that one precision serves."""
    return 1 if belief.scatter.shape[1] > 1 else belief.mean.shape[1]


class AxisGaussians(NamedTuple):
    """x[d] ~ Normal(mean[d], 1 / root[d]^2), independently."""

    mean: np.ndarray  # (K, D)
    root: np.ndarray  # (K, D)
    offset: np.ndarray  # (K,): sum of log root

    @loop
    def score(self, block: Block, size: int, log_weights: np.ndarray) -> None:
        for k in range(len(self.mean)):
            score_scaled(block, size, k, self.mean[k], self.root[k], log_weights[k] + self.offset[k])

    @compiled
    def anchors(self) -> tuple[np.ndarray, int, bool]:
        return self.mean, 0, False


@compiled
def axis_gaussians(mean: np.ndarray, root: np.ndarray) -> AxisGaussians:
    offset = np.zeros(len(mean))
    for k in range(len(mean)):
        for i in range(mean.shape[1]):
            offset[k] += log(root[k, i])
    return AxisGaussians(mean, root, offset)


class NormalGammas(NamedTuple):
    """precision ~ Gamma(dof / 2, rate = scatter / 2) and mean | precision ~ Normal(mean, 1 / (beta precision))."""

    mean: np.ndarray  # (K, D)
    beta: np.ndarray  # (K,)
    dof: np.ndarray  # (K,)
    scatter: np.ndarray  # (K, G)

    @compiled
    def update(self, stats: Stats) -> "NormalGammas":
        """dof' = dof + m n and scatter' = scatter + sum r (x - xbar)^2 + gap^2, over the columns served."""
        mean, beta, gap = update_means(self, stats)
        dof, scatter, m = self.dof.copy(), self.scatter.copy(), served(self)
        for k in range(len(beta)):
            dof[k] += m * stats.n[k]
            for i in range(mean.shape[1]):
                scatter[k, i if m == 1 else 0] += stats.squares[k, i] + gap[k, i] * gap[k, i]
        return NormalGammas(mean, beta, dof, scatter)

    @compiled
    def draw(self, rng: np.random.Generator) -> AxisGaussians:
        mean, root, m = self.mean.copy(), np.empty(self.mean.shape), served(self)
        for k in range(len(mean)):
            for g in range(self.scatter.shape[1]):
                drawn = draw_chi(self.dof[k], rng) / sqrt(self.scatter[k, g])
                for i in range(g * m, g * m + m):
                    root[k, i] = drawn
                    mean[k, i] += rng.standard_normal() / (drawn * sqrt(self.beta[k]))
        return axis_gaussians(mean, root)

    @compiled
    def estimate(self) -> AxisGaussians:
        """precision = dof / scatter."""
        root, m = np.empty(self.mean.shape), served(self)
        for k in range(len(root)):
            for i in range(root.shape[1]):
                root[k, i] = sqrt(self.dof[k] / max(self.scatter[k, i if m == 1 else 0], 1e-250))
        return axis_gaussians(self.mean, root)

    @compiled
    def expected(self) -> AxisGaussians:
        """For each column, E[log precision] = log E[precision] + digamma(dof / 2) - log(dof / 2)."""
        parameters, d = self.estimate(), self.mean.shape[1]
        for k in range(len(self.dof)):
            half = 0.5 * self.dof[k]
            parameters.offset[k] += 0.5 * d * (digamma(half) - log(half) - 1.0 / self.beta[k])
        return parameters

    @loop
    def log_normaliser(self) -> float:
        total = 0.0
        for k in range(len(self.dof)):
            total += self.scatter.shape[1] * lgamma(0.5 * self.dof[k])
            total -= 0.5 * self.mean.shape[1] * log(self.beta[k])
            for scatter in self.scatter[k]:
                total -= 0.5 * self.dof[k] * log(0.5 * scatter)
        return total

    @loop
    def log_likelihood(self) -> float:
        """n E[log precision] / 2 for each column, with a degree of freedom less for its mean."""
        m, total = served(self), 0.0
        for k in range(len(self.dof)):
            if 0.0 < self.dof[k] < 3.0 * m:
                return np.inf
            for g in range(self.scatter.shape[1] if self.dof[k] else 0):
                total += (
                    0.5 * self.dof[k] * (digamma(0.5 * (self.dof[k] - m)) - log(0.5 * self.scatter[k, g]))
                )
        return total

    @loop
    def divergence(self, prior: Any) -> float:
        m, total = served(self), prior.log_normaliser() - self.log_normaliser()
        for k in range(len(self.dof)):
            psi = digamma(0.5 * self.dof[k])
            for g in range(self.scatter.shape[1]):
                precision = self.dof[k] / self.scatter[k, g]
                total += 0.5 * (self.dof[k] - prior.dof[k]) * (psi - log(0.5 * self.scatter[k, g]))
                total += 0.5 * (precision * prior.scatter[k, g] - self.dof[k])
                for i in range(g * m, g * m + m):
                    distance = precision * (self.mean[k, i] - prior.mean[k, i]) ** 2
                    total += 0.5 * (prior.beta[k] * (distance + 1.0 / self.beta[k]) - 1.0)
        return total

    @compiled
    def collapsed(self, stats: Stats) -> int:
        for g in range(self.scatter.shape[1]):
            scatter, dof = 0.0, 0.0
            for k in range(len(self.dof)):
                scatter, dof = scatter + self.scatter[k, g], dof + self.dof[k]
            for k in range(len(self.dof)):
                variance = self.scatter[k, g] / max(self.dof[k], 1e-200)
                if has_no_spread(variance, self.mean[k, g], scatter / dof):
                    return k
                if rests_on_few(stats.n[k], 2.0, scatter / dof / variance):
                    return k
        return -1

    @compiled
    def predictive(self) -> "AxisStudentTs":
        k, d = self.mean.shape
        out = AxisStudentTs(
            self.mean.copy(),
            self.beta.copy(),
            self.dof.copy(),
            self.scatter.copy(),
            np.empty((k, 2)),
            np.empty(d),
        )
        for component in range(k):
            refresh(out, component)
        return out


class AxisStudentTs(NamedTuple):
    """With s = beta / (beta + 1), each group of m columns has the density

    Gamma((dof + m) / 2) / Gamma(dof / 2) (s / (pi scatter))^(m/2) (1 + s |x - mean|^2 / scatter)^(-(dof + m) / 2)
    """

    mean: np.ndarray  # (K, D)
    beta: np.ndarray  # (K,)
    dof: np.ndarray  # (K,)
    scatter: np.ndarray  # (K, G)
    offset: np.ndarray  # (K, 2): the log of all that does not depend on x, as it is and with one row fewer
    deviation: np.ndarray  # (D,), scratch

    @inlined
    def log_density(self, k: int, block: Block, r: int, labels: Lanes) -> Lanes:
        """Without its own row, a scatter is smaller by beta / (beta - 1) |x - mean|^2."""
        m, beta, tail = served(self), self.beta[k], 0.0 * labels
        s = where_equal(labels, 1.0 * k, -beta / (beta - 1.0), beta / (beta + 1.0))
        for g in range(self.scatter.shape[1]):
            distance = 0.0 * labels
            for i in range(g * m, g * m + m):
                deviation = load_like(block.x, (i, r), labels) - self.mean[k, i]
                distance += deviation * deviation
            tail += elementary.log(lanes.maximum(1.0 + s * distance * (1.0 / self.scatter[k, g]), 1e-16))
        inside = self.offset[k, 1] + 0.5 * (self.dof[k] - m) * tail
        return where_equal(labels, 1.0 * k, inside, self.offset[k, 0] - 0.5 * (self.dof[k] + m) * tail)

    @inlined
    def move(self, k: int, x: np.ndarray, row: int, exposure: float, sign: float, prior: Any) -> None:
        m, s = served(self), move_mean(self, k, x, row, sign, prior)
        for i in range(len(self.deviation)):
            g = i if m == 1 else 0
            self.scatter[k, g] = max(self.scatter[k, g] + s * self.deviation[i] ** 2, prior.scatter[k, g])
        self.dof[k] += sign * m
        refresh(self, k)


@loop
def refresh(ts: AxisStudentTs, k: int) -> None:
    m, log_scatter = served(ts), 0.0
    for g in range(ts.scatter.shape[1]):
        log_scatter += log(ts.scatter[k, g])
    for fewer in range(2):
        beta, dof = ts.beta[k] - fewer, ts.dof[k] - fewer * m
        each = lgamma(0.5 * (dof + m)) - lgamma(0.5 * dof) + 0.5 * m * log(2.0 * beta / (beta + 1.0))
        ts.offset[k, fewer] = ts.scatter.shape[1] * each - 0.5 * m * log_scatter


class AxisAlignedFamily(GaussianFamily):
    @property
    def _groups(self) -> int:
        return 1 if self.shared else self.d

    def prior(self, k: int) -> NormalGammas:
        mean, scale = self.spec.expanded(self.d)
        scatter = np.repeat([1 / np.diag(scale)[: self._groups]], k, axis=0)
        return NormalGammas(
            np.repeat([mean], k, axis=0), np.full(k, self.spec.beta), np.full(k, self.spec.dof), scatter
        )

    def flat(self, k: int) -> NormalGammas:
        return NormalGammas(np.zeros((k, self.d)), np.zeros(k), np.zeros(k), np.zeros((k, self._groups)))

    def parameters(self, named: Arrays) -> AxisGaussians:
        root = np.ascontiguousarray(np.einsum("kii->ki", named["covariances"]) ** -0.5)
        return axis_gaussians(np.array(named["means"], np.float64, order="C"), root)

    def named(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        return {"means": first, "covariances": second[..., None] ** -2.0 * np.eye(self.d)}

    def state(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        return {"means": first, "precisions": second[..., None] ** 2 * np.eye(self.d)}

    def posterior_mean(self, belief: NormalGammas) -> Arrays:
        return self.named(belief.mean, np.sqrt(mean_divisor(belief.dof, 1)[:, None] / belief.scatter))

    def free_parameters(self, k: int) -> int:
        return k * (self.d + self._groups)
