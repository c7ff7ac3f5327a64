"""One model and its data, made ready for PyMC's methods. They all share one compiled function for each shape.

Parameters travel as one flat vector, u (see graph.py). Gaussian data are standardised, and the prior with them.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import softmax

from ppmix import progress
from ppmix.data import Data
from ppmix.inference.reference.bridge import interpreted
from ppmix.inference.reference.graph import density_graph, inputs_of
from ppmix.inference.reference.native import Native
from ppmix.inference.reference.specs import build
from ppmix.spec import Arrays, Mixture, NormalWishart

MAX_CELLS = 20_000_000  # rows x columns x components: a gradient holds several arrays of this size
TINY = 1e-300

_compiled: dict[tuple[Any, ...], Native] = {}


class Density:
    """log p(x, u) for the standardised rows. Adding `log_units` gives it in the data's own units."""

    def __init__(self, model: Mixture, data: Data, centre: Arrays, latent: bool = False) -> None:
        if (cells := data.n * data.d * model.k) > MAX_CELLS:
            raise ValueError(
                f"PyMC's methods take at most {MAX_CELLS:,} rows x columns x components, "
                f"got {cells:,}; use gibbs or vb"
            )
        self.k, self.d, self.latent, self.log_units = model.k, data.d, latent, 0.0
        self.gaussian, self.size = model.family == "gaussian", free_numbers(model, data.d)
        if self.gaussian:
            model, data = self._standardised(model, data, centre)
        else:
            exposure = np.ones(data.n) if data.exposure is None else data.exposure
            data = replace(data, exposure=exposure, vector=False)
        self.model, self.data = model, data if latent else _grouped(data)

        began = time.perf_counter()
        with interpreted():
            built = build(model, self.data, latent)
        self._wishart = built.rvs_to_transforms[built["precisions"]] if self.gaussian else None
        self.prior, self.rows = inputs_of(built)
        key = (model.family, getattr(model, "covariance", None), model.weights, self.k, self.d, latent)
        if key not in _compiled:
            form = "latent" if latent else "marginal"
            with progress.note_if_slow(f"Compiling PyMC's {form} {model.family} model; later runs reuse it."):
                _compiled[key] = Native(*density_graph(built, model, self.size))
        self.native, self.compile_seconds = _compiled[key], time.perf_counter() - began

    def flatten(self, params: Arrays) -> np.ndarray:
        """Parameters in the data's own units, as u."""
        if self._wishart:
            precisions = np.linalg.inv(params["covariances"] / np.outer(self.unit, self.unit))
            with interpreted():
                rest = [self._wishart.forward(precisions).eval(), (params["means"] - self.origin) / self.unit]
        else:
            rest = [np.log(np.maximum(params["rates"], TINY))]
        return np.concatenate([np.log(np.maximum(params["weights"], TINY)), *map(np.ravel, rest)])

    def unflatten(self, u: np.ndarray) -> Arrays:
        """Any number of u, on leading axes, as parameters in the data's own units."""
        log_weights, free, last = np.split(u, [self.k, self.size - self.k * self.d], axis=-1)
        last = last.reshape(*u.shape[:-1], self.k, self.d)
        weights = np.maximum(softmax(log_weights, axis=-1), TINY)
        if not self._wishart:
            return {"weights": weights, "rates": np.maximum(np.exp(last), TINY)}
        with interpreted():
            symbol = pt.tensor(shape=free.shape)
            spread = np.linalg.inv(self._wishart.root(symbol).eval({symbol: free})) * self.unit
        return {
            "weights": weights,
            "means": self.origin + self.unit * last,
            "covariances": spread.mT @ spread,
        }

    def _standardised(self, model: Any, data: Data, centre: Arrays) -> tuple[Mixture, Data]:
        """The same posterior, for columns centred and measured in their sd within a component."""
        variances = centre["weights"] @ np.einsum("kii->ki", centre["covariances"])
        self.origin = np.average(data.x, axis=0, weights=data.weight)
        self.unit = np.sqrt(variances if model.covariance != "spherical" else np.full(self.d, variances[0]))
        self.log_units = -data.total * np.log(self.unit).sum()
        mean, scale = model.prior.expanded(self.d)
        mean, scale = (mean - self.origin) / self.unit, scale * np.outer(self.unit, self.unit)
        prior = NormalWishart(mean, model.prior.beta, model.prior.dof, scale)
        return replace(model, prior=prior), replace(data, x=(data.x - self.origin) / self.unit)


def free_numbers(model: Mixture, d: int) -> int:
    """The length of u."""
    if model.family == "poisson":
        return model.k * (1 + d)
    k, triangle = model.k, d * (d + 1) // 2
    spread = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
    return k * (1 + d) + spread[model.covariance]  # type: ignore[union-attr]


def _grouped(data: Data) -> Data:
    """Equal rows as one row with a weight. All data then share one graph, and counts cost little."""
    rows = data.x if data.exposure is None else np.column_stack([data.x, data.exposure])
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    weight = np.bincount(group.ravel(), data.weight).astype(np.float64)
    return replace(data.take(first[weight > 0]), weight=weight[weight > 0])
