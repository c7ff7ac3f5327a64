"""Passes over one array of rows. No pass keeps an N x K array; `chunks.py` adds passes up."""

from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import blocks
from ppmix.compiled.blocks import BLOCK, fill, new_block, padded
from ppmix.compiled.jit import compiled
from ppmix.compiled.stats import Stats, centre, no_stats, with_pooled_cross


class Rows(NamedTuple):
    """`components` below is a family's parameters, or anything else that can score a block."""

    x: np.ndarray  # (N, D)
    weight: np.ndarray  # (N,), or empty for ones
    exposure: np.ndarray  # (N,), or empty for ones
    labels: np.ndarray  # (N,) where a pass that assigns rows should record them, or empty

    @compiled
    def gather(self, components: Any, log_weights: np.ndarray, rng: Any) -> tuple[Stats, float]:
        """Share the rows among the components, and return their statistics and total log density.

        With `rng` None a row is shared by its responsibilities; otherwise its label is drawn from them.
        """
        (anchors, c, pooled), d = components.anchors(), self.x.shape[1]
        sums, log_density = no_stats(len(anchors), d, 0 if pooled else c), 0.0
        whole = no_stats(1, d, c) if pooled else sums
        block = new_block(self.x.shape[1], len(anchors))
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight, self.exposure, start)
            components.score(block, padded(count), log_weights)
            log_density += blocks.normalise(block, padded(count), len(self.weight) > 0)
            if rng is not None:
                if len(self.weight):
                    blocks.assign_repeats(block, count, rng)
                else:
                    blocks.assign_singly(block, padded(count), np.uint64(rng.random() * 2.0**64))
                    for r in range(min(count, len(self.labels))):
                        self.labels[start + r] = block.spare[1, r]
            blocks.accumulate(block, self.x[start : start + count], anchors, sums)
            if pooled:
                for r in range(padded(count)):
                    block.scores[0, r] = block.weight[r]
                blocks.accumulate(block, self.x[start : start + count], anchors[:1], whole)
        centre(sums, anchors)
        if pooled:
            centre(whole, anchors)
            sums = with_pooled_cross(sums, whole)
        return sums, log_density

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
    def nearest(self, centres: np.ndarray, distances: np.ndarray) -> tuple[Stats, float]:
        """Give each row to its nearest centre. Returns their counts and means, and the distortion.

        Squared distances go to `distances` unless it is empty.
        """
        d = self.x.shape[1]
        sums, block, distortion = no_stats(len(centres), d, 0), new_block(d, 0), 0.0
        for start in range(0, len(self.x), BLOCK):
            count = fill(block, self.x, self.weight, self.exposure, start)
            distortion += blocks.find_nearest(block, padded(count), centres)
            x = self.x[start:]
            for r in range(count):
                k, weight = np.uint64(block.spare[1, r]), block.weight[r]
                sums.n[k] += weight
                for j in range(d):
                    sums.mean[k, j] += weight * (x[r, j] - centres[k, j])
            for r in range(min(count, len(self.labels))):
                self.labels[start + r] = block.spare[1, r]
            for r in range(min(count, len(distances))):
                distances[start + r] = block.density[r]
        centre(sums, centres)
        return sums, distortion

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


def _read_only(values: Any) -> np.ndarray:
    """Every kind of array becomes one type to Numba, and so one compilation."""
    view = np.ascontiguousarray(NOTHING if values is None else values, np.float64).view(np.ndarray)
    view.flags.writeable = False
    return view


def as_rows(x: Any, weight: Any = None, exposure: Any = None, labels: np.ndarray = NO_LABELS) -> Rows:
    return Rows(_read_only(x), _read_only(weight), _read_only(exposure), labels)
