"""The evidence by bridge sampling (Meng and Wong, 1996), at a cost of one fast pass for each draw.

The proposal is the average of p(parameters | x, partition) over J partitions from Gibbs chains. By Bayes' rule

    q(parameters) / prior(parameters) = mean over j of p(x, partition j | parameters) / p(x, partition j)

so no density of a prior is needed, and q has every mirror mode that the posterior has.

Chains that cannot reach one another each measure only their own mode. So chains in modes of negligible mass are
dropped, the rest are pooled, and any sign that they have not mixed counts as error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp, softmax

from ppmix.checks.evidence.matchings import Partitions
from ppmix.checks.evidence.partitions import log_partition
from ppmix.compiled.stats import Stats
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.chains import run_chain
from ppmix.inference.handwritten.gibbs import Gibbs
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.proposals import Proposals
from ppmix.inference.handwritten.trace import Trace, new_trace
from ppmix.inference.handwritten.vb import Modes

CHAINS = 8
NEGLIGIBLE = 4.0  # nats below the best chain
LEAST_OVERLAP = 20.0  # effective draws that the proposal and the posterior share


@dataclass(frozen=True)
class Plan:
    """For each chain."""

    partitions: int
    repeats: int  # proposals from each partition; the chain gives as many draws in all
    thin: int  # sweeps between those draws

    @property
    def draws(self) -> int:
        return self.partitions * self.repeats

    @property
    def passes(self) -> int:
        return CHAINS * self.draws * (1 + 3 * self.thin)


class _Sweeper:
    def __init__(self, problem: Problem, rng: np.random.Generator, tick: Callable) -> None:
        self.rows, self.family, self.rng, self.tick = problem.rows, problem.family, rng, tick
        self.sampler = Gibbs(problem.family.prior(problem.model.k), weight_prior(problem.model))
        self.batch = problem.passes_per_batch(problem.rows)

    def __call__(self, stats: Stats, sweeps: int) -> tuple[Stats, Trace]:
        trace = new_trace(sweeps, self.family, len(stats.n))
        for at in range(0, sweeps, self.batch):
            part = Trace(*(field[at : at + self.batch] for field in trace))
            stats = run_chain(self.sampler, self.rows, stats, self.rng, part)
            self.tick(len(part.counts))
        return stats, trace

    def tuned(self, starts: list[Stats], sweeps: int) -> list[Stats]:
        """A chain that still fits far worse than the first is lost or on its way, and starts again where that did."""
        states, traces = zip(*(self(start, sweeps) for start in starts), strict=True)
        settled = traces[0].log_likelihood[sweeps // 2 :]
        least = settled.mean() - 4 * settled.std() - NEGLIGIBLE
        return [
            state if trace.log_likelihood[-1] > least else self(starts[0], sweeps)[0]
            for state, trace in zip(states, traces, strict=True)
        ]

    def chain(self, stats: Stats, plan: Plan) -> tuple[list[Stats], list[Trace]]:
        """Collect partitions and only then draw, so that the proposal does not rest on the draws that test it."""
        labellings = []
        for _ in range(plan.partitions):
            labellings.append(stats := self(stats, plan.repeats * plan.thin)[0])
        drawn = self(stats, plan.draws * plan.thin)[1]
        proposed = [self(each, 1)[1] for each in labellings for _ in range(plan.repeats)]
        return labellings, [Trace(*(a[plan.thin - 1 :: plan.thin].copy() for a in drawn)), *proposed]

    def log_joint(self, stats: Stats) -> float:
        """log p(x, partition), less the base measure."""
        prior, weights = self.sampler
        return prior.update(stats).log_normaliser() - prior.log_normaliser() + log_partition(weights, stats.n)


def _starts(modes: Modes, rng: np.random.Generator) -> list[Stats]:
    """VB's modes, and plain starts too: VB empties a spare component where the posterior may share a cluster.

    A plain start fills every component, and many of them on a few clusters could not be matched.
    """
    runs, model = [run for run in modes.runs if run.value > modes.runs[0].value - 10], modes.problem.model
    plain, propose = 2 * (model.weights == "dirichlet" or model.k <= 8), Proposals(modes.problem, rng)
    found = [runs[max(number - 1, 0) % len(runs)].gathered for number in range(CHAINS - plain)]
    return found + [propose.fresh(number) for number in range(plain)]


def solve(drawn: np.ndarray, proposed: np.ndarray) -> tuple[float, float]:
    """The optimal bridge, from log(posterior / q) at equally many draws of each: log Z, and the draws they share."""
    both = np.concatenate([drawn, proposed]).clip(-1e300, 1e300)
    low, high = np.quantile(both, [0.25, 0.75], method="nearest") + np.array([-50, 50])
    for _ in range(80):
        value = (low + high) / 2
        shares = expit(both - value)
        low, high = (value, high) if shares.sum() > len(drawn) else (low, value)
        if high - low < 1e-6:
            break
    return float(value), float(2 * (shares * (1 - shares)).sum())


@dataclass(frozen=True)
class _Draws:
    log_likelihood: np.ndarray  # (chain, drawn or proposed, draw)
    terms: np.ndarray  # (chain, drawn or proposed, draw, chain): log(q / prior) from each chain's partitions

    def ratios(self, chains: Any) -> tuple[np.ndarray, np.ndarray]:
        """log(posterior / q) at the drawn and at the proposed parameters, using these chains alone."""
        pooled = np.logaddexp.reduce(self.terms[chains][..., chains], axis=-1) - np.log(len(chains))
        ratios = self.log_likelihood[chains] - pooled
        return ratios[:, 0].ravel(), ratios[:, 1].ravel()

    def importance(self, chains: Any) -> float:
        """Plain importance sampling. When it fails it is too low, where a bridge that fails may be far too high."""
        proposed = self.ratios(chains)[1]
        return float(np.logaddexp.reduce(proposed) - np.log(len(proposed)))

    def isolation(self, chains: np.ndarray) -> float:
        """The log of how much likelier a chain's draws are under its own partitions than under any: 0 if they mix."""
        shares = softmax(self.terms[chains, 0][..., chains], axis=-1)
        return float(max(np.log(np.einsum("csc->s", shares).mean()), 0.0))

    def estimate(self) -> tuple[float, float]:
        everyone = np.arange(CHAINS)
        alone = np.array([solve(*self.ratios([chain]))[0] for chain in everyone])
        kept = np.flatnonzero(alone > min(self.importance(everyone), alone.max()) - NEGLIGIBLE)
        (value, overlap), count = solve(*self.ratios(kept)), len(kept)
        if count < 3 or overlap < LEAST_OVERLAP:
            return self.importance(everyone), np.inf
        # The variance, were the draws independent.
        independent = 2 / overlap - 2 / (count * self.terms.shape[2])
        jackknife = (count - 1) * np.var([solve(*self.ratios(kept[kept != chain]))[0] for chain in kept])
        return value, float(np.sqrt(max(independent, jackknife) + self.isolation(kept) ** 2))


def bridge(modes: Modes, plan: Plan, rng: np.random.Generator, tick: Callable) -> tuple[float, float] | None:
    """log p(x) less the base measure, and its error. None if the clusters are too many and too alike to match."""
    family, sweeper = modes.problem.family, _Sweeper(modes.problem, rng, tick)
    starts = sweeper.tuned(_starts(modes, rng), plan.draws * plan.thin)
    chains = [sweeper.chain(start, plan) for start in starts]
    labellings = [each for chain in chains for each in chain[0]]
    trace = Trace(*map(np.concatenate, zip(*(each for chain in chains for each in chain[1]), strict=True)))
    marginals = np.array([sweeper.log_joint(each) for each in labellings])
    most_visits = (300 + modes.problem.model.k) * len(labellings) * len(trace.counts)
    joint = Partitions(family, labellings).log_joint(trace.named(family), most_visits)
    if joint is None or np.isnan(terms := joint - marginals).any():
        return None
    terms = logsumexp(terms.reshape(CHAINS, 2, plan.draws, CHAINS, -1), axis=-1) - np.log(plan.partitions)
    return _Draws(trace.log_likelihood.reshape(CHAINS, 2, plan.draws), terms).estimate()
