"""Gibbs sampling: all the parameters given the labels, then all the labels given the parameters.

The parameters depend on the labels only through their statistics, so those are the whole state of a chain.
"""

from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled.jit import compiled
from ppmix.compiled.stats import Stats, regroup
from ppmix.families.weights import Sticks, reorder


class Gibbs(NamedTuple):
    prior: Any
    weight_prior: Sticks

    @compiled
    def sweep(
        self, rows: Any, stats: Stats, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, Stats, float]:
        """Returns the components, the log weights, the new labels' statistics and the log-likelihood."""
        if self.weight_prior.ordered:
            stats = regroup(stats, reorder(stats.n, self.weight_prior.alpha, rng), len(stats.n))
        log_weights = self.weight_prior.update(stats).draw(rng)
        components = self.prior.update(stats).draw(rng)
        stats, log_likelihood = rows.gather(components, log_weights, rng)
        return components, log_weights, stats, log_likelihood
