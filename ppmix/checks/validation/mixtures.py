"""What a mixture adds to its PyMC model: a choice of N, compact shapes, and collapsed steps."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import softmax

from ppmix.checks.validation import spaces
from ppmix.checks.validation.conjugate import Gaussians, Rates
from ppmix.checks.validation.joint import Joint, numbers, squeezes_to
from ppmix.checks.validation.stacks import categorical, inverse
from ppmix.inference.reference import to_pymc
from ppmix.spec import Arrays, GaussianMixture, Mixture, PoissonMixture, whole_number

MAX_ROWS = 5000


def joints(model: Any, sizes: tuple[int, ...], rows: int | None, exposure: Any) -> list[Joint]:
    """One joint distribution for each number of rows to be tried; `sizes` unless the caller fixed it."""
    if isinstance(model, pm.Model):
        if rows is not None or exposure is not None:
            raise ValueError("rows and exposure are for a mixture; a pm.Model already has its own")
        return [Joint(model)]
    if not isinstance(model, GaussianMixture | PoissonMixture):
        raise TypeError(f"model must be a ppmix mixture or a pm.Model, got {type(model).__name__}")
    if model.prior is None:
        example = "Gamma(shape=3, rate=0.5)" if model.family == "poisson" else "NormalWishart(0, 1, 4, 1)"
        raise ValueError(
            "the model has no prior, and the default one depends on the data, which are simulated here; "
            f"give the prior that your sampler assumes, such as prior=ppmix.{example}"
        )
    if exposure is not None:
        if np.ndim(exposure) != 1 or rows not in (None, len(exposure)):
            raise ValueError(
                f"exposure must be a vector with one number a row, got shape {np.shape(exposure)}"
            )
        rows, exposure = len(exposure), tuple(np.asarray(exposure).tolist())
    if rows is not None:
        sizes = (whole_number("rows", rows, 1, MAX_ROWS),)
    return [_joint(model, size, exposure) for size in sizes]


@lru_cache(maxsize=32)
def _joint(spec: Mixture, rows: int, exposure: tuple[float, ...] | None) -> "MixtureJoint":
    return MixtureJoint(spec, rows, None if exposure is None else np.array(exposure))


class MixtureJoint(Joint):
    rows: int

    def __init__(self, spec: Mixture, rows: int, exposure: np.ndarray | None) -> None:
        assert spec.prior is not None
        self.spec, self.rows = spec, rows
        self.sticks = spec.weights == "dirichlet_process"
        vector = spec.family == "poisson" and spec.prior.columns is None
        blank = np.zeros(rows if vector else (rows, spec.prior.columns or 1))
        model = to_pymc(spec, blank, form="latent", exposure=exposure)
        self.exposure = np.ones(rows) if exposure is None else exposure.astype(float)
        super().__init__(model)

    def space(self, model: pm.Model, name: str, shape: tuple[int, ...]) -> spaces.Real:
        if name == "labels":
            return spaces.Integers(shape, self.spec.k)
        if name == "precisions" and isinstance(self.spec, GaussianMixture):
            return spaces.Definite(shape, self.spec.covariance)
        return super().space(model, name, shape)

    def tame(self, data: np.ndarray) -> np.ndarray:
        """A row more than 10,000 prior scales out would cost a right sampler half the digits of a scatter."""
        if not isinstance(self.spec, GaussianMixture) or self.spec.prior is None:
            return super().tame(data)
        mean, scale = self.spec.prior.expanded(data.shape[-1])
        reach = np.sqrt(np.diag(np.linalg.inv(scale)) * (1 + 1 / self.spec.prior.beta))
        return abs(data - mean) < 1e4 * reach

    def read(self, returned: Mapping[str, Any], state: Arrays) -> Arrays:
        values = super().read(returned, state)
        if "precisions" in self.free and "covariances" in returned:
            stale = "precisions" not in values or np.array_equal(values["precisions"], state["precisions"])
            if stale:
                values["precisions"] = inverse(self.shaped("precisions", returned["covariances"]))
        if self.sticks and list(values) == ["labels"] and (values["labels"] % 1 == 0).all():
            labels = values["labels"]
            if labels.min() < 0 or labels.max() >= self.spec.k:  # a Chinese restaurant numbers as it likes
                values["labels"] = np.minimum(np.unique(labels, return_inverse=True)[1], self.spec.k - 1)
        return values

    def shaped(self, name: str, given: Any) -> np.ndarray:
        if name == "precisions" and isinstance(self.spec, GaussianMixture):
            value, (k, d, _) = numbers(name, given), self.spaces[name].shape
            compact = {"tied": (1, d, d), "diag": (k, d, 1), "spherical": (k, 1, 1)}.get(self.spec.covariance)
            if compact and squeezes_to(value, compact):
                pattern = np.ones((k, 1, 1)) if self.spec.covariance == "tied" else np.eye(d)
                given = value.reshape(compact) * pattern
        return super().shaped(name, given)

    def posterior(self, x: np.ndarray, member: np.ndarray) -> Rates | Gaussians:
        if isinstance(self.spec, GaussianMixture):
            return Gaussians(self.spec, x, member)
        return Rates(self.spec, x, member, self.exposure)

    def scores(self, values: Arrays) -> np.ndarray:
        """log p(label = k, row), as (K, count, N)."""
        labels = np.zeros(values["x"].shape[:2], np.int64)
        terms = self.conditional("labels", values | {"labels": labels})
        return np.array([sum(terms(labels + k)) for k in range(self.spec.k)])

    def complete(self, values: Arrays, missing: set[str], rng: np.random.Generator) -> set[str]:
        if "labels" in missing:
            if len(missing) > 1:
                return missing
            values["labels"] = categorical(softmax(self.scores(values), axis=0), rng)
            return set()
        posterior = self.posterior(values["x"], np.eye(self.spec.k)[values["labels"]])
        known = {name: value for name, value in values.items() if name not in missing}
        for name in ("rates", "precisions", "means"):
            if name in missing:
                values[name] = known[name] = self.spaces[name].repair(posterior.draw(name, known, rng))
        if self.sticks:  # without their weights, the labels' numbers mean nothing
            return missing & {"weights"}
        if "weights" in missing:
            gammas = rng.standard_gamma(self.spec.alpha + np.eye(self.spec.k)[values["labels"]].sum(axis=1))
            values["weights"] = self.spaces["weights"].repair(gammas)
        return set()
