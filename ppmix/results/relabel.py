"""Give components the same numbers in every draw, chain and method.

Each draw is matched to a pivot by the assignment that costs least, found in O(K^3). The cost of calling a draw's
component j compares whole components, so it tells apart two that share a mean:

    (weight + pivot's weight) * log(1 + KL(component || pivot's component j)) + (sqrt(weight) - sqrt(pivot's weight))^2

The logarithm keeps an empty component, drawn from a wide prior, from pushing the others about.
"""

from dataclasses import replace

import numpy as np

from ppmix.compiled import triangular
from ppmix.compiled.stats import Stats
from ppmix.inference.result import Result
from ppmix.spec import Arrays, Mixture

BATCH_NUMBERS = 2**21


def divergences(sets: Arrays, pivot: Arrays, exposure: float = 1.0) -> np.ndarray:
    """(J, K, S): KL from each component of S parameter sets to each of the pivot's J, for one typical row."""
    if "rates" in pivot:
        rates, theirs = np.maximum(sets["rates"].T, 1e-300, order="C"), np.maximum(pivot["rates"], 1e-300)
        logs = np.log(rates)
        each = [
            (rates * (logs - np.log(rate)) - rates + rate).sum(axis=0) for rate in theirs[:, :, None, None]
        ]
        return exposure * np.array(each).clip(0)
    s, k, d = sets["means"].shape
    means, covariances = sets["means"].T.reshape(d, -1), sets["covariances"].swapaxes(0, 1).reshape(-1, d, d)
    roots = triangular.inverse_roots(np.ascontiguousarray(pivot["covariances"]))
    own, theirs = (
        np.log(r.diagonal(0, 1, 2).T, order="C").sum(axis=0)
        for r in (triangular.inverse_roots(np.ascontiguousarray(covariances)), roots)
    )
    traces = (roots.mT @ roots).reshape(len(roots), -1) @ covariances.reshape(k * s, -1).T
    for j, root in enumerate(roots):
        traces[j] += np.square(root @ (means - pivot["means"][j, :, None])).sum(axis=0)
    return (0.5 * (traces - d) + own - theirs[:, None]).clip(0).reshape(-1, k, s)


def _assign(sets: Arrays, pivot: Arrays, exposure: float) -> np.ndarray:
    weights, theirs = np.ascontiguousarray(sets["weights"].T), pivot["weights"][:, None, None]
    with np.errstate(all="ignore"):
        kl = np.fmin(divergences(sets, pivot, exposure), 1e300)
    cost = (weights + theirs) * np.log(1 + kl) + (np.sqrt(weights) - np.sqrt(theirs)) ** 2
    wanted = cost == cost.min(axis=1, keepdims=True)
    order = (np.arange(len(weights), dtype=np.float64) @ wanted).T.astype(np.int64)
    # That is already the best assignment, unless two want the same component.
    clashes = np.flatnonzero((wanted.sum(axis=0) != 1).any(axis=0))
    if len(clashes):
        from scipy.optimize import linear_sum_assignment

        order[clashes] = [linear_sum_assignment(cost[..., draw])[1] for draw in clashes]
    return order


def matching(draws: Arrays, pivot: Arrays, exposure: float = 1.0) -> np.ndarray:
    """(..., K): for each draw, which of its components takes each of the pivot's numbers."""
    shape = draws["weights"].shape
    flat = {name: a.reshape(-1, *a.shape[len(shape) - 1 :]) for name, a in draws.items()}
    step = 1 + BATCH_NUMBERS // (shape[-1] ** 2 + sum(a.size for a in pivot.values()))
    batches = (
        {name: a[at : at + step] for name, a in flat.items()} for at in range(0, len(flat["weights"]), step)
    )
    return np.concatenate([_assign(batch, pivot, exposure) for batch in batches]).reshape(shape)


def permuted(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`array` (..., K, ...) with its components in `order` (..., K)."""
    k = order.shape[-1]
    rows = order.reshape(-1, k) + k * np.arange(order.size // k)[:, None]
    return array.reshape(order.size, -1).take(rows.ravel(), axis=0).reshape(array.shape)


def reordered(arrays: Arrays, order: np.ndarray) -> Arrays:
    return {name: permuted(array, order) for name, array in arrays.items()}


def renumbered(model: Mixture, result: Result, order: np.ndarray) -> Result:
    """A point estimate or VB with its components in this order. Sticks stay in theirs, which is by size."""
    if model.weights == "dirichlet_process" or result.params is None:
        return result
    stats = None if result.stats is None else Stats(*(part[order] for part in result.stats))
    return replace(result, params={name: array[order] for name, array in result.params.items()}, stats=stats)


def typical(draws: Arrays) -> Arrays:
    """Each component's average over draws, weighted by its weight so that its spells of emptiness count for little."""
    weights = draws["weights"].reshape(-1, draws["weights"].shape[-1]) + 1e-300
    shares = weights / weights.sum(axis=0)
    pivot = {
        name: np.einsum(
            "sk,sk...->k...", shares, a.reshape(*weights.shape, *a.shape[draws["weights"].ndim :])
        )
        for name, a in draws.items()
    }
    return pivot | {"weights": weights.mean(axis=0)}


def relabelling(draws: Arrays, start: Arrays, exposure: float = 1.0) -> np.ndarray:
    """The order of each draw's components: matched to `start`, then to their own average, until little changes."""
    order = matching(draws, start, exposure)
    if (order == order[:, :1]).all():  # no chain ever switched
        return order
    for _ in range(5):
        order, before = matching(draws, typical(reordered(draws, order)), exposure), order
        if (order != before).any(axis=-1).mean() < 0.005:
            break
    return order


def natural_order(params: Arrays, rows: float, by_size: bool) -> np.ndarray:
    """By the first column's mean or rate, with components of under two rows last; or heaviest first."""
    if by_size:
        return np.argsort(-params["weights"], kind="stable")
    location = params["rates"] if "rates" in params else params["means"]
    return np.lexsort((location[:, 0], params["weights"] * rows < min(2.0, 0.02 * rows)))
