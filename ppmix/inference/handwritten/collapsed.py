"""Collapsed Gibbs sampling: one label at a time, with the parameters integrated out.

    p(label[n] = k | the other labels)  is proportional to  seats[k] * p(x[n] | the other rows of k)

The predictive is a Student-t or a negative binomial. seats[k] is n[k] + alpha under a Dirichlet prior. Under a
Dirichlet process it is the Chinese restaurant's: n[k], and alpha for one empty component while any is left.
"""

from math import exp
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.rows import Rows
from ppmix.compiled.scalars import pick
from ppmix.compiled.stats import Stats, regroup
from ppmix.families.weights import Sticks, reorder


@loop
def scan(
    rows: Rows,
    predictive: Any,
    prior: Any,
    weights: Sticks,
    n: np.ndarray,
    uniforms: np.ndarray,
    room: np.ndarray,
) -> None:
    """Draw each row's label anew. `n` and `predictive` follow the labels; `room` (2, K) is scratch."""
    odds, log_density = room[0], room[1]
    for row in range(len(rows.x)):
        label, exposure = rows.labels[row], rows.exposure[row] if len(rows.exposure) else 1.0
        n[label] -= 1.0
        # Most rows keep their label, so a row is taken out of the predictive only when it has to be.
        log_density[label] = predictive.left_out(label, rows.x, row, exposure) if n[label] else np.nan
        still_in = not np.isnan(log_density[label])
        if not still_in:
            predictive.move(label, rows.x, row, exposure, -1.0, prior)
        top, spare_seats = -np.inf, weights.alpha
        for k in range(len(n)):
            odds[k] = n[k] if weights.ordered else n[k] + weights.alpha
            if odds[k] == 0.0:
                odds[k], spare_seats = spare_seats, 0.0
            if odds[k] > 0.0:
                if k != label or not still_in:
                    log_density[k] = predictive.log_density(k, rows.x, row, exposure)
                top = max(top, log_density[k])
        for k in range(len(n)):
            if odds[k] > 0.0 and log_density[k] < top:
                odds[k] *= exp(log_density[k] - top)
        rows.labels[row] = drawn = pick(odds, uniforms[row])
        n[drawn] += 1.0
        if still_in and drawn != label:
            predictive.move(label, rows.x, row, exposure, -1.0, prior)
        if not still_in or drawn != label:
            predictive.move(drawn, rows.x, row, exposure, 1.0, prior)


class Collapsed(NamedTuple):
    """The state is `rows.labels`, changed in place, and their statistics."""

    prior: Any
    weight_prior: Sticks

    @compiled
    def sweep(
        self, rows: Any, stats: Stats, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, Stats, float]:
        """Returns components and log weights drawn given the new labels, their statistics and the log-likelihood."""
        k, uniforms = len(stats.n), np.empty(len(rows.x))
        for row in range(len(uniforms)):
            uniforms[row] = rng.random()
        predictive = self.prior.update(stats).predictive()
        scan(rows, predictive, self.prior, self.weight_prior, stats.n.copy(), uniforms, np.empty((2, k)))
        stats = rows.tally(rows.labels, k, stats.cross.shape[1])  # afresh, so that no rounding builds up
        if self.weight_prior.ordered:
            places = reorder(stats.n, self.weight_prior.alpha, rng)
            stats = regroup(stats, places, k)
            for row in range(len(uniforms)):
                rows.labels[row] = places[rows.labels[row]]
        log_weights = self.weight_prior.update(stats).draw(rng)
        components = self.prior.update(stats).draw(rng)
        return components, log_weights, stats, rows.gather(components, log_weights, None)[1]
