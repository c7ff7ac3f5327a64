"""NUTS on the PyMC specs: nutpie on the marginal form, and PyMC's step methods on the latent form."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import numpy as np
import nutpie
import pymc as pm
from numba import njit
from pymc.blocking import RaveledVars

from ppmix import progress
from ppmix.compiled.chunks import all_cores
from ppmix.data import Data
from ppmix.inference.reference.bridge import as_model, interpreted
from ppmix.inference.reference.coordinates import Coordinates
from ppmix.inference.reference.density import Density
from ppmix.inference.reference.native import DRAWS_DONE, STOP
from ppmix.inference.result import Result, Starts, draw_size, require_room
from ppmix.spec import Arrays, Mixture, positive_number, whole_number

MAX_LATENT_ROWS = 2000
STATS = ("diverging", "energy", "step_size", "n_steps")

# A chain's draws of u, and its statistics.
type Chain = tuple[np.ndarray, Arrays]


def nuts(
    model: Mixture, data: Data, starts: Starts, rng: np.random.Generator, *,
    chains: int = 4, draws: int = 2000, tune: int = 500, cores: int | None = None,
    target_accept: float = 0.85,
) -> Result:  # fmt: skip
    """NUTS with the labels summed out, adapting a mass matrix that is diagonal plus low rank."""
    _check(model, data, chains, draws, tune, target_accept)
    density = Density(model, data.in_memory("nuts"), starts.centre)
    frames = [Coordinates(density).centre_on(u) for u in _starts(density, starts, chains, rng)]

    options = {"draws": draws, "tune": tune, "target_accept": target_accept}
    # One call of nutpie for each chain: it would give all of its own chains the same start.
    with (
        progress.bar("nuts", chains * (tune + draws), "draw") as advance,
        ThreadPoolExecutor(min(chains, cores or all_cores())) as pool,
    ):
        try:
            runs = [pool.submit(_chain, frame, int(rng.integers(2**63)), options) for frame in frames]
            shown = 0
            while wait(runs, timeout=0.2).not_done:
                done = int(sum(frame.given[DRAWS_DONE] for frame in frames))
                advance(done - shown)
                shown = done
        finally:
            for frame in frames:
                frame.given[STOP] = True
            pool.shutdown(cancel_futures=True)
    return _result(density, [run.result() for run in runs])


def _chain(frame: Coordinates, seed: int, options: dict[str, Any]) -> Chain:
    sampler: Any = nutpie.sample(
        frame.density.native.for_nutpie(frame.given), chains=1, cores=1, seed=seed, adaptation="low_rank",
        save_warmup=False, progress_bar=False, blocking=False, **options,
    )  # fmt: skip
    while not frame.given[STOP]:
        with suppress(TimeoutError):
            trace = sampler.wait(timeout=0.1)
            stats = {name: trace.sample_stats[name].values[0] for name in STATS}
            return frame.flat(trace.posterior["z"].values[0]), stats
    sampler.cancel()
    raise CancelledError


def nuts_latent(
    model: Mixture, data: Data, starts: Starts, rng: np.random.Generator, *,
    chains: int = 4, draws: int = 1500, tune: int = 500, cores: int | None = None,
    target_accept: float = 0.85,
) -> Result:  # fmt: skip
    """PyMC's NUTS given the labels, in turn with its Gibbs-Metropolis step for the labels.

    These steps are written in Python, so the chains run one after another, whatever `cores` allows.
    """
    _check(model, data, chains, draws, tune, target_accept)
    density = Density(model, data.repeated("nuts_latent", MAX_LATENT_ROWS), starts.centre, latent=True)
    with progress.bar("nuts_latent", chains * (tune + draws), "draw") as advance, interpreted():
        runs = [
            _latent_chain(density, u, stream, draws, tune, target_accept, advance)
            for u, stream in zip(_starts(density, starts, chains, rng), rng.spawn(chains), strict=True)
        ]
    return _result(density, runs)


def _latent_chain(
    density: Density, u: np.ndarray, rng: np.random.Generator, draws: int, tune: int, target_accept: float,
    advance: Callable,
) -> Chain:  # fmt: skip
    frame, point = Coordinates(density), {"z": np.zeros(density.size)}
    scores = frame.label_scores(u)
    frame.labels[:] = labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    frame.centre_on(u)
    move = pm.NUTS(model=as_model(frame, density.size), target_accept=target_accept, rng=rng.spawn(1)[0])
    relabel = _label_step(len(labels), density.k, rng)
    kept, stats = np.empty((draws, density.size)), np.empty((len(STATS), draws))
    for draw in range(-tune, draws):
        if draw == 0:
            move.stop_tuning()
        point, (report,) = move.step(point)
        frame.labels[:] = labels = relabel(labels, frame.label_scores(point["z"]))
        if draw >= 0:
            kept[draw] = point["z"]
            stats[:, draw] = [report[name.replace("n_steps", "tree_size")] for name in STATS]
        advance(1)
    return frame.flat(kept), dict(zip(STATS, stats, strict=True))


def _label_step(n: int, k: int, rng: np.random.Generator) -> Callable:
    """(labels, scores (N, K)) -> labels, by the step method that PyMC assigns to them.

    It asks for the whole density after each proposal. Only the labels change within a sweep, so it is
    answered from the spec's own terms for each row and label.
    """
    if k == 1:
        return lambda labels, scores: labels
    with pm.Model():
        variable = pm.Categorical("labels", np.full(k, 1 / k), shape=n)
        method = pm.BinaryGibbsMetropolis if k == 2 else pm.CategoricalGibbsMetropolis
        step: Any = method([variable], rng=rng.spawn(1)[0])

    def sweep(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        terms = scores - scores.max(axis=1, keepdims=True)
        return step.astep(RaveledVars(labels, ()), lambda q: _total(terms, q.data))[0].data

    return sweep


@njit(fastmath={"reassoc"})
def _total(terms: np.ndarray, labels: np.ndarray) -> float:
    total = 0.0
    for row in range(len(labels)):
        total += terms[row, np.uint64(labels[row])]
    return total


def _check(model: Mixture, data: Data, chains: int, draws: int, tune: int, target_accept: float) -> None:
    positive_number("target_accept", target_accept)
    require_room(chains * (draws + whole_number("tune", tune, 1)), draw_size(model, data.d))


def _starts(density: Density, starts: Starts, chains: int, rng: np.random.Generator) -> list[np.ndarray]:
    drawn = starts.draw(chains, rng)
    return [density.flatten({name: part[chain] for name, part in drawn.items()}) for chain in range(chains)]


def _result(density: Density, chains: list[Chain]) -> Result:
    stats = {name: np.stack([chain[1][name] for chain in chains]) for name in STATS}
    stats |= {"diverging": stats["diverging"].astype(bool), "n_steps": stats["n_steps"].astype(np.int64)}
    draws = density.unflatten(np.stack([u for u, _ in chains]))
    return Result(draws=draws, sample_stats=stats, compile_seconds=density.compile_seconds)
