"""Data on which a fit could only be nonsense, refused with the cause."""

import numpy as np

from ppmix.compiled import stats, triangular
from ppmix.compiled.rows import Rows
from ppmix.compiled.stats import Stats
from ppmix.data.checked import MAX_MAGNITUDE
from ppmix.inference.handwritten.problem import Problem, weights_of


def scatter_matrices(sums: Stats) -> np.ndarray:
    """(K, D, D), lower triangles; diagonal if the statistics have no cross products."""
    diagonals = sums.squares[:, :, None] * np.eye(sums.squares.shape[1])
    return diagonals + sums.cross if sums.cross.size else diagonals


def _dependent_column(problem: Problem, overall: Stats) -> str | None:
    squares, data = overall.squares[0], problem.data
    if not squares.all():
        spherical = getattr(problem.model, "covariance", None) == "spherical"
        return None if spherical and squares.any() else f"{data.column(int(squares.argmin()))} is constant"
    if squares.min() < overall.n[0] / MAX_MAGNITUDE**2:
        raise ValueError(
            f"{data.column(int(squares.argmin()))} varies by under {1 / MAX_MAGNITUDE:g}; change its units"
        )
    if overall.cross.size and data.n > data.d:
        unexplained = triangular.inverse_roots(scatter_matrices(overall))[0].diagonal() ** -2 / squares
        if unexplained.min() < 1e-12 and _is_exact(problem, column := int((unexplained < 1e-12).argmax())):
            return f"{data.column(column)} repeats, or is a linear combination of, the columns before it"
    return None


def _is_exact(problem: Problem, column: int) -> bool:
    """Far-apart clusters also put the rows nearly on a line. Only the rows themselves can tell the two apart."""
    x = problem.sample.x[:, : column + 1]
    scale = x.std(axis=0) + 1e-300
    singular = np.linalg.svd((x - x.mean(axis=0)) / scale, compute_uv=False)
    return singular[-1] < 1e-14 * singular[0] * (10 + np.max(np.abs(x.mean(axis=0)) / scale))


def _as_one(rows: Rows, start: int, cross: int) -> Stats:
    return rows.tally(np.zeros(len(rows.x), np.int64), 1, cross)


def require_independent_columns(problem: Problem, consequence: str) -> None:
    """A column with no spread of its own makes a Gaussian likelihood unbounded."""
    cause = _dependent_column(problem, problem.overall)
    if cause and problem.is_sampled:
        overall = stats.no_stats(1, problem.data.d, problem.family.cross)
        for part in problem.chunks.map(_as_one, problem.family.cross):
            stats.add(overall, part)
        cause = _dependent_column(problem, overall)
    if cause:
        raise ValueError(f"{cause}, so {consequence}")


def _some_distinct(rows: Rows, start: int, enough: int) -> np.ndarray:
    table = np.column_stack([rows.x, rows.exposure]) if len(rows.exposure) else rows.x
    return np.unique(table[weights_of(rows) > 0], axis=0)[:enough]


def require_distinct_rows(problem: Problem, who: str) -> None:
    k = problem.model.k
    if len(set(problem.sample.x[: 8 * k, 0].tolist())) >= k:
        return
    distinct = len(np.unique(np.concatenate(list(problem.chunks.map(_some_distinct, k))), axis=0))
    if distinct < k:
        raise ValueError(
            f"{who} cannot place k={k} components on {distinct} distinct row{'s' * (distinct > 1)}; "
            "lower k, or use vb or gibbs, which leave components empty"
        )
