"""The stages of one pass over a block of rows: fill, score, normalise, assign, accumulate.

A block is stored column by column and stays in cache, so each loop runs along rows, WIDTH at a time.
`size` is the number of rows in use, rounded up to WIDTH with rows of weight zero.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ppmix.compiled import lanes
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import WIDTH, add_some, load, splat, store, total, where_less
from ppmix.compiled.stats import Stats

BLOCK = 19 * WIDTH  # an odd multiple, so that a block's columns do not compete for the same cache sets
NEGLIGIBLE = 1e-12  # a responsibility below this may be left out of the moments


class Block(NamedTuple):
    x: np.ndarray  # (D, BLOCK)
    weight: np.ndarray  # (BLOCK,)
    exposure: np.ndarray  # (BLOCK,)
    scores: np.ndarray  # (K, BLOCK): log joint densities, then each row's weight shared among components
    density: np.ndarray  # (BLOCK,): each row's log density
    spare: np.ndarray  # (D + 3, BLOCK)


@compiled
def new_block(d: int, k: int) -> Block:
    room = np.empty((2 * d + k + 6, BLOCK))
    return Block(room[:d], room[d], room[d + 1], room[d + 2 : d + 2 + k], room[d + 2 + k], room[d + 3 + k :])


@inlined
def padded(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH * WIDTH


@loop
def fill(block: Block, x: np.ndarray, weight: np.ndarray, exposure: np.ndarray, start: int) -> int:
    """Copy rows from `start` on, and return how many. An empty `weight` or `exposure` stands for ones."""
    rows = x[start : start + BLOCK]
    count, size = len(rows), padded(len(rows))
    tile = BLOCK if x.shape[1] < 8 else WIDTH  # wide rows are taken a few at a time, to stay in the cache
    for at in range(0, count, tile):
        some = rows[at : at + tile]
        for j in range(x.shape[1]):
            column = block.x[j, at:]
            for r in range(len(some)):
                column[r] = some[r, j]
    for j in range(x.shape[1]):
        for r in range(count, size):
            block.x[j, r] = rows[0, j]
    for source, target in ((weight, block.weight), (exposure, block.exposure)):
        given = source[start : start + BLOCK]
        for r in range(0, size, WIDTH):
            store(target, r, splat(1.0))
        for r in range(len(given)):
            target[r] = given[r]
    for r in range(count, size):
        block.weight[r] = 0.0
    return count


@loop
def score_whitened(
    block: Block, size: int, k: int, mean: np.ndarray, root: np.ndarray, offset: float
) -> None:
    """scores[k] = offset - |root (x - mean)|^2 / 2, for lower-triangular `root`, two of its rows at a time."""
    x, centred, d = block.x, block.spare, len(mean)
    for r in range(0, size, WIDTH):
        squares = splat(0.0)
        if d % 2:
            first = load(x, (0, r)) - mean[0]
            store(centred, (0, 0), first)
            squares = (first * root[0, 0]) * (first * root[0, 0])
        for pair in range(d // 2):
            i = d % 2 + 2 * pair
            upper, lower = root[i], root[i + 1]
            a, b = load(x, (i, r)) - mean[i], load(x, (i + 1, r)) - mean[i + 1]
            store(centred, (0, i * WIDTH), a)
            store(centred, (0, (i + 1) * WIDTH), b)
            y, z = a * upper[i], a * lower[i] + b * lower[i + 1]
            for j in range(i):
                earlier = load(centred, (0, j * WIDTH))
                y += earlier * upper[j]
                z += earlier * lower[j]
            squares = squares + y * y + z * z
        store(block.scores, (k, r), offset - 0.5 * squares)


@loop
def whiten(block: Block, size: int, mean: np.ndarray, root: np.ndarray) -> None:
    """spare[:D] = root (x - mean), and spare[D] its squared length."""
    d = len(mean)
    for r in range(0, size, WIDTH):
        squares = splat(0.0)
        for i in range(d - 1, -1, -2):
            above, y, z = max(i - 1, 0), splat(0.0), splat(0.0)
            for j in range(i + 1):
                deviation = load(block.x, (j, r)) - mean[j]
                y += deviation * root[i, j]
                z += deviation * root[above, j]
            store(block.spare, (i, r), y)
            store(block.spare, (above, r), z)
            squares += y * y + z * z * (1.0 if i else 0.0)
        store(block.spare, (d, r), squares)


@loop
def score_scaled(block: Block, size: int, k: int, mean: np.ndarray, root: np.ndarray, offset: float) -> None:
    """scores[k] = offset - |root * (x - mean)|^2 / 2, for a vector `root`."""
    for r in range(0, size, WIDTH):
        squares = splat(0.0)
        for j in range(len(mean)):
            y = (load(block.x, (j, r)) - mean[j]) * root[j]
            squares += y * y
        store(block.scores, (k, r), offset - 0.5 * squares)


@loop
def score_linear(block: Block, size: int, k: int, slope: np.ndarray, cost: float, offset: float) -> None:
    """scores[k] = offset + slope . x - cost * exposure."""
    for r in range(0, size, WIDTH):
        score = 0.0 - cost * load(block.exposure, r)
        for j in range(len(slope)):
            score += load(block.x, (j, r)) * slope[j]
        store(block.scores, (k, r), score + offset)


@loop
def normalise(block: Block, size: int, each: bool) -> float:
    """Turn scores into weight * responsibility, and return the rows' weighted total log density.

    With `each`, every row's own goes to `density`. Without, weights must be 0 or 1, and one log serves many rows.
    """
    scores, log_density = block.scores, splat(0.0)
    for r in range(0, size, WIDTH):
        top = load(scores, (0, r))
        for k in range(1, len(scores)):
            top = lanes.maximum(top, load(scores, (k, r)))
        mass = splat(0.0)
        for k in range(len(scores)):
            term = lanes.exp(load(scores, (k, r)) - top)
            store(scores, (k, r), term)
            mass += term
        store(block.density, r, top)
        store(block.spare, (0, r), mass)
    product = splat(1.0)
    for r in range(0, size, WIDTH):
        mass, weight, density = load(block.spare, (0, r)), load(block.weight, r), load(block.density, r)
        share = weight / mass
        for k in range(len(scores)):
            store(scores, (k, r), load(scores, (k, r)) * share)
        if each:
            density += lanes.log(mass)
            store(block.density, r, density)
        else:
            product *= where_less(0.0, weight, mass, 1.0)
        log_density += weight * density
    return total(log_density + lanes.log(product))


@loop
def assign_singly(block: Block, size: int, key: np.uint64) -> None:
    """Give each row of weight 1 to one component, drawn by its responsibilities. Labels go to spare[1]."""
    half, uniforms = size // 2, block.spare[0]
    for r in range(half):  # SplitMix64, which needs no state between rows; each hash serves two
        z = key + np.uint64(r + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
        uniforms[r] = np.int32(z >> np.uint64(32)) * 2.0**-32 + 0.5
        uniforms[np.uint64(half + r)] = np.int32(z) * 2.0**-32 + 0.5
    last = len(block.scores) - 1
    for r in range(0, size, WIDTH):
        uniform, unplaced, label = load(block.spare, (0, r)), load(block.weight, r), splat(0.0)
        for k in range(last):
            uniform -= load(block.scores, (k, r))
            placed = where_less(uniform, 0.0, unplaced, 0.0)
            store(block.scores, (k, r), placed)
            unplaced -= placed
            label += unplaced
        store(block.scores, (last, r), unplaced)
        store(block.spare, (1, r), label)


@compiled
def assign_repeats(block: Block, count: int, rng: np.random.Generator) -> None:
    """Share each row's whole weight among the components: a multinomial draw, as a chain of binomials."""
    scores, last = block.scores, len(block.scores) - 1
    for r in range(count):
        left = int(block.weight[r])
        for k in range(last - 1, -1, -1):
            scores[k, r] += scores[k + 1, r]
        for k in range(last):
            passed = rng.binomial(left, scores[k + 1, r] / scores[k, r]) if left else 0
            scores[k, r], left = left - passed, passed
        scores[last, r] = left


@loop
def _add_by_columns(block: Block, size: int, anchor: np.ndarray, sums: Stats, k: int) -> None:
    """Each sum is a dot product along the whole block."""
    x, share = block.x, block.scores[k]
    for i in range(len(anchor)):
        first, second = splat(0.0), splat(0.0)
        for r in range(0, size, WIDTH):
            deviation = load(x, (i, r)) - anchor[i]
            weighted = deviation * load(share, r)
            first += weighted
            second += weighted * deviation
        sums.mean[k, i] += total(first)
        sums.squares[k, i] += total(second)
    for i in range(1, sums.cross.shape[1]):
        for pair in range(i // 2):
            j, one, two = 2 * pair, splat(0.0), splat(0.0)
            for r in range(0, size, WIDTH):
                weighted = (load(x, (i, r)) - anchor[i]) * load(share, r)
                one += weighted * (load(x, (j, r)) - anchor[j])
                two += weighted * (load(x, (j + 1, r)) - anchor[j + 1])
            sums.cross[k, i, j] += total(one)
            sums.cross[k, i, j + 1] += total(two)
        if i % 2:
            one = splat(0.0)
            for r in range(0, size, WIDTH):
                one += (load(x, (i, r)) - anchor[i]) * load(share, r) * (load(x, (i - 1, r)) - anchor[i - 1])
            sums.cross[k, i, i - 1] += total(one)


@loop
def _add_by_rows(block: Block, rows: np.ndarray, anchor: np.ndarray, sums: Stats, k: int) -> None:
    """The same sums as outer products, over only the rows that the component has a share in.

    `spare` holds their numbers and the roots of their shares, then root * (row - anchor) for one after another.
    """
    d, share, spare, kept = len(anchor), block.scores[k], block.spare, 0
    for r in range(len(rows)):
        spare[0, np.uint64(kept)] = r
        kept += share[r] > NEGLIGIBLE * block.weight[r]
    scaled = spare[2]  # runs on through the rows below it
    for m in range(kept):
        row = np.uint64(spare[0, m])
        spare[1, m] = root = sqrt(share[row])
        for j in range(d):
            scaled[np.uint64(m * d + j)] = root * (rows[row, j] - anchor[j])
    store(scaled, kept * d, splat(0.0))
    for j in range(0, d, WIDTH):
        first, second = splat(0.0), splat(0.0)
        for m in range(kept):
            part = load(scaled, m * d + j)
            first += part * spare[1, m]
            second += part * part
        add_some(sums.mean, (k, j), first, d - j)
        add_some(sums.squares, (k, j), second, d - j)
        for i in range(j + 1, sums.cross.shape[1], 3):
            one, two, three = splat(0.0), splat(0.0), splat(0.0)
            for m in range(kept):
                part, at = load(scaled, m * d + j), np.uint64(m * d + i)
                one += part * scaled[at]
                two += part * scaled[at + np.uint64(1)]
                three += part * scaled[at + np.uint64(2)]
            add_some(sums.cross, (k, i, j), one, i - j)
            add_some(sums.cross, (k, i + 1, j), two, i + 1 - j if i + 1 < d else 0)
            add_some(sums.cross, (k, i + 2, j), three, i + 2 - j if i + 2 < d else 0)


@loop
def accumulate(block: Block, rows: np.ndarray, anchors: np.ndarray, sums: Stats) -> None:
    """Add each component's weighted sums of powers of (x - anchor). `rows` are the block's, as they came."""
    size, d, c = padded(len(rows)), anchors.shape[1], sums.cross.shape[1]
    by_columns, by_rows = 0.5 * d + 0.14 * c * c, 22.0 + d + 0.07 * c * (c + WIDTH)  # cycles a row
    for k in range(len(anchors)):
        n, exposure, sharing = splat(0.0), splat(0.0), splat(0.0)
        for r in range(0, size, WIDTH):
            share = load(block.scores, (k, r))
            n += share
            exposure += share * load(block.exposure, r)
        sums.n[k] += total(n)
        sums.exposure[k] += total(exposure)
        for r in range(0, size if by_columns > 3.0 else 0, WIDTH):
            sharing += where_less(NEGLIGIBLE * load(block.weight, r), load(block.scores, (k, r)), 1.0, 0.0)
        if by_columns > 3.0 and total(sharing) * by_rows < size * (by_columns - 2.0):
            _add_by_rows(block, rows, anchors[k], sums, k)
        else:
            _add_by_columns(block, size, anchors[k], sums, k)


@loop
def find_nearest(block: Block, size: int, centres: np.ndarray) -> float:
    """Put each row's squared distance to its nearest centre in `density` and that centre in spare[1].

    Returns the weighted sum of those distances.
    """
    distortion, last = splat(0.0), len(centres) - 1
    for r in range(0, size, WIDTH):
        least, label = splat(np.inf), splat(0.0)
        for pair in range(last // 2 + 1):
            one, two = centres[2 * pair], centres[min(2 * pair + 1, last)]
            to_one, to_two = splat(0.0), splat(0.0)
            for j in range(len(one)):
                column = load(block.x, (j, r))
                a, b = column - one[j], column - two[j]
                to_one += a * a
                to_two += b * b
            nearer = where_less(to_two, to_one, to_two, to_one)
            label = where_less(nearer, least, where_less(to_two, to_one, 2.0 * pair + 1.0, 2.0 * pair), label)
            least = where_less(nearer, least, nearer, least)
        store(block.density, r, least)
        store(block.spare, (1, r), label)
        distortion += least * load(block.weight, r)
    return total(distortion)
