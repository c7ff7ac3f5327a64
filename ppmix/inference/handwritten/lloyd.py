"""Lloyd's iteration, and the swaps that free it from a poor start."""

from inspect import unwrap
from typing import Any

import numpy as np

from ppmix.compiled.halving import halve
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.rows import Rows
from ppmix.compiled.seeding import seed_centres
from ppmix.compiled.stats import Stats

ROUNDS = 8  # of swaps, at most
# A split that gains this share of what a merge loses may win once the other centres have moved.
WORTH_A_TRY = 0.5


@compiled
def lloyd(
    rows: Any, centres: np.ndarray, history: np.ndarray, tol: float
) -> tuple[np.ndarray, Stats, int, bool]:
    """Assign each row to its nearest centre, move each centre to its rows' mean, and repeat.

    Fills `history` with the distortion. Returns the centres last scored, their rows' statistics, the number of
    passes, and whether the distortion's relative fall came below `tol`.
    """
    passes, before = 0, np.inf
    while True:
        stats, distortion = rows.nearest(centres)
        history[passes], passes = distortion, passes + 1
        settled = tol > 0 and before - distortion <= tol * distortion
        if settled or passes == len(history):
            return centres, stats, passes, settled
        centres, before = stats.mean, distortion


@compiled
def cluster(
    space: Rows, uniforms: np.ndarray, passes: int, tol: float, rounds: int
) -> tuple[np.ndarray, np.ndarray, float, float, np.ndarray]:
    """One start: k-means++, Lloyd's iteration, then up to `rounds` of swaps, each followed by Lloyd's again.

    Returns where the best run began and ended, its distortion, the most that a split would gain as a share of
    the least that a merge would lose, and its labels.
    """
    history, trial = np.empty(passes), seed_centres(space, uniforms)
    seeds, centres, lowest, doubt, labels = trial, trial, np.inf, np.inf, space.labels
    for attempt in range(rounds + 1):
        rows = Rows(space.x, space.weight, space.exposure, np.empty(len(space.x), np.int64), space.cross)
        reached, _, used, _ = lloyd(rows, trial, history, tol)
        if attempt and not history[used - 1] * (1 + tol) < lowest:
            break
        seeds, centres, lowest, labels = trial, reached, history[used - 1], rows.labels
        if rounds:
            trial, doubt = _swapped(*halve(space, labels, len(centres))[:2])
            if doubt < WORTH_A_TRY:
                break
    return seeds, centres, lowest, doubt, labels


# For many rows and centres: its own source, which returns to Python between steps so that Ctrl-C can get in.
cluster_in_steps = unwrap(cluster)


@loop
def _ward(n: np.ndarray, means: np.ndarray, a: int, b: int) -> float:
    """How much the distortion rises if two clusters merge."""
    distance = 0.0
    for i in range(means.shape[1]):
        distance += (means[a, i] - means[b, i]) * (means[a, i] - means[b, i])
    return distance * n[a] * n[b] / (n[a] + n[b] + 1e-300)


@inlined
def _between(n: np.ndarray, means: np.ndarray, a: int, b: int, i: int) -> float:
    """Column i of the mean of two clusters."""
    return means[a, i] + (means[b, i] - means[a, i]) * n[b] / (n[a] + n[b] + 1e-300)


@loop
def _next_swap(gains: np.ndarray, losses: np.ndarray, partners: np.ndarray) -> tuple[int, int, float]:
    """The cluster to merge with its partner, the one to split, and gain over loss. A gain of -1 marks one as used."""
    merged, least = 0, np.inf
    for a in range(len(gains)):
        if gains[a] >= 0 and gains[partners[a]] >= 0 and losses[a] < least:
            merged, least = a, losses[a]
    split, most = 0, -1.0
    for c in range(len(gains)):
        if gains[c] > most and (len(gains) < 3 or (c != merged and c != partners[merged])):
            split, most = c, gains[c]
    return merged, split, most / (least + 1e-300)


@compiled
def _swapped(sizes: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, float]:
    """Merge the two clusters that lose least and split the one that gains most; again while that pays.

    Takes the sizes and means of the clusters' halves. Returns the new centres, and the first swap's gain over its loss.
    """
    k, d = len(sizes) // 2, halves.shape[1]
    n, centres = np.empty(k), np.empty((k, d))
    gains, losses, partners = np.empty(k), np.empty(k), np.zeros(k, np.int64)
    for c in range(k):
        n[c], gains[c] = sizes[2 * c] + sizes[2 * c + 1], _ward(sizes, halves, 2 * c, 2 * c + 1)
        for i in range(d):
            centres[c, i] = _between(sizes, halves, 2 * c, 2 * c + 1, i)
    for c in range(k):
        losses[c] = np.inf
        for other in range(k):
            loss = _ward(n, centres, c, other)
            if other != c and loss < losses[c]:
                losses[c], partners[c] = loss, other
    doubt = _next_swap(gains, losses, partners)[2]
    for swap in range(k):
        a, split, ratio = _next_swap(gains, losses, partners)
        if swap and not ratio > 1:
            break
        b = partners[a]
        gains[a] = gains[b] = gains[split] = -1.0
        for i in range(d):
            centres[a, i] = _between(n, centres, a, b, i)
            centres[b, i], centres[split, i] = halves[2 * split, i], halves[2 * split + 1, i]
    return centres, doubt
