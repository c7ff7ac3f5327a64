"""The default prior: weak, in the data's units, and the same for any seed.

Up to ALL_VALUES values it is also the same for any order of rows. Past that it is read from the search's sample.
"""

import numpy as np

from ppmix.compiled.rows import Rows, as_rows
from ppmix.compiled.stats import Stats
from ppmix.data import Data
from ppmix.inference.handwritten.degeneracy import require_independent_columns
from ppmix.inference.handwritten.groups import separate_groups
from ppmix.inference.handwritten.problem import Problem, weights_of
from ppmix.spec import Gamma, GaussianMixture, Mixture, NormalWishart

ALL_VALUES = 200_000
TRUSTED_ROWS = 8  # a group with fewer says too little about its own spread


def with_prior(model: Mixture, data: Data) -> Mixture:
    """The model, with a prior scaled to the data if it has none."""
    return model if model.prior is not None else ensure_prior(Problem(model, data))


def ensure_prior(problem: Problem) -> Mixture:
    """Give the problem's model the default prior unless it has one, and return that model."""
    model = problem.model
    if model.prior is None:
        problem.set_prior(
            _normal_wishart(problem, model) if isinstance(model, GaussianMixture) else _gamma(problem)
        )
    return problem.model


def _count_sums(rows: Rows, start: int) -> np.ndarray:
    weight, exposure = weights_of(rows), rows.exposure if len(rows.exposure) else 1.0
    ones = np.ones(rows.x.shape[1])
    sums = (
        weight @ rows.x,
        weight / exposure @ rows.x**2,
        ones * weight.sum(),
        ones * (weight * exposure).sum(),
    )
    return np.array(sums)


def _gamma(problem: Problem) -> Gamma:
    """An exponential prior whose mean is the rate seen by the average *event*, sum(x^2) / sum(x).

    The plain mean would shrink a few high counts among many zeros.
    """
    counts, squares, rows, exposure = np.sum(list(problem.chunks.map(_count_sums)), axis=0)
    rate = np.where(counts > 0, counts / np.maximum(squares, 1e-300), exposure / rows)
    return Gamma(shape=1.0, rate=rate[0] if problem.data.vector else rate)


def _normal_wishart(problem: Problem, model: GaussianMixture) -> NormalWishart:
    """A prior worth one to five rows of the spread within groups.

    The more columns, the more it takes to keep a handful of nearly coplanar rows from claiming a component. beta is
    small enough that the distance of any group from the centre adds less to its scatter than the prior's scale does.
    """
    rows, overall, d = problem.sample, problem.overall, problem.data.d
    if problem.is_sampled and problem.data.n * d <= ALL_VALUES:
        data = problem.data.take(slice(None))
        rows = as_rows(data.x, data.weight)
        overall = rows.tally(np.zeros(data.n, np.int64), 1, 0)
    mean, total = overall.mean[0], overall.squares[0] / overall.n[0]
    # One distinct row has no scale but its size.
    groups, variance = overall, np.where(mean != 0, mean**2, 1.0)
    if total.any():
        require_independent_columns(
            problem, "the default prior has no scale for it; drop it, or give a prior"
        )
        splits = max(16, 2 * model.k)
        labels = separate_groups(rows, splits)
        groups = problem.tally(rows, labels, int(labels.max()) + 1)
        variance = _typical_variance(groups, total)
    sd = np.sqrt(np.full(d, variance.mean()) if model.covariance == "spherical" else variance)
    scale = np.linalg.inv(_pooled_correlation(groups)) / np.outer(sd, sd)
    offsets = groups.mean - mean
    reach = np.einsum("gi,ij,gj->g", offsets, scale, offsets).max()
    size = d if model.covariance in ("full", "tied") else 1
    worth = min(1.25 * size, 5.0)
    beta, dof = 0.4 * worth / max(10.0, float(reach)), size + 2 + worth // 2
    return NormalWishart(mean, beta, dof, (scale + scale.T) / 2 / worth)


def _pooled_correlation(groups: Stats) -> np.ndarray:
    """Within groups, shrunk to none as the rows grow too few to estimate it."""
    d, spare_rows = groups.mean.shape[1], max(groups.n.sum() - len(groups.n), 0)
    if not groups.cross.size:
        return np.eye(d)
    sd = np.sqrt(groups.squares.sum(axis=0)) + 1e-150
    lower = groups.cross.sum(axis=0) / np.outer(sd, sd)
    return np.eye(d) + (lower + lower.T) * (1 - max(((d + 2) / (spare_rows + d + 2)) ** 2, 1e-9))


def _typical_variance(groups: Stats, total: np.ndarray) -> np.ndarray:
    """By column, the harmonic mean over rows of their group's variance: the tight groups count most."""
    n = groups.n[:, None]
    trusted = n * ((n >= TRUSTED_ROWS) & (groups.squares > 0))
    precision = (trusted * n / np.where(trusted > 0, groups.squares, 1.0)).sum(axis=0)
    pooled = groups.squares.sum(axis=0) / n.sum()
    fallback = np.where(pooled > 0, pooled, total)
    return np.divide(trusted.sum(axis=0), precision, out=fallback, where=precision > 0)
