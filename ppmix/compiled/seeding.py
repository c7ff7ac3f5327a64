"""Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import numpy as np

from ppmix.compiled.blocks import padded
from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.lanes import WIDTH, load, splat, store, total, where_less
from ppmix.compiled.rows import Rows


@loop
def _try_centre(
    columns: np.ndarray, weight: np.ndarray, centre: np.ndarray, old: np.ndarray, new: np.ndarray
) -> float:
    """Each row's squared distance to its nearest centre, were this one added; returns their weighted sum."""
    potential = splat(0.0)
    for r in range(0, len(weight), WIDTH):
        distance = splat(0.0)
        for j in range(len(centre)):
            deviation = load(columns, (j, r)) - centre[j]
            distance += deviation * deviation
        distance = where_less(distance, load(old, r), distance, load(old, r))
        store(new, r, distance)
        potential += distance * load(weight, r)
    return total(potential)


@compiled
def seed_centres(rows: Rows, uniforms: np.ndarray) -> np.ndarray:
    """K centres (K, D), from (K, trials) uniform numbers.

    Each is the best of a few rows drawn in proportion to their squared distance from the centres so far.
    """
    (n, d), size = rows.x.shape, padded(len(rows.x))
    columns, weight = np.zeros((d, size)), np.zeros(size)
    for r in range(n):
        weight[r] = rows.weight[r] if len(rows.weight) else 1.0
        for j in range(d):
            columns[j, r] = rows.x[r, j]
    centres, cumulative = np.zeros((len(uniforms), d)), np.empty(n)
    nearest, best, trial = np.full(size, np.inf), np.empty(size), np.empty(size)
    for k in range(len(centres)):
        mass, least = 0.0, np.inf
        for r in range(n):
            mass += weight[r] * nearest[r] if k else weight[r]
            cumulative[r] = mass
        for attempt in range(uniforms.shape[1] if k else 1):
            low, high = 0, n - 1
            while low < high:
                middle = (low + high) // 2
                above = cumulative[middle] > uniforms[k, attempt] * mass
                low, high = (low, middle) if above else (middle + 1, high)
            potential = _try_centre(columns, weight, rows.x[low], nearest, trial)
            if potential < least:
                least, best, trial = potential, trial, best
                for j in range(d):
                    centres[k, j] = rows.x[low, j]
        nearest, best = best, nearest
    return centres


def draw_uniforms(k: int, rng: np.random.Generator, *starts: int) -> np.ndarray:
    return rng.random((*starts, k, 2 + k.bit_length() // 2))
