"""The figures by which one candidate model is held against others."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmix.checks.evidence.estimate import USABLE_ERROR, evidence
from ppmix.checks.evidence.partitions import log_mirrors
from ppmix.compiled.chunks import row_work
from ppmix.data import Data
from ppmix.families import family_of
from ppmix.families.weights import weight_prior
from ppmix.progress import reporting
from ppmix.results.fit import Fit
from ppmix.results.fitting import fit
from ppmix.spec import Mixture

CLIMB_WORK = 3e9  # multiply-adds for one fit's passes over all the rows
SLACK = 3.0  # nats allowed between the evidence and a bound on it
LEAST_PASSES, MOST_PASSES = 60, 2000


@dataclass(frozen=True)
class Job:
    model: Mixture  # with its prior
    data: Data
    seed: int
    effort: float  # for the evidence; 0 leaves it out
    loo: bool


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


def measure(job: Job) -> Criteria:
    model, data = job.model, job.data
    work = data.n * row_work(model.k, data.d, family_of(model, data.d).cross)
    # A spare component drifts for thousands of passes and gains next to nothing, so the climbs are cut short.
    options: dict[str, Any] = {
        "max_iter": int(np.clip(CLIMB_WORK / work, LEAST_PASSES, MOST_PASSES)),
        "seed": job.seed,
    }
    options["tol"] = 1e-9 if work * MOST_PASSES < CLIMB_WORK / 10 else min(2e-6, 1 / data.total)
    with reporting(False):
        vb: Any = fit(model, data, "vb", **options)
        elbo = vb.objective + log_mirrors(weight_prior(model), vb.result.stats.n)
        found = _with_penalised_likelihoods(Criteria(model, vb.occupied, elbo), data, options)
        if job.effort:
            estimate = evidence(model, data, effort=job.effort, seed=job.seed)
            found = replace(found, evidence=estimate.value, evidence_error=estimate.error)
        return _with_loo(found, fit(model, data, "gibbs", seed=job.seed, draws=1000)) if job.loo else found


def _with_penalised_likelihoods(found: Criteria, data: Data, options: dict[str, Any]) -> Criteria:
    """ICL = BIC - 2 sum log(each row's largest responsibility) (Biernacki, Celeux and Govaert, 2000)."""
    try:
        em = fit(found.model, data, "em", **options)
    except ValueError:
        # The input has been checked, so this is EM's refusal of too few distinct rows or columns.
        em = None
    if em is None or any(finding.code == "collapsed" for finding in em.result.findings):
        return replace(found, notes=("the likelihood has no maximum, so there is no BIC or ICL",))
    doubt = -np.log(em.predict_proba().max(axis=1)) * (1.0 if data.weight is None else data.weight)
    notes = () if em.converged else ("EM was stopped while still climbing, so BIC and ICL are a little high",)
    return replace(found, bic=em.bic, icl=em.bic + 2 * float(doubt.sum()), notes=notes)


def _with_loo(found: Criteria, sampled: Fit) -> Criteria:
    import arviz_stats

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # its Pareto k warning is reported as a note
        loo = arviz_stats.loo(sampled.to_arviz(log_likelihood=True), pointwise=True, reff=1.0)
    notes = found.notes
    if (loo.pareto_k > loo.good_k).any():
        notes += ("some rows have a high Pareto k, so LOO is too kind",)
    return replace(found, loo=float(loo.elpd), loo_error=float(loo.se), notes=notes)
