"""Give components the same numbers in every draw, chain and method.

Each draw is matched to a pivot by the assignment that costs least, found in O(K^3). The cost of calling a draw's
component j compares whole components, so it tells apart two that share a mean:

    (weight + pivot's weight) * log(1 + KL(component || pivot's component j)) + (sqrt(weight) - sqrt(pivot's weight))^2

The logarithm keeps an empty component, drawn from a wide prior, from pushing the others about.
"""

import numpy as np

from ppmix.compiled import triangular
from ppmix.spec import Arrays

BATCH_NUMBERS = 2**21


def divergences(sets: Arrays, pivot: Arrays, exposure: float = 1.0) -> np.ndarray:
    """(S, K, J): KL from each component of S parameter sets to each of the pivot's, for one typical row."""
    if "rates" in pivot:
        rates, theirs = np.maximum(sets["rates"], 1e-300), np.maximum(pivot["rates"], 1e-300)
        each = [(rates * (np.log(rates) - np.log(rate)) - rates + rate).sum(-1) for rate in theirs]
        return exposure * np.stack(each, axis=-1).clip(0)
    s, k, d = sets["means"].shape
    means, covariances = (
        sets["means"].reshape(-1, d),
        np.ascontiguousarray(sets["covariances"]).reshape(-1, d, d),
    )
    roots = triangular.inverse_roots(np.ascontiguousarray(pivot["covariances"]))
    own, theirs = (
        np.log(np.einsum("kii->ik", r)).sum(0) for r in (triangular.inverse_roots(covariances), roots)
    )
    traces = covariances.reshape(s * k, -1) @ (roots.mT @ roots).reshape(len(roots), -1).T
    for j, root in enumerate(roots):
        whitened = (means - pivot["means"][j]) @ root.T
        traces[:, j] += np.einsum("sd,sd->s", whitened, whitened)
    return (0.5 * (traces - d) + own[:, None] - theirs).clip(0).reshape(s, k, -1)


def _assign(sets: Arrays, pivot: Arrays, exposure: float) -> np.ndarray:
    weights, theirs = sets["weights"][:, :, None], pivot["weights"]
    with np.errstate(all="ignore"):
        kl = np.fmin(divergences(sets, pivot, exposure), 1e300)
    cost = (weights + theirs) * np.log1p(kl) + (np.sqrt(weights) - np.sqrt(theirs)) ** 2
    order = cost.argmin(axis=1)  # already the best assignment wherever no two want the same component
    clashes = np.flatnonzero((np.sort(order) != np.arange(len(theirs))).any(axis=1))
    if len(clashes):
        from scipy.optimize import linear_sum_assignment

        order[clashes] = [linear_sum_assignment(cost[draw].T)[1] for draw in clashes]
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
