"""K-means: Lloyd's iteration on the distortion, sum of weight * |x - nearest centre|^2."""

from typing import Any

import numpy as np

from ppmix import progress
from ppmix.compiled.jit import compiled
from ppmix.compiled.rows import Rows
from ppmix.compiled.seeding import draw_uniforms
from ppmix.compiled.stats import Stats
from ppmix.inference.handwritten.degeneracy import require_distinct_rows
from ppmix.inference.handwritten.lloyd import ROUNDS, cluster, cluster_in_steps, lloyd
from ppmix.inference.handwritten.problem import Problem, weights_of
from ppmix.inference.result import Result, not_converged
from ppmix.spec import Arrays

START_WORK = 150_000  # multiply-adds in one pass of every start
MANY_STARTS = 8  # from which only the first is improved by swaps
NO_DOUBT = 0.1  # the most that a split gains over the least that a merge loses; a uniform spread has 1/8


def kmeans(
    problem: Problem,
    rng: np.random.Generator,
    *,
    n_init: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    init: Arrays | None = None,
) -> Result:
    if problem.data.exposure is not None:
        raise ValueError("kmeans has no use for exposure; use method='em'")
    require_distinct_rows(problem, "kmeans")
    if init is None:
        centres = _best_start(problem, rng, n_init, max_iter if tol else 1, tol)
    else:
        centres = problem.rows.nearest(init[problem.family.location])[0].mean
    history: list[float] = []
    with progress.bar("kmeans", None, "pass") as advance:
        while True:
            room = np.empty(min(max_iter - len(history), 2 + 4 * problem.passes_per_batch(problem.rows)))
            centres, stats, passes, settled = lloyd(problem.rows, centres, room, tol)
            history.extend(room[:passes])
            advance(passes)
            if len(history) == max_iter or (settled and stats.n.all()):
                break
            centres = stats.mean if stats.n.all() else _refill(problem, stats)
    findings = [] if settled else [not_converged(max_iter)]
    return Result(
        _named(problem, centres, stats, history[-1]),
        history=np.array(history),
        objective=history[-1],
        findings=findings,
    )


@compiled
def _try_starts(rows: Rows, uniforms: np.ndarray, passes: int, tol: float, rounds: int, votes: int) -> Any:
    """Where the best start began and ended. Stops once `votes` starts have ended there, or no swap comes near it."""
    lowest, agreed, best = np.inf, 0, (uniforms[0], uniforms[0])
    for start in range(len(uniforms)):
        seeds, centres, distortion, doubt, _ = cluster(rows, uniforms[start], passes, tol, rounds)
        agreed = 1 if distortion * (1 + 1e-9) < lowest else agreed + (distortion <= lowest * (1 + 1e-9))
        if distortion < lowest:
            lowest, best = distortion, (seeds, centres)
        if agreed == votes or doubt < NO_DOUBT:
            break
        rounds = rounds if len(uniforms) < MANY_STARTS else 0
    return best


def _best_start(
    problem: Problem, rng: np.random.Generator, n_init: int | None, most: int, tol: float
) -> np.ndarray:
    """On a few rows starts cost next to nothing, so many are tried. On more, a few are improved by swaps."""
    rows, sampled, k = problem.sample, problem.is_sampled, problem.model.k
    passes, rounds = min(most, 100, 5 + problem.passes_per_batch(rows)), 0 if n_init or not tol else ROUNDS
    tol = 1e-4 if sampled and tol else tol
    if problem.is_slow_to_cluster:
        starts = [cluster_in_steps(rows, u, passes, tol, rounds) for u in draw_uniforms(k, rng, n_init or 1)]
        return min(starts, key=lambda start: start[2])[1]
    affordable = min(START_WORK // (len(rows.x) * k * (problem.data.d + 4)), 40)
    cheap = affordable >= MANY_STARTS and not sampled
    count = n_init or (affordable if cheap else 2)
    votes = 0 if n_init else max(count // 5, 2)
    seeds, centres = _try_starts(rows, draw_uniforms(k, rng, count), passes, tol, rounds, votes)
    # Going through the winner's passes again gives the fit a whole history.
    return seeds if cheap or (n_init and not sampled) else centres


def _farthest(rows: Rows, start: int, centres: np.ndarray) -> tuple[float, np.ndarray]:
    distances = np.empty(len(rows.x))
    rows.distances(np.ones(centres.shape[1]), centres, distances)
    distances *= weights_of(rows) > 0
    return distances.max(), rows.x[distances.argmax()]


def _refill(problem: Problem, stats: Stats) -> np.ndarray:
    """Move a centre that has no rows on to the row that is served worst."""
    centres = stats.mean.copy()
    centres[stats.n.argmin()] = max(problem.chunks.map(_farthest, centres), key=lambda found: found[0])[1]
    return centres


def _named(problem: Problem, centres: np.ndarray, stats: Stats, distortion: float) -> Arrays:
    """K-means is the limit of a mixture with one round covariance; its size is the mean squared residual."""
    params = {"weights": stats.n / stats.n.sum(), problem.family.location: centres}
    if problem.model.family == "gaussian":
        variance = max(distortion / (stats.n.sum() * problem.data.d), 1e-30 * np.max(centres**2), 1e-100)
        params["covariances"] = np.repeat([variance * np.eye(problem.data.d)], len(centres), axis=0)
    return params
