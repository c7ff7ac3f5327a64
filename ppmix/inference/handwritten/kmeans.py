"""K-means: Lloyd's iteration on the distortion, sum of weight * |x - nearest centre|^2."""

from typing import Any

import numpy as np

from ppmix import progress
from ppmix.compiled.jit import compiled
from ppmix.compiled.rows import NOTHING, Rows, as_rows
from ppmix.compiled.seeding import draw_uniforms, seed_centres
from ppmix.compiled.stats import Stats
from ppmix.inference.handwritten.degeneracy import require_distinct_rows
from ppmix.inference.handwritten.problem import Problem, weights_of
from ppmix.inference.result import Result, not_converged
from ppmix.spec import Arrays


@compiled
def lloyd(
    rows: Any, centres: np.ndarray, history: np.ndarray, tol: float
) -> tuple[np.ndarray, Stats, int, bool]:
    """Assign each row to its nearest centre, move each centre to its rows' mean, and repeat.

    Fills `history` with the distortion. Returns the centres last scored, their rows' statistics, the number of
    passes, and whether the distortion's relative fall came below `tol`.
    """
    passes = 0
    while True:
        stats, history[passes] = rows.nearest(centres, np.empty(0))
        passes += 1
        settled = (
            tol > 0 and passes > 1 and history[passes - 2] - history[passes - 1] <= tol * history[passes - 1]
        )
        if settled or passes == len(history):
            return centres, stats, passes, settled
        centres = stats.mean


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
        centres = problem.rows.nearest(init[problem.family.location], NOTHING)[0].mean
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
def _try_starts(rows: Rows, uniforms: np.ndarray, passes: int, tol: float, votes: int) -> Any:
    """The seeds that end lowest, and where they end. Stops once `votes` starts have ended there."""
    history, lowest, agreed = np.empty(passes), np.inf, 0
    best = (uniforms[0], uniforms[0])
    for start in range(len(uniforms)):
        seeds = seed_centres(rows, uniforms[start])
        centres, _, used, _ = lloyd(rows, seeds, history, tol)
        distortion = history[used - 1]
        agreed = 1 if distortion * (1 + 1e-9) < lowest else agreed + (distortion <= lowest * (1 + 1e-9))
        if distortion < lowest:
            lowest, best = distortion, (seeds, centres)
        if agreed == votes:
            break
    return best


def _best_start(
    problem: Problem, rng: np.random.Generator, n_init: int | None, most: int, tol: float
) -> np.ndarray:
    """On a few rows starts cost next to nothing, so many are tried. On more, the best of a few is improved."""
    rows, sampled = problem.sample, problem.is_sampled
    cheap = rows.x.size * problem.model.k < 5000
    count = n_init or (40 if cheap else 4 if problem.model.k < 3 else 1 if sampled else 2)
    uniforms, passes = draw_uniforms(problem.model.k, rng, count), min(most, 100)
    tol = tol and (1e-4 if sampled else tol)
    seeds, centres = _try_starts(rows, uniforms, passes, tol, 0 if n_init else 8)
    if n_init or cheap or problem.model.k < 3 or not tol:
        return centres if sampled else seeds
    return _relocated(rows, centres, passes, tol, rng)


def _relocated(
    rows: Rows, centres: np.ndarray, passes: int, tol: float, rng: np.random.Generator
) -> np.ndarray:
    """Merge the two clusters that lose least by it and split a costly one, until that has failed three times."""
    labelled, distances = rows._replace(labels=np.empty(len(rows.x), np.int64)), np.empty(len(rows.x))
    history, failures = np.empty(passes), 0
    while failures < 3:
        stats, distortion = labelled.nearest(centres, distances)
        n, lengths = stats.n + 1e-9, centres - centres[0]
        gram = lengths @ lengths.T
        loss = (gram.diagonal() + gram.diagonal()[:, None] - 2 * gram) * np.outer(n, n) / (n + n[:, None])
        a, b = divmod(int((loss + np.diag(np.full(len(n), np.inf))).argmin()), len(n))
        cost = np.bincount(labelled.labels, distances * weights_of(rows), len(n))
        # The mean cost finds a cluster that holds two groups; the total finds one that is merely large.
        cost = cost / n if failures == 0 else cost
        cost[[a, b]] = -1
        members = np.flatnonzero(labelled.labels == (target := np.argsort(-cost)[failures // 2]))
        trial = centres.copy()
        trial[a] += (centres[b] - centres[a]) * n[b] / (n[a] + n[b])
        trial[b] = centres[target] + 1e-3 * (
            rows.x[rng.choice(members) if len(members) else 0] - centres[target]
        )
        trial, _, used, _ = lloyd(rows, trial, history, tol)
        better = history[used - 1] < distortion * (1 - 3 * tol)
        centres, failures = (trial, 0) if better else (centres, failures + 1)
    return centres


def _farthest(rows: Rows, start: int, centres: np.ndarray) -> tuple[float, np.ndarray]:
    distances = np.empty(len(rows.x))
    as_rows(rows.x).nearest(centres, distances)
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
