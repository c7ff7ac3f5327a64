"""How far a variable lies from its conditional distribution given the rest, under PyMC's density.

Each reading is in [-1, 1] and has mean exactly zero if the values are draws of the joint distribution.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr, expit, ndtr, ndtri, softmax

from ppmix.checks.validation import spaces
from ppmix.checks.validation.joint import Joint, count_of
from ppmix.checks.validation.stacks import categorical, flat
from ppmix.spec import Arrays

MAX_LINES = 6
MAX_SITES = 3
MAX_CANDIDATES = 16
REFERENCE_DRAWS = 5
LOGISTIC_SCALE = 0.58  # the closest to a standard Normal


class Aspect(NamedTuple):
    """What a reading measures, and of which line or other variable if not of the whole."""

    kind: str
    of: int | str | None = None


type Readings = dict[Aspect, np.ndarray]


class Residuals(NamedTuple):
    """Standard Normal `scores` (count, lines), and by how much a unit shift on its line would raise each."""

    lines: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    positions: np.ndarray


def residuals(
    joint: Joint, name: str, values: Arrays, rng: np.random.Generator, among: Any = None
) -> Residuals:
    """Make one Metropolis-Hastings move along each of a few lines, and keep the noise that would undo it.

    The proposal is t = step + sd * e, from the derivatives of the log-density. The move swaps
    (value, e) for (new value, e'), where e' would propose the way back, so it leaves their joint law as
    it is. Hence e', or e on a rejection, has exactly the law of e, whatever the conditional's shape.
    Where the conditional is near Normal, e' is simply (value - mean) / sd.
    """
    space, value = joint.spaces[name], values[name]
    # A point and its neighbours on the line are scored in one batch.
    points = len(_stencil(space))
    terms = joint.conditional(name, {v: np.concatenate([array] * points) for v, array in values.items()})
    lines = np.sort(rng.permutation(len(space.places) if among is None else list(among))[:MAX_LINES])
    scores, slopes = np.empty((2, len(value), len(lines)))
    usable = joint.has_safe_scales(name, values)
    for column, line in enumerate(lines):
        here, step, sd = _proposal(terms, space, value, line)
        noise = rng.logistic(size=len(value))
        t = step + sd * LOGISTIC_SCALE * noise
        moved = space.move(value, line, t)
        there, step_back, sd_back = _proposal(terms, space, moved, line)
        back = (-t - step_back) / (sd_back * LOGISTIC_SCALE)
        log_ratio = there - here + _log_logistic(back) - _log_logistic(noise) + np.log(sd / sd_back)
        accept = usable & (log_ratio > -rng.standard_exponential(len(value)))
        value = np.where(accept.reshape(-1, *[1] * (value.ndim - 1)), moved, value)
        scores[:, column] = ndtri(expit(np.clip(np.where(accept, back, noise), -30, 30)))
        slopes[:, column] = np.where(accept, 1 / sd, 0)
    return Residuals(lines, scores, slopes, np.nan_to_num(space.standardised(value)[:, lines]))


def _log_logistic(e: np.ndarray) -> np.ndarray:
    return -abs(e) - 2 * np.log1p(np.exp(-abs(e)))


def _stencil(space: spaces.Real) -> np.ndarray:
    return np.array([0, 1, -1, 2] if space.logarithmic else [0, 1, -1])


def _proposal(terms: Callable, space: spaces.Real, value: np.ndarray, line: int) -> tuple[np.ndarray, ...]:
    """The log-density on the line (NaN where rounding spoils it), the step to its middle, and its sd."""
    unit, place, stencil = space.unit(line), (slice(None), *space.places[line]), _stencil(space)
    h = 1e-3 if space.logarithmic else max(1e-4 * unit, 1e-6 * np.sqrt(abs(space.centre[line]) * unit))
    points = space.move(np.concatenate([value] * len(stencil)), line, np.repeat(h * stencil, len(value)))
    log_density = np.sum([flat(term).sum(axis=1) for term in terms(points)], axis=0)
    here, up, down, *beyond = (log_density + space.log_jacobian(points, line)).reshape(len(stencil), -1)

    # Newton's step, from finite differences. Any proposal gives exact scores; a good one gives power.
    slope = np.nan_to_num((up - down) / (2 * h), posinf=0, neginf=0)
    curvature = (2 * here - up - down) / h**2
    step = slope / curvature
    if beyond:
        # On a log scale, fit a t - b exp(skew t), which is exact for a Gamma or an inverse Gamma.
        skew = np.clip(np.log((2 * up - beyond[0] - here) / h**2 / curvature) / h, -2, 2)
        fits = (skew * step > -1) & (abs(skew) > 1e-3)
        curvature = np.where(fits, curvature + skew * slope, curvature)
        step = np.where(fits, np.log1p(skew * step) / skew - skew / curvature / 3, np.clip(step, -2, 2))

    # Where the density is flat or convex, drift uphill with a fixed sd.
    widest_sd, fixed_sd = (3, 2) if space.logarithmic else (100 * unit, unit)
    curved = np.isfinite(step) & (curvature > widest_sd**-2)
    sd = np.where(curved, curvature**-0.5, fixed_sd)
    step = np.where(curved, step, np.clip(slope * sd**2, -sd / 2, sd / 2))

    sound = space.safe(value)[place] & (abs(here) < 1e11)
    if not space.logarithmic:
        sound &= sd > 1e-12 * abs(value[place])
    return np.where(sound, here, np.nan), step, sd


def continuous_readings(space: spaces.Real, found: Residuals) -> Readings:
    """Sums of independent Normal scores, each again standard Normal, and then clipped."""
    z, tilt = found.scores, np.tanh(found.positions) + 1e-12
    normal = {
        Aspect("spread"): _spread(z),
        Aspect("tilt"): (tilt * z).sum(axis=1) / np.linalg.norm(tilt, axis=1),
        Aspect("tails"): _pooled(ndtri(np.clip(_fold(_fold(ndtr(z))), 1e-3, 1 - 1e-3))),
    }
    if (found.lines < space.alike).any():
        normal[Aspect("level")] = _pooled(z[:, found.lines < space.alike])
    for column, line in enumerate(found.lines if len(space.places) > 1 else []):
        normal[Aspect("level", int(line))] = z[:, column]
        normal[Aspect("spread", int(line))] = _spread(z[:, [column]])
    return {aspect: np.clip(score / 2, -1, 1) for aspect, score in normal.items()}


def _pooled(z: np.ndarray) -> np.ndarray:
    return z.sum(axis=1) / np.sqrt(z.shape[1])


def _spread(z: np.ndarray) -> np.ndarray:
    return ndtri(chdtr(z.shape[1], (z**2).sum(axis=1)))


def _fold(uniform: np.ndarray) -> np.ndarray:
    """Uniform again, and large at both ends."""
    return abs(2 * uniform - 1)


class Table(NamedTuple):
    """Some `sites` of a discrete variable, independent given the rest. Arrays are (candidates, count, sites).

    `prior` is the variable's own term and `likelihood` that of its children; `current` indexes `candidates`.
    """

    sites: np.ndarray
    candidates: np.ndarray
    prior: np.ndarray
    likelihood: np.ndarray
    probability: np.ndarray
    current: np.ndarray

    def places(self, index: np.ndarray) -> np.ndarray:
        """Where one candidate for each site lies in the flattened arrays."""
        return index * index.size + np.arange(index.size).reshape(index.shape)


def tables(joint: Joint, name: str, values: Arrays, rng: np.random.Generator) -> list[Table]:
    """Exact conditionals: of all elements at once if they separate, else of a few, one at a time."""
    every = np.arange(values[name][0].size)
    blocks = [every] if name in joint.separable else list(rng.permutation(every)[:MAX_SITES, None])
    terms = joint.conditional(name, values)
    return [_table(joint, name, values[name], terms, sites, rng) for sites in blocks]


def _table(
    joint: Joint, name: str, value: np.ndarray, terms: Callable, sites: np.ndarray, rng: np.random.Generator
) -> Table:
    space, now = joint.spaces[name], flat(value)[:, sites]
    assert isinstance(space, spaces.Integers)
    width = space.width
    if width <= MAX_CANDIDATES:
        current, stride = np.clip(now - space.low, 0, width - 1), np.ones_like(now)
    else:  # a window at a random offset is as exact as the whole range
        current = rng.integers(MAX_CANDIDATES, size=now.shape)
        stride = np.ceil((width / MAX_CANDIDATES) ** rng.uniform(-1, 1, now.shape)).astype(int)
    steps = np.arange(min(width, MAX_CANDIDATES))[:, None, None]
    candidates = now + stride * (steps - current)
    parts = np.zeros((2, *candidates.shape))
    for j, candidate in enumerate(candidates):
        trial = flat(value).copy()
        trial[:, sites] = np.clip(candidate, space.low, space.high)
        for owner, term in zip(joint.terms_of[name], terms(trial.reshape(value.shape)), strict=True):
            parts[int(owner != name), j] += term.reshape(*now.shape, -1).sum(axis=-1)
    parts[:, (candidates < space.low) | (candidates > space.high)] = -np.inf
    probability = softmax(parts.sum(axis=0), axis=0)
    # A site that cannot be scored is given no choice, and so adds nothing to any reading.
    unscored = np.isnan(probability).any(axis=0) | (now < space.low) | (now > space.high)
    probability = np.where(unscored, steps == current, probability)
    return Table(sites, candidates, parts[0], parts[1], probability, current)


def traits(joint: Joint, name: str) -> list[str]:
    """The variables that seem to have one entry for each value of a discrete one, as a mixture's do."""
    space = joint.spaces[name]
    assert isinstance(space, spaces.Integers)
    if space.width > MAX_CANDIDATES:
        return []
    beside = [v for v in joint.neighbours(name) if not joint.is_discrete(v) and joint.spaces[v].alike]
    return [v for v in beside if joint.spaces[v].shape[:1] == (space.width,)]


def discrete_readings(
    joint: Joint, name: str, values: Arrays, found: list[Table], rng: np.random.Generator
) -> Readings:
    """For several h, the sum of h(value) - E h over the sites, against the same for exact draws."""
    readings: Readings = {}
    for table in found:
        scores = {
            Aspect("sharpness"): _relative(np.log(table.probability)),
            Aspect("prior"): _relative(table.prior),
            Aspect("likelihood"): _relative(table.likelihood),
            Aspect("index"): table.candidates.astype(float),
        }
        for other in traits(joint, name):
            size = flat(values[other]).reshape(count_of(values), len(table.candidates), -1)
            size = np.log(abs(size).sum(axis=-1)) if joint.spaces[other].logarithmic else size.sum(axis=-1)
            scores[Aspect("favours", other)] = size.argsort(axis=1).argsort(axis=1).T[..., None]
        exact = [categorical(table.probability, rng) for _ in range(REFERENCE_DRAWS)]
        places = np.array([table.places(index) for index in [table.current, *exact]])
        for aspect, h in scores.items():
            h = h - (table.probability * h).sum(axis=0)
            sd = np.sqrt(np.einsum("kms,kms,kms->m", table.probability, h, h) + 0.05)
            sums = np.clip(h.take(places).sum(axis=-1) / (3 * sd), -0.5, 0.5)
            readings[aspect] = readings.get(aspect, 0) + (sums[0] - sums[1:].mean(axis=0)) / len(found)
    return readings


def _relative(log_p: np.ndarray) -> np.ndarray:
    return np.fmax(log_p - log_p.max(axis=0), -6)


def readings(joint: Joint, name: str, values: Arrays, rng: np.random.Generator) -> Readings:
    space = joint.spaces[name]
    if joint.is_discrete(name):
        return discrete_readings(joint, name, values, tables(joint, name, values, rng), rng)
    return continuous_readings(space, residuals(joint, name, values, rng)) if space.places else {}
