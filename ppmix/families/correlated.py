"""Gaussians with "full" or "tied" covariance, and their Normal-Wishart belief.

There are G precision matrices for K components: G = K when full, and G = 1 when tied. Nothing else differs.
"""

from math import lgamma, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import triangular
from ppmix.compiled.blocks import Block, score_linear, score_whitened, whiten
from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.scalars import digamma, draw_chi
from ppmix.compiled.stats import Stats
from ppmix.families.gaussian import (
    GaussianFamily,
    group,
    has_no_spread,
    mean_divisor,
    rests_on_few,
    update_means,
)
from ppmix.families.student import StudentTs, student_ts
from ppmix.spec import Arrays

LOG2 = log(2.0)
LEAST_POOLED = 4  # columns, from which it pays to treat a tied covariance once for all components


class Gaussians(NamedTuple):
    """x ~ Normal(mean, precision^-1), with precision = root' root."""

    mean: np.ndarray  # (K, D)
    root: np.ndarray  # (G, D, D), lower triangular
    offset: np.ndarray  # (K,): log det root
    # (K, D): root (mean - mean[0]). Where it is given, rows are whitened once for all components; else it is empty.
    whitened: np.ndarray

    @loop
    def score(self, block: Block, size: int, log_weights: np.ndarray) -> None:
        components, d = self.mean.shape
        if len(self.whitened):  # -|y - c|^2 / 2 = c . y - |y|^2 / 2 - |c|^2 / 2
            whiten(block, size, self.mean[0], self.root[0])
            white = Block(block.spare, block.weight, block.spare[d], block.scores, block.density, block.spare)
            for k in range(components):
                offset = log_weights[k] + self.offset[k]
                for value in self.whitened[k]:
                    offset -= 0.5 * value * value
                score_linear(white, size, k, self.whitened[k], 0.5, offset)
            return
        for k in range(components):
            root = self.root[group(k, components, len(self.root))]
            score_whitened(block, size, k, self.mean[k], root, log_weights[k] + self.offset[k])

    @compiled
    def anchors(self) -> tuple[np.ndarray, int, bool]:
        return self.mean, self.mean.shape[1], len(self.whitened) > 0


@compiled
def gaussians(mean: np.ndarray, root: np.ndarray) -> Gaussians:
    """One covariance for all costs O(D^2 + K D) a row, unless the means are so far apart that digits would be lost."""
    (components, d), offset = mean.shape, np.empty(len(mean))
    for k in range(components):
        offset[k] = triangular.log_diagonal(root[group(k, components, len(root))])
    if len(root) > 1 or components == 1 or d < LEAST_POOLED:
        return Gaussians(mean, root, offset, mean[:0])
    whitened, farthest = np.zeros((components, d)), 0.0
    for k in range(components):
        for i in range(d):
            for j in range(i + 1):
                whitened[k, i] += root[0, i, j] * (mean[k, j] - mean[0, j])
            farthest = max(farthest, abs(whitened[k, i]))
    return Gaussians(mean, root, offset, whitened if farthest < 50.0 else mean[:0])


class NormalWisharts(NamedTuple):
    """precision ~ Wishart(dof, W) and mean | precision ~ Normal(mean, (beta precision)^-1)."""

    mean: np.ndarray  # (K, D)
    beta: np.ndarray  # (K,)
    dof: np.ndarray  # (G,)
    scatter: np.ndarray  # (G, D, D): W^-1, lower triangle only
    root: np.ndarray  # (G, D, D): W = root' root

    @compiled
    def update(self, stats: Stats) -> "NormalWisharts":
        """dof' = dof + n and W'^-1 = W^-1 + sum r (x - xbar)(x - xbar)' + gap gap'."""
        mean, beta, gap = update_means(self, stats)
        dof, scatter = self.dof.copy(), self.scatter.copy()
        for k in range(len(beta)):
            g = group(k, len(beta), len(dof))
            dof[g] += stats.n[k]
            for i in range(mean.shape[1]):
                scatter[g, i, i] += stats.squares[k, i] + gap[k, i] * gap[k, i]
                for j in range(i):
                    scatter[g, i, j] += stats.cross[k, i, j] + gap[k, i] * gap[k, j]
        return NormalWisharts(mean, beta, dof, scatter, triangular.inverse_roots(scatter))

    @compiled
    def draw(self, rng: np.random.Generator) -> Gaussians:
        """Bartlett: precision = (T root)' (T root), with normals below T's diagonal and chi draws on it."""
        components, d = self.mean.shape
        root, mean = np.zeros(self.root.shape), np.empty((components, d))
        for g in range(len(root)):
            for i in range(d):
                for j in range(i + 1):
                    t = rng.standard_normal() if j < i else draw_chi(self.dof[g] - (d - 1 - i), rng)
                    for column in range(j + 1):
                        root[g, i, column] += t * self.root[g, j, column]
        for k in range(components):
            g = group(k, components, len(root))
            for i in range(d):  # solve root (mean - self.mean) = normal / sqrt(beta)
                rest = rng.standard_normal() / sqrt(self.beta[k])
                for j in range(i):
                    rest -= root[g, i, j] * mean[k, j]
                mean[k, i] = rest / root[g, i, i]
            for i in range(d):
                mean[k, i] += self.mean[k, i]
        return gaussians(mean, root)

    @compiled
    def estimate(self) -> Gaussians:
        """precision = dof W."""
        root = self.root.copy()
        for g in range(len(root)):
            for i in range(root.shape[1]):
                for j in range(i + 1):
                    root[g, i, j] *= sqrt(self.dof[g])
        return gaussians(self.mean, root)

    @compiled
    def expected(self) -> Gaussians:
        """E[log p(x)] = (E[log det precision] - D / beta - dof (x - mean)' W (x - mean)) / 2."""
        parameters, (components, d) = self.estimate(), self.mean.shape
        for k in range(components):
            g = group(k, components, len(self.dof))
            parameters.offset[k] = 0.5 * (expected_log_det(self.dof[g], self.root[g]) - d / self.beta[k])
        return parameters

    @loop
    def log_normaliser(self) -> float:
        """Of each Wishart, log(det(2 W)^(dof / 2) Gamma_D(dof / 2)); of each Normal, -D log(beta) / 2."""
        d, total = self.mean.shape[1], 0.0
        for g in range(len(self.dof)):
            total += self.dof[g] * (triangular.log_diagonal(self.root[g]) + 0.5 * d * LOG2)
            for i in range(d):
                total += lgamma(0.5 * (self.dof[g] - i))
        for beta in self.beta:
            total -= 0.5 * d * log(beta)
        return total

    @loop
    def log_likelihood(self) -> float:
        """n E[log det precision] / 2, with a degree of freedom less for the mean."""
        total = 0.0
        for g in range(len(self.dof)):
            if 0.0 < self.dof[g] < self.mean.shape[1] + 2.0:
                return np.inf
            total += (
                0.5 * self.dof[g] * expected_log_det(self.dof[g] - 1.0, self.root[g]) if self.dof[g] else 0.0
            )
        return total

    @loop
    def divergence(self, prior: Any) -> float:
        (components, d), total = self.mean.shape, prior.log_normaliser() - self.log_normaliser()
        for g in range(len(self.dof)):
            total += 0.5 * (self.dof[g] - prior.dof[g]) * expected_log_det(self.dof[g], self.root[g])
            total += 0.5 * self.dof[g] * (triangular.sandwich_trace(self.root[g], prior.scatter[g]) - d)
        for k in range(components):
            g, distance = group(k, components, len(self.dof)), 0.0
            for i in range(d):
                whitened = 0.0
                for j in range(i + 1):
                    whitened += self.root[g, i, j] * (self.mean[k, j] - prior.mean[k, j])
                distance += whitened * whitened
            total += 0.5 * (prior.beta[k] * (self.dof[g] * distance + d / self.beta[k]) - d)
        return total

    @compiled
    def collapsed(self, stats: Stats) -> int:
        d, rows = self.mean.shape[1], 0.0
        pooled = np.zeros((d, d))
        for g in range(len(self.dof)):
            rows += self.dof[g]
            for i in range(d):
                for j in range(i + 1):
                    pooled[i, j] += self.scatter[g, i, j]
        for g in range(len(self.dof)):
            n = max(self.dof[g], 1e-200)
            for i in range(d):
                unexplained = self.root[g, i, i] ** -2  # column i's scatter, given the columns before it
                if unexplained < 1e-13 * self.scatter[g, i, i]:
                    return g
                if has_no_spread(unexplained / n, self.mean[g, i], pooled[i, i] / rows):
                    return g
            if n < 4.0 * d + 4.0:
                narrowness = triangular.sandwich_trace(self.root[g], pooled) * n / rows - (d - 1)
                if rests_on_few(n, d + 1.0, narrowness):
                    return g
        return -1

    @compiled
    def predictive(self) -> StudentTs:
        return student_ts(self)


@loop
def expected_log_det(dof: float, root: np.ndarray) -> float:
    """E[log det precision] = log det(2 W) + sum_i digamma((dof - i) / 2)."""
    total = 2.0 * triangular.log_diagonal(root)
    for i in range(len(root)):
        total += digamma(0.5 * (dof - i)) + LOG2
    return total


class CorrelatedFamily(GaussianFamily):
    @property
    def cross(self) -> int:
        return self.d

    def _groups(self, k: int) -> int:
        return 1 if self.shared else k

    def second_shape(self, k: int) -> tuple[int, ...]:
        return self._groups(k), self.d, self.d

    def prior(self, k: int) -> NormalWisharts:
        mean, scale = self.spec.expanded(self.d)
        groups = self._groups(k)
        # Reversed, a Cholesky factor gives the lower-triangular R with R' R = W.
        root = np.linalg.cholesky(scale[::-1, ::-1])[::-1, ::-1].T[None].repeat(groups, axis=0)
        beta, dof = np.full(k, self.spec.beta), np.full(groups, self.spec.dof)
        return NormalWisharts(mean[None].repeat(k, axis=0), beta, dof, triangular.covariances(root), root)

    def flat(self, k: int) -> NormalWisharts:
        matrices = np.zeros(self.second_shape(k))
        return NormalWisharts(np.zeros((k, self.d)), np.zeros(k), np.zeros(len(matrices)), matrices, matrices)

    def parameters(self, named: Arrays) -> Gaussians:
        matrices = np.array(named["covariances"], np.float64, order="C")
        matrices = matrices[:1] if self.shared and (matrices == matrices[0]).all() else matrices
        return gaussians(np.array(named["means"], np.float64, order="C"), triangular.inverse_roots(matrices))

    def named(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        roots = np.ascontiguousarray(second).reshape(-1, self.d, self.d)
        matrices = triangular.covariances(roots).reshape(second.shape)
        return {
            "means": first,
            "covariances": matrices.repeat(first.shape[-2], -3) if self.shared else matrices,
        }

    def state(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        return {"means": first, "precisions": (second.mT @ second).repeat(len(first) // len(second), axis=0)}

    def posterior_mean(self, belief: NormalWisharts) -> Arrays:
        return self.named(belief.mean, belief.root * np.sqrt(mean_divisor(belief.dof, self.d))[:, None, None])

    def free_parameters(self, k: int) -> int:
        return k * self.d + self._groups(k) * self.d * (self.d + 1) // 2
