"""Special functions and random draws for compiled code."""

from math import exp, log, log1p

import numpy as np

from ppmix.compiled.jit import loop


@loop
def digamma(x: float) -> float:
    """By recurrence up to 10, then the asymptotic series."""
    shift = 0.0
    while x < 10.0:
        shift += 1.0 / x
        x += 1.0
    s = 1.0 / (x * x)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * 691 / 32760)))))
    return log(x) - 0.5 / x - series - shift


@loop
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    return max(a, b) + log1p(exp(-abs(a - b)))


@loop
def draw_log_gamma(shape: float, rng: np.random.Generator) -> float:
    """The log of a Gamma(shape, 1) draw. For a small shape the draw itself would underflow to zero."""
    boosted = shape < 1.0
    value = log(rng.standard_gamma(shape + boosted))
    return value + log1p(-rng.random()) / shape if boosted else value


@loop
def draw_chi(dof: float, rng: np.random.Generator) -> float:
    """The square root of a chi-squared draw, kept far enough from zero that its inverse square is finite."""
    return max(2.0 * rng.standard_gamma(0.5 * dof), 1e-100) ** 0.5


@loop
def draw_binomial(n: int, p: float, rng: np.random.Generator) -> int:
    """Where few successes or few failures are likely, by walking up the distribution function.

    Otherwise the rank-th smallest of the n uniform numbers is drawn first, from its Beta distribution, and leaves a
    binomial on one side of it. With the rank at the mean, a mean of m becomes one of about sqrt(m).
    """
    count, sign = 0, 1
    while True:
        if p > 0.5:
            count, sign, p = count + sign * n, -sign, 1.0 - p
        if not n * p > 20.0:
            break
        rank = int(n * p)
        below = rng.standard_gamma(1.0 * rank)
        point = below / (below + rng.standard_gamma(n + 1.0 - rank))
        if point <= p:
            count, n, p = count + sign * rank, n - rank, (p - point) / (1.0 - point)
        else:
            n, p = rank - 1, p / point
    uniform, found = rng.random(), 0
    if uniform < 1.0 - n * p:  # which is below the chance of none
        return count
    chance, odds = exp(n * log1p(-p)), p / (1.0 - p)
    while uniform > chance > 0.0 and found < n:
        uniform, found = uniform - chance, found + 1
        chance *= odds * (n - found + 1) / found
    return count + sign * found


@loop
def pick(weights: np.ndarray, uniform: float) -> int:
    """An index with probability proportional to its weight, given a uniform number in [0, 1)."""
    total = 0.0
    for weight in weights:
        total += weight
    target, index, below = uniform * total, 0, weights[0]
    while below <= target and index < len(weights) - 1:
        index += 1
        below += weights[index]
    return index
