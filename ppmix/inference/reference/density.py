"""A spec's log-density and gradient, compiled once for each shape of model and used by every PyMC method.

The argument is one flat vector: K log-weights (up to a shared constant), then the spec's other variables
as PyMC transforms them. Gaussian data are standardised first, and the prior with them.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_replace, rewrite_graph
from scipy.special import softmax

from ppmix import progress
from ppmix.data import Data
from ppmix.inference.reference.bridge import interpreted
from ppmix.inference.reference.specs import build
from ppmix.inference.result import require_room
from ppmix.spec import Arrays, Mixture, NormalWishart

MAX_CELLS = 20_000_000  # rows x columns x components: a gradient holds several arrays of this size
FLOOR = -200.0  # no row can tell a weight or a rate below exp(FLOOR) from exp(FLOOR)
TINY = 1e-300

_compiled: dict[tuple[Any, ...], Callable] = {}


class Density:
    """`density(u)` is log p(x, u) for the standardised rows, and its gradient.

    Adding `log_units` gives it in the data's own units. In the latent form it is given `labels`.
    """

    def __init__(self, model: Mixture, data: Data, centre: Arrays, latent: bool = False) -> None:
        if (cells := data.n * data.d * model.k) > MAX_CELLS:
            raise ValueError(
                f"PyMC's methods take at most {MAX_CELLS:,} rows x columns x components, "
                f"got {cells:,}; use gibbs or vb"
            )
        self.k, self.d, self.log_units = model.k, data.d, 0.0
        self.gaussian, self.size = model.family == "gaussian", free_numbers(model, data.d)
        if self.gaussian:
            model, data = self._standardised(model, data, centre)
        else:
            exposure = np.ones(data.n) if data.exposure is None else data.exposure
            data = replace(data, exposure=exposure, vector=False)
        self.model, self.data = model, data if latent else _grouped(data)
        self._given = [np.zeros(data.n, np.int64)] if latent else []

        began = time.perf_counter()
        with interpreted():
            built = build(model, self.data, latent)
        self._wishart = built.rvs_to_transforms[built["precisions"]] if self.gaussian else None
        self._given += [var.get_value() for var in built.data_vars]
        key = (model.family, getattr(model, "covariance", None), model.weights, self.k, self.d, latent)
        if key not in _compiled:
            form = "latent" if latent else "marginal"
            progress.note(f"Compiling PyMC's {form} {model.family} model, which is slow the first time")
            function = _compile(built, model, self.size)
            function(np.zeros(self.size), *self._given)
            _compiled[key] = function
        self._function = _compiled[key]
        self.compile_seconds = time.perf_counter() - began

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._function(u, *self._given)[:2]
        return float(value), gradient

    def set_labels(self, labels: np.ndarray) -> None:
        self._given[0] = labels

    def label_scores(self, u: np.ndarray) -> np.ndarray:
        """log p(labels[n] = k, x[n] | u) in the latent form, as (N, K)."""
        alike = (np.full(self.data.n, k, np.int64) for k in range(self.k))
        return np.stack([self._function(u, labels, *self._given[1:])[2] for labels in alike], axis=1)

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


def require_room_for(draws: int, model: Mixture, data: Data) -> None:
    require_room(draws, model.k * (1 + data.d + data.d**2 * (model.family == "gaussian")))


def local_scale(logp: Callable, point: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Each coordinate's sd with the others held, |d^2 logp / du^2|^(-1/2), but no more than `most`."""
    curvature, gradient = np.empty(len(point)), logp(point)[1]
    for index in range(len(point)):
        moved = point.copy()
        moved[index] += 1e-6 * max(1, 1e-6 * abs(point[index]))
        curvature[index] = (logp(moved)[1][index] - gradient[index]) / (moved[index] - point[index])
    return np.fmin(np.maximum(abs(curvature), 1e-30) ** -0.5, most)


def _grouped(data: Data) -> Data:
    """Equal rows as one row with a weight. All data then share one graph, and counts cost little."""
    rows = data.x if data.exposure is None else np.column_stack([data.x, data.exposure])
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    weight = np.bincount(group.ravel(), data.weight).astype(np.float64)
    return replace(data.take(first[weight > 0]), weight=weight[weight > 0])


def _compile(built: pm.Model, model: Mixture, size: int) -> Callable:
    """(u, [labels], *data) -> (log-density, gradient, [each row's term])."""
    u = pt.tensor("u", shape=(size,))
    values, below_floor = _values(built, model, u)
    outputs: Any = [built.logp()]
    if labels := built.discrete_value_vars:
        outputs.append(pt.add(*built.logp([built["labels"], built["x"]], sum=False)))
    # Before the gradient is taken, so that it passes through neither cholesky(L L') nor log(exp(.)).
    outputs = rewrite_graph(outputs, include=["canonicalize", "stabilize", "local_remove_check_parameter"])
    logp, *rows = graph_replace(outputs, values, strict=False)
    logp += below_floor
    given = {var: var.type() for var in built.data_vars}
    outputs = [logp, pt.grad(logp, u), *rows]
    outputs = graph_replace(outputs, given, strict=False)
    function = pytensor.function([u, *labels, *given.values()], outputs, "NUMBA", on_unused_input="ignore")
    kernel = function.vm.jit_fn
    kernel.targetoptions["nogil"] = True  # so that chains can run on threads
    return kernel


def _values(built: pm.Model, model: Mixture, u: Any) -> tuple[dict[Any, Any], Any]:
    """PyMC's value variables in terms of u, and the prior's change below the floor.

    Under alpha = 1e-4 an empty component's weight is near exp(-10,000), which PyMC would round to zero.
    So the spec sees logs held at FLOOR, and the prior's tail, a power law, is carried on from there.
    """

    def value(name: str) -> Any:
        return built.rvs_to_values[built[name]]

    def tail(log_weights: Any) -> Any:
        """log p(log weights), up to a constant."""
        if model.weights == "dirichlet":
            return built["prior_alpha"] * log_weights.sum()
        left = pt.logsumexp(pt.where(np.tri(k, dtype=bool).T, log_weights, -np.inf), axis=1)
        return (log_weights - left).sum() + built["prior_alpha"] * log_weights[-1]

    k, d = model.k, built["x_data"].type.shape[1]
    log_weights = u[:k] - pt.logsumexp(u[:k])
    held = pt.maximum(log_weights, FLOOR)
    values, below = {value("weights"): (held - held.mean())[:-1]}, tail(log_weights) - tail(held)
    last = u[-k * d :].reshape((k, d))
    if model.family == "gaussian":
        return values | {value("precisions"): u[k : -k * d], value("means"): last}, below
    held = pt.maximum(last, FLOOR)
    return values | {value("rates"): held}, below + (built["prior_shape"] * (last - held)).sum()
