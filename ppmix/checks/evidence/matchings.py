"""p(x, partition | parameters): the sum over every way to give each cluster a component of its own.

That sum is a permanent, and it is what accounts for all K! modes. It is built a cluster at a time, over the sets of
components used so far. Few of those sets matter unless components overlap, and the rest are dropped.
"""

from math import exp, log
from typing import Any

import numpy as np

from ppmix.compiled import blocks
from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.rows import Rows, as_rows
from ppmix.compiled.stats import Stats
from ppmix.families import Family
from ppmix.results.scoring import flattened
from ppmix.spec import Arrays

MAX_COMPONENTS = 62  # a set of components is the bits of one integer
MOST_SETS, SLOTS = 1000, 4096
NEGLIGIBLE = 1e-4  # of the largest term


@compiled
def _scores(rows: Rows, components: Any, log_weights: np.ndarray, out: np.ndarray) -> None:
    """out[row, component] = log weight + log density, less the base measure."""
    block = blocks.new_block(rows.x.shape[1], len(log_weights))
    for start in range(0, len(rows.x), blocks.BLOCK):
        count = blocks.fill(block, rows.x, rows.weight, rows.exposure, start)
        components.score(block, blocks.padded(count), log_weights)
        for r in range(count):
            for k in range(len(log_weights)):
                out[start + r, k] = block.scores[k, r]


def cluster_scores(family: Family, clusters: Stats, joined: Arrays) -> np.ndarray:
    """(clusters, components): the score of all its rows, n score(their mean) - trace(precision scatter) / 2."""
    components, log_weights = family.mixture(joined)
    out = np.empty((len(clusters.n), len(log_weights)))
    centres = as_rows(clusters.mean, None, clusters.exposure / clusters.n.clip(1e-200))
    _scores(centres, components, log_weights, out)
    out *= clusters.n[:, None]
    if family.cross:
        scatter = clusters.cross + 0.5 * clusters.squares[:, :, None] * np.eye(family.d)
        precision = components.root.mT @ components.root
        out -= scatter.reshape(len(scatter), -1) @ precision.reshape(len(precision), -1).T
    elif family.location == "means":
        out -= 0.5 * clusters.squares @ np.square(components.root).T
    return out


@loop
def _extend(
    odds: np.ndarray, size: int, sets: np.ndarray, mass: np.ndarray, side: int, slots: np.ndarray
) -> tuple[int, float]:
    """Give one more cluster a component: the sets on `side` make those on the other. Returns their number and scale."""
    top, count, other = 0.0, 0, 1 - side
    for i in range(size):
        for k in range(len(odds)):
            if not sets[side, i] >> k & 1:
                top = max(top, mass[side, i] * odds[k])
    for k in range(len(odds)):
        for i in range(size if odds[k] > NEGLIGIBLE * top else 0):
            term = mass[side, i] * odds[k]
            if term <= NEGLIGIBLE * top or sets[side, i] >> k & 1:
                continue
            grown = sets[side, i] | 1 << k
            slot = grown % (SLOTS - 3)
            while slots[slot] >= 0 and sets[other, slots[slot]] != grown:
                slot = (slot + 1) % SLOTS
            if slots[slot] < 0:
                if count == MOST_SETS:
                    return -1, top
                slots[slot], sets[other, count], sets[2, count], mass[other, count] = count, grown, slot, 0.0
                count += 1
            mass[other, slots[slot]] += term / top
    for i in range(count):
        slots[sets[2, i]] = -1
    return count, top


@loop
def _sum_matchings(
    scores: np.ndarray, edges: np.ndarray, expected: np.ndarray, out: np.ndarray,
    odds: np.ndarray, sets: np.ndarray, mass: np.ndarray, slots: np.ndarray,
) -> int:  # fmt: skip
    """Fill `out` (S, J). Returns the number of sets visited, or -1 if there were too many at once.

    Every cluster would score highest in a heavy component, so while sets are being dropped each component is charged
    its `expected` rows (S, K). The charge is handed back at the end.
    """
    k, visited = len(odds), 0
    for j in range(len(edges) - 1):
        for s in range(len(out)):
            size, side, total = 1, 0, 0.0
            sets[0, 0], mass[0, 0] = 0, 1.0
            for cluster in range(edges[j], edges[j + 1]):
                best = -np.inf
                for c in range(k):
                    odds[c] = scores[cluster, s * k + c] - expected[s, c]
                    best = max(best, odds[c])
                for c in range(k):
                    odds[c] = exp(odds[c] - best) if odds[c] > best - 200.0 else 0.0
                size, scale = _extend(odds, size, sets, mass, side, slots)
                if size < 0:
                    return -1
                side, total, visited = 1 - side, total + best + log(scale), visited + size
            best, summed = -np.inf, 0.0
            for i in range(size):
                charge = 0.0
                for c in range(k):
                    charge += expected[s, c] * (sets[side, i] >> c & 1)
                summed = summed * exp(min(best - charge, 0.0)) + mass[side, i] * exp(min(charge - best, 0.0))
                best = max(best, charge)
            out[s, j] = total + best + log(summed)
    return visited


class Partitions:
    """J partitions of the rows, each given by the statistics of one labelling."""

    def __init__(self, family: Family, labellings: list[Stats]) -> None:
        self.family, self.rows = family, labellings[0].n.sum()
        largest_first = [np.argsort(-each.n)[: np.count_nonzero(each.n)] for each in labellings]
        kept = [
            [field[order] for field in each] for each, order in zip(labellings, largest_first, strict=True)
        ]
        self.clusters = Stats(*map(np.concatenate, zip(*kept, strict=True)))
        self.edges = np.cumsum([0, *map(len, largest_first)])

    def log_joint(self, sets: Arrays, most_visits: float) -> np.ndarray | None:
        """(S, J): log p(x, partition j | parameter set s) less the base measure. None if it would take too long."""
        count, k = sets["weights"].shape
        out, step = np.empty((count, len(self.edges) - 1)), max(1, 2**17 // (k * len(self.clusters.n)))
        room = np.empty(k), np.empty((3, MOST_SETS), np.int64), np.empty((2, MOST_SETS)), np.full(SLOTS, -1)
        for at in range(0, count, step):
            batch = {name: a[at : at + step] for name, a in sets.items()}
            scores = cluster_scores(self.family, self.clusters, flattened(batch))
            expected = self.rows * batch["weights"]
            visits = _sum_matchings(scores, self.edges, expected, out[at : at + step], *room)
            most_visits -= visits
            if visits < 0 or most_visits < 0:
                return None
        return out
