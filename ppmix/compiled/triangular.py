"""Lower-triangular matrices, in place. At these sizes a call to LAPACK costs more than the arithmetic."""

from math import log, sqrt

import numpy as np

from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import NARROW, load_narrow, splat_narrow, total


@inlined
def dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    """a[:count] . b[:count]."""
    product, whole = 0.0, count // NARROW * NARROW
    if whole:
        products = splat_narrow(0.0)
        for i in range(0, whole, NARROW):
            products += load_narrow(a, i) * load_narrow(b, i)
        product = total(products)
    for i in range(count - whole):
        product += a[np.uint64(whole + i)] * b[np.uint64(whole + i)]
    return product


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
def cholesky(matrix: np.ndarray, lower: np.ndarray) -> None:
    """Fill the lower triangle with L, where L L' = matrix. Reads the lower triangle only.

    A pivot lost to rounding is held at the size of that rounding, and nothing is divided by it, so L stays finite.
    """
    for i in range(len(matrix)):
        for j in range(i):
            sound = lower[j, j] * lower[j, j] > 1e-14 * matrix[j, j]
            lower[i, j] = (matrix[i, j] - dot(lower[i], lower[j], j)) / lower[j, j] if sound else 0.0
        lower[i, i] = sqrt(max(matrix[i, i] - dot(lower[i], lower[i], i), max(1e-16 * matrix[i, i], 1e-250)))


@loop
def log_diagonal(root: np.ndarray) -> float:
    """log det R, which is half of log det R' R."""
    logs = 0.0
    for i in range(len(root)):
        logs += log(root[i, i])
    return logs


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
            inner = 0.5 * matrix[i, i] * root[row, i] + dot(matrix[i], root[row], i)
            trace += 2.0 * inner * root[row, i]
    return trace


@compiled
def inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """For each matrix in a stack, the lower-triangular R with R' R = matrix^-1."""
    roots = np.zeros(matrices.shape)
    for index in range(len(matrices)):
        cholesky(matrices[index], roots[index])
        invert(roots[index])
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
                out[index, i, j] = out[index, j, i] = dot(factor[i], factor[j], j + 1)
    return out
