"""`ppmix.select`: how many components, and of what shape?

The rule: take the simplest candidate whose log evidence is within 3 nats (odds of 20), and Monte Carlo error, of the
highest. Spare components can be empty, so the evidence falls only slowly above the true K; its peak alone would be a
coin toss. The prior moves it by a few nats, so BIC's choice stands instead if it is simpler and at most 5 nats lower.
The data *decide* if every simpler candidate is at least 3 nats (odds of 20) lower, no other is higher, BIC agrees, and
the K on either side were tried, with rows enough to fit the larger.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot
from numbers import Integral
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from ppmix import progress as reports
from ppmix import text
from ppmix.checks.criteria import Criteria, Job, measure, optimum
from ppmix.checks.evidence.estimate import MAX_PASS_WORK, obstacle
from ppmix.checks.executors import map_on
from ppmix.data import Data, as_data
from ppmix.families import family_of
from ppmix.inference.handwritten.priors import with_prior
from ppmix.inference.result import require_room
from ppmix.results.fit import Fit
from ppmix.results.fitting import fit, method_named
from ppmix.results.options import checked_options, checked_seed
from ppmix.results.records import plain
from ppmix.results.reported import Reported
from ppmix.spec import MAX_COMPONENTS, Covariance, GaussianMixture, Mixture, spec_to_dict, whole_number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DECISIVE, OVERRULING, CONTENDING = 3.0, 5.0, 10.0  # nats
QUICK_PASS_WORK, QUICK_EFFORT = 2e6, 0.1
MAX_CANDIDATES, ROWS_A_PARAMETER = 200, 3
FIGURES = ("occupied", "bic", "icl", "elbo", "evidence", "evidence_error", "loo", "loo_error")


@dataclass(eq=False, repr=False)
class Selection(Reported):
    """`candidates` run from the simplest up: by K, and then by their number of parameters."""

    candidates: list[Criteria]
    data: Data
    method: str
    seed: int
    skipped: str = ""  # why there is no evidence
    options: dict[str, Any] = field(default_factory=dict)
    progress: bool | None = None
    asked: dict[str, Any] = field(default_factory=dict)  # `evidence` and `loo` as given, for the report

    @cached_property
    def chosen(self) -> Criteria:
        best = max(self.candidates, key=lambda each: each.score)
        near = (c for c in self.candidates if best.score - c.score <= DECISIVE + hypot(best.error, c.error))
        by_evidence, by_bic = next(near), self._by_bic
        place = self.candidates.index
        simpler = np.isfinite(by_bic.bic) and place(by_bic) < place(by_evidence)
        return by_bic if simpler and by_evidence.score - by_bic.score <= OVERRULING else by_evidence

    @property
    def _by_bic(self) -> Criteria:
        return min(self.candidates, key=lambda each: np.nan_to_num(each.bic, nan=np.inf))

    @property
    def model(self) -> Mixture:
        """The recommended model, with the prior that all K shared."""
        return self.chosen.model

    @property
    def k(self) -> int:
        return self.model.k

    @cached_property
    def fit(self) -> Fit:
        """The recommended model, fitted by `method` on first use."""
        return fit(self.model, self.data, self.method, seed=self.seed, progress=self.progress, **self.options)

    @cached_property
    def rivals(self) -> list[Criteria]:
        """Simpler candidates that are not ruled out, and others that fit better."""
        chosen, place = self.chosen, self.candidates.index(self.chosen)
        simpler = [c for c in self.candidates[:place] if c.most > chosen.score - 2 * chosen.error - DECISIVE]
        return simpler + [c for c in self.candidates[place:] if c.score > chosen.score + 1e-6]

    @cached_property
    def doubts(self) -> list[str]:
        """Why the data do not decide; empty if they do."""
        tried, doubts = sorted({each.model.k for each in self.candidates}), []
        if self.rivals:
            gaps = (f"{self.name(c)} ({c.score - self.chosen.score:+.1f} nats)" for c in self.rivals)
            doubts.append(f"Also plausible: {', '.join(gaps)}.")
        if (by_bic := self._by_bic).bic < self.chosen.bic - 1e-3:
            doubts.append(f"BIC, which uses no prior, prefers {self.name(by_bic)}.")
        larger = _size(replace(self.model, k=self.k + 1), self.data.d) + self.k
        if self.data.total < ROWS_A_PARAMETER * larger:
            doubts.append("The rows are too few to show another component.")
        if len(tried) > 1 and self.k == tried[-1]:
            doubts.append("It is the largest k that was tried, so try larger ones.")
        elif len(tried) > 1 and self.k + 1 not in tried:
            doubts.append(f"k={self.k + 1} was not tried.")
        if len(tried) > 1 and self.k > 1 and self.k - 1 not in tried:
            doubts.append(f"k={self.k - 1} was not tried.")
        return doubts if len(self.candidates) > 1 else ["Nothing else was tried."]

    @property
    def decided(self) -> bool:
        return not self.doubts

    @property
    def structures(self) -> list[str]:
        """The covariance structures, if several were tried."""
        tried = list(dict.fromkeys(getattr(each.model, "covariance", "") for each in self.candidates))
        return tried if len(tried) > 1 else []

    def name(self, candidate: Criteria) -> str:
        structure = f" {getattr(candidate.model, 'covariance', '')}" if self.structures else ""
        return f"k={candidate.model.k}{structure}"

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        has_loo = any(np.isfinite(each.loo) for each in self.candidates)
        figures = [name for name in FIGURES if has_loo or not name.startswith("loo")]
        return [
            {"k": each.model.k}
            | ({"covariance": getattr(each.model, "covariance", "")} if self.structures else {})
            | {name: getattr(each, name) for name in figures}
            for each in self.candidates
        ]

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each K (and structure). BIC and ICL are better low; the rest are in nats and better high."""
        import pandas as pd

        return pd.DataFrame(self._rows).set_index(["k", "covariance"] if self.structures else "k")

    @property
    def headline(self) -> str:
        verdict = "The data decide." if self.decided else "The data do NOT decide."
        return " ".join([f"Recommended: {self.name(self.chosen)}.", verdict, *self.doubts])

    @property
    def notes(self) -> list[str]:
        """The rule, and whatever bears on reading the table."""
        basis = "ELBO" if self.skipped else "log evidence"
        rule = f"Rule: the simplest model within {DECISIVE:g} nats of the highest {basis}, or a simpler one that "
        notes = [f"{rule}BIC prefers if it is at most {OVERRULING:g} nats lower.", self.skipped]
        if len(searched := [self.name(each) for each in self.candidates if not each.hasty]) < len(
            self.candidates
        ):
            rest = "The rest are no contenders, and a longer one might improve their figures."
            notes.append(f"Only {text.listed(searched)} got a full search. {rest}")
        said: dict[str, list[str]] = {}
        for each in self.candidates:
            noisy = ("the evidence is too noisy, so a lower bound stands in",) * (
                not self.skipped and not each.usable
            )
            for note in each.notes + noisy:
                said.setdefault(note, []).append(self.name(each))
        return [*filter(None, notes), *(f"At {', '.join(names)} {note}." for note, names in said.items())]

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready; a missing figure is None."""
        verdict = {"k": self.k, "decided": self.decided, "headline": self.headline, "notes": self.notes}
        return verdict | {"model": spec_to_dict(self.model), "seed": self.seed, "table": plain(self._rows)}

    def plot(self) -> "Figure":
        """Each criterion against K."""
        from ppmix.plots.selection import plot_selection

        return plot_selection(self)

    def __str__(self) -> str:
        columns = {"occupied": "used", "bic": "BIC", "icl": "ICL", "elbo": "ELBO"}
        columns |= {} if self.skipped else {"evidence": "evidence", "evidence_error": "+/-"}
        columns |= {"loo": "LOO"} if "loo" in self._rows[0] else {}
        digits = {"occupied": 0, "evidence_error": 2}
        rows = [
            [("* " if each is self.chosen else "  ") + self.name(each)]
            + [f"{row[c]:.{digits.get(c, 1)}f}" if np.isfinite(row[c]) else "-" for c in columns]
            for each, row in zip(self.candidates, self._rows, strict=True)
        ]
        key = "BIC and ICL are better low, the rest high; 'used' counts the components that VB fills."
        notes = "\n".join(map(text.paragraph, [key, *self.notes]))
        return "\n\n".join([text.paragraph(self.headline), text.table(["", *columns.values()], rows), notes])

    def __repr__(self) -> str:
        return f"<Selection: {self.headline}>"


def select(
    model: Mixture,
    x: Any,
    k: int | Iterable[int] = range(1, 9),
    *,
    covariance: str | Sequence[str] | None = None,
    evidence: bool | None = None,
    loo: bool = False,
    method: str | None = None,
    executor: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    seed: int | np.random.Generator | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Selection:
    """Hold `model` at each `k`, and each `covariance` structure ("all", or a list), against the others.

    By default a quick evidence is computed where the data are small, and the ELBO stands in elsewhere; `evidence=True`
    asks for it at full effort. `method` and its `options` make `Selection.fit`: by default gibbs, or vb on large data.
    `executor`, a `concurrent.futures.Executor` or a Dask Client, shares out the candidates and changes no result.
    """
    data, seed = as_data(model, x, sample_weight, exposure), checked_seed(seed)
    if not isinstance(evidence, bool | None) or not isinstance(loo, bool):
        raise TypeError(f"evidence and loo must be True or False, got {evidence!r} and {loo!r}")
    counts = _counts(k)
    largest = [replace(each, k=counts[-1]) for each in _structures(model, covariance, data.d)]
    slow = max(obstacle(each, data, QUICK_PASS_WORK) for each in largest)
    barred = slow and max(obstacle(each, data, MAX_PASS_WORK) for each in largest)
    if evidence and barred:
        raise ValueError(f"the evidence {barred}; leave it out, and the ELBO stands in")
    if loo:
        data.in_memory("loo").require_whole_weights("loo")
        require_room(4000, int(data.total))
    method = ("vb" if slow else "gibbs") if method is None else method
    checked_options(method, method_named(method), options, model, data)
    quick = QUICK_EFFORT if data.total <= 500 else QUICK_EFFORT / 2  # with more rows, fewer choices are close
    effort = (0.0 if slow else quick) if evidence is None else float(evidence)
    with reports.reporting(progress):
        shared = sorted((with_prior(each, data) for each in largest), key=lambda each: _size(each, data.d))
        candidates = _measured([Job(each, data, seed, effort, loo) for each in shared], counts, executor)
    skipped = "" if effort else _why_skipped(evidence, barred)
    asked = {"evidence": evidence, "loo": loo}
    return Selection(candidates, data.detached(), method, seed, skipped, options, progress, asked)


def _measured(largest: list[Job], counts: list[int], executor: Any) -> list[Criteria]:
    """Each structure at each K. All are measured in haste, and then the contenders in full, until none is left.

    Beside the evidence or LOO, haste would save nothing.
    """
    found: dict[int, Criteria] = {}
    with reports.bar("select", None, "fit") as tick:
        leads = list(map_on(executor, optimum, largest))
        jobs = [
            replace(job, model=replace(job.model, k=k), lead=lead, hasty=not (job.effort or job.loo))
            for k in counts
            for job, lead in zip(largest, leads, strict=True)
        ]
        pending = dict(enumerate(jobs))
        while pending:
            for at, each in zip(pending, map_on(executor, measure, pending.values()), strict=True):
                found[at] = each
                tick(1)
            close = _contenders(list(found.values()), counts, [lead.filled for lead in leads])
            pending = {at: replace(jobs[at], hasty=False) for at in close if found[at].hasty}
    return list(found.values())


def _contenders(candidates: list[Criteria], counts: list[int], filled: list[int]) -> list[int]:
    """The places of those near the best by BIC or without one; and of those near the best ELBO, with the K below.

    Past the first K that holds all the components that VB `filled`, a full search would not move the ELBO.
    """
    elbo = np.reshape([each.elbo for each in candidates], (len(counts), -1))
    bic = np.reshape([each.bic for each in candidates], elbo.shape)
    near = (elbo > elbo.max() - CONTENDING) & np.less.outer([0, *counts[:-1]], filled)
    close = near | ~(bic > np.fmin.reduce(bic.ravel()) + 2 * CONTENDING)
    close[:-1] |= near[1:]
    return np.flatnonzero(close).tolist()


def _size(model: Mixture, d: int) -> int:
    return family_of(model, d).free_parameters(model.k)


def _why_skipped(asked: bool | None, barred: str) -> str:
    if asked is False:
        return "The evidence was turned off."
    if barred:
        return f"The evidence was skipped: it {barred}."
    return "The evidence was skipped, as it is slow on data of this size; ask for it to have it."


def _counts(k: Any) -> list[int]:
    if isinstance(k, str) or not isinstance(k, Integral | Iterable):
        raise TypeError(f"k must be whole numbers, such as range(1, 9), got {k!r}")
    counts = set()
    for number, count in enumerate(k if isinstance(k, Iterable) else [k]):
        if number == MAX_CANDIDATES:
            raise ValueError(
                f"k must list at most {MAX_CANDIDATES} values; try a few that are far apart first"
            )
        counts.add(whole_number("k", count, 1, MAX_COMPONENTS))
    if not counts:
        raise ValueError("k is empty; give the numbers of components to try, such as range(1, 9)")
    return sorted(counts)


def _structures(model: Mixture, covariance: Any, d: int) -> list[Mixture]:
    if model.weights != "dirichlet":
        raise ValueError(
            "a Dirichlet process has no k to select, only a truncation; fit it and read cluster_counts()"
        )
    if covariance is None:
        return [model]
    if not isinstance(model, GaussianMixture):
        raise ValueError("covariance is for Gaussian mixtures; leave it out for counts")
    names: Any = [covariance] if isinstance(covariance, str) else list(dict.fromkeys(covariance))
    if names == ["all"]:  # with one column, the other two are the same as "full"
        names = get_args(Covariance) if d > 1 else ("full", "tied")
    if not names:
        raise ValueError('covariance is empty; give "all" or a list of structures')
    models = [replace(model, covariance=name) for name in names]
    for each in models:
        each.check_columns(d)
    return list(models)
