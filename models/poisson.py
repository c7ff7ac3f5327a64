"""A mixture of Poissons.

weights ~ Dirichlet or stick-breaking
rates[k, d] ~ Gamma(shape[d], rate[d])
x[n, d] ~ Poisson(rates[labels[n], d] * exposure[n])
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppmix.spec import PoissonMixture

from .mixing import given, mixing_weights, observe


def poisson_mixture(spec: PoissonMixture, x: np.ndarray, exposure: np.ndarray | None, **rows: Any) -> None:
    """Add the mixture to the current model. `rates` is (K, D) for x (N, D), and (K,) for x (N,)."""
    assert spec.prior is not None
    shape, rate = spec.prior.expanded(x[0].size)
    weights = mixing_weights(spec)
    rates = pm.Gamma(
        "rates", given("prior_shape", shape), given("prior_rate", rate),
        shape=(spec.k, *x.shape[1:]), dims=("component", "feature")[: x.ndim],
    )  # fmt: skip
    span = pt.ones(1) if exposure is None else pm.Data("exposure", exposure, dims="row")
    observe(x, weights, [rates, span], scores, simulate, dtype="int64", **rows)


def scores(x: Any, rates: Any, exposure: Any) -> Any:
    """log p(x[n] | rates[k]), as (K, N)."""
    by_column = pm.logp(pm.Poisson.dist(rates[..., None] * exposure), x.T)
    return by_column if x.ndim == 1 else by_column.sum(axis=1)


def simulate(labels: Any, rates: Any, exposure: Any) -> Any:
    return pm.Poisson.dist((rates[labels].T * exposure).T)
