"""Clearly separate groups of rows, found with no randomness and no distance between unlike columns."""

from math import log, sqrt

import numpy as np

from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.rows import Rows


@compiled
def separate_groups(rows: Rows, splits: int) -> np.ndarray:
    """Cut one group at its mean in one column, wherever that gains most, `splits` times, and return the labels.

    A poor cut may open the way to good ones. So all are made, and then those after the highest total gain undone.
    """
    n = len(rows.x)
    labels, order, parents = np.zeros(n, np.int64), np.empty(n, np.int64), np.zeros(splits + 1, np.int64)
    spans, columns = np.zeros((splits + 1, 2), np.int64), np.zeros(splits + 1, np.int64)
    gains, levels = np.empty(splits + 1), np.empty(splits + 1)
    for row in range(n):
        order[row] = row
    spans[0, 1] = n  # group g holds the rows order[spans[g, 0] : spans[g, 1]]
    group, gained, most, kept = 0, 0.0, 0.0, 0
    for new in range(1, splits + 1):
        for changed in (group, new - 1):
            members = order[spans[changed, 0] : spans[changed, 1]]
            gains[changed], columns[changed], levels[changed] = _best_cut(rows, members)
        group = 0
        for other in range(1, new):
            group = other if gains[other] > gains[group] + 1e-6 else group
        if gains[group] == -np.inf:
            break
        below = spans[group, 0]
        for place in range(spans[group, 0], spans[group, 1]):
            row = order[place]
            above = rows.x[row, columns[group]] > levels[group]
            labels[row], order[place], order[below] = new if above else group, order[below], row
            below += not above
        spans[new, 0], spans[new, 1], spans[group, 1] = below, spans[group, 1], below
        parents[new], gained = group, gained + gains[group]
        if gained > most:
            most, kept = gained, new
    for row in range(n):
        while labels[row] > kept:
            labels[row] = parents[labels[row]]
    return labels


@loop
def _best_cut(rows: Rows, members: np.ndarray) -> tuple[float, int, float]:
    """The cut of these rows that most raises their BIC, as (gain, column, level)."""
    best, best_column, best_level = -np.inf, 0, 0.0
    for column in range(rows.x.shape[1]):
        gain, level = _cut(rows.x[:, column], rows.weight, members)
        if gain > best + 1e-6:
            best, best_column, best_level = gain, column, level
    return best, best_column, best_level


@loop
def _cut(x: np.ndarray, weights: np.ndarray, members: np.ndarray) -> tuple[float, float]:
    """The gain of a cut at the mean, and its level. A value at the mean stays below, however it was rounded."""
    anchor, n, first, second, low, high = x[members[0]], 0.0, 0.0, 0.0, np.inf, -np.inf
    for member in members:
        value, weight = x[np.uint64(member)], weights[np.uint64(member)] if len(weights) else 1.0
        deviation = value - anchor
        n, first, second = n + weight, first + weight * deviation, second + weight * deviation * deviation
        low, high = value if value < low else low, value if value > high else high
    mean, squares = anchor + first / n, second - first * first / n
    level, n_above, sum_above, others = mean + 1e-5 * sqrt(squares / n), 0.0, 0.0, 0
    for member in members:
        value, weight = x[np.uint64(member)], weights[np.uint64(member)] if len(weights) else 1.0
        above = weight * (value > level)
        n_above, sum_above = n_above + above, sum_above + above * (value - mean)
        others += (value > low) & (value < high)
    p = n_above / n
    if not (others and 0 < p < 1):  # a cut between just two values would leave no spread at all
        return -np.inf, level
    between = sum_above * sum_above / (n * p * (1 - p) * squares)
    entropy = -p * log(p) - (1 - p) * log(1 - p)
    return -n * (entropy + 0.5 * log(max(1 - between, 1e-10))) - 1.5 * log(1 + n), level
