"""Run chains of Gibbs or collapsed Gibbs: start them, record them, and go on until they are good enough."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppmix import progress
from ppmix.compiled.chunks import Threads
from ppmix.compiled.jit import compiled
from ppmix.compiled.rows import Rows, as_rows
from ppmix.compiled.stats import Stats
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.collapsed import Collapsed
from ppmix.inference.handwritten.gibbs import Gibbs
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.trace import Trace, new_trace, put
from ppmix.inference.handwritten.vb import Modes
from ppmix.inference.result import MAX_DRAW_BYTES, Result, require_room

MAX_COLLAPSED_WORK = 1e9  # of one sweep, which Ctrl-C cannot interrupt
COLLAPSED_COST = 12  # of a sweep, in passes
# The budget when `draws` is left open: for one chain, whichever is reached first.
MOST_DRAWS, MOST_WORK = 32_000, 5e10

type Enough = Callable[[Result], bool]


@compiled
def run_chain(sampler: Any, rows: Any, stats: Stats, rng: np.random.Generator, trace: Trace) -> Stats:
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


def gibbs(
    problem: Problem,
    rng: np.random.Generator,
    enough: Enough,
    *,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
) -> Result:
    problem.data.require_whole_weights("gibbs")

    def start(stats: Stats, stream: np.random.Generator) -> Chain:
        return Chain(problem.rows, stats, stream)

    return _sample(
        "gibbs",
        Gibbs,
        problem,
        problem.passes_per_batch(problem.rows),
        start,
        rng,
        enough,
        chains,
        draws,
        tune,
    )


def collapsed(
    problem: Problem,
    rng: np.random.Generator,
    enough: Enough,
    *,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
) -> Result:
    work = COLLAPSED_COST * problem.work
    data, family, k = (
        problem.data.repeated("collapsed", int(10 * MAX_COLLAPSED_WORK / work)),
        problem.family,
        problem.model.k,
    )

    def start(stats: Stats, stream: np.random.Generator) -> Chain:
        rows = as_rows(data.x, None, data.exposure, np.empty(data.n, np.int64))
        components, weights = family.prior(k).update(stats), weight_prior(problem.model).update(stats)
        return Chain(rows, rows.gather(components.expected(), weights.expected(), stream)[0], stream)

    batch = max(1, int(MAX_COLLAPSED_WORK / (data.n * work + 2 * k * family.cross**3 + 5000 * k)))
    return _sample("collapsed", Collapsed, problem, batch, start, rng, enough, chains, draws, tune)


def _sample(
    name: str,
    kind: Any,
    problem: Problem,
    batch: int,
    start: Callable[[Stats, np.random.Generator], Chain],
    rng: np.random.Generator,
    enough: Enough,
    count: int,
    draws: int | None,
    tune: int | None,
) -> Result:
    """`batch` is the number of sweeps in about a tenth of a second's work."""
    family, k = problem.family, problem.model.k
    numbers = k * (2 + family.d + (family.d**2 if family.location == "means" else 0))
    wanted = draws or (1000 if batch >= 100 else 250)
    require_room(count * wanted, numbers)
    most = draws or min(MOST_DRAWS, MOST_WORK / 1e9 * batch, MAX_DRAW_BYTES / (32 * count * numbers))
    began, modes = time.perf_counter(), Modes.find(problem, rng)
    sampler = kind(family.prior(k), weight_prior(problem.model))
    chains = [start(modes.stats(number), stream) for number, stream in enumerate(rng.spawn(count))]
    like = sampler.prior.expected()
    threads = problem.threads if isinstance(chains[0].rows, Rows) else Threads(1)  # else the chunks have them

    run_chain(
        sampler, chains[0].rows, chains[0].stats, rng, new_trace(0, like)
    )  # compile where Ctrl-C can reach

    def advance(sweeps: int, keep: bool) -> None:
        with progress.bar(name if keep else f"{name} (tuning)", count * sweeps, "sweep") as tick:
            for done in range(0, sweeps, batch):
                size = min(batch, sweeps - done)

                def run(chain: Chain, size: int = size) -> None:
                    trace = new_trace(size, like)
                    chain.stats = run_chain(sampler, chain.rows, chain.stats, chain.rng, trace)
                    chain.kept += [trace] * keep

                for _ in threads.map(run, chains):
                    tick(size)

    advance(wanted // 10 if tune is None else tune, keep=False)
    have = 0
    while True:
        advance(wanted - have, keep=True)
        result = _collect(problem, chains)
        result.findings = modes.findings()
        result.history_seconds = np.linspace(0, time.perf_counter() - began, wanted + 1)[1:]
        if 2 * wanted > most or enough(result):
            return result
        have, wanted = wanted, 2 * wanted


def _collect(problem: Problem, chains: list[Chain]) -> Result:
    pieces = zip(*(trace for chain in chains for trace in chain.kept), strict=True)
    whole = Trace(*(np.concatenate(piece).reshape(len(chains), -1, *piece[0].shape[1:]) for piece in pieces))
    sample_stats = {"total_log_likelihood": whole.log_likelihood + problem.log_base, "counts": whole.counts}
    return Result(draws=whole.named(problem.family), sample_stats=sample_stats)
