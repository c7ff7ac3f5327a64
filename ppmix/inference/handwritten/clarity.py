"""How plainly right a partition of the rows is, which decides how long the search goes on.

PLAIN     Each part looks like one group and each pair of parts like two: merging any pair would lose far more
          log-likelihood than splitting any part would gain.
LIKELY    The same, by a smaller margin.
UNCLEAR   Parts overlap, or are too small or too thin to judge.
SUSPECT   A part looks like two groups, or has the heavy tails that hide a core or outliers.
"""

from math import log, sqrt
from typing import Any

import numpy as np

from ppmix.compiled.jit import compiled, inlined
from ppmix.compiled.rows import Rows
from ppmix.compiled.stats import Stats, absorb, no_stats
from ppmix.compiled.triangular import cholesky

# Labels cost their entropy, but cutting even a single Gaussian in two wins back this share of it.
FREE_SHARE = 0.7
SUSPECT, UNCLEAR, LIKELY, PLAIN = range(4)
LEAST_UNEXPLAINED = 0.15


@inlined
def _label_cost(a: float, b: float) -> float:
    return FREE_SHARE * ((a + b) * log(a + b) - a * log(a) - b * log(b))


@compiled
def _fit(flat: Any, halves: Stats, split: int, merged: int, into: int) -> float:
    """The log-likelihood of the labelled rows with one part `split`, or one `merged` into another; -1 for none."""
    k = len(halves.n) // 2
    stats = no_stats(k + 1, halves.mean.shape[1], halves.cross.shape[1])
    for half in range(2 * k):
        absorb(stats, k if half == 2 * split else into if half // 2 == merged else half // 2, halves, half)
    return flat.update(stats).log_likelihood()


@inlined
def _apart(parts: Stats, a: int, b: int) -> float:
    """The squared distance between two parts' means, in their own sds."""
    distance, scale = 0.0, parts.n[a] + parts.n[b]
    for i in range(parts.mean.shape[1]):
        gap = parts.mean[a, i] - parts.mean[b, i]
        distance += gap * gap * scale / (parts.squares[a, i] + parts.squares[b, i] + 1e-300)
    return distance


@compiled
def _heavy_tailed(rows: Rows, labels: np.ndarray, parts: Stats) -> bool:
    """Whether a part's kurtosis, averaged over columns, is three standard errors and more above a Gaussian's."""
    (k, d), fourth = parts.mean.shape, np.zeros(parts.mean.shape)
    for row in range(len(labels)):
        part, weight = np.uint64(labels[row]), rows.weight[row] if len(rows.weight) else 1.0
        for i in range(d):
            square = (rows.x[row, i] - parts.mean[part, i]) * (rows.x[row, i] - parts.mean[part, i])
            fourth[part, i] += weight * square * square
    for a in range(k):
        kurtosis = 0.0
        for i in range(d):
            kurtosis += parts.n[a] * fourth[a, i] / (parts.squares[a, i] * parts.squares[a, i] + 1e-300) / d
        if kurtosis > 3.25 + 3.0 * sqrt(24.0 / (parts.n[a] * d)):
            return True
    return False


@compiled
def _thin(parts: Stats) -> bool:
    """Whether, within parts, the other columns nearly explain one. Halving cannot see a gap in so thin a direction."""
    c = parts.cross.shape[1]
    pooled, lower = np.zeros((c, c)), np.zeros((c, c))
    for a in range(len(parts.n)):
        for i in range(c):
            pooled[i, i] += parts.squares[a, i]
            for j in range(i):
                pooled[i, j] += parts.cross[a, i, j]
    cholesky(pooled, lower)
    thin = False
    for i in range(c):
        thin |= lower[i, i] * lower[i, i] < LEAST_UNEXPLAINED * pooled[i, i]
    return thin


@compiled
def clarity(flat: Any, rows: Rows, labels: np.ndarray, halves: Stats) -> int:
    """Part k has the halves 2 k and 2 k + 1, and is merged with its nearest. `flat` is a belief over K + 1."""
    k, c = len(halves.n) // 2, halves.cross.shape[1]
    parts, none = no_stats(k, halves.mean.shape[1], c), -2 * k
    for half in range(2 * k):
        if halves.n[half] == 0.0:
            return UNCLEAR
        absorb(parts, half // 2, halves, half)
    if _heavy_tailed(rows, labels, parts):
        return SUSPECT
    whole, loss, gain, largest, divisible = _fit(flat, halves, none, none, none), np.inf, 0.0, 0.0, False
    for a in range(k):
        split = _fit(flat, halves, a, none, none) - whole - _label_cost(halves.n[2 * a], halves.n[2 * a + 1])
        if not split < np.inf:
            return UNCLEAR
        nearest = (a + 1) % k
        for b in range(k):
            nearest = b if b != a and _apart(parts, a, b) < _apart(parts, a, nearest) else nearest
        merge = whole - _fit(flat, halves, none, a, nearest) - _label_cost(parts.n[a], parts.n[nearest])
        loss, gain, largest = min(loss, merge), max(gain, split), max(largest, parts.n[a])
        divisible |= split > 0.2 * parts.n[a] + 10.0
    if divisible and gain > 0.5 * loss:
        return SUSPECT
    # A merge must pay for the split that was found, for one that was missed, and for chance.
    if _thin(parts) or not loss > 3.0 * gain + 0.25 * largest + 10.0:
        return UNCLEAR
    return PLAIN if loss > 5.0 * gain + 0.3 * largest + 30.0 else LIKELY
