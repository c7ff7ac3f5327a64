"""What a picture of a fit is drawn from: some of its rows, their memberships, and the components in use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppmix.data import Data
from ppmix.plots.breaks import Windows
from ppmix.plots.style import literal
from ppmix.results.clusters import in_use, typical
from ppmix.spec import Arrays

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

MOST_NUMBERS = 10**7  # in the rows shown, or in their memberships
REACH = 3.0  # standard deviations on each side of a component that stay in view


def weighted_sample(
    weight: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` rows, drawn in proportion to their weights, and the weight that each then stands for."""
    if np.count_nonzero(weight) <= count:
        return np.flatnonzero(weight), weight[weight > 0]
    edges = weight.cumsum()
    step = edges[-1] / count
    rows, times = np.unique(
        edges.searchsorted(step * (np.arange(count) + rng.random(count))), return_counts=True
    )
    return rows, step * times


@dataclass(frozen=True)
class Scene:
    fit: "Fit"
    rows: Data
    weight: np.ndarray  # (N,), summing to 1
    memberships: np.ndarray  # (N, K)
    params: Arrays
    components: np.ndarray
    sampled: bool

    @classmethod
    def of(cls, fit: "Fit", most: int) -> "Scene":
        data, rng = fit.data, fit.random("scene")
        most = min(most, MOST_NUMBERS // max(data.d, fit.model.k))
        if data.weight is None:
            chosen = np.sort(rng.choice(data.n, min(most, data.n), replace=False))
            weight, available = np.ones(len(chosen)), data.n
        else:
            everyone = np.asarray(data.weight, np.float64)
            chosen, weight = weighted_sample(everyone, most, rng)
            available = int(np.count_nonzero(everyone))
        rows, sampled = data.take(chosen), available > most
        return cls(
            fit, rows, weight / weight.sum(), fit.predict_proba(rows), typical(fit), in_use(fit), sampled
        )

    @property
    def counts(self) -> bool:
        return self.fit.model.family == "poisson"

    @property
    def whole(self) -> bool:
        """Whether the values shown are plain counts."""
        return self.counts and self.rows.exposure is None

    @property
    def has_density(self) -> bool:
        """K-means has centres and nothing else."""
        return self.fit.method != "kmeans"

    @property
    def centres(self) -> np.ndarray:
        return self.params[self.fit.family.location]

    @property
    def spreads(self) -> np.ndarray:
        """(K, D): each component's standard deviations, at a typical exposure."""
        if not self.counts:
            return np.sqrt(np.einsum("kii->ki", self.params["covariances"]))
        return np.sqrt(self.centres / (1.0 if self.rows.exposure is None else np.median(self.rows.exposure)))

    def values(self, column: int) -> np.ndarray:
        """Counts are shown per unit of exposure, which is the scale of their rates."""
        x = self.rows.x[:, column]
        return x if self.rows.exposure is None else x / self.rows.exposure

    def label(self, column: int) -> str:
        unnamed = "count" if self.counts else "x"
        unnamed += f"[{column}]" * (self.rows.d > 1)
        name = literal(self.rows.names[column]) if self.rows.names else unnamed
        return name if self.rows.exposure is None else f"{name} / exposure"

    def windows(self, column: int) -> Windows:
        """The stretches of this column that hold rows or components."""
        values = self.values(column)
        centres, spreads = self.centres[self.components, column], self.spreads[self.components, column]
        room = 0.2 * (np.ptp(values) or np.inf)
        least = max(values.min() - room, 0.0) if self.counts else values.min() - room
        reach = REACH * spreads * self.has_density
        lows, highs = np.clip([centres - reach, centres + reach], least, values.max() + room)
        # Bins that held two whole numbers and three by turns would show peaks that are not there.
        whole = self.whole or bool((values % 1 == 0).all() and np.abs(values).max() < 1e12)
        return Windows.around(np.append(values, lows), np.append(values, highs), whole)
