"""Lower-triangular matrices, in place. At these sizes a call to LAPACK costs more than the arithmetic."""

from math import log, sqrt

import numpy as np

from ppmix.compiled.jit import compiled, loop


@loop
def invert(lower: np.ndarray) -> None:
    """Replace L with L^-1."""
    for i in range(len(lower)):
        row = lower[i]
        for j in range(i):
            factor, above = row[j], lower[j]
            row[j] = 0.0
            for column in range(j + 1):
                row[column] -= factor * above[column]
        row[i] = 1.0 / row[i]
        for j in range(i):
            row[j] *= row[i]


@loop
def inverse_root(matrix: np.ndarray, root: np.ndarray) -> None:
    """Fill the lower triangle of `root` with R, where R' R = matrix^-1. Reads the lower triangle only.

    A pivot lost to rounding is held at the size of that rounding, so R is always finite.
    """
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for column in range(j):
                rest -= root[i, column] * root[j, column]
            root[i, j] = rest / root[j, j] if j < i else sqrt(max(rest, max(1e-16 * matrix[i, i], 1e-250)))
    invert(root)


@loop
def log_diagonal(root: np.ndarray) -> float:
    """log det R, which is half of log det R' R."""
    total = 0.0
    for i in range(len(root)):
        total += log(root[i, i])
    return total


@loop
def gram(root: np.ndarray, out: np.ndarray) -> None:
    """out = R' R, for `out` that starts at zero."""
    for row in range(len(root)):
        for i in range(row + 1):
            for j in range(row + 1):
                out[i, j] += root[row, i] * root[row, j]


@loop
def sandwich_trace(root: np.ndarray, matrix: np.ndarray) -> float:
    """trace(R' R matrix). Reads the lower triangle only."""
    trace = 0.0
    for row in range(len(root)):
        for i in range(row + 1):
            inner = 0.5 * matrix[i, i] * root[row, i]
            for j in range(i):
                inner += matrix[i, j] * root[row, j]
            trace += 2.0 * inner * root[row, i]
    return trace


@compiled
def inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """`inverse_root` of each matrix in a stack."""
    roots = np.zeros(matrices.shape)
    for index in range(len(matrices)):
        inverse_root(matrices[index], roots[index])
    return roots


@compiled
def covariances(roots: np.ndarray) -> np.ndarray:
    """(R' R)^-1 for each R in a stack."""
    factors, out = roots.copy(), np.empty(roots.shape)
    for index in range(len(roots)):
        factor = factors[index]
        invert(factor)
        for i in range(len(factor)):
            for j in range(i + 1):
                product = 0.0
                for column in range(j + 1):
                    product += factor[i, column] * factor[j, column]
                out[index, i, j] = out[index, j, i] = product
    return out
