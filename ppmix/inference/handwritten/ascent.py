"""The loop that EM and VB share: a rule turns statistics into scores, and a pass turns scores into statistics.

`rule.step(stats)` returns (components, log weights, the objective's terms that need no rows, a collapsed
component or -1). The objective is those terms plus the pass's total log density.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.stats import Stats, no_stats

CONVERGED, UNFINISHED = -1, -2  # any other outcome is the component that collapsed


@compiled
def climb(
    rows: Any, rule: Any, start: Stats, history: np.ndarray, tol: float, leaps: bool
) -> tuple[Stats, Stats, int, int]:
    """Make at most len(history) passes, recording the objective, until it is within `tol` of its limit.

    With `leaps`, every third pass tries a point extrapolated from the last three (SQUAREM; Varadhan and Roland,
    2008), and keeps it only if the objective rises. Returns the statistics last scored, those that their pass
    gathered, the number of values recorded, and the outcome.
    """
    earlier, scored, gathered = start, start, start
    value, recorded, plain = -np.inf, 0, 0
    stretch, slowest, longest = 1.0, 1.0, 4.0
    for _ in range(len(history)):
        leaping = leaps and plain >= 2 and stretch > 1.5
        trial = extrapolate(earlier, scored, gathered, min(stretch, longest)) if leaping else gathered
        components, log_weights, rest, collapsed = rule.step(trial)
        if collapsed >= 0 and not leaping:
            return scored, gathered, recorded, collapsed
        following, total = rows.gather(components, log_weights, None) if collapsed < 0 else (trial, -np.inf)
        gain = total + rest - value
        if leaping:
            plain, longest = 0, 4.0 * longest if gain > 0 else max(0.25 * min(stretch, longest), 2.0)
            if not gain > 0:
                continue
        elif tol > 0 and gain <= 0:  # rounding is all that is left
            return scored, gathered, recorded, CONVERGED
        else:
            plain += 1
        earlier, scored, gathered, value = scored, trial, following, total + rest
        history[recorded], recorded = value, recorded + 1
        if plain >= 2:
            # A small gain means little on a slow stretch, where many more like it are to come.
            stretch = steps_to_limit(earlier, scored, gathered)
            slowest = max(stretch, 0.5 * slowest)
            if tol > 0 and gain * max(slowest - 1.0, 0.01) < tol:
                return scored, gathered, recorded, CONVERGED
    return scored, gathered, recorded, UNFINISHED


@loop
def steps_to_limit(a: Stats, b: Stats, c: Stats) -> float:
    """1 / (1 - rate) for three successive iterates: |b - a| / |c - 2 b + a|, in standard errors."""
    step, bend = 0.0, 1e-300
    for k in range(len(a.n)):
        n = c.n[k] + 1e-9
        step += (b.n[k] - a.n[k]) ** 2 / n
        bend += (c.n[k] - 2.0 * b.n[k] + a.n[k]) ** 2 / n
        for i in range(a.mean.shape[1]):
            if c.n[k] > 1e-6 and c.squares[k, i] > 1e-200:
                first, second = b.mean[k, i] - a.mean[k, i], c.mean[k, i] - b.mean[k, i]
                step += first**2 * n * n / c.squares[k, i]
                bend += (second - first) ** 2 * n * n / c.squares[k, i]
    return min(max((step / bend) ** 0.5, 1.0), 1e5)


@loop
def _leap(a: np.ndarray, b: np.ndarray, c: np.ndarray, s: float, out: np.ndarray) -> None:
    for i in range(out.size):
        first = b.flat[i] - a.flat[i]
        out.flat[i] = a.flat[i] + s * (2.0 * first + s * (c.flat[i] - b.flat[i] - first))


@compiled
def extrapolate(a: Stats, b: Stats, c: Stats, s: float) -> Stats:
    """a + 2 s (b - a) + s^2 (c - 2 b + a), with s shortened until no component loses most of its rows or spread."""
    out = no_stats(len(a.n), a.mean.shape[1], a.cross.shape[1])
    while s > 1.01:
        _leap(a.n, b.n, c.n, s, out.n)
        _leap(a.exposure, b.exposure, c.exposure, s, out.exposure)
        _leap(a.mean, b.mean, c.mean, s, out.mean)
        _leap(a.squares, b.squares, c.squares, s, out.squares)
        _leap(a.cross, b.cross, c.cross, s, out.cross)
        sound = True
        for k in range(len(a.n)):
            if c.n[k] < 1e-3:  # an empty component has nowhere to go
                _copy_component(c, out, k)
            sound &= out.n[k] >= 0.25 * c.n[k] and out.exposure[k] >= 0.25 * c.exposure[k]
            for i in range(a.mean.shape[1]):
                sound &= out.squares[k, i] >= 0.1 * c.squares[k, i]
        if sound:
            return out
        s = 0.5 * (s + 1.0)
    return c


@loop
def _copy_component(source: Stats, target: Stats, k: int) -> None:
    target.n[k], target.exposure[k] = source.n[k], source.exposure[k]
    for i in range(source.mean.shape[1]):
        target.mean[k, i], target.squares[k, i] = source.mean[k, i], source.squares[k, i]
        for j in range(source.cross.shape[1]):
            target.cross[k, i, j] = source.cross[k, i, j]


@dataclass
class Run:
    """One start, and how far it has climbed."""

    scored: Stats  # the statistics that gave the last value of the objective
    gathered: Stats  # where the next pass begins
    history: list[float] = field(default_factory=list)
    outcome: int = UNFINISHED

    @property
    def value(self) -> float:
        return self.history[-1] if self.history and self.outcome < 0 else -np.inf

    def advance(self, rows: Any, rule: Any, passes: int, tol: float, leaps: bool) -> None:
        room = np.empty(passes)
        scored, gathered, recorded, self.outcome = climb(rows, rule, self.gathered, room, tol, leaps)
        if recorded and self.history and tol and room[recorded - 1] <= self.history[-1] and self.outcome < 0:
            self.outcome = CONVERGED
        elif recorded:
            self.scored, self.gathered = scored, gathered
            self.history += room[:recorded].tolist()
