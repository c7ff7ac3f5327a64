"""The last stage of a pass: add a block's rows to each component's sums of powers of (x - anchor)."""

import numpy as np

from ppmix.compiled import lanes
from ppmix.compiled.blocks import Block, padded
from ppmix.compiled.jit import inlined, loop
from ppmix.compiled.lanes import (
    NARROW,
    WIDTH,
    add_some,
    load,
    load_narrow,
    load_some,
    splat_narrow,
    store,
    total,
)
from ppmix.compiled.stats import Stats

NEGLIGIBLE = 1e-12  # a responsibility below this may be left out of the moments


@loop
def accumulate(block: Block, rows: np.ndarray, anchors: np.ndarray, sums: Stats) -> None:
    """`block.scores` holds the shares. `rows` are the block's, as they came."""
    size, d, c = padded(len(rows)), anchors.shape[1], sums.cross.shape[1]
    # Measured cycles for each row of the block, and for each row that a component has a share in.
    by_columns, by_rows = 0.4 * d + 0.11 * c * c, 6.0 + 1.1 * d + 0.075 * c * (c + NARROW)
    for k in range(len(anchors)):
        n = exposure = lanes.splat(0.0)
        for r in range(0, size, WIDTH):
            share = load(block.scores, (k, r))
            n += share
            exposure += share * load(block.exposure, r)
        sums.n[k] += total(n)
        sums.exposure[k] += total(exposure)
        if by_columns > 3.0 and _sharing(block, size, k) * by_rows < size * (by_columns - 3.0):
            _add_by_rows(block, rows, anchors[k], sums, k)
        else:
            _add_by_columns(block, size, anchors[k], sums, k)


@inlined
def _sharing(block: Block, size: int, k: int) -> float:
    """How many rows the component has a share in."""
    count = lanes.splat(0.0)
    for r in range(0, size, WIDTH):
        count += lanes.where_less(NEGLIGIBLE * load(block.weight, r), load(block.scores, (k, r)), 1.0, 0.0)
    return total(count)


@loop
def _add_by_columns(block: Block, size: int, anchor: np.ndarray, sums: Stats, k: int) -> None:
    """Each sum is a dot product along the block. Columns go in pairs, and an odd one out is its own partner."""
    x, shares, d, crossed = block.x, block.scores[k], len(anchor), sums.cross.shape[1] > 0
    for pair in range((d + 1) // 2):
        i, j = np.uint64(2 * pair), np.uint64(min(2 * pair + 1, d - 1))
        first_i = first_j = ii = jj = ji = splat_narrow(0.0)
        for r in range(0, size, NARROW):
            a, b = load_narrow(x, (i, r)) - anchor[i], load_narrow(x, (j, r)) - anchor[j]
            shared_a, shared_b = a * load_narrow(shares, r), b * load_narrow(shares, r)
            first_i, first_j = first_i + shared_a, first_j + shared_b
            ii, jj, ji = ii + shared_a * a, jj + shared_b * b, ji + shared_b * a
        sums.mean[k, i] += total(first_i)
        sums.squares[k, i] += total(ii)
        if j > i:
            sums.mean[k, j] += total(first_j)
            sums.squares[k, j] += total(jj)
            if crossed:
                sums.cross[k, j, i] += total(ji)
        for earlier in range(pair if crossed else 0):
            p, q = np.uint64(2 * earlier), np.uint64(2 * earlier + 1)
            ip = iq = jp = jq = splat_narrow(0.0)
            for r in range(0, size, NARROW):
                a = (load_narrow(x, (i, r)) - anchor[i]) * load_narrow(shares, r)
                b = (load_narrow(x, (j, r)) - anchor[j]) * load_narrow(shares, r)
                other = load_narrow(x, (p, r)) - anchor[p]
                ip, jp = ip + a * other, jp + b * other
                other = load_narrow(x, (q, r)) - anchor[q]
                iq, jq = iq + a * other, jq + b * other
            sums.cross[k, i, p] += total(ip)
            sums.cross[k, i, q] += total(iq)
            if j > i:
                sums.cross[k, j, p] += total(jp)
                sums.cross[k, j, q] += total(jq)


@loop
def _add_by_rows(block: Block, rows: np.ndarray, anchor: np.ndarray, sums: Stats, k: int) -> None:
    """The same sums as outer products, over only the rows that the component has a share in.

    `spare` holds their numbers and the roots of their shares, then root * (row - anchor) for one after another.
    """
    d, numbers, roots, kept = len(anchor), block.spare[0], block.spare[1], 0
    for r in range(len(rows)):
        share = block.scores[k, r]
        numbers[np.uint64(kept)], roots[np.uint64(kept)] = r, share
        kept += share > NEGLIGIBLE * block.weight[r]
    for m in range(0, kept, WIDTH):
        store(roots, m, lanes.sqrt(load(roots, m)))
    # It runs on through the rows of `spare` below. An odd number of cache lines a row spreads them over the cache.
    scaled, stride = block.spare[2], ((d + NARROW - 1) // NARROW | 1) * NARROW
    for j in range(0, d, NARROW):
        centre, first, second = load_some(anchor, j, d - j), splat_narrow(0.0), splat_narrow(0.0)
        for m in range(kept):
            root = roots[m]
            part = (load_some(rows, (np.int64(numbers[m]), j), d - j) - centre) * root
            store(scaled, m * stride + j, part)
            first, second = first + part * root, second + part * part
        add_some(sums.mean, (k, j), first, d - j)
        add_some(sums.squares, (k, j), second, d - j)
    for j in range(0, d, NARROW):
        for i in range(j + 1, sums.cross.shape[1], 5):
            one = two = three = four = five = splat_narrow(0.0)
            for m in range(kept):
                part, at = load_narrow(scaled, m * stride + j), m * stride + i
                one += part * scaled[np.uint64(at)]
                two += part * scaled[np.uint64(at + 1)]
                three += part * scaled[np.uint64(at + 2)]
                four += part * scaled[np.uint64(at + 3)]
                five += part * scaled[np.uint64(at + 4)]
            for row, products in ((i, one), (i + 1, two), (i + 2, three), (i + 3, four), (i + 4, five)):
                if row < d:
                    add_some(sums.cross, (k, row, j), products, row - j)
