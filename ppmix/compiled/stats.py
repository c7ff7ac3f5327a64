"""Sufficient statistics: all that any family needs to know about the rows in each component."""

from typing import NamedTuple

import numpy as np

from ppmix.compiled.jit import compiled, loop


class Stats(NamedTuple):
    """Sums over rows, each weighted by its share r of component k.

    They are centred on each component, because raw moments lose the variance of a cluster far from the origin.
    """

    n: np.ndarray  # (K,)       sum r
    exposure: np.ndarray  # (K,)       sum r * exposure
    mean: np.ndarray  # (K, D)     sum r * x / n
    squares: np.ndarray  # (K, D)     sum r * (x - mean)^2
    # (K, C, C)  sum r * (x - mean) (x - mean)' below the diagonal; C is D, or 0 if not needed.
    cross: np.ndarray


@compiled
def no_stats(k: int, d: int, c: int) -> Stats:
    return Stats(np.zeros(k), np.zeros(k), np.zeros((k, d)), np.zeros((k, d)), np.zeros((k, c, c)))


@loop
def centre(sums: Stats, anchors: np.ndarray) -> None:
    """Turn sums of powers of (x - anchor) into Stats, in place."""
    for k in range(len(sums.n)):
        first, share = sums.mean[k], 1.0 / max(sums.n[k], 1e-200)
        for i in range(sums.cross.shape[1]):
            for j in range(i):
                sums.cross[k, i, j] -= first[i] * share * first[j]
        for i in range(len(first)):
            sums.squares[k, i] = max(sums.squares[k, i] - first[i] * share * first[i], 0.0)
            first[i] = anchors[k, i] + first[i] * share


@loop
def absorb(into: Stats, k: int, other: Stats, source: int) -> None:
    """Add the rows of `other`'s component `source` to component `k` (Chan, Golub and LeVeque's update)."""
    if other.n[source] == 0.0:
        return
    share = other.n[source] / (into.n[k] + other.n[source])
    between, mean, theirs = into.n[k] * share, into.mean[k], other.mean[source]
    for i in range(into.cross.shape[1]):
        for j in range(i):
            into.cross[k, i, j] += other.cross[source, i, j] + between * (theirs[i] - mean[i]) * (
                theirs[j] - mean[j]
            )
    for i in range(len(mean)):
        into.squares[k, i] += other.squares[source, i] + between * (theirs[i] - mean[i]) ** 2
        mean[i] = theirs[i] if share == 1.0 else mean[i] + share * (theirs[i] - mean[i])
    into.n[k] += other.n[source]
    into.exposure[k] += other.exposure[source]


@loop
def add(into: Stats, other: Stats) -> None:
    """Add the statistics of more rows."""
    for k in range(len(into.n)):
        absorb(into, k, other, k)


@compiled
def with_pooled_cross(parts: Stats, whole: np.ndarray) -> Stats:
    """Give `parts` cross products whose *sum* is right: the `whole` data's, less those between the means.

    That is all that a shared covariance needs. Each component takes a share of them and of the squares by its rows, so
    that any few of the components still add up to a covariance.
    """
    (k, d), n = parts.mean.shape, 0.0
    for part in range(k):
        n += parts.n[part]
    cross, gaps, within, sound = np.zeros((k, d, d)), np.empty((k, d)), np.empty(d), np.empty(d)
    for i in range(d):
        offset, squares, between = 0.0, 0.0, 0.0
        for part in range(k):
            gaps[part, i] = parts.mean[part, i] - parts.mean[0, i]
            offset, squares = offset + parts.n[part] * gaps[part, i], squares + parts.squares[part, i]
        for j in range(i):
            within[j] = whole[i, j]
        for part in range(k):
            gaps[part, i] -= offset / n
            weighted = parts.n[part] * gaps[part, i]
            between += weighted * gaps[part, i]
            for j in range(i):
                within[j] -= weighted * gaps[part, j]
        # After a start far wider than its clusters, only rounding is left. The next pass will not be pooled.
        sound[i] = squares > 1e-10 * between
        for part in range(k):
            parts.squares[part, i], share = squares * parts.n[part] / n, sound[i] * parts.n[part] / n
            for j in range(i):
                cross[part, i, j] = within[j] * sound[j] * share
    return Stats(parts.n, parts.exposure, parts.mean, parts.squares, cross)


@compiled
def regroup(stats: Stats, target: np.ndarray, size: int) -> Stats:
    """`size` components, where component k has gone to `target[k]`; a target of -1 drops it."""
    out = no_stats(size, stats.mean.shape[1], stats.cross.shape[1])
    for k in range(len(target)):
        if target[k] >= 0:
            absorb(out, target[k], stats, k)
    return out
