"""The prior probability of a labelling, and of the partition that it makes whatever the clusters are called."""

from math import lgamma

import numpy as np
from scipy.special import betaln

from ppmix.families.weights import Sticks

MAX_ORDERED_CLUSTERS = 14  # the sum over their places on a stick takes 2^clusters steps


def log_labelling(prior: Sticks, counts: np.ndarray) -> float:
    """log p(labels), given the (K,) rows in each component."""
    later = counts[::-1].cumsum()[::-1][1:]
    return float((betaln(prior.a + counts[:-1], prior.b + later) - betaln(prior.a, prior.b)).sum())


def log_partition(prior: Sticks, counts: np.ndarray) -> float:
    """log of the sum of p(labels) over every way to give these h clusters h of the K labels.

    Under a Dirichlet prior the K! / (K - h)! terms are equal. NaN if there are too many clusters to sum.
    """
    sizes, k = counts[counts > 0], len(counts)
    if not prior.ordered:
        return log_labelling(prior, counts) + lgamma(k + 1) - lgamma(k - len(sizes) + 1)
    if len(sizes) > MAX_ORDERED_CLUSTERS:
        return np.nan
    # From the end of the stick backwards, `placed` is the log probability of each set of clusters lying there.
    sets, bits = np.arange(2 ** len(sizes))[:, None], 2 ** np.arange(len(sizes))
    member = sets & bits > 0
    rows, alpha = member @ sizes, prior.alpha
    stays_empty = np.log(alpha / (alpha + rows))
    later = (rows[:, None] - sizes).clip(0)
    takes = np.where(member, np.log(alpha) + betaln(1 + sizes, alpha + later), -np.inf)
    placed = np.where(member.sum(axis=1) <= 1, 0.0, -np.inf)
    for _ in range(k - 1):
        placed = np.logaddexp(placed + stays_empty, np.logaddexp.reduce(takes + placed[sets ^ bits], axis=1))
    return float(placed[-1])


def log_mirrors(prior: Sticks, counts: np.ndarray) -> float:
    """What one mode's mass gains from its relabelled copies: log K! under a Dirichlet prior, if none is empty.

    `counts` may be expected ones. Empty components are all alike, so swapping them makes no new mode.
    """
    counts = np.where(counts > min(0.5, 1e-3 * counts.max()), counts, 0.0)
    return float(np.nan_to_num(log_partition(prior, counts) - log_labelling(prior, counts)))


def count_partitions(rows: int, k: int, most: int) -> int:
    """The number of ways to split the rows into at most `k` clusters, or some number above `most`."""
    ways = [1] + [0] * min(k, rows)
    for _ in range(rows):
        ways = [0] + [h * ways[h] + ways[h - 1] for h in range(1, len(ways))]
        if sum(ways) > most:
            break
    return sum(ways)
