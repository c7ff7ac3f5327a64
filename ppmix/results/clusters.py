"""What a fit says about the partition of the rows: the components in use, and the rows that share one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ppmix.compiled.chunks import row_work
from ppmix.data import Data
from ppmix.results import relabel
from ppmix.results.scoring import Predictor, draw_labels, each_set
from ppmix.spec import Arrays

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

MAX_COCLUSTERING_ROWS = 10_000
SETS, ROWS = 200, 1000  # parameter sets and rows on which a representative clustering is chosen


def in_use(fit: "Fit") -> np.ndarray:
    """The numbers of the components that hold rows: the `occupied` heaviest."""
    return np.sort(np.argsort(-fit.estimate["weights"], kind="stable")[: fit.occupied])


def typical(fit: "Fit") -> Arrays:
    """The estimate. A plain posterior mean is dragged towards the prior by the draws in which a component is empty."""
    return fit.estimate if fit.sampled is None else relabel.typical(fit.sampled.draws)


def count_distribution(fit: "Fit") -> np.ndarray:
    """(K + 1,): the probability of each number of occupied components."""
    if fit.sampled is None:
        return np.eye(fit.model.k + 1)[fit.occupied]
    if "counts" in fit.sampled.sample_stats:
        occupied = (fit.sampled.sample_stats["counts"] > 0).sum(axis=-1).ravel()
    else:
        data, sets = fit.data.in_memory("cluster_counts"), fit.sets(int(np.clip(2e7 / fit.data.n, 50, 4000)))
        if data.weight is not None:
            data = data.take(np.repeat(np.arange(data.n), np.ceil(data.weight).astype(np.int64)))
        labels = draw_labels(fit.family, data, sets, fit.random("clusters"))
        occupied = np.array([np.count_nonzero(np.bincount(drawn)) for drawn in labels])
    return np.bincount(occupied, minlength=fit.model.k + 1) / len(occupied)


def _shares(fit: "Fit", data: Data, most: int) -> Iterator[np.ndarray]:
    """The rows' responsibilities (N, K) under each of up to `most` parameter sets."""
    sets = ({name: array[None] for name, array in params.items()} for params in each_set(fit.sets(most)))
    return (Predictor.averaging(fit.family, one)(data, "probabilities") for one in sets)


def memberships(fit: "Fit") -> np.ndarray:
    if fit.kind == "point":
        return fit.predict_proba()
    work = max(200 * fit.model.k, row_work(fit.model.k, fit.data.d, fit.family.cross))
    most = int(np.clip(4e9 / (fit.data.n * work), 50, 2000))
    return sum(_shares(fit, fit.data, most), np.zeros(1)) / len(fit.sets(most)["weights"])


def _together(shares: list[np.ndarray]) -> np.ndarray:
    """Given the parameters two labels are independent, so p(same) = E[sum over k of r[i, k] r[j, k]]."""
    wide = np.hstack(shares)
    together = wide @ wide.T
    together /= len(shares)
    np.fill_diagonal(together, 1.0)
    return together


def coclustering(fit: "Fit") -> np.ndarray:
    if fit.data.n > MAX_COCLUSTERING_ROWS:
        raise ValueError(
            f"a co-clustering matrix is limited to {MAX_COCLUSTERING_ROWS:,} rows, got {fit.data.n:,}; "
            "use predict_proba() or clustering()"
        )
    if fit.kind == "point":
        return _together([np.asarray(fit.predict_proba())])
    most = int(np.clip(2e6 / (fit.data.n * fit.model.k), 50, 4000))
    return _together(list(_shares(fit, fit.data.take(slice(None)), most)))


def representative(fit: "Fit") -> np.ndarray:
    """Of the draws' likeliest labellings, the one nearest the co-clustering matrix (least squares; Dahl, 2006)."""
    if fit.kind == "point":
        labels = np.asarray(fit.predict())
    else:
        shares = list(_shares(fit, fit.data.take(slice(None, None, -(-fit.data.n // ROWS))), SETS))
        penalty = 1 - 2 * _together(shares)
        members = (np.eye(fit.model.k)[each.argmax(axis=1)] for each in shares)
        best = int(np.argmin([np.vdot(member, penalty @ member) for member in members]))
        chosen = {name: array[best, None] for name, array in fit.sets(SETS).items()}
        labels = np.asarray(Predictor.averaging(fit.family, chosen)(fit.data, "labels"))
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
