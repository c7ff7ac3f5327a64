"""Collapsed Gibbs sampling: one label at a time, with the parameters integrated out.

    p(label[n] = k | the other labels)  is proportional to  seats[k] * p(x[n] | the other rows of k)

The predictive is a Student-t or a negative binomial. seats[k] is n[k] + alpha under a Dirichlet prior. Under a
Dirichlet process it is the Chinese restaurant's: n[k], and alpha for one empty component while any is left.

Most rows keep their label, and then nothing changes for the next. So WIDTH labels are drawn at once, and those after
the first that differs are thrown away unseen. That is the same chain as drawing them one by one.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled import blocks
from ppmix.compiled.blocks import Block, new_block
from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.lanes import WIDTH, Lanes, load, splat, store, where_equal
from ppmix.compiled.rows import Rows
from ppmix.compiled.stats import Stats, regroup
from ppmix.families.weights import Sticks, reorder

NEW = -1  # the label of a row that is in no component


@loop
def scan(
    rows: Rows,
    predictive: Any,
    prior: Any,
    weights: Sticks,
    n: np.ndarray,
    block: Block,
    rng: np.random.Generator,
) -> None:
    """Draw each row's label anew. `n` and `predictive` follow the labels."""
    row, labels = 0, rows.labels
    while row < len(labels):
        alone = n[labels[row]] == 1.0  # leaving it out by a formula would keep only rounding of the prior
        if alone:
            _move(rows, row, -1.0, predictive, prior, n)
        for r in range(_draw_labels(rows, row, alone, predictive, weights, n, block, rng)):
            drawn = np.int64(block.spare[1, r])
            if r and n[labels[row]] == 1.0:
                break
            if alone or drawn != labels[row]:
                if not alone:
                    _move(rows, row, -1.0, predictive, prior, n)
                labels[row] = drawn
                _move(rows, row, 1.0, predictive, prior, n)
                row += 1
                break
            row += 1


@loop
def _move(rows: Rows, row: int, sign: float, predictive: Any, prior: Any, n: np.ndarray) -> None:
    """Add (+1) a row to the component of its label, or remove (-1) it."""
    n[rows.labels[row]] += sign
    predictive.move(
        rows.labels[row], rows.x, row, rows.exposure[row] if len(rows.exposure) else 1.0, sign, prior
    )


@loop
def _first_labels(
    rows: Rows, predictive: Any, weights: Sticks, n: np.ndarray, block: Block, rng: np.random.Generator
) -> None:
    """A chain begins with statistics but no labels. Each is drawn as for a new row."""
    for row in range(0, len(rows.x), WIDTH):
        for r in range(_draw_labels(rows, row, True, predictive, weights, n, block, rng)):
            rows.labels[row + r] = block.spare[1, r]


@loop
def _draw_labels(
    rows: Rows, row: int, new: bool, predictive: Any, weights: Sticks, n: np.ndarray, block: Block,
    rng: np.random.Generator,
) -> int:  # fmt: skip
    """Draw labels into block.spare[1] for up to WIDTH rows from `row` on, and return how many."""
    count = blocks.fill(block, rows.x[: row + WIDTH], rows.weight, rows.exposure[: row + WIDTH], row)
    for r in range(WIDTH):
        block.density[r] = NEW if new or r >= count else rows.labels[row + r]
    _score(block, load(block.density, 0), predictive, weights, n)
    blocks.normalise(block, WIDTH, False)
    blocks.assign_singly(block, WIDTH, rng)
    return count


@loop
def _score(block: Block, labels: Lanes, predictive: Any, weights: Sticks, n: np.ndarray) -> None:
    """log(seats * predictive) for the block's first rows, each without itself."""
    spare_seats = weights.alpha
    for k in range(len(n)):
        seats = n[k] if weights.ordered else n[k] + weights.alpha
        if seats == 0.0:
            seats, spare_seats = spare_seats, 0.0
        score = splat(-np.inf)
        if seats > 0.0:
            without = log(max(seats - 1.0, 1e-300))
            score = predictive.log_density(k, block, 0, labels) + where_equal(
                labels, 1.0 * k, without, log(seats)
            )
        store(block.scores, (k, 0), score)


class Collapsed(NamedTuple):
    """The state is `rows.labels`, changed in place, and their statistics."""

    prior: Any
    weight_prior: Sticks

    @compiled
    def sweep(
        self, rows: Any, stats: Stats, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, Stats, float]:
        """Returns components and log weights drawn given the new labels, their statistics and the log-likelihood."""
        (k, d), labels = stats.mean.shape, rows.labels
        predictive, block = self.prior.update(stats).predictive(), new_block(d, k)
        if labels[0] == NEW:
            _first_labels(rows, predictive, self.weight_prior, stats.n, block, rng)
        else:
            scan(rows, predictive, self.prior, self.weight_prior, stats.n.copy(), block, rng)
        stats = rows.tally(labels, k, stats.cross.shape[1])  # afresh, so that no rounding builds up
        if self.weight_prior.ordered:
            places = reorder(stats.n, self.weight_prior.alpha, rng)
            stats = regroup(stats, places, k)
            for row in range(len(labels)):
                labels[row] = places[labels[row]]
        log_weights = self.weight_prior.update(stats).draw(rng)
        components = self.prior.update(stats).draw(rng)
        return components, log_weights, stats, rows.total_density(components, log_weights)
