"""The stages of one pass over a block of rows: fill, score, normalise and assign; then see `moments.py`.

A block is stored column by column and stays in cache, so each loop runs along rows, WIDTH at a time.
`size` is the number of rows in use, rounded up to WIDTH with rows of weight zero.
"""

from typing import NamedTuple

import numpy as np

from ppmix.compiled import elementary, lanes
from ppmix.compiled.jit import compiled, inlined, loop
from ppmix.compiled.lanes import NARROW, WIDTH, Lanes, load, load_like, splat, store, total, where_less
from ppmix.compiled.scalars import draw_binomial

BLOCK = 19 * WIDTH  # an odd multiple, so that a block's columns do not compete for the same cache sets


class Block(NamedTuple):
    x: np.ndarray  # (D, BLOCK)
    weight: np.ndarray  # (BLOCK,)
    exposure: np.ndarray  # (BLOCK,)
    scores: np.ndarray  # (K, BLOCK): log joint densities, then each row's weight shared among components
    density: np.ndarray  # (BLOCK,): each row's log density
    spare: np.ndarray  # (D + 20, BLOCK)


@compiled
def new_block(d: int, k: int) -> Block:
    room = np.empty((2 * d + k + 7 + 2 * NARROW, BLOCK))
    return Block(room[:d], room[d], room[d + 1], room[d + 2 : d + 2 + k], room[d + 2 + k], room[d + 3 + k :])


@inlined
def padded(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH * WIDTH


@loop
def fill(block: Block, x: np.ndarray, weight: np.ndarray, exposure: np.ndarray, start: int) -> int:
    """Copy rows from `start` on, and return how many. An empty `weight` or `exposure` stands for ones."""
    rows = x[start : start + BLOCK]
    count, size = len(rows), padded(len(rows))
    whole, d = count // WIDTH * WIDTH, x.shape[1]
    for r in range(0, whole, WIDTH):
        for j in range(d):
            store(block.x, (j, r), lanes.load_down(rows, (r, j)))
    for r in range(whole, size):
        for j in range(d):
            block.x[j, r] = rows[min(r, count - 1), j]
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


@inlined
def quadratic_form(block: Block, r: int, mean: np.ndarray, matrix: np.ndarray, like: Lanes) -> Lanes:
    """(x - mean)' matrix (x - mean) for as many rows from r on as `like` has lanes."""
    half, centred = 0.0 * like, block.spare[2]
    for i in range(len(mean)):
        deviation = load_like(block.x, (i, r), like) - mean[i]
        store(centred, i * WIDTH, deviation)
        inner = deviation * (0.5 * matrix[i, i])
        for j in range(i):
            inner += load_like(centred, j * WIDTH, like) * matrix[i, j]
        half += inner * deviation
    return lanes.maximum(2.0 * half, 0.0)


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
            term = elementary.exp(load(scores, (k, r)) - top)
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
            density += elementary.log(mass)
            store(block.density, r, density)
        else:
            product *= where_less(0.0, weight, mass, 1.0)
        log_density += weight * density
    return total(log_density + elementary.log(product))


@loop
def find_likeliest(block: Block, size: int) -> None:
    """Put the component with the largest share of each row in spare[1]."""
    for r in range(0, size, WIDTH):
        top, label = splat(0.0), splat(0.0)
        for k in range(len(block.scores)):
            share = load(block.scores, (k, r))
            top, label = lanes.maximum(top, share), where_less(top, share, 1.0 * k, label)
        store(block.spare, (1, r), label)


@loop
def assign_singly(block: Block, size: int, rng: np.random.Generator) -> None:
    """Give each row of weight 1 to one component, drawn by its responsibilities. Labels go to spare[1]."""
    half, uniforms, key = size // 2, block.spare[0], np.uint64(rng.random() * 2.0**64)
    middle = 0.5 + 2.0**-33  # a uniform of exactly 0 would give its row to the first component, however far
    for r in range(half):  # SplitMix64, which needs no state between rows; each hash serves two
        z = key + np.uint64(r + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
        uniforms[r] = np.int32(z >> np.uint64(32)) * 2.0**-32 + middle
        uniforms[np.uint64(half + r)] = np.int32(z) * 2.0**-32 + middle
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


@loop
def assign_repeats(block: Block, count: int, rng: np.random.Generator) -> None:
    """Share each row's whole weight among the components: a multinomial draw, as a chain of binomials."""
    scores, last = block.scores, len(block.scores) - 1
    for r in range(count):
        left = int(block.weight[r])
        for k in range(last - 1, -1, -1):
            scores[k, r] += scores[k + 1, r]
        for k in range(last):
            passed = draw_binomial(left, scores[k + 1, r] / scores[k, r], rng) if left else 0
            scores[k, r], left = left - passed, passed
        scores[last, r] = left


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
