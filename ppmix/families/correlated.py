"""Gaussians with "full" or "tied" covariance, and their Normal-Wishart belief.

There are G precision matrices for K components: G = K when full, and G = 1 when tied. Nothing else differs.
"""

from math import lgamma, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import elementary, lanes, triangular
from ppmix.compiled.blocks import Block, quadratic_form, score_linear, score_whitened, whiten
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import WIDTH, Lanes, load_like, where_equal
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

LOG2 = log(2.0)
LEAST_POOLED = 4  # columns, from which it pays to treat a tied covariance once for all components


@inlined
def group(k: int, components: int, groups: int) -> int:
    """Which precision matrix component k uses."""
    return k if groups == components else k * groups // components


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
    def predictive(self) -> "StudentTs":
        (components, d), groups = self.mean.shape, len(self.dof)
        out = StudentTs(
            self.mean.copy(),
            self.beta.copy(),
            np.empty((components, 2)),
            self.dof.copy(),
            np.zeros(self.root.shape),
            np.empty(groups),
            np.empty((groups, 2)),
            np.empty(d),
            np.empty(d),
        )
        for g in range(groups):
            triangular.gram(self.root[g], out.scale[g])
            out.half_log_det[g] = triangular.log_diagonal(self.root[g])
            out.gammas[g, 0], out.gammas[g, 1] = _gammas(self.dof[g], d), _gammas(self.dof[g] - 1.0, d)
        for k in range(components):
            _refresh_terms(out, k)
        return out


@loop
def expected_log_det(dof: float, root: np.ndarray) -> float:
    """E[log det precision] = log det(2 W) + sum_i digamma((dof - i) / 2)."""
    total = 2.0 * triangular.log_diagonal(root)
    for i in range(len(root)):
        total += digamma(0.5 * (dof - i)) + LOG2
    return total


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
