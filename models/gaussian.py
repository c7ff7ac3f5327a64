"""A mixture of Gaussians.

weights ~ Dirichlet or stick-breaking
precisions[k] ~ Wishart(dof, scale)
means[k] ~ Normal(mean, (beta * precisions[k])^-1)
x[n] ~ Normal(means[labels[n]], precisions[labels[n]]^-1)

The Normal is written out because `pm.MvNormal(tau=...)` scores a batch of precisions wrongly.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppmix.spec import GaussianMixture

from .mixing import given, mixing_weights, observe
from .wishart import Wishart


def gaussian_mixture(spec: GaussianMixture, x: np.ndarray, **rows: Any) -> None:
    """Add the mixture of x (N, D) to the current model."""
    assert spec.prior is not None
    k, d = spec.k, x.shape[1]
    mean, scale = spec.prior.expanded(d)
    weights = mixing_weights(spec)
    precisions = Wishart(k, d, spec.covariance).variable(
        "precisions", given("prior_dof", spec.prior.dof), given("prior_inverse_scale", np.linalg.inv(scale))
    )
    means = pm.CustomDist(
        "means", given("prior_mean", mean), given("prior_beta", spec.prior.beta), precisions,
        logp=lambda value, mean, beta, precisions: log_normal(value - mean, precisions, beta).sum(),
        dist=lambda mean, beta, precisions, size: mean + noise(precisions) / pt.sqrt(beta),
        signature="(d),(),(k,d,d)->(k,d)", dims=("component", "feature"),
    )  # fmt: skip
    observe(x, weights, [means, precisions], scores, simulate, **rows)


def scores(x: Any, means: Any, precisions: Any) -> Any:
    """log p(x[n] | means[k], precisions[k]), as (K, N)."""
    return log_normal(x.T - means[..., None], precisions)


def simulate(labels: Any, means: Any, precisions: Any) -> Any:
    return means[labels] + noise(precisions[labels])


def log_normal(delta: Any, precisions: Any, beta: Any = 1.0) -> Any:
    """log Normal(delta[k, :, n] | 0, (beta * precisions[k])^-1), as (K, N)."""
    root, delta = pt.linalg.cholesky(precisions), pt.atleast_3d(delta, left=False)
    log_root = pt.log(pt.diagonal(root, axis1=1, axis2=2)) + pt.log(beta / np.float64(2 * np.pi)) / 2
    return log_root.sum(axis=1)[:, None] - beta / 2 * pt.square(root.mT @ delta).sum(axis=1)


def noise(precisions: Any) -> Any:
    """One draw of Normal(0, precision^-1) for each precision."""
    unit = pm.Normal.dist(size=precisions.shape[:2])
    return pt.linalg.solve_triangular(pt.linalg.cholesky(precisions).mT, unit, lower=False, b_ndim=1)
