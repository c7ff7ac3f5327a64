"""Score rows under parameters, a posterior predictive, or each of many draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ppmix.compiled import blocks
from ppmix.compiled.blocks import BLOCK, Block
from ppmix.compiled.chunks import Chunks, Threads, row_work
from ppmix.compiled.jit import compiled, loop
from ppmix.compiled.lanes import WIDTH, splat, store
from ppmix.compiled.rows import NOTHING, Rows, as_rows
from ppmix.data import Data
from ppmix.families import Family
from ppmix.inference.handwritten.problem import weights_of
from ppmix.spec import Arrays

type Output = Literal["labels", "probabilities", "densities"]


class Integrated(NamedTuple):
    """A family's predictive, scoring blocks as parameters do."""

    predictive: Any

    @loop
    def score(self, block: Block, size: int, log_weights: np.ndarray) -> None:
        for k in range(len(log_weights)):
            for r in range(0, size, WIDTH):
                store(
                    block.scores,
                    (k, r),
                    log_weights[k] + self.predictive.log_density(k, block, r, splat(-1.0)),
                )


def flattened(draws: Arrays) -> Arrays:
    """(chain, draw, ...) as (S, ...)."""
    return {name: a.reshape(-1, *a.shape[2:]) for name, a in draws.items()}


def thinned(draws: Arrays, most: int) -> Arrays:
    """At most `most` of the (chain, draw, ...) draws, evenly spaced, as (S, ...)."""
    flat = flattened(draws)
    count = len(flat["weights"])
    kept = np.linspace(0, count - 1, min(most, count)).round().astype(np.int64)
    return {name: a[kept] for name, a in flat.items()}


@dataclass(frozen=True)
class Predictor:
    """A mixture whose components, in sets of K, may stand for many draws of the same K."""

    family: Family
    components: Any
    log_weights: np.ndarray
    k: int
    centres: np.ndarray | None = None  # K-means assigns by distance alone

    @classmethod
    def averaging(cls, family: Family, sets: Arrays, centres: np.ndarray | None = None) -> "Predictor":
        components, log_weights = family.mixture(flattened(sets))
        count, k = sets["weights"].shape
        return cls(family, components, log_weights - np.log(count), k, centres)

    def __call__(self, data: Data, output: Output) -> Any:
        work = row_work(len(self.log_weights), data.d, self.family.cross)
        shape = (self.k,) if output == "probabilities" else ()
        dtype = np.int64 if output == "labels" else np.float64
        return Chunks(data, work, Threads(None)).by_row(_predict, shape, dtype, self, output)


def _predict(rows: Rows, out: np.ndarray, predictor: Predictor, output: Output) -> None:
    n, arguments = len(rows.x), (predictor.components, predictor.log_weights)
    if output == "densities":
        rows.classify(*arguments, out, np.empty((n, 0)))
        out += predictor.family.log_base(rows)
    elif predictor.centres is not None:
        labels = np.empty(n, np.int64)
        rows._replace(labels=labels).nearest(predictor.centres)
        out[:] = labels if output == "labels" else labels[:, None] == np.arange(predictor.k)
    else:
        shares = out if output == "probabilities" else np.empty((n, predictor.k))
        rows.classify(*arguments, NOTHING, shares)
        if output == "labels":
            shares.argmax(axis=1, out=out)


@compiled
def _densities(rows: Rows, components: Any, log_weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (S, N) with each row's log density, less the base measure, under each of S sets of components."""
    block, k = blocks.new_block(rows.x.shape[1], len(log_weights)), len(log_weights) // len(out)
    for start in range(0, len(rows.x), BLOCK):
        count = blocks.fill(block, rows.x, rows.weight, rows.exposure, start)
        components.score(block, blocks.padded(count), log_weights)
        for s in range(len(out)):
            scores = block.scores[s * k : (s + 1) * k]
            one = Block(block.x, block.weight, block.exposure, scores, block.density, block.spare)
            blocks.normalise(one, blocks.padded(count), True)
            for r in range(count):
                out[s, start + r] = block.density[r]


def _in_batches(family: Family, rows: Rows, sets: Arrays) -> Iterator[np.ndarray]:
    (count, k), base = sets["weights"].shape, family.log_base(rows)
    step = max(
        1, min(256 // k, int(1e9 / (len(rows.x) * row_work(k, family.d, family.cross))), 2**22 // len(rows.x))
    )
    for at in range(0, count, step):
        batch = {name: a[at : at + step] for name, a in sets.items()}
        out = np.empty((len(batch["weights"]), len(rows.x)))
        _densities(rows, *family.mixture(flattened(batch)), out)
        yield out + base


def pointwise_log_likelihood(family: Family, data: Data, sets: Arrays) -> np.ndarray:
    """(S, N): log p(x[n] | parameter set s), with the labels summed out and no sample weights."""
    return np.concatenate(list(_in_batches(family, as_rows(data.x, None, data.exposure), sets)))


def _total(rows: Rows, start: int, family: Family, sets: Arrays) -> np.ndarray:
    weight = weights_of(rows)
    return np.concatenate([(batch * weight).sum(axis=1) for batch in _in_batches(family, rows, sets)])


def total_log_likelihood(family: Family, data: Data, sets: Arrays) -> np.ndarray:
    """(S,): log p(x | parameter set s)."""
    count, k = sets["weights"].shape
    chunks = Chunks(data, count * row_work(k, data.d, family.cross), Threads(None))
    return sum(chunks.map(_total, family, sets), np.zeros(count))


def each_set(sets: Arrays) -> Iterator[Arrays]:
    return (dict(zip(sets, values, strict=True)) for values in zip(*sets.values(), strict=True))


def draw_labels(family: Family, data: Data, sets: Arrays, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each parameter set, a draw of every row's label (N,)."""
    for params in each_set(sets):
        rows = as_rows(data.x, None, data.exposure, np.empty(data.n, np.int64))
        rows.gather(*family.mixture(params), rng)
        yield rows.labels


def simulate(
    family: Family, sets: Arrays, which: np.ndarray, exposure: Any, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows (N, D) and their labels (N,): row n has a fresh label, and comes from parameter set `which[n]`."""
    k = sets["weights"].shape[1]
    edges = sets["weights"].cumsum(axis=1)
    edges = (edges / edges[:, -1:] + np.arange(len(edges))[:, None]).ravel()
    labels = (edges.searchsorted(which + rng.random(len(which)), side="right") - k * which).clip(0, k - 1)
    return family.simulate(flattened(sets), k * which + labels, exposure, rng), labels
