"""Independent Poisson counts, x[d] ~ Poisson(rate[d] * exposure), and their Gamma belief."""

from math import exp, lgamma, log
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import elementary, lanes
from ppmix.compiled.blocks import Block, score_linear
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import Lanes, load_like
from ppmix.compiled.rows import Rows
from ppmix.compiled.scalars import digamma, draw_log_gamma
from ppmix.compiled.stats import Stats
from ppmix.families.family import Family
from ppmix.spec import Arrays

LEAST_RATE = 1e-300  # keeps log(rate) finite


class Poissons(NamedTuple):
    rate: np.ndarray  # (K, D)
    log_rate: np.ndarray  # (K, D)

    @loop
    def score(self, block: Block, size: int, log_weights: np.ndarray) -> None:
        """x . log(rate) - exposure * sum(rate)."""
        for k in range(len(self.rate)):
            total = 0.0
            for rate in self.rate[k]:
                total += rate
            score_linear(block, size, k, self.log_rate[k], total, log_weights[k])

    @compiled
    def anchors(self) -> tuple[np.ndarray, int, bool]:
        """Zero, so that sums of whole counts are exact."""
        return np.zeros(self.rate.shape), 0, False


class Gammas(NamedTuple):
    """rate ~ Gamma(a, b), with shape a and mean a / b."""

    a: np.ndarray  # (K, D)
    b: np.ndarray  # (K, D)

    @compiled
    def update(self, stats: Stats) -> "Gammas":
        """a' = a + sum r x and b' = b + sum r exposure."""
        a, b = self.a.copy(), self.b.copy()
        for k in range(len(a)):
            for i in range(a.shape[1]):
                a[k, i] += stats.n[k] * max(stats.mean[k, i], 0.0)
                b[k, i] += stats.exposure[k]
        return Gammas(a, b)

    @compiled
    def draw(self, rng: np.random.Generator) -> Poissons:
        rate, log_rate = np.empty(self.a.shape), np.empty(self.a.shape)
        for k in range(len(rate)):
            for i in range(rate.shape[1]):
                log_rate[k, i] = draw_log_gamma(self.a[k, i], rng) - log(self.b[k, i])
                rate[k, i] = max(exp(log_rate[k, i]), LEAST_RATE)
        return Poissons(rate, log_rate)

    @compiled
    def estimate(self) -> Poissons:
        rate, log_rate = np.empty(self.a.shape), np.empty(self.a.shape)
        for k in range(len(rate)):
            for i in range(rate.shape[1]):
                rate[k, i] = max(self.a[k, i] / max(self.b[k, i], 1e-200), LEAST_RATE)
                log_rate[k, i] = log(rate[k, i])
        return Poissons(rate, log_rate)

    @compiled
    def expected(self) -> Poissons:
        """E[rate] = a / b and E[log rate] = digamma(a) - log(b)."""
        parameters = self.estimate()
        for k in range(len(self.a)):
            for i in range(self.a.shape[1]):
                parameters.log_rate[k, i] = digamma(self.a[k, i]) - log(self.b[k, i])
        return parameters

    @loop
    def log_normaliser(self) -> float:
        total = 0.0
        for k in range(len(self.a)):
            for i in range(self.a.shape[1]):
                total += lgamma(self.a[k, i]) - self.a[k, i] * log(self.b[k, i])
        return total

    @loop
    def log_likelihood(self) -> float:
        """a log(a / b), less the half nat that fitting a rate gains by chance."""
        total = 0.0
        for k in range(len(self.a)):
            for i in range(self.a.shape[1]):
                total += self.a[k, i] * log(self.a[k, i] / self.b[k, i]) - 0.5 if self.a[k, i] > 0.0 else 0.0
        return total

    @loop
    def divergence(self, prior: Any) -> float:
        total = prior.log_normaliser() - self.log_normaliser()
        for k in range(len(self.a)):
            for i in range(self.a.shape[1]):
                a, b = self.a[k, i], self.b[k, i]
                total += (a - prior.a[k, i]) * (digamma(a) - log(b)) - (b - prior.b[k, i]) * a / b
        return total

    @compiled
    def collapsed(self, stats: Stats) -> int:
        """Never: a Poisson likelihood is bounded."""
        return -1

    @compiled
    def predictive(self) -> "NegativeBinomials":
        return NegativeBinomials(self.a.copy(), self.b.copy())


class NegativeBinomials(NamedTuple):
    """With exposure e, p(x) = Gamma(a + x) / (Gamma(a) x!) (b / (b + e))^a (e / (b + e))^x in each column."""

    a: np.ndarray  # (K, D)
    b: np.ndarray  # (K, D)

    @inlined
    def log_density(self, k: int, block: Block, r: int, labels: Lanes) -> Lanes:
        """Its own row is in a and b already, so they are the a + x and b + e of the formula."""
        total, sign = 0.0 * labels, lanes.where_equal(labels, 1.0 * k, -1.0, 1.0)
        exposure = load_like(block.exposure, r, labels)
        for i in range(self.a.shape[1]):
            a, b, count = self.a[k, i], self.b[k, i], load_like(block.x, (i, r), labels)
            step, log_ratio = sign * count, elementary.log1p(sign * exposure * (1.0 / b))
            total += sign * (elementary.lgamma_change(a, step) - (a + step) * log_ratio) - count * log(b)
        return total

    @inlined
    def move(self, k: int, x: np.ndarray, row: int, exposure: float, sign: float, prior: Any) -> None:
        for i in range(self.a.shape[1]):
            self.a[k, i] = max(self.a[k, i] + sign * x[row, i], prior.a[k, i])
            self.b[k, i] = max(self.b[k, i] + sign * exposure, prior.b[k, i])


@compiled
def _log_base(x: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """x log(exposure) - log(x!), summed over columns."""
    log_factorials, out = np.empty(min(x.size, 1024)), np.zeros(len(x))
    for count in range(len(log_factorials)):
        log_factorials[count] = lgamma(count + 1.0)
    for row in range(len(x)):
        log_exposure = log(exposure[row]) if len(exposure) else 0.0
        for i in range(x.shape[1]):
            value = x[row, i]
            out[row] += value * log_exposure
            out[row] -= log_factorials[int(value)] if value < len(log_factorials) else lgamma(value + 1.0)
    return out


class PoissonFamily(Family):
    location = "rates"
    cushion = 0.5

    def prior(self, k: int) -> Gammas:
        return Gammas(*(np.repeat([values], k, axis=0) for values in self.spec.expanded(self.d)))

    def flat(self, k: int) -> Gammas:
        return Gammas(np.zeros((k, self.d)), np.zeros((k, self.d)))

    def parameters(self, named: Arrays) -> Poissons:
        rate = np.maximum(named["rates"], LEAST_RATE, order="C")
        return Poissons(rate, np.log(rate))

    def named(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        return {"rates": first}

    def posterior_mean(self, belief: Gammas) -> Arrays:
        return {"rates": belief.a / belief.b}

    def log_base(self, rows: Rows) -> np.ndarray:
        return _log_base(rows.x, rows.exposure)

    def simulate(
        self, named: Arrays, labels: np.ndarray, exposure: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(named["rates"][labels] * (1.0 if exposure is None else exposure[:, None]))

    def free_parameters(self, k: int) -> int:
        return k * self.d

    def euclidean(self, rows: Rows) -> np.ndarray:
        """The square root of a count has about the same variance at every rate."""
        return np.sqrt(rows.x / rows.exposure[:, None] if len(rows.exposure) else rows.x)
