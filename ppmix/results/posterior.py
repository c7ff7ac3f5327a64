"""Relabelled draws, with the quantities that no labelling can change."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmix.data import Data
from ppmix.families import family_of
from ppmix.results import convergence, relabel
from ppmix.results.layout import Scalars, scalars
from ppmix.results.scoring import flattened, total_log_likelihood
from ppmix.spec import Arrays, Mixture


def typical_exposure(data: Data) -> float:
    return 1.0 if data.exposure is None else float(data.exposure.mean())


@dataclass(frozen=True)
class Posterior:
    model: Mixture
    data: Data
    draws: Arrays  # (chain, draw, K, ...), relabelled
    order: np.ndarray  # (chain, draw, K): the number that each component had in the sampler
    sample_stats: Arrays  # (chain, draw, ...), with "total_log_likelihood"

    @classmethod
    def of(cls, model: Mixture, data: Data, draws: Arrays, sample_stats: Arrays) -> "Posterior":
        """Relabel a sampler's draws, beginning from the one that fits best."""
        stats, shape = dict(sample_stats), draws["weights"].shape[:2]
        if "total_log_likelihood" not in stats:
            total = total_log_likelihood(family_of(model, data.d), data, flattened(draws))
            stats["total_log_likelihood"] = total.reshape(shape)
        best = np.unravel_index(stats["total_log_likelihood"].argmax(), shape)
        order = relabel.relabelling(
            draws, {name: a[best] for name, a in draws.items()}, typical_exposure(data)
        )
        some = {name: a[:, :: max(1, shape[1] // 100)] for name, a in (draws | {"order": order}).items()}
        pivot = relabel.typical(relabel.reordered(some, some.pop("order")))
        order = order.take(relabel.natural_order(pivot, data.total, model.weights == "dirichlet_process"), -1)
        return cls(model, data, draws, np.broadcast_to(np.arange(model.k), order.shape), stats).reordered(
            order
        )

    def reordered(self, order: np.ndarray) -> "Posterior":
        stats = {
            name: relabel.permuted(a, order) if a.ndim == 3 else a for name, a in self.sample_stats.items()
        }
        return replace(
            self,
            draws=relabel.reordered(self.draws, order),
            order=relabel.permuted(self.order, order),
            sample_stats=stats,
        )

    def matched_to(self, pivot: Arrays) -> "Posterior":
        return self.reordered(relabel.matching(self.draws, pivot, typical_exposure(self.data)))

    @property
    def as_sampled(self) -> Arrays:
        return relabel.reordered(self.draws, np.argsort(self.order))

    @cached_property
    def scalars(self) -> Scalars:
        return scalars(self.draws, self.model, self.data)

    @cached_property
    def emptiness(self) -> np.ndarray:
        """(K,): the share of draws in which a component's weight is below one row's."""
        return (self.draws["weights"] * max(self.data.total, 10) < 1).mean(axis=(0, 1))

    @cached_property
    def meaningful(self) -> np.ndarray:
        """Which `scalars` to judge by: not those of a component that is often empty, or under a Dirichlet process."""
        solid = (self.emptiness < 0.1) & (self.model.weights == "dirichlet")
        return solid[self.scalars.component]

    @cached_property
    def label_free(self) -> Arrays:
        return label_free(self.model, self.draws, self.sample_stats)

    def good_enough(self) -> bool:
        watched = [*self.label_free.values(), *self.scalars.values[self.meaningful]]
        return convergence.good_enough(np.array(watched))


def label_free(model: Mixture, draws: Arrays, sample_stats: Arrays) -> Arrays:
    """(chain, draw) each."""
    free = {"log-likelihood": sample_stats["total_log_likelihood"]}
    if model.k > 1:
        free["sum of squared weights"] = np.einsum("...k,...k", draws["weights"], draws["weights"])
    return free
