"""Run chains of Gibbs or collapsed Gibbs: start them, record them, and go on until they are good enough."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ppmix import progress
from ppmix.compiled.chunks import Threads
from ppmix.compiled.jit import compiled
from ppmix.compiled.rows import Rows, as_rows
from ppmix.compiled.stats import Stats
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.collapsed import NEW, Collapsed
from ppmix.inference.handwritten.gibbs import Gibbs
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.trace import Trace, new_trace, put
from ppmix.inference.handwritten.vb import Modes
from ppmix.inference.result import MAX_DRAW_BYTES, Finding, Result, draw_size, require_room

MAX_COLLAPSED_WORK = 1e10  # of one sweep, which Ctrl-C cannot interrupt
COLLAPSED_COST = 12  # of a sweep, in passes
# When `draws` is left open, a chain's budget is whichever of these comes first. It is thinned to stay within MOST_KEPT.
MOST_SWEEPS, MOST_BATCHES, MOST_KEPT = 256_000, 30, 4000

type Enough = Callable[[Result], bool]


@compiled
def run_chain(sampler: Any, rows: Any, stats: Stats, rng: np.random.Generator, trace: Trace) -> Stats:
    """Fill the trace with one sweep after another, and return the chain's new state."""
    for index in range(len(trace.counts)):
        components, log_weights, stats, trace.log_likelihood[index] = sampler.sweep(rows, stats, rng)
        trace.record(index, components, log_weights)
        put(trace.counts, index, stats.n)
    return stats


@dataclass
class Chain:
    rows: Any
    stats: Stats
    rng: np.random.Generator
    kept: list[Trace] = field(default_factory=list)

    def trace(self) -> Trace:
        return Trace(*map(np.concatenate, zip(*self.kept, strict=True)))


class Chains:
    """`batch` is the number of sweeps between returns to Python."""

    def __init__(self, kind: Any, problem: Problem, batch: int) -> None:
        self.name, self.problem, self.batch = kind.__name__.lower(), problem, batch
        self.sampler = kind(problem.family.prior(problem.model.k), weight_prior(problem.model))
        self.chains: list[Chain] = []

    def run(
        self, start: Callable[..., Chain], rng: np.random.Generator, enough: Enough,
        count: int, draws: int | None, tune: int | None
    ) -> Result:  # fmt: skip
        """Double the length of the chains until they are good enough, or to the budget."""
        numbers = draw_size(self.problem.model, self.problem.data.d)
        kept, thin = draws or (1000 if self.batch >= 100 else 250), 1
        require_room(count * kept, numbers)
        most_sweeps = draws or min(MOST_SWEEPS, MOST_BATCHES * self.batch)
        most_kept = min(MOST_KEPT, MAX_DRAW_BYTES / (32 * count * numbers))
        modes = Modes.find(self.problem, rng)
        self.chains = [start(modes.stats(number), stream) for number, stream in enumerate(rng.spawn(count))]
        self._extend(self.chains[0], 0, 1, False)  # a whole chain compiles here, where Ctrl-C can reach
        self._advance(kept // 10 if tune is None else tune, 1, keep=False)
        self._advance(kept, thin, keep=True)
        while True:
            result = self._result(modes.findings())
            if 2 * kept * thin > most_sweeps or enough(result):
                return result
            if 2 * kept > most_kept:
                for chain in self.chains:
                    chain.kept = [chain.trace().thinned(2)]
                kept, thin = kept // 2, 2 * thin
            self._advance(kept, thin, keep=True)
            kept *= 2

    def _extend(self, chain: Chain, draws: int, thin: int, keep: bool) -> None:
        trace = new_trace(draws * thin, self.problem.family, self.problem.model.k)
        chain.stats = run_chain(self.sampler, chain.rows, chain.stats, chain.rng, trace)
        if keep:
            chain.kept.append(trace.thinned(thin))

    def _advance(self, draws: int, thin: int, keep: bool) -> None:
        # Chains never wait for each other, as chunks do. Chunks get the threads if there are more than chains, or if
        # one sweep is so long that Ctrl-C must get in between them.
        threads, whole = self.problem.threads, isinstance(self.chains[0].rows, Rows)
        if not whole and (threads.cores > len(self.chains) or self.batch == 1 or self.problem.data.lazy):
            threads = Threads(1)
        label, step = self.name + " (tuning)" * (not keep), max(self.batch // thin, 1)
        with progress.bar(label, len(self.chains) * draws, "draw") as tick:
            for done in range(0, draws, step):
                size = min(step, draws - done)
                for _ in threads.map(partial(self._extend, draws=size, thin=thin, keep=keep), self.chains):
                    tick(size)

    def _result(self, findings: list[Finding]) -> Result:
        whole = Trace(*map(np.array, zip(*(chain.trace() for chain in self.chains), strict=True)))
        stats = {"total_log_likelihood": whole.log_likelihood + self.problem.log_base, "counts": whole.counts}
        return Result(draws=whole.named(self.problem.family), sample_stats=stats, findings=findings)


def gibbs(
    problem: Problem, rng: np.random.Generator, enough: Enough, *,
    chains: int = 4, draws: int | None = None, tune: int | None = None,
) -> Result:  # fmt: skip
    runner = Chains(Gibbs, problem, problem.passes_per_batch(problem.rows))
    return runner.run(partial(Chain, problem.rows), rng, enough, chains, draws, tune)


def collapsed(
    problem: Problem, rng: np.random.Generator, enough: Enough, *,
    chains: int = 4, draws: int | None = None, tune: int | None = None,
) -> Result:  # fmt: skip
    data = problem.data.repeated("collapsed", int(MAX_COLLAPSED_WORK / (COLLAPSED_COST * problem.work)))
    runner = Chains(Collapsed, problem, max(problem.passes_per_batch(as_rows(data.x)) // COLLAPSED_COST, 1))

    def start(stats: Stats, stream: np.random.Generator) -> Chain:
        return Chain(as_rows(data.x, None, data.exposure, np.full(data.n, NEW)), stats, stream)

    return runner.run(start, rng, enough, chains, draws, tune)
