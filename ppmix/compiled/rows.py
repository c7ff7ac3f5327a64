"""Passes over one array of rows. No pass keeps an N x K array; `chunks.py` adds passes up."""

from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import blocks
from ppmix.compiled.blocks import BLOCK, fill, new_block, padded
from ppmix.compiled.jit import compiled, inlined
from ppmix.compiled.lanes import NARROW, WIDTH, Lanes, load, load_narrow, load_some, store
from ppmix.compiled.moments import accumulate
from ppmix.compiled.stats import Stats, centre, no_stats, with_pooled_cross

type Index = int | np.uint64  # an unsigned one spares the test for counting from the end


@compiled
def wide_zeros(k: int, d: int) -> np.ndarray:
    """(K, D), with D rounded up to whole narrow lanes."""
    return np.zeros((k, (d + NARROW - 1) // NARROW * NARROW))


@inlined
def offset(x: np.ndarray, row: int, origins: np.ndarray, origin: Index, j: int) -> Lanes:
    """x[row] - origins[origin], in narrow lanes from column j on. `origins` is wide."""
    return load_some(x, (row, j), x.shape[1] - j) - load_narrow(origins, (origin, j))


@inlined
def add_offset(
    sums: np.ndarray, k: Index, x: np.ndarray, row: int, origins: np.ndarray, origin: Index, weight: float
) -> None:
    for j in range(0, x.shape[1], NARROW):
        store(sums, (k, j), load_narrow(sums, (k, j)) + offset(x, row, origins, origin, j) * weight)


class Rows(NamedTuple):
    """`components` below is a family's parameters, or anything else that can score a block."""

    x: np.ndarray  # (N, D)
    weight: np.ndarray  # (N,), or empty for ones
    exposure: np.ndarray  # (N,), or empty for ones
    labels: np.ndarray  # (N,) for a pass to record each row's drawn, likeliest or nearest component; or empty
    # (D, D): the cross products of all the rows about their mean, or empty. A shared covariance needs no others.
    cross: np.ndarray

    def pieces(self, size: int) -> "list[Rows]":
        """The same rows, at most `size` at a time."""
        if len(self.x) <= size:
            return [self]
        x, weight, exposure, labels, _ = self
        cuts = (slice(at, at + size) for at in range(0, len(x), size))
        return [Rows(x[cut], weight[cut], exposure[cut], labels[cut], NO_CROSS) for cut in cuts]

    @compiled
    def gather(self, components: Any, log_weights: np.ndarray, rng: Any) -> tuple[Stats, float]:
        """Share the rows among the components, and return their statistics and total log density.

        With `rng` None a row is shared by its responsibilities; otherwise its label is drawn from them.
        """
        anchors, c, pooled = components.anchors()
        pooled = pooled and len(self.cross) > 0
        sums, log_density = self.share(components, log_weights, rng, anchors, 0 if pooled else c)
        return with_pooled_cross(sums, self.cross) if pooled else sums, log_density

    @compiled
    def share(
        self, components: Any, log_weights: np.ndarray, rng: Any, anchors: np.ndarray, c: int
    ) -> tuple[Stats, float]:
        """The pass behind `gather`, with cross products for `c` (0 or D) columns."""
        k, d = anchors.shape
        sums, block, log_density = no_stats(k, d, c), new_block(d, k), 0.0
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight, self.exposure, start)
            components.score(block, padded(count), log_weights)
            log_density += blocks.normalise(block, padded(count), len(self.weight) > 0)
            if rng is None:
                blocks.find_likeliest(block, padded(count) if len(self.labels) else 0)
            elif len(self.weight):
                blocks.assign_repeats(block, count, rng)
            else:
                blocks.assign_singly(block, padded(count), rng)
            for r in range(min(count, len(self.labels))):
                self.labels[start + r] = block.spare[1, r]
            accumulate(block, self.x[start : start + count], anchors, sums)
        centre(sums, anchors)
        return sums, log_density

    @compiled
    def total_density(self, components: Any, log_weights: np.ndarray) -> float:
        """The total log density alone."""
        block, log_density = new_block(self.x.shape[1], len(log_weights)), 0.0
        for start in range(0, len(self.x), BLOCK):
            size = padded(fill(block, self.x, self.weight, self.exposure, start))
            components.score(block, size, log_weights)
            log_density += blocks.normalise(block, size, len(self.weight) > 0)
        return log_density

    @compiled
    def classify(
        self, components: Any, log_weights: np.ndarray, density: np.ndarray, shares: np.ndarray
    ) -> None:
        """Fill in each row's log `density` (N,), and its responsibilities in `shares` (N, K).

        There may be several sets of K components, whose responsibilities are added; either output may be empty.
        """
        block, k = new_block(self.x.shape[1], len(log_weights)), shares.shape[1]
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight[:0], self.exposure, start)
            components.score(block, padded(count), log_weights)
            blocks.normalise(block, padded(count), len(density) > 0)
            densities, out = density[start:], shares[start:]
            for r in range(min(count, len(densities))):
                densities[r] = block.density[r]
            for component in range(k):
                scores = block.scores[component]
                for later in range(component + k, len(log_weights), k):
                    for r in range(count):
                        scores[r] += block.scores[later, r]
                for r in range(count):
                    out[r, component] = scores[r]

    @compiled
    def nearest(self, centres: np.ndarray) -> tuple[Stats, float]:
        """Give each row to its nearest centre. Returns their counts and means, and the distortion."""
        d = self.x.shape[1]
        sums, block, distortion = no_stats(len(centres), d, 0), new_block(d, 0), 0.0
        origins, offsets = wide_zeros(len(centres), d), wide_zeros(len(centres), d)
        for c in range(len(centres)):
            for j in range(d):
                origins[c, j] = centres[c, j]
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight, self.exposure, start)
            distortion += blocks.find_nearest(block, padded(count), centres)
            for r in range(count):
                k, weight = np.uint64(block.spare[1, r]), block.weight[r]
                sums.n[k] += weight
                add_offset(offsets, k, self.x, start + r, origins, k, weight)
            for r in range(min(count, len(self.labels))):
                self.labels[start + r] = block.spare[1, r]
        for c in range(len(centres)):
            for j in range(d):
                sums.mean[c, j] = centres[c, j] + offsets[c, j] / max(sums.n[c], 1e-200)
        return sums, distortion

    @compiled
    def distances(self, unit: np.ndarray, centres: np.ndarray, out: np.ndarray) -> float:
        """Fill `out` with the squared distance of each row * `unit` from its nearest centre; returns the distortion."""
        block, distortion = new_block(len(unit), 0), 0.0
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight, self.exposure, start)
            for j in range(len(unit)):
                for r in range(0, count, WIDTH):
                    store(block.x, (j, r), load(block.x, (j, r)) * unit[j])
            distortion += blocks.find_nearest(block, padded(count), centres)
            for r in range(count):
                out[np.uint64(start + r)] = block.density[r]
        return distortion

    @compiled
    def tally(self, labels: np.ndarray, k: int, c: int) -> Stats:
        """The statistics of rows whose labels are given, with cross products for `c` (0 or D) columns."""
        x, d = self.x, self.x.shape[1]
        sums, anchors, deviation = no_stats(k, d, c), np.zeros((k, d)), np.empty(d)
        for row in range(len(x)):
            label, weight = np.uint64(labels[row]), self.weight[row] if len(self.weight) else 1.0
            if sums.n[label] == 0.0:
                for i in range(d):
                    anchors[label, i] = x[row, i]
            sums.n[label] += weight
            sums.exposure[label] += weight * (self.exposure[row] if len(self.exposure) else 1.0)
            for i in range(d):
                deviation[i] = x[row, i] - anchors[label, i]
                weighted = weight * deviation[i]
                sums.mean[label, i] += weighted
                sums.squares[label, i] += weighted * deviation[i]
                for j in range(min(i, c)):
                    sums.cross[label, i, j] += weighted * deviation[j]
        centre(sums, anchors)
        return sums


NOTHING = np.empty(0)
NO_LABELS = np.empty(0, np.int64)
NO_CROSS = np.empty((0, 0))


def _read_only(values: Any) -> np.ndarray:
    """Every kind of array becomes one type to Numba, and so one compilation."""
    view = np.ascontiguousarray(values, np.float64).view(np.ndarray)
    view.setflags(write=False)
    return view


_ONES = _read_only(NOTHING)


def as_rows(x: Any, weight: Any = None, exposure: Any = None, labels: np.ndarray = NO_LABELS) -> Rows:
    weight = _ONES if weight is None else _read_only(weight)
    return Rows(_read_only(x), weight, _ONES if exposure is None else _read_only(exposure), labels, NO_CROSS)


NO_ROWS = as_rows(NO_CROSS)
