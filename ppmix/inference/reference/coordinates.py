"""The coordinates in which NUTS moves. They change its efficiency, never its target.

- The log-weights get a total, sum(exp(u[:K])) ~ Gamma(N + 1, 1), independent of everything else. Given the
  labels, they are then close to independent, with no component singled out.
- The log of a weight or a rate is u = v - exp(knee - v). Where no row supports it, its density has the tail
  exp(alpha u), of length 1 / alpha; in v that is a bump of width one. Above the knee, u is v.
- v = start + scale * z, with the curvature's scale at the start, so that a chain begins at z = 0.
"""

import numpy as np
from numba import njit
from scipy.special import wrightomega

from ppmix.inference.reference.density import Density, local_scale

KNEE = -3.0  # the log of the expected count below which the data cease to matter


class Coordinates:
    """`coordinates(z)` is the log-density of z, up to a constant, and its gradient."""

    def __init__(self, density: Density, u: np.ndarray) -> None:
        self.density, self.k, self.count = density, density.k, density.data.total + 1
        self.knee = np.full(density.size, -np.inf)
        self.knee[: self.k] = KNEE
        if not density.gaussian:
            exposure = density.data.total * np.average(density.data.exposure, weights=density.data.weight)
            rate = density.model.prior.expanded(density.d)[1]  # type: ignore[union-attr]
            self.knee[self.k :] = np.tile(KNEE - np.log(exposure + rate), self.k)
        u = np.concatenate([u[: self.k] + np.log(self.count), u[self.k :]])
        self.start, self.scale = u + wrightomega(self.knee - u), np.ones(density.size)
        self.scale = local_scale(self, np.zeros(density.size), np.where(self.knee > -np.inf, 1, np.inf))

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        u, bend = _stretch(z, self.start, self.scale, self.knee)
        value, gradient = self.density(u)
        return value + _pull_back(gradient, u, bend, self.scale, self.k, self.count), gradient

    def flat(self, z: np.ndarray) -> np.ndarray:
        """The density's own argument, u."""
        return _stretch(z, self.start, self.scale, self.knee)[0]


@njit(cache=True)
def _stretch(
    z: np.ndarray, start: np.ndarray, scale: np.ndarray, knee: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    u, bend = np.empty(len(z)), np.empty(len(z))
    for i in range(len(z)):
        v = start[i] + scale[i] * z[i]
        bend[i] = np.exp(knee[i] - v)
        u[i] = v - bend[i]
    return u, bend


@njit(cache=True)
def _pull_back(
    gradient: np.ndarray, u: np.ndarray, bend: np.ndarray, scale: np.ndarray, k: int, count: float
) -> float:
    """Turn the gradient in u into the one in z, and return log p(log total) + log |du/dv|."""
    total = 1e-300
    for i in range(k):
        total += np.exp(u[i])
    added = count * np.log(total / count) - (total - count)
    for i in range(len(u)):
        if i < k:
            gradient[i] += (count / total - 1) * np.exp(u[i])
        added += np.log1p(bend[i])
        gradient[i] = scale[i] * (gradient[i] * (1 + bend[i]) - bend[i] / (1 + bend[i]))
    return added
