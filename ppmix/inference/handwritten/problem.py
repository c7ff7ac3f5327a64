"""A model and its data, made ready for passes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppmix.compiled.chunks import Chunks, Threads, row_work
from ppmix.compiled.rows import NO_ROWS, NOTHING, Rows, as_rows
from ppmix.compiled.seeding import draw_uniforms
from ppmix.compiled.stats import Stats
from ppmix.data import Data
from ppmix.families import Family, family_of
from ppmix.families.correlated import LEAST_POOLED
from ppmix.inference.handwritten.lloyd import cluster
from ppmix.spec import Mixture

MAX_STATISTICS = 2**25  # K D^2 for full or tied covariance
# Simulated data often come from a small seed. Thinning them with that same stream would drop whole clusters.
SALT = 0x5EED_7A11_9C3B_41D7
MOST_SAMPLED_VALUES = 6_000_000  # some kernels read the whole sample in one go, which Ctrl-C must wait for
BLAS_COLUMNS = 32
BATCH_WORK = 1e9  # between returns to Python, for progress and Ctrl-C


class Problem:
    """A `euclidean` problem is K-means', whose passes need no cross products whatever the model's covariance."""

    def __init__(self, model: Mixture, data: Data, cores: int | None = None, euclidean: bool = False) -> None:
        self.model, self.family, self.threads = model, family_of(model, data.d), Threads(cores)
        if model.k * self.family.cross**2 > MAX_STATISTICS:
            raise ValueError(
                f"{model.k} covariance matrices of {data.d} columns are past the limit of K * D^2 = "
                f'{MAX_STATISTICS:,}; use fewer components or columns, or covariance="diag"'
            )
        self.cross = cross = 0 if euclidean else self.family.cross
        self.work = (
            model.k * (4 + data.d) + 8 * data.d + 30 if euclidean else row_work(model.k, data.d, cross)
        )
        self.data = self._compact(data)
        self.chunks = Chunks(self.data, self.work, self.threads)
        wanted = model.k * max(100, 2 * data.d, 12 * cross)
        self.sample_size = max(1500, min(wanted, MOST_SAMPLED_VALUES // data.d))
        self.is_sampled = self.data.n > 1.5 * self.sample_size

    @cached_property
    def rows(self) -> Any:
        """All the rows, for passes that gather statistics."""
        return self._with_cross(self.chunks.simplest())

    def _with_cross(self, rows: Any) -> Any:
        """Under a tied covariance, one pass finds the cross products for all the others."""
        if not (self.family.shared and self.cross >= LEAST_POOLED):
            return rows
        one = self.family.parameters({"means": self.overall.mean, "covariances": np.eye(self.data.d)[None]})
        cross = rows.gather(one, np.zeros(1), None)[0].cross[0]
        if isinstance(rows, Rows):
            return rows._replace(cross=cross)
        rows.cross = cross
        return rows

    def set_prior(self, prior: Any) -> None:
        self.model, self.family = replace(self.model, prior=prior), replace(self.family, spec=prior)

    def _compact(self, data: Data) -> Data:
        """Fewer rows that say the same: none of weight zero, and one for each value of a column of counts."""
        if self.model.family == "poisson" and data.d == 1 and data.exposure is None:
            tables = list(Chunks(data, self.work, self.threads).map(_frequencies))
            if all(table is not None for table in tables):
                values, which = np.unique(np.concatenate([table[0] for table in tables]), return_inverse=True)
                weight = np.bincount(which, np.concatenate([table[1] for table in tables]))
                return replace(data, x=values[:, None], weight=weight)
        if data.weight is not None and type(data.x) is np.ndarray and not data.weight.all():
            return data.take(data.weight > 0)
        return data

    def passes_per_batch(self, rows: Any) -> int:
        n, k = len(rows.x) if isinstance(rows, Rows) else self.data.n, self.model.k
        return max(1, int(BATCH_WORK / (n * self.work + 2 * k * self.cross**3 + 5000 * k)))

    @cached_property
    def log_base(self) -> float:
        """The part of the log-likelihood that no parameter touches."""
        if self.model.family == "gaussian":
            return self.data.total * self.family.log_base(NO_ROWS)
        return sum(self.chunks.map(_log_base, self.family))

    @cached_property
    def sample(self) -> Rows:
        """The rows on which starts are tried: all of them, or a fixed importance sample of a large data set.

        A quarter of the sample goes to rows in proportion to their squared distance from the bulk, so that a
        small, far cluster is not missed.
        """
        if not self.is_sampled:
            return as_rows(self.data.x, self.data.weight, self.data.exposure)
        pilot = self.data.take(slice(None, None, 3 * self.data.n // self.sample_size))
        space = self.family.euclidean(as_rows(pilot.x, None, pilot.exposure))
        variance = as_rows(space).tally(np.zeros(pilot.n, np.int64), 1, 0).squares[0] / pilot.n
        unit = np.where(variance > 0, variance, 1.0) ** -0.5
        uniforms = draw_uniforms(min(self.model.k, 8), np.random.default_rng([SALT, 2**63]))
        centres = cluster(as_rows(space * unit), uniforms, 1, 0.0, 0)[0]
        parts = self.chunks.map(_thin, self.family, unit, centres, self.sample_size / self.data.n)
        return as_rows(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def is_slow_to_cluster(self) -> bool:
        """Whether a start of some hundred K-means passes over the sample would keep Ctrl-C waiting."""
        return self.sample.x.size * self.model.k > BATCH_WORK / 20

    def for_passes(self, rows: Rows) -> Any:
        """These rows as they are, or in chunks if a few passes over them would keep Ctrl-C waiting."""
        if self.passes_per_batch(rows) > 3:
            return self._with_cross(rows)
        weight, exposure = (part if len(part) else None for part in (rows.weight, rows.exposure))
        return self._with_cross(Chunks(Data(rows.x, weight, exposure), self.work, self.threads))

    @cached_property
    def overall(self) -> Stats:
        """The sample's statistics as one component."""
        return self.tally(self.sample, np.zeros(len(self.sample.x), np.int64), 1)

    def tally(self, rows: Rows, labels: np.ndarray, k: int) -> Stats:
        """`rows.tally`. The cross products of many columns are left to BLAS."""
        if self.family.cross < BLAS_COLUMNS:
            return rows.tally(labels, k, self.family.cross)
        sums, cross = rows.tally(labels, k, 0), np.zeros((k, self.data.d, self.data.d))
        for label in np.flatnonzero(sums.n):
            members = np.flatnonzero(labels == label)
            deviations = rows.x[members]
            deviations -= sums.mean[label]
            if len(rows.weight):
                deviations *= np.sqrt(rows.weight[members, None])
            cross[label] = np.tril(deviations.T @ deviations, -1)
        return sums._replace(cross=cross)


def weights_of(rows: Rows) -> np.ndarray:
    return rows.weight if len(rows.weight) else np.ones(len(rows.x))


def _frequencies(rows: Rows, start: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct counts and their weights, or None if they are too many to be worth listing."""
    counts, weight = rows.x[:, 0], rows.weight if len(rows.weight) else None
    if counts.max() <= 4 * len(counts):
        frequency = np.bincount(counts.astype(np.int64), weight)
        values = np.arange(len(frequency), dtype=np.float64)
    else:
        values, which = np.unique(counts, return_inverse=True)
        frequency = np.bincount(which, weight)
    seen = frequency > 0
    return (values[seen], frequency[seen]) if seen.sum() <= max(64, len(counts) // 4) else None


def _log_base(rows: Rows, start: int, family: Family) -> float:
    return float((family.log_base(rows) * weights_of(rows)).sum())


def _thin(
    rows: Rows, start: int, family: Family, unit: np.ndarray, centres: np.ndarray, fraction: float
) -> Any:
    """Keep about `fraction` of a chunk's rows, weighted so that they stand for that fraction of its weight."""
    weight, distance = weights_of(rows), np.empty(len(rows.x))
    mass, distortion = (
        weight.sum(),
        as_rows(family.euclidean(rows), rows.weight).distances(unit, centres, distance),
    )
    if mass == 0:
        return rows.x[:0], NOTHING, NOTHING
    expected = fraction * len(weight)
    chance = distance * (0.25 * expected / max(distortion, 1e-300)) + 0.75 * expected / mass
    chance *= weight
    kept = np.flatnonzero(np.random.default_rng([SALT, start]).random(len(chance)) < chance)
    # A far row keeps a quarter of a row's weight at least: enough for its cluster to claim a component.
    scaled = np.maximum(fraction * weight[kept] / np.minimum(chance[kept], 1), np.minimum(weight[kept], 0.25))
    return rows.x[kept], scaled, rows.exposure[kept] if len(rows.exposure) else NOTHING
