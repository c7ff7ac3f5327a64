"""Arithmetic on stacks of small arrays, where one bad matrix gives NaN and spares the rest."""

from typing import Any

import numpy as np

NORMAL_DECILES = 2.56  # sds from the first to the last


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Lower factors, a column of the whole stack at a time."""
    root = np.zeros(matrices.shape)
    with np.errstate(all="ignore"):
        for j in range(matrices.shape[-1]):
            column = matrices[..., j:, j]
            for i in range(j):
                column = column - root[..., j:, i] * root[..., j, i, None]
            root[..., j:, j] = column / np.sqrt(column[..., :1])
    return root


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a^-1 b, for b of shape (..., D, columns)."""
    if a.shape[-1] == 1:
        return b / a
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        regular = np.isfinite(np.linalg.slogdet(a)[1])[..., None, None]
        return np.where(regular, np.linalg.solve(np.where(regular, a, np.eye(a.shape[-1])), b), np.nan)


def inverse(matrices: np.ndarray) -> np.ndarray:
    return solve(matrices, np.eye(matrices.shape[-1]))


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]


def correlation(matrices: np.ndarray) -> np.ndarray:
    return matrices / outer(np.sqrt(diagonal(matrices)))


def flat(stack: np.ndarray) -> np.ndarray:
    """(count, ...) as (count, elements)."""
    return stack.reshape(len(stack), -1)


def categorical(weights: Any, rng: np.random.Generator) -> np.ndarray:
    """Indices into the first axis, in proportion to `weights`."""
    running = np.cumsum(weights, axis=0)
    return (running < rng.random(running.shape[1:]) * running[-1]).sum(axis=0)


def centre_and_spread(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median, and a standard deviation from the deciles, which heavy tails leave finite."""
    low, median, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    return median, np.where(high > low, (high - low) / NORMAL_DECILES, 1.0)
