"""The result of one method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix import text
from ppmix.data import Data, as_data
from ppmix.data.frames import column_notes
from ppmix.families import Family, family_of
from ppmix.inference.handwritten.vb import Conditional
from ppmix.inference.result import MAX_DRAW_BYTES, Result, draw_size, require_room
from ppmix.results import clusters, records, relabel, scoring, summary
from ppmix.results.diagnostics import Diagnostics, examine
from ppmix.results.layout import shown
from ppmix.results.posterior import Posterior, typical_exposure
from ppmix.results.reported import Reported
from ppmix.results.scoring import Integrated, Output, Predictor
from ppmix.spec import Arrays, Mixture, whole_number

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

KINDS = {
    "kmeans": "point",
    "em": "point",
    "vb": "approximation",
    "advi": "approximation",
    "fullrank_advi": "approximation",
}
OBJECTIVES = {"kmeans": "distortion", "em": "log-likelihood"}
VB_DRAWS = 4000
STREAMS = (
    "draws",
    "clusters",
    "predictive",
    "labels",
    "predictive check",
    "drift",
    "race",
    "scene",
    "exposures",
    "planes",
)


@dataclass(eq=False, repr=False)
class Fit(Reported):
    """`model` holds the prior that was used; `seconds` leaves out compilation."""

    model: Mixture
    method: str
    data: Data
    result: Result
    sampled: Posterior | None  # the draws that the method itself made
    seed: int
    options: dict[str, Any]
    seconds: float

    @property
    def kind(self) -> str:
        """ "point", "approximation" or "sampler"."""
        return KINDS.get(self.method, "sampler")

    @property
    def family(self) -> Family:
        return family_of(self.model, self.data.d)

    def random(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each thing that is computed on request, so that their order does not matter."""
        return np.random.default_rng([self.seed, STREAMS.index(purpose)])

    @cached_property
    def estimate(self) -> Arrays:
        """`params`, with rates always (K, D)."""
        return self.result.params or {name: a.mean(axis=(0, 1)) for name, a in self.posterior.draws.items()}

    @property
    def params(self) -> Arrays:
        """The estimate, or the posterior mean."""
        return {name: array.copy() for name, array in shown(self.estimate, self.data).items()}

    @property
    def objective(self) -> float | None:
        """The distortion, the total log-likelihood or the ELBO. A sampler has none."""
        return self.result.objective

    @property
    def history(self) -> np.ndarray:
        return self.result.history

    @cached_property
    def posterior(self) -> Posterior:
        if self.sampled is not None:
            return self.sampled
        if self.kind == "point":
            raise NoPosterior(
                f"{self.method} gives a point estimate, which has no draws; use vb, gibbs or nuts"
            )
        draws = {name: array[None] for name, array in self._drawn(VB_DRAWS).items()}
        order = np.broadcast_to(np.arange(self.model.k), draws["weights"].shape)
        return Posterior(self.model, self.data, draws, order, {})

    @property
    def draws(self) -> Arrays:
        """The relabelled draws as plain (chain, draw, ...) arrays."""
        return shown(self.posterior.draws, self.data)

    def sets(self, most: int) -> Arrays:
        """Up to `most` parameter sets (S, ...) that stand for the fit: draws, or the one estimate."""
        if self.kind == "point":
            return {name: array[None] for name, array in self.estimate.items()}
        if self.sampled is None and most < VB_DRAWS:
            return self._drawn(most)
        return scoring.thinned(self.posterior.draws, most)

    def _drawn(self, most: int) -> Arrays:
        """From VB's approximation."""
        room = max(MAX_DRAW_BYTES // (128 * draw_size(self.model, self.data.d)), 20)
        approximation = Conditional(self.model, self.family, self.result.stats)
        return approximation.draw(min(most, room), self.random("draws"))

    def matched_to(self, pivot: Arrays) -> "Fit":
        """The same fit, with its components numbered as those of the `pivot` parameters are."""
        if self.sampled is not None:
            return replace(self, sampled=self.sampled.matched_to(pivot))
        order = relabel.matching(self.estimate, pivot, typical_exposure(self.data))
        return replace(self, result=relabel.renumbered(self.model, self.result, order))

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The relabelled draws, for ArviZ."""
        return self.to_arviz()

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False, labels: bool = False
    ) -> "xr.DataTree":
        """`idata`, with any of the groups that hold a value for every draw and row.

        `log_likelihood` (labels summed out) serves `az.loo` and `az.compare`; `posterior_predictive` serves
        ArviZ's predictive plots. A row of weight 3 appears three times.
        """
        from ppmix.results.inference_data import to_datatree

        return to_datatree(self, log_likelihood, posterior_predictive, labels)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return examine(self)

    @property
    def converged(self) -> bool:
        """Whether the method settled: its objective, or for a sampler R-hat, ESS and the chains' modes."""
        findings = self.diagnostics.findings if self.kind == "sampler" else self.result.findings
        return all(finding.severity != "problem" for finding in findings)

    def summary(self) -> "pd.DataFrame":
        """One row a parameter: its estimate, or its mean, sd and 89% interval, with a sampler's ESS and R-hat."""
        import pandas as pd

        names, columns = summary.columns(self)
        return pd.DataFrame(columns, index=pd.Index(names, name="parameter"))

    @cached_property
    def log_likelihood(self) -> float:
        """log p(x | params)."""
        if self.method == "em" and self.objective is not None:
            return self.objective
        sets = {name: array[None] for name, array in self.estimate.items()}
        return float(scoring.total_log_likelihood(self.family, self.data, sets)[0])

    @property
    def n_parameters(self) -> int:
        return self.family.free_parameters(self.model.k) + self.model.k - 1

    @property
    def bic(self) -> float:
        """-2 log p(x | params) + n_parameters * log(N); lower is better."""
        return float(-2 * self.log_likelihood + self.n_parameters * np.log(self.data.total))

    @cached_property
    def occupied(self) -> int:
        """How many components are left with rows in them; for draws, the likeliest number."""
        if self.sampled is not None:
            return int(clusters.count_distribution(self).argmax())
        rows = (
            self.estimate["weights"] * self.data.total if self.result.stats is None else self.result.stats.n
        )
        return int((rows > min(0.5, 1e-3 * rows.max())).sum())

    def cluster_counts(self) -> "pd.Series":
        """The posterior probability of each number of occupied components."""
        import pandas as pd

        chances = pd.Series(clusters.count_distribution(self), name="probability").rename_axis("components")
        return chances[chances > 0]

    def memberships(self) -> np.ndarray:
        """(N, K): the posterior probability of each fitted row's label."""
        return clusters.memberships(self)

    def coclustering(self) -> np.ndarray:
        """(N, N): the probability that two rows share a component."""
        return clusters.coclustering(self)

    def clustering(self) -> np.ndarray:
        """One representative clustering (N,), numbered from the largest cluster down."""
        return clusters.representative(self)

    @cached_property
    def _predictor(self) -> Predictor:
        if self.result.stats is not None:
            components, weights = Conditional(self.model, self.family, self.result.stats).beliefs()
            return Predictor(
                self.family, Integrated(components.predictive()), weights.estimate(), self.model.k
            )
        # The more rows there were, the less the draws differ, and the fewer it takes to average over them.
        sets = self.sets(int(np.clip(5e5 / self.data.total, 50, 2000)))
        centres = self.estimate[self.family.location] if self.method == "kmeans" else None
        return Predictor.averaging(self.family, sets, centres)

    def _predict(self, x: Any, exposure: Any, output: Output) -> Any:
        if x is None:
            return self._predictor(as_data(self.model, self.data, exposure=exposure, like=self.data), output)
        data = as_data(self.model, x, exposure=self._needed(exposure, x), like=self.data)
        return self._predictor(data, output)

    def _needed(self, exposure: Any, x: Any = None) -> Any:
        if exposure is None and self.data.exposure is not None and getattr(x, "exposure", None) is None:
            raise ValueError(
                "this fit has rates per unit of exposure, so new rows need exposure= (1 for one unit)"
            )
        return exposure

    def predict(self, x: Any = None, *, exposure: Any = None) -> np.ndarray:
        """Each row's likeliest component. Without `x`, here and below, the rows are those that were fitted."""
        return self._predict(x, exposure, "labels")

    def predict_proba(self, x: Any = None, *, exposure: Any = None) -> np.ndarray:
        """(N, K): each row's membership probabilities."""
        return self._predict(x, exposure, "probabilities")

    def score_samples(self, x: Any = None, *, exposure: Any = None) -> np.ndarray:
        """Each row's log density, under the posterior predictive where there is a posterior."""
        return self._predict(x, exposure, "densities")

    def sample(self, n: int = 1, *, exposure: Any = None, seed: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """`n` independent new rows and their labels. Each has its own draw of the parameters."""
        require_room(whole_number("n", n, 1), self.data.d + 4)
        template = as_data(self.model, np.zeros((n, self.data.d)), exposure=self._needed(exposure))
        rng, sets = np.random.default_rng(seed), self.sets(VB_DRAWS)
        x, labels = scoring.simulate(
            self.family, sets, rng.integers(len(sets["weights"]), size=n), template.exposure, rng
        )
        return x[:, 0] if self.data.vector else x, labels

    def plot(self, kind: str = "data", *, columns: Any = None) -> "Figure":
        """The data with the fit over them; or the objective's "history"; or ArviZ's "trace", "rank" or "forest".

        `columns` picks the columns to show, by name for a data frame and by position for an array.
        """
        from ppmix.plots.fits import plot_fit

        return plot_fit(self, kind, columns)

    def save(self, path: "str | PathLike[str]", *, rows: bool | None = None) -> None:
        """Write one netCDF file, for `ppmix.load` and for ArviZ.

        The fitted rows go with it if they are in memory and hold at most 2^22 values; `rows` overrides that.
        """
        from ppmix.results.storage import save

        save(self, path, rows)

    def to_dict(self) -> dict[str, Any]:
        """The verdict, model, parameters, summary and findings, ready for JSON."""
        return records.fit_record(self)

    @property
    def headline(self) -> str:
        """What was fitted, and the verdict."""
        model, data = self.model, self.data
        structure = f", {model.covariance} covariance" if hasattr(model, "covariance") and data.d > 1 else ""
        size = (
            f"{data.total:,.0f} row{'s' * (data.total != 1)}"
            if data.total % 1 == 0
            else f"rows of total weight {data.total:g}"
        )
        parts = [
            f"{model.family.capitalize()} mixture, k={model.k}{structure}, fitted to {size} by {self.method}: "
            f"{'converged' if self.converged else 'NOT converged'}"
        ]
        if self.objective is not None:
            precision = 1e-4 * self.objective if self.method == "kmeans" else 0.1
            parts.append(f"{OBJECTIVES.get(self.method, 'ELBO')} {text.number(self.objective, precision)}")
        if (
            "prune" in self.options
            or model.weights == "dirichlet_process"
            or (self.method == "vb" and self.occupied < model.k)
        ):
            parts.append(f"{self.occupied} component{'s' * (self.occupied != 1)} left")
        return ", ".join(parts) + "."

    def __str__(self) -> str:
        opening = "\n".join(
            map(text.paragraph, [self.headline, *column_notes(self.data.names, self.data.left_out)])
        )
        parts = [opening, summary.as_text(self), self.diagnostics.findings_text]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return f"<Fit of a {self.model.family} mixture, k={self.model.k}, by {self.method}>"


class NoPosterior(AttributeError, ValueError):
    """Draws were asked of a point estimate."""
