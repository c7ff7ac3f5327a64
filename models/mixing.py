"""What makes a family a mixture: the weights, and the rows with their labels kept or summed out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppmix.spec import Mixture


def given(name: str, value: Any) -> Any:
    """A prior value as `pm.Data` of a fixed shape, so that one compilation serves every prior."""
    return pm.Data(name, np.array(value, dtype=float), shape=np.shape(value))


def mixing_weights(spec: Mixture) -> Any:
    alpha, k = given("prior_alpha", spec.alpha), spec.k
    if spec.weights == "dirichlet_process" and k > 1:
        return pm.StickBreakingWeights("weights", alpha, k - 1, shape=k, dims="component")
    return pm.Dirichlet("weights", alpha * np.ones(k), shape=k, dims="component")


def observe(
    x: np.ndarray, weights: Any, params: list[Any], scores: Callable, simulate: Callable, *,
    latent: bool, sample_weight: np.ndarray | None, dtype: str = "float64",
) -> None:  # fmt: skip
    """Add the observed variable `x`, and `labels` if `latent`.

    `scores(x, *params)` is log p(x[n] | component k), as (K, N); `simulate(labels, *params)` draws rows.
    A sample weight multiplies its row's log-density.
    """
    # Kept as floats: `pm.Data` stores integers in 32 bits, and would wrap a count above 2^31.
    rows = pm.Data("x_data", x, shape=(None, *x.shape[1:]), dims=("row", "feature")[: x.ndim])
    times = pt.ones(1) if sample_weight is None else pm.Data("sample_weight", sample_weight, dims="row")

    if latent:
        choice = pm.Categorical("labels", weights, dims="row")

        def logp(x: Any, labels: Any, times: Any, *params: Any) -> Any:
            return times * scores(x, *params)[labels, pt.arange(x.shape[0])]
    else:
        choice = weights

        def logp(x: Any, weights: Any, times: Any, *params: Any) -> Any:  # type: ignore[misc]
            return times * pt.logsumexp(pt.log(weights)[:, None] + scores(x, *params), axis=0)

    def draw(choice: Any, times: Any, *rest: Any) -> Any:
        *params, size = rest
        return simulate(choice if latent else pm.Categorical.dist(choice, size=size), *params)

    inputs = [choice, times, *params]
    pm.CustomDist(
        "x", *inputs, logp=logp, dist=draw, ndims_params=[p.ndim for p in inputs], ndim_supp=x.ndim - 1,
        dtype=dtype, observed=rows, dims=("row", "feature")[: x.ndim],
    )  # fmt: skip
