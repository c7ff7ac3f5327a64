"""The sets that variables live in, and the lines along which each can be moved without leaving its set.

A line is a one-parameter group: moving by s and then by t is moving by s + t. Every array has the
replicates on its first axis. A value is *safe* where floating point still describes it well: a vague prior
gives weights of 1e-400 and singular precisions, and no sampler is judged on those.
"""

import numpy as np
from scipy.special import expit, logit

from ppmix.checks.validation.stacks import centre_and_spread, cholesky, correlation, diagonal, flat

FLOOR = 1e-100  # what a zero is repaired to
SMALL = 1e-10  # the least that is safe
ROUNDING = 1e-14


def _along(t: np.ndarray, value: np.ndarray) -> np.ndarray:
    return t.reshape(-1, *[1] * (value.ndim - 1))


class Real:
    """Any real array. Line j adds t to element j."""

    logarithmic = False
    noun = "draws"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.places = list(np.ndindex(shape))
        # The lines along which "larger" means the same thing, so that their residuals can be added.
        self.alike = len(self.places)

    def learn(self, draws: np.ndarray) -> None:
        """Take typical sizes from draws of the prior."""
        self.centre, self.spread = centre_and_spread(self.coordinates(draws))
        self.varies = np.ptp(flat(draws), axis=0) > ROUNDING * np.abs(flat(draws)).max(axis=0)

    def coordinates(self, value: np.ndarray) -> np.ndarray:
        """The position on each line, as (count, lines)."""
        return flat(value)

    def standardised(self, value: np.ndarray) -> np.ndarray:
        return (self.coordinates(value) - self.centre) / self.spread

    def unit(self, line: int) -> float:
        """A long way along the line."""
        return 1.0 if self.logarithmic else float(self.spread[line])

    def direction(self, line: int) -> np.ndarray:
        mask = np.zeros(self.shape)
        mask[self.places[line]] = 1
        return mask

    def move(self, value: np.ndarray, line: int, t: np.ndarray) -> np.ndarray:
        return value + _along(t, value) * self.direction(line)

    def log_jacobian(self, value: np.ndarray, line: int) -> np.ndarray | float:
        """What turns the density of the value into the density of t, up to a constant."""
        return 0.0

    def safe(self, value: np.ndarray) -> np.ndarray:
        """For each element."""
        return np.isfinite(value)

    def repair(self, value: np.ndarray) -> np.ndarray:
        """Undo rounding on to the edge of the set."""
        return value

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        """Ways to lie outside the set, each with a mask that is true where the value does."""
        return {}


class ZeroSum(Real):
    """Sums to zero over its last `axes` axes."""

    def __init__(self, shape: tuple[int, ...], axes: int) -> None:
        super().__init__(shape)
        self.axes, self.alike = axes, 0

    def direction(self, line: int) -> np.ndarray:
        mask = super().direction(line)
        for axis in range(-self.axes, 0):
            mask = mask - mask.mean(axis, keepdims=True)
        return mask


class Opaque(Real):
    """A set with constraints that have no lines here. Only before-and-after statistics apply."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.places, self.alike = [], 0


class Positive(Real):
    """Line j multiplies element j by exp(t)."""

    logarithmic = True
    low = SMALL

    def learn(self, draws: np.ndarray) -> None:
        self.low = SMALL * min(1.0, float(draws.max()))
        super().learn(draws)

    def coordinates(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(flat(value), self.low))

    def move(self, value: np.ndarray, line: int, t: np.ndarray) -> np.ndarray:
        return value * np.exp(_along(t, value) * self.direction(line))

    def log_jacobian(self, value: np.ndarray, line: int) -> np.ndarray:
        return np.log(value[:, *self.places[line]])

    def safe(self, value: np.ndarray) -> np.ndarray:
        return value > self.low

    def repair(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value, FLOOR)

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"a negative value": value < 0}


class Probability(Positive):
    """Line j multiplies the odds of element j by exp(t)."""

    noun = "odds"

    def coordinates(self, value: np.ndarray) -> np.ndarray:
        return logit(np.clip(flat(value), SMALL, 1 - SMALL))

    def move(self, value: np.ndarray, line: int, t: np.ndarray) -> np.ndarray:
        return expit(logit(value) + _along(t, value) * self.direction(line))

    def log_jacobian(self, value: np.ndarray, line: int) -> np.ndarray:
        p = value[:, *self.places[line]]
        return np.log(p * (1 - p))

    def safe(self, value: np.ndarray) -> np.ndarray:
        return (value > SMALL) & (value < 1 - SMALL)

    def repair(self, value: np.ndarray) -> np.ndarray:
        return np.clip(value, FLOOR, 1 - 1e-15)

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"a value outside [0, 1]": (value < 0) | (value > 1 + 1e-9)}


class Simplex(Probability):
    """Sums to one over its last axis. Line j multiplies element j by exp(t), and normalises again."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.alike = 0

    def move(self, value: np.ndarray, line: int, t: np.ndarray) -> np.ndarray:
        scaled = Positive.move(self, value, line, t)
        return scaled / scaled.sum(axis=-1, keepdims=True)

    def log_jacobian(self, value: np.ndarray, line: int) -> np.ndarray:
        return np.log(value[:, *self.places[line][:-1]]).sum(axis=-1)

    def repair(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value / value.sum(axis=-1, keepdims=True), FLOOR)

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return super().faults(value) | {"values that do not sum to 1": abs(value.sum(axis=-1) - 1) > 1e-5}


class Definite(Positive):
    """Positive definite matrices P on the last two axes, moved to A P A'.

    A line on the diagonal multiplies P[i, i] by exp(t). A line below it adds t times row j to row i.
    The structures are a mixture's: "tied" moves every matrix alike, "spherical" the whole diagonal.
    """

    def __init__(self, shape: tuple[int, ...], structure: str = "full") -> None:
        super().__init__(shape)
        self.structure, self.dense = structure, structure in ("full", "tied")
        places = [p for p in self.places if structure != "tied" or not any(p[:-2])]
        scales = [p for p in places if p[-1] == p[-2] and (structure != "spherical" or p[-1] == 0)]
        self.places = scales + [p for p in places if p[-2] > p[-1] and self.dense]
        self.alike = len(scales)

    def learn(self, draws: np.ndarray) -> None:
        super().learn(draws)
        self.typical = np.sqrt(np.median(diagonal(draws), axis=0))

    def coordinates(self, value: np.ndarray) -> np.ndarray:
        logs, correlations = np.log(np.maximum(value, self.low)), correlation(value)
        return np.stack([(logs if p[-1] == p[-2] else correlations)[:, *p] for p in self.places], axis=1)

    def move(self, value: np.ndarray, line: int, t: np.ndarray) -> np.ndarray:
        *which, i, j = self.places[line]
        moved = value.copy()
        part = moved if self.structure == "tied" else moved[:, *which]
        if self.structure == "spherical":
            part *= np.exp(_along(t, part))
            return moved
        t = _along(t, part[..., 0])
        for side in (part, part.mT):
            if i == j:
                side[..., i, :] *= np.exp(t / 2)
            else:
                side[..., i, :] += t * self.typical[*which, i] / self.typical[*which, j] * side[..., j, :]
        return moved

    def log_jacobian(self, value: np.ndarray, line: int) -> np.ndarray:
        power = (self.shape[-1] + 1) / 2 if self.dense else 1.0
        return power * super().log_jacobian(value, line) if line < self.alike else np.zeros(len(value))

    def _volume(self, value: np.ndarray) -> np.ndarray:
        """The determinant of the correlations: near zero, or NaN, for a matrix that is singular."""
        return diagonal(cholesky(correlation(value))).prod(axis=-1) ** 2

    def safe(self, value: np.ndarray) -> np.ndarray:
        regular = self._volume(value) > 1e-8 ** max(1, self.shape[-1] / 4)
        sound = regular & (diagonal(value) > self.low).all(axis=-1)
        return np.broadcast_to(sound[..., None, None], value.shape)

    def repair(self, value: np.ndarray) -> np.ndarray:
        eye = np.eye(self.shape[-1])
        value = (value + value.mT) / 2 + FLOOR * eye
        singular = ~(self._volume(value) > SMALL) & np.isfinite(value).all(axis=(-2, -1))
        lift = np.maximum(SMALL - np.linalg.eigvalsh(correlation(value[singular]))[:, 0], 0)
        value[singular] *= 1 + lift[:, None, None] * eye
        return value

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        eye = np.eye(self.shape[-1])
        scaled = correlation(value + FLOOR * eye)
        faults = {
            "a matrix that is not symmetric": abs(scaled - scaled.mT) > 1e-4,
            "a matrix that is not positive definite": np.isnan(cholesky(scaled + 1e-4 * eye)),
        }
        if not self.dense:
            faults["a matrix that is not diagonal"] = abs(scaled - eye) > 1e-6
        if self.structure == "spherical":
            faults["unequal values on a diagonal"] = ~np.isclose(diagonal(value), value[..., :1, 0], atol=0)
        if self.structure == "tied":
            faults["matrices that differ, though tied"] = ~np.isclose(value, value[:, :1], atol=0)
        return faults


class Integers(Real):
    """Whole numbers, which are enumerated and have no lines. `size` is given for labels from 0."""

    def __init__(self, shape: tuple[int, ...], size: int | None = None) -> None:
        super().__init__(shape)
        self.size = size

    def learn(self, draws: np.ndarray) -> None:
        super().learn(draws)
        self.low, self.high = (0, self.size - 1) if self.size else (int(draws.min()), int(draws.max()))
        self.width = self.high - self.low + 1

    def repair(self, value: np.ndarray) -> np.ndarray:
        return value.astype(np.int64) if np.isfinite(value).all() else value

    def faults(self, value: np.ndarray) -> dict[str, np.ndarray]:
        faults = {"a value that is not a whole number": value != np.round(value)}
        if self.size:
            faults[f"a label outside 0 to {self.size - 1}"] = (value < 0) | (value >= self.size)
        return faults
