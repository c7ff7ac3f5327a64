"""A spec's log-density and gradient, as one PyTensor graph of flat inputs.

The spec is seen through u: K log-weights (up to a shared constant), then its other variables as PyMC
transforms them. A method moves in z, and coordinates.py says why:

    v = start + scale * z,    u = v - exp(knee - v),    sum(exp(u[:K])) ~ Gamma(count, count)

Under stick-breaking, each log-weight also takes the exp(knee - v) of those before it.
With knee = -inf and count = 0, u is v and the density is the spec's own.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace, rewrite_graph

from ppmix.spec import Mixture

FLOOR = -200.0  # no row can tell a weight or a rate below exp(FLOOR) from exp(FLOOR)


def inputs_of(built: pm.Model) -> tuple[np.ndarray, np.ndarray]:
    """The model's data: its prior as a vector, and its rows as the columns of a matrix."""
    prior, rows = _split(built)
    return np.concatenate([v.get_value().ravel() for v in prior]), np.vstack([v.get_value().T for v in rows])


def density_graph(built: pm.Model, model: Mixture, size: int) -> tuple[list[Any], list[Any]]:
    """(z, settings, rows) -> (log-density, gradient). Neither data nor prior values are in the graph.

    `settings` is start, scale, knee, count and the prior. In the latent form `rows` ends with the labels,
    and the gradient is followed by log p(labels[n], x[n] | u) for each row.
    """
    prior, columns = inputs_of(built)
    labels = built.discrete_value_vars
    z, settings = pt.tensor("z", shape=(size,)), pt.tensor("settings", shape=(3 * size + 1 + len(prior),))
    rows = pt.tensor("rows", shape=(len(columns) + len(labels), None))
    start, scale, knee = (settings[part * size : (part + 1) * size] for part in range(3))
    v = start + scale * z
    k, bend = model.k, pt.exp(knee - v)
    log_weights = v[:k] - (bend[:k] if model.weights == "dirichlet" else bend[:k].cumsum())
    log_total = pt.logsumexp(log_weights)
    moved = pt.softplus(knee - v).sum() + settings[3 * size] * (log_total - pt.expm1(log_total))

    values, below_floor = _values(built, model, log_weights - log_total, v[k:] - bend[k:])
    terms: Any = [built.logp()]
    if labels:
        terms.append(pt.add(*built.logp([built["labels"], built["x"]], sum=False)))
        values[labels[0]] = rows[-1].astype("int64")
    # Before the gradient is taken, so that it does not pass through cholesky(L L').
    terms = rewrite_graph(terms, include=["canonicalize", "stabilize", "local_remove_check_parameter"])
    terms = graph_replace(terms, values, strict=False)
    terms[0] += below_floor + moved
    logp, *by_row = graph_replace(terms, _unpacked(built, settings[3 * size + 1 :], rows), strict=False)
    return [z, settings, rows], [logp, pt.concatenate([pt.grad(logp, z), *by_row])]


def _split(built: pm.Model) -> tuple[list[Any], list[Any]]:
    prior = [var for var in built.data_vars if var.name.startswith("prior_")]
    return prior, [built[name] for name in ("x_data", "sample_weight", "exposure") if name in built]


def _unpacked(built: pm.Model, prior: Any, rows: Any) -> dict[Any, Any]:
    """The reverse of `inputs_of`."""
    parts, at = {}, 0
    for var in _split(built)[0]:
        shape = var.type.shape
        parts[var] = prior[at : at + int(np.prod(shape))].reshape(shape) if shape else prior[at]
        at += int(np.prod(shape))
    x, *others = _split(built)[1]
    d = x.type.shape[1]
    return parts | {x: rows[:d].T} | {var: rows[d + index] for index, var in enumerate(others)}


def _values(built: pm.Model, model: Mixture, log_weights: Any, rest: Any) -> tuple[dict[Any, Any], Any]:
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
    held = pt.maximum(log_weights, FLOOR)
    values, below = {value("weights"): (held - held.mean())[:-1]}, tail(log_weights) - tail(held)
    last = rest[-k * d :].reshape((k, d))
    if model.family == "gaussian":
        return values | {value("precisions"): rest[: -k * d], value("means"): last}, below
    held = pt.maximum(last, FLOOR)
    return values | {value("rates"): held}, below + (built["prior_shape"] * (last - held)).sum()
