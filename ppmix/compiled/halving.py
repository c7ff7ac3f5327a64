"""Divide every cluster in two, in a few passes over the rows."""

import numpy as np

from ppmix.compiled.jit import compiled
from ppmix.compiled.lanes import NARROW, load_narrow, splat_narrow, store, total
from ppmix.compiled.rows import Rows, add_offset, offset, wide_zeros


@compiled
def halve(rows: Rows, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two-means within each cluster, from a cut through its mean across the line to an outlying row.

    Returns the halves' sizes (2 K,) and means (2 K, D), and their labels: 2 c and 2 c + 1 for those of cluster c.
    """
    (n, d), x, halved = rows.x.shape, rows.x, np.empty(len(labels), np.int64)
    middle, across, means = wide_zeros(k, d), wide_zeros(k, d), np.empty((2 * k, d))
    sizes, sums, reach = np.zeros(k), wide_zeros(k, d), np.zeros(k)
    for row in range(n):  # offsets are from each cluster's first row
        c, distance = np.uint64(labels[row]), splat_narrow(0.0)
        for i in range(0 if sizes[c] else d):
            middle[c, i] = x[row, i]
        sizes[c] += 1.0
        add_offset(sums, c, x, row, middle, c, 1.0)
        for j in range(0, d, NARROW):
            distance += offset(x, row, middle, c, j) * offset(x, row, middle, c, j)
        if total(distance) > reach[c]:
            reach[c] = total(distance)
            for j in range(0, d, NARROW):
                store(across, (c, j), offset(x, row, middle, c, j))
    for cluster in range(k):
        for i in range(d):
            middle[cluster, i] += sums[cluster, i] / (sizes[cluster] + 1e-300)
            across[cluster, i] -= sums[cluster, i] / (sizes[cluster] + 1e-300)
    for _ in range(3):
        sizes, sums = np.zeros(2 * k), wide_zeros(2 * k, d)
        for row in range(n):
            side = splat_narrow(0.0)
            for j in range(0, d, NARROW):
                side += offset(x, row, middle, labels[row], j) * load_narrow(across, (labels[row], j))
            halved[row] = 2 * labels[row] + (total(side) > 0)
        for row in range(n):
            half, weight = np.uint64(halved[row]), rows.weight[row] if len(rows.weight) else 1.0
            sizes[half] += weight
            add_offset(sums, half, x, row, middle, np.uint64(labels[row]), weight)
        for pair in range(k):
            for i in range(d):
                low = middle[pair, i] + sums[2 * pair, i] / (sizes[2 * pair] + 1e-300)
                high = middle[pair, i] + sums[2 * pair + 1, i] / (sizes[2 * pair + 1] + 1e-300)
                means[2 * pair, i], means[2 * pair + 1, i] = low, high
                middle[pair, i], across[pair, i] = 0.5 * (low + high), high - low
    return sizes, means, halved
