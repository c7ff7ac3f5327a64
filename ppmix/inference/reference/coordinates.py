"""The coordinates in which a method moves. They change its efficiency, never its target.

They begin as the density's own, z = u. `centre_on` makes them NUTS's:

- The weights get a total, sum(exp(u[:K])) ~ Gamma(N + 1, N + 1), independent of everything else. Given the
  labels, the log-weights are then close to independent, with no component singled out.
- The log of a weight or a rate is u = v - exp(knee - v). Where no row supports it, its density has the tail
  exp(alpha u), of length 1 / alpha; in v that is a bump of width one. Above the knee, u is v.
  A stick is broken from what the earlier ones leave, so there these drops add up.
- v = start + scale * z, with the curvature's scale at the start, so that a chain begins at z = 0.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import wrightomega

from ppmix.inference.reference.density import Density
from ppmix.inference.reference.native import HEADER, ROWS

KNEE = -3.0  # the log of the expected count below which the data cease to matter

_Logp = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)


class Coordinates:
    """`coordinates(z)` is the log-density of z and its gradient. One serves one thread."""

    def __init__(self, density: Density) -> None:
        self.density, size, n = density, density.size, density.data.n
        self._sticks = 0 if density.model.weights == "dirichlet" else density.k
        identity = [np.zeros(size), np.ones(size), np.full(size, -np.inf), [0.0]]
        parts: list[Any] = [np.zeros(len(HEADER)), *identity, density.prior, density.rows.ravel()]
        self.given = np.concatenate([*parts, np.zeros(n * density.latent)])
        self.given[ROWS] = n
        views = np.split(self.given, np.cumsum([len(part) for part in parts]))
        _, self.start, self.scale, self.knee, self.count, _, _, self.labels = views
        self._z, self._out, self._value = np.empty(size), np.empty(size + len(self.labels)), np.empty(1)
        self._function = _Logp(density.native.logp.address)
        self._arguments = size, *(a.ctypes.data for a in (self._z, self._out, self._value, self.given))

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        self._z[:] = z
        self._function(*self._arguments)
        return self._value[0], self._out[: len(z)].copy()

    def label_scores(self, z: np.ndarray) -> np.ndarray:
        """log p(labels[n] = k, x[n] | z) in the latent form, as (N, K). It overwrites `labels`."""
        scores = np.empty((len(self.labels), self.density.k))
        for label in range(self.density.k):
            self.labels[:] = label
            self(z)
            scores[:, label] = self._out[len(z) :]
        return scores

    def centre_on(self, u: np.ndarray) -> "Coordinates":
        density: Any = self.density
        self.count[0] = density.data.total + 1
        self.knee[: density.k] = KNEE - np.log(self.count)
        if not density.gaussian:
            exposure = density.data.total * np.average(density.data.exposure, weights=density.data.weight)
            rate = density.model.prior.expanded(density.d)[1]
            self.knee[density.k :] = np.tile(KNEE - np.log(exposure + rate), density.k)
        drop = 0.0
        for index, (value, knee) in enumerate(zip(u, self.knee, strict=True)):
            value += drop * (index < self._sticks)
            self.start[index] = value + wrightomega(knee - value)
            drop += self.start[index] - value
        self.scale[:] = local_scale(self, self.start, np.where(self.knee > -np.inf, 1, np.inf))
        return self

    def flat(self, z: np.ndarray) -> np.ndarray:
        """Any number of z, on leading axes, as u."""
        v = self.start + self.scale * z
        bend = np.exp(self.knee - v)
        bend[..., : self._sticks] = bend[..., : self._sticks].cumsum(axis=-1)
        return v - bend


def local_scale(logp: Callable, start: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Each coordinate's sd at z = 0 with the others held, |d^2 logp / dz^2|^(-1/2), but at most `most`.

    `logp` adds z to `start`, so a step must be large enough to outlive that sum's rounding.
    """
    steps, z = np.maximum(1e-6, 1e-12 * abs(start)), np.zeros(len(start))
    curvature, gradient = np.empty(len(z)), logp(z)[1]
    for index, step in enumerate(steps):
        z[index] = step
        curvature[index] = (logp(z)[1][index] - gradient[index]) / step
        z[index] = 0
    return np.fmin(np.maximum(abs(curvature), 1e-30) ** -0.5, most)
