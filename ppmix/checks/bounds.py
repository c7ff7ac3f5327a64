"""How fast each method raises a bound on the evidence.

A sampler has no ELBO of its own, but its labels give one: the mean-field ELBO with
q(parameters) = p(parameters | x, labels) and q(labels) at its best for that. VB maximises the same bound, so a
sampler's settles at or below VB's.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled.rows import as_rows
from ppmix.compiled.stats import Stats
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.ascent import Run
from ppmix.inference.handwritten.chains import COLLAPSED_COST, run_chain
from ppmix.inference.handwritten.collapsed import Collapsed
from ppmix.inference.handwritten.gibbs import Gibbs
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.proposals import Proposals
from ppmix.inference.handwritten.trace import new_trace
from ppmix.inference.handwritten.vb import MeanField
from ppmix.results.fit import Fit

WORK, MOST_SWEEPS, LEAST_SWEEPS, POINTS = 3e9, 2000, 10, 60
# As `Proposals.fresh` numbers them: random labels, random seeds, K-means.
STARTS = (5, 13, 21, 4, 12, 20, 0, 1)


class Curve(NamedTuple):
    seconds: np.ndarray
    bound: np.ndarray


def _timed(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Race:
    """VB and the two samplers from one plain start. Their steps take too little time to clock one by one, so a whole
    run is timed and its steps are spread evenly over that."""

    def __init__(self, fit: Fit) -> None:
        self.problem, self.rng = Problem(fit.model, fit.data, 1), fit.random("race")
        self.priors = self.problem.family.prior(fit.model.k), weight_prior(fit.model)
        self.rule, self.work = MeanField(*self.priors), self.problem.data.n * self.problem.work
        self.passes = int(np.clip(WORK / self.work, LEAST_SWEEPS, MOST_SWEEPS))
        # Speed is the subject, so a start that leads to a poor mode is passed over.
        propose = Proposals(self.problem, self.rng)
        starts = [propose.fresh(number) for number in (STARTS if self.passes > 200 else STARTS[-2:])]
        heights = np.array([self._climb(start).value for start in starts])
        self.start = starts[int(np.argmax(heights > heights.max() - 0.5))]

    def _climb(self, start: Stats) -> Run:
        run = Run(start, start)
        run.advance(self.problem.rows, self.rule, self.passes, 1e-9 * self.problem.data.total, True)
        return run

    def _bound(self, stats: Stats) -> float:
        components, log_weights, rest, _ = self.rule.step(stats)
        return self.problem.rows.gather(components, log_weights, None)[1] + rest + self.problem.log_base

    def vb(self) -> Curve:
        history, seconds = self._climb(self.start).history, _timed(lambda: self._climb(self.start))
        return Curve(np.linspace(0, seconds, len(history) + 1)[1:], np.array(history) + self.problem.log_base)

    def _chain(self, sampler: Any, rows: Any, sweeps: int) -> Curve:
        components, log_weights, _, _ = self.rule.step(self.start)
        stats, bounds = rows.gather(components, log_weights, self.rng)[0], []
        marks = np.unique(np.geomspace(1, sweeps, POINTS).round().astype(np.int64))
        for steps in np.diff(marks, prepend=0):
            stats = run_chain(
                sampler, rows, stats, self.rng, new_trace(steps, self.problem.family, len(stats.n))
            )
            bounds.append(self._bound(stats))
        trace = new_trace(min(sweeps, 300), self.problem.family, len(stats.n))
        each = _timed(lambda: run_chain(sampler, rows, stats, self.rng, trace)) / len(trace.counts)
        return Curve(each * marks, np.array(bounds))

    def samplers(self) -> dict[str, Curve]:
        """Those that these data allow in a second or so."""
        data = self.problem.data
        if data.uncountable_row is not None:
            return {}
        curves = {"gibbs": self._chain(Gibbs(*self.priors), self.problem.rows, self.passes)}
        sweeps = int(min(WORK / (COLLAPSED_COST * data.total * self.problem.work), MOST_SWEEPS))
        if sweeps >= LEAST_SWEEPS:
            data = data.repeated("collapsed", int(data.total))
            rows = as_rows(data.x, None, data.exposure, np.empty(data.n, np.int64))
            curves["collapsed"] = self._chain(Collapsed(*self.priors), rows, sweeps)
        return curves


def bound_curves(fits: dict[str, Fit], reference: Fit) -> dict[str, Curve]:
    """ADVI's curves are those of its fits: running estimates over a hundred steps each, and last its final q's."""
    race = Race(reference)
    recorded = {
        name: Curve(fit.result.history_seconds, np.append(fit.history[:-1], fit.objective or np.nan))
        for name, fit in fits.items()
        if fit.kind == "approximation" and fit.result.stats is None
    }
    return {"vb": race.vb(), **race.samplers(), **recorded}
