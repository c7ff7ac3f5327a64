"""Mean-field VB: coordinate ascent on q(labels) q(weights) q(components).

q(labels) (the pass):      r[n, k] is proportional to exp(E[log weights[k]] + E[log p(x[n] | component k)])
q(parameters) (the rule):  the prior, updated with the statistics of r

With q(labels) at its optimum, ELBO = sum over rows of the log of r's normaliser - KL(q(parameters) || prior).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppmix import progress
from ppmix.compiled.jit import compiled
from ppmix.compiled.stats import Stats, regroup
from ppmix.families import Family
from ppmix.families.weights import Sticks, weight_prior
from ppmix.inference.handwritten.ascent import CONVERGED, Run
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.search import Search, by_size, distinct
from ppmix.inference.handwritten.trace import new_trace
from ppmix.inference.result import Finding, Result, not_converged
from ppmix.spec import Arrays, Mixture

COMPARABLE = 3.0  # nats: a mode within this of the best may hold a twentieth as much mass, or more


class MeanField(NamedTuple):
    prior: Any
    weight_prior: Sticks

    @compiled
    def step(self, stats: Stats) -> tuple[Any, np.ndarray, float, int]:
        components, weights = self.prior.update(stats), self.weight_prior.update(stats)
        divergence = components.divergence(self.prior) + weights.divergence(self.weight_prior)
        return components.expected(), weights.expected(), -divergence, -1


class BoundSearch(Search):
    """The ELBO charges for each component in use, so a solution may leave some empty."""

    shrinks = True

    def make_rule(self, k: int) -> MeanField:
        return MeanField(self.problem.family.prior(k), weight_prior(self.problem.model))

    def arrange(self, stats: Stats) -> Stats:
        """Empty components go last. On a stick, the bound is highest with the largest first."""
        if self.problem.model.weights == "dirichlet_process":
            stats = by_size(stats)
        return stats if len(stats.n) == self.k else regroup(stats, np.arange(len(stats.n)), self.k)


def vb(
    problem: Problem,
    rng: np.random.Generator,
    *,
    n_init: int | None = None,
    max_iter: int = 5000,
    tol: float = 1e-9,
    init: Arrays | None = None,
) -> Result:
    with progress.bar("vb", None, "pass") as tick:
        runs = BoundSearch(problem, rng, max_iter, tol, tick).solve(n_init, init)
    best, history = runs[0], np.array(runs[0].history) + problem.log_base
    findings = Modes(problem, distinct(runs)).findings() + (
        [] if best.outcome == CONVERGED else [not_converged(max_iter)]
    )
    return Result(
        Conditional(problem.model, problem.family, best.scored).mean(),
        stats=best.scored,
        history=history,
        objective=float(history[-1]),
        findings=findings,
    )


@compiled
def _draw_many(components: Any, weights: Sticks, rng: np.random.Generator, out: Any) -> None:
    for index in range(len(out.log_weights)):
        out.record(index, components.draw(rng), weights.draw(rng))


@dataclass(frozen=True)
class Conditional:
    """The prior updated with statistics: p(parameters | labels), or VB's q(parameters)."""

    model: Mixture
    family: Family
    stats: Stats

    def beliefs(self) -> tuple[Any, Sticks]:
        return self.family.prior(self.model.k).update(self.stats), weight_prior(self.model).update(self.stats)

    def mean(self) -> Arrays:
        components, weights = self.beliefs()
        return {"weights": np.exp(weights.estimate()), **self.family.posterior_mean(components)}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        components, weights = self.beliefs()
        trace = new_trace(count, self.family, self.model.k)
        _draw_many(components, weights, rng, trace)
        return trace.named(self.family)


@dataclass(frozen=True)
class Modes:
    """The optima of the ELBO, best first, as stand-ins for the posterior's modes. Samplers start from them."""

    problem: Problem
    runs: list[Run]

    @classmethod
    def find(cls, problem: Problem, rng: np.random.Generator) -> "Modes":
        with progress.bar("finding starts", None, "pass") as tick:
            search = BoundSearch(problem, rng, 500, 1e-7, tick)
            search.least_starts = 7  # all miss a second mode that is as easy to find once in a hundred times
            return cls(problem, distinct(search.solve(None, None)))

    @cached_property
    def comparable(self) -> list[Run]:
        return [run for run in self.runs if run.value >= self.runs[0].value - COMPARABLE]

    def stats(self, chain: int) -> Stats:
        """Chains take the comparable modes in turn, so that R-hat shows it if they do not mix."""
        return self.comparable[chain % len(self.comparable)].gathered

    def _conditional(self, chain: int) -> Conditional:
        return Conditional(self.problem.model, self.problem.family, self.stats(chain))

    @property
    def centre(self) -> Arrays:
        return self._conditional(0).mean()

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        starts = [self._conditional(chain).draw(1, rng) for chain in range(count)]
        return {name: np.concatenate([start[name] for start in starts]) for name in starts[0]}

    def findings(self) -> list[Finding]:
        """A Dirichlet process is meant to roam over clusterings, so its modes are no news."""
        if len(self.comparable) < 2 or self.problem.model.weights == "dirichlet_process":
            return []
        gaps = ", ".join(f"{self.runs[0].value - run.value:.1f}" for run in self.comparable[1:])
        message = (
            f"Independent starts found {len(self.comparable)} different modes of comparable mass "
            f"(the others are {gaps} nats below the best)."
        )
        remedy = "The data do not settle on one clustering: trust label-free results, or compare other values of k."
        return [Finding("several_modes", "warning", message, remedy)]
