"""Findings about the model: its components, its prior, and whether it could have made these data."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix.compiled.rows import as_rows
from ppmix.compiled.stats import Stats
from ppmix.data import Data
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.result import Finding
from ppmix.results import clusters, relabel, scoring
from ppmix.results.posterior import typical_exposure
from ppmix.spec import Arrays, Gamma
from ppmix.text import listed

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

CHECK_ROWS, CHECK_VALUES = 2000, 2**18
ROUNDS, ROUND = 10, 10  # of replicates, in the predictive check


def findings(fit: "Fit") -> list[Finding]:
    if fit.method == "kmeans":
        return []
    typical, empty = clusters.typical(fit), _empty(fit)
    if fit.model.weights == "dirichlet_process":
        found = _truncation(fit)
    else:
        found = _empty_findings(fit, empty) + _alike(fit, typical, empty)
    return found + _heavy_prior(fit, typical) + _predictive_check(fit)


def _empty(fit: "Fit") -> np.ndarray:
    if fit.sampled is not None:
        return fit.sampled.emptiness >= 0.1
    return ~np.isin(np.arange(fit.model.k), clusters.in_use(fit))


def _empty_findings(fit: "Fit", empty: np.ndarray) -> list[Finding]:
    if not empty.any():
        return []
    subject = "Components {} are" if empty.sum() > 1 else "Component {} is"
    state = "empty" if fit.sampled is None else "often empty"
    message = f"{subject.format(listed(np.flatnonzero(empty)))} {state}: such summaries mean little."
    remedy = "Lower k, or let ppmix.select choose it."
    return [Finding("empty_components", "warning", message, remedy)]


def _alike(fit: "Fit", typical: Arrays, empty: np.ndarray) -> list[Finding]:
    """Two components within about one sd of each other, or which trade their rows back and forth."""
    if (~empty).sum() < 2:
        return []
    sets = {name: a[None] for name, a in typical.items()}
    kl = relabel.divergences(sets, typical, typical_exposure(fit.data))[..., 0]
    apart = np.where(empty | empty[:, None] | np.eye(len(kl), dtype=bool), np.inf, (kl + kl.T) / 2)
    suspect = apart.min(axis=1) < 0.5
    if fit.kind == "sampler":
        weights = fit.posterior.draws["weights"]
        mean, variance = weights.mean(axis=(0, 1)), np.median(weights.var(axis=1), axis=0)
        given_labels = mean * (1 - mean) / fit.data.total
        suspect |= ~empty & (variance > 0.35**2 * mean**2) & (variance > 4 * given_labels)
    pairs = sorted({tuple(sorted((k, apart[k].argmin()))) for k in np.flatnonzero(suspect)})
    if not pairs:
        return []
    named = "; ".join(f"{a} and {b}" for a, b in pairs)
    message = f"Components {named} are too alike for these data to tell apart, so their separate summaries mean little."
    return [Finding("alike_components", "warning", message, "Lower k, or use only the predictive density.")]


def _truncation(fit: "Fit") -> list[Finding]:
    """The last stick stands for all later ones, so rows on it may belong to several clusters."""
    if fit.sampled is None:
        rows = fit.result.stats.n[-1] if fit.result.stats is not None else 0.0
    else:
        rows = fit.sampled.as_sampled["weights"][..., -1].mean() * fit.data.total
    if rows < min(1.0, 0.01 * fit.data.total) and fit.occupied < fit.model.k:
        return []
    message = f"The truncation at k={fit.model.k} binds: the last stick holds the weight of {rows:.2g} rows."
    return [Finding("truncation", "warning", message, "Raise k.")]


def _heavy_prior(fit: "Fit", typical: Arrays) -> list[Finding]:
    """Conjugate updates are sums, so the prior's term can be set beside the data's."""
    if fit.model.prior is None or fit.kind == "point":
        return []
    if (stats := fit.result.stats) is None:
        stats = Problem(fit.model, fit.data).rows.gather(*fit.family.mixture(typical), None)[0]
    judged = (stats.n >= 10) | (stats.n == stats.n.max())
    causes = [cause for cause, heavy in _prior_shares(fit, stats).items() if (heavy & judged).any()]
    if not causes:
        return []
    message = f"The prior outweighs the data on the {' and the '.join(causes)}."
    remedy = "Weaken it, unless that is meant. If it is the default, a component has few rows or tied values."
    return [Finding("heavy_prior", "warning", message, remedy)]


def _prior_shares(fit: "Fit", stats: Stats) -> dict[str, np.ndarray]:
    """For each kind of parameter, the components (K,) where the prior's term is the larger."""
    model, prior, n = fit.model, fit.model.prior, stats.n[:, None]
    assert prior is not None
    weights = {
        "weights (alpha)": np.array(
            model.weights == "dirichlet" and 1 < model.k < model.k * model.alpha > fit.data.total
        )
    }
    if isinstance(prior, Gamma):
        shape, rate = prior.expanded(fit.data.d)
        return weights | {
            "rates": ((rate > stats.exposure[:, None]) | (shape > 2 + n * stats.mean)).any(axis=1)
        }
    mean, scale = prior.expanded(fit.data.d)
    added = np.diag(np.linalg.inv(scale)) + prior.beta * n / (prior.beta + n) * (stats.mean - mean) ** 2
    tied = getattr(model, "covariance", "") == "tied"
    squares, rows = (stats.squares.sum(axis=0), stats.n.sum()) if tied else (stats.squares, stats.n)
    return weights | {
        "means (beta)": prior.beta > stats.n,
        "covariances (its scale, dof or mean)": (added > squares).any(axis=1)
        | (prior.dof - fit.data.d - 1 > rows),
    }


def _some_rows(data: Data, rng: np.random.Generator) -> Data:
    """Up to CHECK_ROWS rows of weight 1 that stand for the data."""
    most = min(CHECK_ROWS, CHECK_VALUES // data.d)
    if data.weight is None:
        return data.take(np.sort(rng.choice(data.n, min(data.n, most), replace=False)))
    edges = np.asarray(data.weight).cumsum()
    count = int(np.clip(data.total, min(data.n, 10), most))
    return replace(data.take(edges.searchsorted((np.arange(count) + 0.5) * edges[-1] / count)), weight=None)


def _surprise(fit: "Fit", x: np.ndarray, exposure: Any, params: Arrays) -> float:
    """Of -log p(row | parameters): the mean for counts, and otherwise how far the worst rows lie above it.

    A Poisson has no free variance, so overdispersed counts are more surprising on average. A Gaussian has one, so
    heavy tails show only in the worst rows.
    """
    rows, density = as_rows(x, None, exposure), np.empty(len(x))
    rows.classify(*fit.family.mixture(params), density, np.empty((len(x), 0)))
    surprise = -(density + fit.family.log_base(rows))
    if fit.model.family == "poisson":
        return surprise.mean()
    return np.sort(surprise)[-max(len(x) // 50, 2) :].mean() - surprise.mean()


def _replicates(fit: "Fit", data: Data, sets: Arrays, rng: np.random.Generator) -> list[float]:
    """ROUND times, the rows' surprise less that of rows simulated from the same parameter set."""
    each = list(scoring.each_set(sets))
    which, observed = (
        np.arange(ROUND) % len(each),
        [_surprise(fit, data.x, data.exposure, one) for one in each],
    )
    exposure = None if data.exposure is None else np.tile(data.exposure, ROUND)
    simulated = np.split(scoring.simulate(fit.family, sets, which.repeat(data.n), exposure, rng)[0], ROUND)
    return [
        observed[s] - _surprise(fit, x, data.exposure, each[s]) for s, x in zip(which, simulated, strict=True)
    ]


def _predictive_check(fit: "Fit") -> list[Finding]:
    """The excess surprise must be three sds of its replicates, and large enough to matter."""
    rng, counts = fit.random("predictive check"), fit.model.family == "poisson"
    if (data := _some_rows(fit.data, rng)).n < 20:
        return []
    rounds = int(np.clip(2e7 / (data.n * fit.model.k * (30 + data.d**2)), 3, ROUNDS))
    sets, replicates = fit.sets(rounds * ROUND), []
    for first in range(rounds):
        spread = {name: a[first % len(a) :: rounds] for name, a in sets.items()}  # over all the chains
        replicates += _replicates(fit, data, spread, rng)
        excess, bar = np.mean(replicates), max(3 * np.std(replicates), 0.05 if counts else 0.5)
        if not bar / 2 < excess < 2 * bar:  # more replicates would not change the verdict
            break
    if excess < bar:
        return []
    if counts:
        message = f"The counts are overdispersed: {excess:.2f} nats a row less likely than simulated ones."
        remedy = "Add components, give an exposure, or use a negative-binomial model; intervals here are too narrow."
        return [Finding("overdispersed", "warning", message, remedy)]
    message = (
        f"The data have heavy tails: the worst rows are {excess:.1f} nats less likely than simulated ones."
    )
    remedy = "Look for outliers, transform the columns, or add a wide component."
    return [Finding("heavy_tails", "warning", message, remedy)]
