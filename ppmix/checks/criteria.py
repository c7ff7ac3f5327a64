"""The figures by which one candidate model is held against others.

VB at the largest K leads the way: if it fills m components, its optimum is also that of every K from m up. The other
fits are made in haste, or with a search of their own if the candidate is a contender.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import lgamma
from typing import Any, NamedTuple

import numpy as np

from ppmix.checks.evidence.estimate import USABLE_ERROR, evidence
from ppmix.checks.evidence.partitions import log_mirrors
from ppmix.compiled.chunks import row_work
from ppmix.compiled.stats import Stats
from ppmix.data import Data
from ppmix.families import family_of
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.proposals import cheapest_merges, without
from ppmix.inference.handwritten.search import by_size
from ppmix.inference.handwritten.vb import Conditional
from ppmix.progress import reporting
from ppmix.results.fit import Fit
from ppmix.results.fitting import fit
from ppmix.spec import Arrays, Mixture

SLACK = 3.0  # nats allowed between the evidence and a bound on it
NO_ROWS = 1e-3  # a component with fewer is as good as absent
MOST_SHARES = 2**20  # responsibilities that are held at once


class Optimum(NamedTuple):
    """Where VB ended."""

    model: Mixture
    stats: Stats  # heaviest component first
    elbo: float  # of this one mode
    occupied: int

    @property
    def filled(self) -> int:
        return max(int((self.stats.n > NO_ROWS).sum()), self.occupied)

    def _heaviest(self, k: int) -> Stats:
        return Stats(*(part[:k] for part in self.stats))

    def cut_to(self, k: int) -> "Optimum":
        """Without some empty components. Of the ELBO only log Gamma(K alpha) / Gamma(K alpha + N) changes."""
        now, before, rows = k * self.model.alpha, self.model.k * self.model.alpha, self.stats.n.sum()
        gain = lgamma(now) - lgamma(now + rows) - lgamma(before) + lgamma(before + rows)
        return Optimum(replace(self.model, k=k), self._heaviest(k), self.elbo + gain, self.occupied)

    def start(self, k: int, seed: int) -> Arrays:
        """Parameters of K components: these, merged, or with twins that lean towards a row that they might make."""
        kept, stats = min(k, self.occupied), self._heaviest(self.occupied)
        while len(stats.n) > kept:
            stats = without(stats, *cheapest_merges(stats)[0])
        model, parents = replace(self.model, k=kept), np.arange(k) % kept
        family = family_of(model, stats.mean.shape[1])
        start = {name: array[parents] for name, array in Conditional(model, family, stats).mean().items()}
        rows = family.simulate(start, np.arange(k), None, np.random.default_rng([seed, k]))
        lean = min(0.5, 3 / stats.n.sum() ** 0.25)  # which costs about N lean^4 nats
        start[family.location][kept:] += lean * (rows - start[family.location])[kept:]
        return start | {"weights": start["weights"] / np.bincount(parents)[parents]}


@dataclass(frozen=True)
class Job:
    model: Mixture  # with its prior
    data: Data
    seed: int
    effort: float = 0.0  # for the evidence; 0 leaves it out
    loo: bool = False
    lead: Optimum | None = None  # that of the same model at the largest K
    hasty: bool = False

    def climb(self, method: str, near: Optimum | None) -> Fit:
        """A spare component drifts for thousands of passes and gains next to nothing, so a climb is cut short.

        A hasty one starts from the optimum `near`.
        """
        model, data = self.model, self.data
        work = data.n * row_work(model.k, data.d, family_of(model, data.d).cross)  # multiply-adds in a pass
        if self.hasty:
            passes, tol = np.clip(3e7 / work, 4, 30), 1e-4
        else:
            passes, tol = np.clip(3e9 / work, 60, 2000), 1e-9 if work < 1.5e5 else min(2e-6, 1 / data.total)
        run = partial(fit, model, data, method, seed=self.seed, max_iter=int(passes), tol=tol, progress=False)
        if near and self.hasty:
            with suppress(
                ValueError
            ):  # clusters far apart merge into a covariance that rounding makes singular
                return run(init=near.start(model.k, self.seed))
        return run()


@dataclass(frozen=True)
class Criteria:
    """A figure that was not asked for, or does not exist, is NaN."""

    model: Mixture
    occupied: int  # the components that VB uses
    elbo: float  # with the mass of the mirror modes
    bic: float = np.nan
    icl: float = np.nan
    evidence: float = np.nan
    evidence_error: float = np.nan
    loo: float = np.nan
    loo_error: float = np.nan
    notes: tuple[str, ...] = ()
    hasty: bool = False

    @property
    def score(self) -> float:
        """The evidence, and where that is missing or too noisy the best lower bound on it."""
        if self.usable:
            return self.evidence
        return float(np.fmax(self.elbo, self.evidence - np.fmin(self.evidence_error, SLACK)))

    @property
    def most(self) -> float:
        """How high the evidence might be."""
        return self.score + (2 * self.evidence_error if self.usable else SLACK)

    @property
    def usable(self) -> bool:
        return self.evidence_error <= USABLE_ERROR

    @property
    def error(self) -> float:
        return self.evidence_error if self.usable else 0.0


def optimum(job: Job) -> Optimum:
    if job.lead and job.lead.filled <= job.model.k:
        return job.lead.cut_to(job.model.k)
    vb: Any = job.climb("vb", job.lead)
    return Optimum(job.model, by_size(vb.result.stats), vb.objective, vb.occupied)


def measure(job: Job) -> Criteria:
    model, data, vb = job.model, job.data, optimum(job)
    elbo = vb.elbo + log_mirrors(weight_prior(model), vb.stats.n)
    found = _with_penalised_likelihoods(Criteria(model, vb.occupied, elbo, hasty=job.hasty), job, vb)
    with reporting(False):
        if job.effort:
            estimate = evidence(model, data, effort=job.effort, seed=job.seed)
            found = replace(found, evidence=estimate.value, evidence_error=estimate.error)
        return _with_loo(found, fit(model, data, "gibbs", seed=job.seed, draws=1000)) if job.loo else found


def _with_penalised_likelihoods(found: Criteria, job: Job, vb: Optimum) -> Criteria:
    """ICL = BIC - 2 sum log(each row's largest responsibility) (Biernacki, Celeux and Govaert, 2000)."""
    try:
        em = job.climb("em", vb)
    except ValueError:
        # The input has been checked, so this is EM's refusal of too few distinct rows or columns.
        em = None
    if em is None or any(finding.code == "collapsed" for finding in em.result.findings):
        return replace(found, notes=("the likelihood has no maximum, so there is no BIC or ICL",))
    if not (em.converged or job.hasty):
        found = replace(
            found, notes=("EM was stopped while still climbing, so BIC and ICL are a little high",)
        )
    return replace(found, bic=em.bic, icl=em.bic + 2 * _doubt(em))


def _doubt(em: Fit) -> float:
    """-sum log(each row's largest responsibility)."""
    data = em.data
    step = data.n if data.lazy else max(MOST_SHARES // em.model.k, 1)
    total = 0.0
    for start in range(0, data.n, step):
        some = data if step >= data.n else data.take(slice(start, start + step))
        logs = np.log(reduce(np.maximum, em.predict_proba(some).T))  # quicker than a maximum along short rows
        total -= float((logs if some.weight is None else logs * some.weight).sum())
    return total


def _with_loo(found: Criteria, sampled: Fit) -> Criteria:
    import arviz_stats

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # its Pareto k warning is reported as a note
        loo = arviz_stats.loo(sampled.to_arviz(log_likelihood=True), pointwise=True, reff=1.0)
    notes = found.notes
    if (loo.pareto_k > loo.good_k).any():
        notes += ("some rows have a high Pareto k, so LOO is too kind",)
    return replace(found, loo=float(loo.elpd), loo_error=float(loo.se), notes=notes)
