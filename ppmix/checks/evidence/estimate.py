"""Choose among the estimators of the evidence, and hold them against one another.

Both estimators fail by missing mass, and for different reasons: particles when early rows mislead them, the bridge
when no chain finds a mode. So where they disagree the higher is believed, and neither may fall below the ELBO.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import numpy as np

from ppmix import progress as reports
from ppmix import text
from ppmix.checks.evidence.bridge import CHAINS, Plan, bridge
from ppmix.checks.evidence.matchings import MAX_COMPONENTS
from ppmix.checks.evidence.particles import sequential_runs, sum_over_partitions
from ppmix.checks.evidence.partitions import count_partitions
from ppmix.compiled.chunks import row_work
from ppmix.data import Data, as_data
from ppmix.families import family_of
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.priors import ensure_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.vb import Modes
from ppmix.results.options import checked_seed
from ppmix.spec import Mixture, positive_number, spec_to_dict

USABLE_ERROR = 0.5  # nats
MAX_PASS_WORK, MAX_EFFORT = 1e9, 100
MAX_CELLS = 2**15  # of the K covariance matrices
MOST_NUMBERS = 2**23  # held by all the particles
MOST_EXACT_ROWS, MOST_PARTITIONS = 20, 2**17
MOST_VARIANCE = 2.5  # of the logs of the particles' runs, for their error to be known
RUNS, LEAST_PARTICLES = 16, 20
# The multiply-adds that effort=1 spends on each part, of which a core does some 10^10 a second.
PARTICLE_WORK, SWEEP_WORK, MATCHING_WORK = 1e10, 7e9, 4e9


@dataclass(frozen=True)
class Evidence:
    """log p(x) under `model`, in the data's own units, and its standard error.

    `method` is "exact", "sequential Monte Carlo", "bridge sampling", or "lower bound" where both of those failed.
    """

    value: float
    error: float
    method: str
    model: Mixture

    @property
    def usable(self) -> bool:
        return self.error <= USABLE_ERROR

    def to_dict(self) -> dict[str, Any]:
        error = self.error if np.isfinite(self.error) else None
        known = {"value": self.value, "error": error, "method": self.method, "usable": self.usable}
        return known | {"model": spec_to_dict(self.model)}

    def __str__(self) -> str:
        if self.method == "exact":
            return f"Log evidence {self.value:.3f} (exact)."
        if self.usable:
            return f"Log evidence {self.value:.3f} +/- {max(self.error, 0.001):.3f} ({self.method})."
        error = f"+/- {self.error:.1f} or more" if np.isfinite(self.error) else "with an unknown error"
        return text.paragraph(
            f"Log evidence NOT usable: {self.value:.1f} {error} ({self.method}), and probably too low. "
            "Raise effort, or use fewer components."
        )


def evidence(
    model: Mixture,
    x: Any,
    *,
    sample_weight: Any = None,
    exposure: Any = None,
    effort: float = 1.0,
    seed: int | np.random.Generator | None = None,
    progress: bool | None = None,
) -> Evidence:
    """log p(x | model), exact for one component or a handful of rows and otherwise by Monte Carlo.

    The time taken grows in proportion to `effort`; 1 is a few seconds.
    """
    data, rng = as_data(model, x, sample_weight, exposure), np.random.default_rng(checked_seed(seed))
    if positive_number("effort", effort) > MAX_EFFORT:
        raise ValueError(f"effort must be at most {MAX_EFFORT}, got {effort}")
    if reason := obstacle(model, data, MAX_PASS_WORK):
        raise ValueError(f"the evidence {reason}; use the ELBO of method='vb', which is a lower bound on it")
    with reports.reporting(progress):
        problem = Problem(model, data)
        ensure_prior(problem)
        found = _exact(problem) or _estimate(problem, float(effort), rng)
    return replace(found, value=float(found.value + problem.log_base))


def obstacle(model: Mixture, data: Data, most_work: float) -> str:
    """Why the evidence is out of reach when a pass may take `most_work` multiply-adds; empty if it is not."""
    if model.k == 1:
        return ""
    if model.k > MAX_COMPONENTS:
        return f"is limited to k={MAX_COMPONENTS}, got {model.k}"
    if data.lazy:
        return "needs all rows in memory, but x is a Dask collection"
    if (row := data.uncountable_row) is not None:
        weight = data.weight[row]
        return f"labels each row, so it needs whole sample_weight up to 2^53, but row {row} has {weight:g}"
    cross = family_of(model, data.d).cross
    if (cells := model.k * cross**2) > MAX_CELLS:
        return f"is limited to k * columns^2 = {MAX_CELLS:,} for this covariance, got {cells:,}"
    most = int(most_work / row_work(model.k, data.d, cross))
    if data.n > most and Problem(model, data).data.n > most:
        return f"is limited to {most:,} rows at k={model.k} with {data.d} column(s), got {data.n:,}"
    return ""


def _particle_numbers(problem: Problem) -> int:
    """About how many numbers one particle holds."""
    return problem.model.k * (6 + 3 * problem.data.d + 3 * problem.family.cross**2)


def _exact(problem: Problem) -> Evidence | None:
    model, data, family = problem.model, problem.data, problem.family
    if model.k == 1:
        prior = family.prior(1)
        stats = problem.rows.gather(prior.estimate(), np.zeros(1), None)[0]
        stats = problem.rows.gather(prior.update(stats).estimate(), np.zeros(1), None)[0]  # now well centred
        return Evidence(prior.update(stats).log_normaliser() - prior.log_normaliser(), 0.0, "exact", model)
    rows = int(data.total)
    numbers = _particle_numbers(problem) // model.k * min(model.k, rows)  # no more clusters than rows
    most = min(MOST_PARTITIONS, MOST_NUMBERS // numbers)
    if rows > MOST_EXACT_ROWS or (count := count_partitions(rows, model.k, most)) > most:
        return None
    value = sum_over_partitions(family, weight_prior(model), data.repeated("evidence", rows), count)
    return Evidence(value, 0.0, "exact", model)


def _by_particles(problem: Problem, effort: float, rng: np.random.Generator) -> Evidence | None:
    model, data, numbers = problem.model, problem.data, _particle_numbers(problem)
    particle_work = RUNS * data.total * (1500 + 400 * model.k + 6 * numbers)
    size = int(min(effort * PARTICLE_WORK / particle_work, MOST_NUMBERS / (RUNS * numbers)))
    if size < LEAST_PARTICLES:
        return None
    data = data.repeated("evidence", int(data.total))
    with reports.bar("evidence (particles)", data.n, "row") as tick:
        logs = sequential_runs(problem.family, weight_prior(model), data, RUNS, size, rng, tick).log_evidence
    # A few runs seldom include the rare large terms of their mean. So the error is that of log-normal estimates
    # with twice the variance seen: the variance seen alone gives errors that are too small.
    shares, variance, error = np.exp(logs - logs.max()), logs.var(ddof=1), np.inf
    if variance < MOST_VARIANCE:
        error = sqrt(max(shares.var(ddof=1) / shares.mean() ** 2, np.expm1(2 * variance)) / RUNS)
    return Evidence(logs.max() + np.log(shares.mean()), error, "sequential Monte Carlo", model)


def _plan(problem: Problem, effort: float) -> Plan:
    """Spend the work allowed: on sweeps, and on matching each partition against each draw."""
    k, cross = problem.model.k, problem.family.cross
    each_row = problem.work * (1 if problem.data.weight is None else 20)  # a weighted row needs a multinomial
    sweep_work = problem.data.n * each_row + k * (8000 + 2 * cross**3)
    matching_work = k * min(k, 8) * (150 + cross**2 / 2)
    # For each chain, its sweeps and its (partition, draw) pairs.
    passes = effort * SWEEP_WORK / (CHAINS * sweep_work)
    pairs = effort * MATCHING_WORK / matching_work / (2 * CHAINS**2)
    most_draws = min(2000, 2**20 / (k * (cross**2 + 1)))  # to fit in memory
    draws = np.clip(min(passes / 4, sqrt(8 * pairs), 250 * effort), 32, most_draws)
    partitions = int(np.clip(pairs / draws, 4, min(draws, 128)))
    return Plan(partitions, int(draws // partitions), int(np.clip(passes / (3 * draws), 1, 100)))


def _by_bridge(modes: Modes, effort: float, rng: np.random.Generator) -> Evidence | None:
    plan = _plan(modes.problem, effort)
    with reports.bar("evidence (bridge)", plan.passes, "sweep") as tick, np.errstate(all="ignore"):
        found = bridge(modes, plan, rng, tick)
    return None if found is None else Evidence(*found, "bridge sampling", modes.problem.model)


def _estimate(problem: Problem, effort: float, rng: np.random.Generator) -> Evidence:
    modes = Modes.find(problem, rng)
    floor = Evidence(modes.runs[0].value, np.inf, "lower bound", problem.model)
    particles = _by_particles(problem, effort, rng)
    return reconciled([_by_bridge(modes, effort if particles else 3 * effort, rng), particles], floor)


def reconciled(estimates: list[Evidence | None], floor: Evidence) -> Evidence:
    """The most precise estimate that nothing else shows to be too low; or if none is usable, the highest."""
    found = [each for each in estimates if each is not None and np.isfinite(each.value)]
    # An estimate of unknown error is still unlikely to be e^3 times too high.
    least = max([floor.value] + [each.value - min(3 * each.error, 3.0) for each in found])
    standing = [each for each in found if each.value + min(3 * each.error, 3.0) >= least - 1e-6]
    best = min(standing, key=lambda each: (each.error if each.usable else np.inf, -each.value), default=floor)
    return replace(best, value=max(best.value, floor.value))
