"""EM: maximum likelihood.

E step (the pass):  r[n, k] is proportional to weights[k] p(x[n] | component k)
M step (the rule):  weights[k] = n[k] / N, and each component is the estimate from its own rows
"""

from dataclasses import replace
from math import log
from typing import Any, NamedTuple

import numpy as np

from ppmix import progress
from ppmix.compiled.jit import compiled
from ppmix.compiled.stats import Stats
from ppmix.inference.handwritten.ascent import CONVERGED
from ppmix.inference.handwritten.degeneracy import require_distinct_rows, require_independent_columns
from ppmix.inference.handwritten.priors import ensure_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.search import Search
from ppmix.inference.handwritten.vb import vb
from ppmix.inference.result import Finding, Result, not_converged
from ppmix.spec import Arrays, GaussianMixture


class MaximumLikelihood(NamedTuple):
    flat: Any  # a belief that holds no information
    least_weight: float  # a component below it counts as collapsed
    penalty: float  # for having this many components

    @compiled
    def step(self, stats: Stats) -> tuple[Any, np.ndarray, float, int]:
        belief = self.flat.update(stats)
        total, lightest, log_weights = 0.0, 0, np.empty(len(stats.n))
        for k in range(len(stats.n)):
            total += stats.n[k]
            lightest = k if stats.n[k] < stats.n[lightest] else lightest
        for k in range(len(stats.n)):
            log_weights[k] = log(max(stats.n[k] / total, 1e-300))
        collapsed = lightest if stats.n[lightest] < self.least_weight * total else belief.collapsed(stats)
        return belief.estimate(), log_weights, -self.penalty, collapsed


class LikelihoodSearch(Search):
    """When pruning, each component must pay for its parameters at BIC's price, log(N) / 2 apiece."""

    threshold = 1e-14

    def make_rule(self, k: int) -> MaximumLikelihood:
        family = self.problem.family
        price = log(max(self.problem.data.total, 1.0)) / 2 if self.shrinks else 0.0
        return MaximumLikelihood(family.flat(k), self.threshold, price * (family.free_parameters(k) + k - 1))


def em(
    problem: Problem,
    rng: np.random.Generator,
    *,
    n_init: int | None = None,
    max_iter: int = 5000,
    tol: float = 1e-9,
    init: Arrays | None = None,
    prune: float = 0.0,
) -> Result:
    problem, unit = _in_rows(problem)
    _require_maximum(problem, prune)
    with progress.bar("em", None, "pass") as tick:
        search = LikelihoodSearch(problem, rng, max_iter, tol, tick)
        if prune:
            search.shrinks, search.threshold = True, prune
        run = search.solve(n_init, init)[0]
    if run.outcome >= 0:
        return _under_a_prior(problem, rng, unit)
    rule = search.rule(len(run.scored.n))
    components, log_weights, _, _ = rule.step(run.scored)
    history = unit * (np.array(run.history) + (problem.log_base + rule.penalty))
    findings = [] if run.outcome == CONVERGED else [not_converged(max_iter)]
    if search.restarts:
        message = "A component collapsed on to a few rows, where the likelihood is unbounded, and was started again."
        findings.append(
            Finding("restarted", "note", message, "The result and its history are from after the restart.")
        )
    params = {"weights": np.exp(log_weights), **problem.family.named(*components[:2])}
    return Result(params, history=history, objective=float(history[-1]), findings=findings)


def _in_rows(problem: Problem) -> tuple[Problem, float]:
    """The rule for a collapse counts rows, so weights that average below 1 (shares, say) are scaled up to that."""
    data = problem.data
    unit = 1.0 if data.weight is None else min(1.0, data.total / int((data.weight > 0).sum()))
    if unit == 1:
        return problem, unit
    return Problem(problem.model, replace(data, weight=data.weight / unit), problem.threads.cores), unit


def _require_maximum(problem: Problem, prune: float) -> None:
    model, data = problem.model, problem.data
    if model.weights != "dirichlet":
        raise ValueError(
            "em has no prior, so it cannot fit a Dirichlet process; use vb or collapsed, or em with prune="
        )
    if not prune:
        require_distinct_rows(problem, "em")
    if isinstance(model, GaussianMixture):
        if data.n <= max(problem.family.cross, 1):
            raise ValueError(
                f"em cannot estimate a {model.covariance} covariance of {data.d} column(s) from {data.n} row(s); "
                'use vb or gibbs, or covariance="diag"'
            )
        require_independent_columns(problem, "the likelihood has no maximum; drop that column")


def _under_a_prior(problem: Problem, rng: np.random.Generator, unit: float) -> Result:
    """When every start collapses there is no maximum to report. Something finite is returned, and flagged."""
    ensure_prior(problem)
    params = vb(problem, rng).params
    assert params is not None
    total = problem.rows.gather(*problem.family.mixture(params), None)[1]
    objective = unit * (total + problem.log_base)
    message = (
        "From every start a component collapsed on to an outlier or tied values, where the likelihood is unbounded. "
        "These parameters are not a maximum: they are the posterior mean under a weak prior."
    )
    finding = Finding("collapsed", "problem", message, "Use vb or gibbs, lower k, or look for outliers.")
    return Result(params, history=np.array([objective]), objective=objective, findings=[finding])
