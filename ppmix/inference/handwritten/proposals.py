"""Places to climb from: fresh partitions of the rows, and changes to a solution already found."""

from functools import cached_property

import numpy as np

from ppmix.compiled import triangular
from ppmix.compiled.halving import halve
from ppmix.compiled.jit import compiled
from ppmix.compiled.rows import NOTHING, Rows, as_rows
from ppmix.compiled.seeding import draw_uniforms
from ppmix.compiled.stats import Stats, regroup
from ppmix.inference.handwritten.clarity import clarity
from ppmix.inference.handwritten.degeneracy import scatter_matrices
from ppmix.inference.handwritten.lloyd import ROUNDS, cluster, cluster_in_steps
from ppmix.inference.handwritten.problem import Problem

ROUGH = 1e-3  # a relative fall in distortion that is not worth another pass


@compiled
def _cushion(stats: Stats, rows: int, cushion: float) -> None:
    """Add one row's worth of the pooled spread to each part of a partition, so that none is degenerate."""
    k, d = stats.mean.shape
    for i in range(d):
        squares, n = 0.0, 0.0
        for g in range(k):
            squares, n = squares + stats.squares[g, i], n + stats.n[g]
        for g in range(k):
            if stats.n[g] > 0:
                stats.squares[g, i] += squares / max(n, rows)
                stats.mean[g, i] += cushion / (stats.n[g] + 1.0)


def _cluster(space: Rows, uniforms: np.ndarray, passes: int) -> np.ndarray:
    """Labels after k-means++ and a few of Lloyd's passes."""
    return cluster(space, uniforms, passes, ROUGH, 0)[-1]


class Proposals:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.rows, self.family = problem, rng, problem.sample, problem.family

    @cached_property
    def _standardised(self) -> Rows:
        x = self.family.euclidean(self.rows)
        if self.problem.model.family == "gaussian":
            overall = self.problem.overall
            x = x - overall.mean
            x *= (overall.squares + 1e-300) ** -0.5
        return as_rows(x, self.rows.weight)

    @cached_property
    def _whitened(self) -> Rows:
        """Here one dominant direction, such as overall size, cannot hide the clusters that lie across it."""
        overall = self.problem.overall
        if not overall.cross.size or len(self.rows.x) <= self.family.d:
            return self._standardised
        root = triangular.inverse_roots(scatter_matrices(overall))[0]
        return as_rows((self.rows.x - overall.mean) @ root.T, self.rows.weight)

    def _stats(self, rows: Rows, labels: np.ndarray, k: int) -> Stats:
        stats = self.problem.tally(rows, labels, k)
        _cushion(stats, len(labels), self.family.cushion)
        return stats

    def first(self) -> Stats:
        """K-means on standardised rows, improved by swaps."""
        k, start = self.problem.model.k, cluster_in_steps if self.problem.is_slow_to_cluster else cluster
        labels = start(self._standardised, draw_uniforms(k, self.rng), 5, ROUGH, ROUNDS)[-1]
        return self._stats(self.rows, labels, k)

    def clarity(self, labels: np.ndarray) -> int:
        """How plainly right these labels of the sample are."""
        k = self.problem.model.k
        halves = self.problem.tally(self.rows, halve(self._standardised, labels, k)[2], 2 * k)
        return clarity(self.family.flat(k + 1), self.rows, labels, halves)

    def fresh(self, number: int) -> Stats:
        """Kinds take turns: K-means on (S)tandardised or (W)hitened rows, (R)andom seeds, random (L)abels."""
        k, kind = self.problem.model.k, "SWSWRLWR"[number % 8]
        if kind == "L":
            return self._stats(self.rows, self.rng.integers(k, size=len(self.rows.x)), k)
        space, uniforms = self._whitened if kind == "W" else self._standardised, draw_uniforms(k, self.rng)
        labels = _cluster(space, uniforms[:, :1].copy(), 1) if kind == "R" else _cluster(space, uniforms, 5)
        return self._stats(self.rows, labels, k)

    def split(self, stats: Stats, target: int, members: np.ndarray, plainly: bool) -> Stats | None:
        """`stats` with one more component, last, made by dividing the `members` (sample rows) of `target`."""
        if len(members) < 2:
            return None
        kind = 0 if plainly else self.rng.integers(4)
        rows = as_rows(*(part[members] if len(part) else NOTHING for part in self.rows[:3]))
        x = (self._whitened if kind == 1 else self._standardised).x[members]
        if kind == 2:  # a core and a halo
            radius = np.square(x - x.mean(axis=0)).sum(axis=1)
            labels = (radius > np.median(radius)).astype(np.int64)
        else:
            labels = _cluster(as_rows(x, rows.weight), draw_uniforms(2, self.rng), 1 if kind == 3 else 5)
        halves, k = self._stats(rows, labels, 2), len(stats.n)
        if not halves.n.all():
            return None
        out, scale = regroup(stats, np.arange(k), k + 1), stats.n[target] / halves.n.sum()
        for whole, part, name in zip(out, halves, Stats._fields, strict=True):
            whole[[target, k]] = part if name == "mean" else scale * part
        return out


def without(stats: Stats, gone: int, into: int = -1) -> Stats:
    """One component fewer: `gone` is merged into another, or with `into` -1 its rows are left to the next pass."""
    target = np.arange(len(stats.n))
    target[gone + 1 :] -= 1
    target[gone] = target[into] if into >= 0 else -1
    return regroup(stats, target, len(target) - 1)


def cheapest_merges(stats: Stats) -> list[tuple[int, int]]:
    """Pairs of components, in order of the log-likelihood that axis-aligned Gaussians would lose by merging."""
    numbers = np.arange(len(stats.n))
    a, b = (numbers[:, None] < numbers).nonzero()
    n, na, nb = stats.n[:, None], stats.n[a, None], stats.n[b, None]
    squares = stats.squares + stats.squares.sum(axis=0) / n.sum() + 1e-300
    own = (n * np.log(squares / (n + 1))).sum(axis=1) / 2 - stats.n * np.log(stats.n)
    both = squares[a] + squares[b] + na * nb / (na + nb) * (stats.mean[a] - stats.mean[b]) ** 2
    joint = ((na + nb) * np.log(both / (na + nb + 2))).sum(axis=1) / 2 - ((na + nb) * np.log(na + nb))[:, 0]
    order = np.argsort(joint - own[a] - own[b])[: 4 * len(stats.n)]
    return list(zip(a[order].tolist(), b[order].tolist(), strict=True))
