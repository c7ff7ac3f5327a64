"""The evidence by sequential Monte Carlo over the labels, with the parameters integrated out.

    p(x) = product over rows of p(x[n] | the rows before it)

A particle is a labelling of the rows so far. Each row gives it a child for every label, of weight
p(label | its labels) p(x[n] | that cluster's rows). Children are thinned as Fearnhead and Clifford (2003) do: heavy
ones are kept as they are, and the rest are resampled. With room for every child, the sum is exact.

P particles of K components are held side by side as one predictive of P K components.
"""

from collections.abc import Callable
from math import exp, log
from typing import Any, NamedTuple

import numpy as np

from ppmix.checks.evidence.partitions import log_partition
from ppmix.compiled import lanes
from ppmix.compiled.blocks import Block, fill, new_block
from ppmix.compiled.jit import loop
from ppmix.compiled.rows import Rows, as_rows
from ppmix.data import Data
from ppmix.families import Family
from ppmix.families.weights import Sticks

SCRATCH = ("deviation", "product")  # a predictive's fields that belong to no component


@loop
def _seats(prior: Sticks, n: np.ndarray, seen: float, out: np.ndarray) -> None:
    """p(next label | counts `n`). Where empty components are all alike, the first stands for them all."""
    left = 1.0
    for k in range(len(n) - 1):
        seen -= n[k]
        out[k] = left * (prior.a[k] + n[k]) / (prior.a[k] + n[k] + prior.b[k] + seen)
        if n[k] == 0.0 and not prior.ordered:
            out[k] = left
            for later in range(k + 1, len(n)):
                out[later] = 0.0
            return
        left *= (prior.b[k] + seen) / (prior.a[k] + n[k] + prior.b[k] + seen)
    out[len(n) - 1] = left


@loop
def _branch(
    block: Block, seen: float, predictive: Any, first: int, prior: Sticks,
    counts: np.ndarray, weight: np.ndarray, children: np.ndarray, scores: np.ndarray,
) -> float:  # fmt: skip
    """Fill `children` (P, K) with their weights for the block's first row, over a factor whose log is returned."""
    top, k, new = -np.inf, counts.shape[1], lanes.splat_single(-1.0)
    for p in range(len(weight)):
        _seats(prior, counts[p], seen, children[p])
        for label in range(k):
            children[p, label] *= weight[p]
            if children[p, label] > 0.0:
                scores[p, label] = lanes.total(predictive.log_density((first + p) * k + label, block, 0, new))
                top = max(top, scores[p, label])
    for p in range(len(weight)):
        for label in range(k):
            if children[p, label] > 0.0:
                children[p, label] *= exp(scores[p, label] - top)
    return top


@loop
def _thin(children: np.ndarray, uniforms: np.ndarray, chosen: np.ndarray, weight: np.ndarray) -> float:
    """Choose P children, with weights that sum to 1 and are right on average. Returns the children's total."""
    room, threshold, heavy, light, total = len(chosen), np.inf, 0, 0.0, 0.0
    for attempt in range(8):
        heavy, light, living = 0, 0.0, 0
        for child in children:
            heavy, living = heavy + (child > threshold), living + (child > 0.0)
            light += child if child <= threshold else 0.0
        total = max(total, light)
        if living <= room:
            threshold, heavy, light = 0.0, living, 0.0
            break
        lower = 1.000001 * light / (room - heavy)
        if attempt == 7 or lower > 0.9 * threshold:
            break
        threshold = lower
    for p in range(room):
        chosen[p], weight[p] = 0, 0.0
    # Each stratum has its own uniform number: with one for all, equal particles would all choose alike.
    step, kept, drawn, passed = light / max(room - heavy, 1), 0, 0, 0.0
    for index in range(len(children)):
        if children[index] > threshold:
            chosen[kept], weight[kept], kept = index, children[index] / total, kept + 1
            continue
        passed += children[index]
        while drawn < room - heavy and (drawn + uniforms[drawn]) * step < passed:
            chosen[kept], weight[kept], kept, drawn = index, step / total, kept + 1, drawn + 1
    return total


@loop
def _choose(
    rows: Rows, which: np.ndarray, seen: float, predictive: Any, prior: Sticks, counts: np.ndarray,
    weight: np.ndarray, uniforms: np.ndarray, room: np.ndarray, chosen: np.ndarray, log_total: np.ndarray,
    flat: np.ndarray, block: Block,
) -> None:  # fmt: skip
    """One step of each run, on its own row `which[run]`. `room` (2, P, K) is scratch, and `flat` a view of it."""
    for run in range(len(weight)):
        first = run * weight.shape[1]
        end = which[run] + 1
        fill(block, rows.x[:end], rows.weight, rows.exposure[:end], end - 1)
        top = _branch(block, seen, predictive, first, prior, counts[run], weight[run], room[0], room[1])
        log_total[run] += top + log(_thin(flat, uniforms[run], chosen[run], weight[run]))


@loop
def _seat(
    rows: Rows, which: np.ndarray, labels: np.ndarray, predictive: Any, prior: Any, n: np.ndarray
) -> None:
    runs, size, k = n.shape
    for run in range(runs):
        exposure = rows.exposure[which[run]] if len(rows.exposure) else 1.0
        for p in range(size):
            n[run, p, labels[run, p]] += 1.0
            predictive.move((run * size + p) * k + labels[run, p], rows.x, which[run], exposure, 1.0, prior)


def _copies(value: Any, particles: int, parents: np.ndarray) -> Any:
    """A belief or predictive that holds `particles` side by side, with the `parents` in their place."""
    fields = (
        a if name in SCRATCH else a.reshape(particles, -1).take(parents, axis=0).reshape(-1, *a.shape[1:])
        for name, a in zip(value._fields, value, strict=True)
    )
    return type(value)(*fields)


class Runs(NamedTuple):
    log_evidence: np.ndarray  # (runs,): the logs of unbiased estimates, less the base measure
    weight: np.ndarray  # (runs, P): of the last particles
    counts: np.ndarray  # (runs, P, K)


def sequential_runs(
    family: Family, weights: Sticks, data: Data, runs: int, size: int, rng: np.random.Generator, tick: Callable
) -> Runs:  # fmt: skip
    """Independent runs, each with `size` particles and its own order of rows."""
    rows, k = as_rows(data.x, None, data.exposure), len(weights.a) + 1
    everyone, belief = np.zeros(runs * size, np.int64), family.prior(k)
    prior, predictive = _copies(belief, 1, everyone), _copies(belief.predictive(), 1, everyone)
    counts, weight, log_total = np.zeros((runs, size, k)), np.zeros((runs, size)), np.zeros(runs)
    room, chosen = np.empty((2, size, k)), np.empty((runs, size), np.int64)
    weight[:, 0], block = 1.0, new_block(data.d, 0)
    orders = np.column_stack([rng.permutation(data.n) for _ in range(runs)])
    for seen, which in enumerate(orders):
        state = counts, weight, rng.random((runs, size)), room, chosen, log_total, room[0].ravel(), block
        _choose(rows, which, float(seen), predictive, weights, *state)
        parents = (chosen // k + size * np.arange(runs)[:, None]).ravel()
        predictive = _copies(predictive, runs * size, parents)
        counts = counts.reshape(-1, k).take(parents, axis=0).reshape(counts.shape)
        _seat(rows, which, chosen % k, predictive, prior, counts)
        tick(1)
    return Runs(log_total, weight, counts)


def sum_over_partitions(family: Family, weights: Sticks, data: Data, count: int) -> float:
    """The exact sum over all `count` partitions, listed under a flat Dirichlet and then given their own prior."""
    k = len(weights.a) + 1
    clusters = min(k, data.n)
    flat = Sticks(np.ones(clusters - 1), np.arange(clusters - 1, 0, -1.0), 1.0, False)
    run = sequential_runs(family, flat, data, 1, count, np.random.default_rng(0), lambda steps: None)
    # A partition's prior depends only on the sizes of its clusters.
    living = run.weight > 0
    sizes, which = np.unique(np.sort(run.counts[living]), axis=0, return_inverse=True)
    change = [log_partition(weights, np.pad(n, (0, k - clusters))) - log_partition(flat, n) for n in sizes]
    shares = np.bincount(which, run.weight[living])
    return float(run.log_evidence[0] + np.logaddexp.reduce(np.log(shares) + change))
