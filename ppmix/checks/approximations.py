"""What each approximation gets wrong, on one scale with the evidence.

    log p(x) - ELBO = KL(q || posterior) = labels' part + mirror modes' part + the rest

The labels' part is VB's alone: its bound factorises the labels, where ADVI's sums them out. Scoring VB's q(parameters)
on the marginalised model removes it. The mirror part is the price of covering one of up to K! equal modes, which harms
nothing. The rest is what matters.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmix import text
from ppmix.checks.evidence.estimate import Evidence, evidence, obstacle
from ppmix.checks.evidence.matchings import cluster_scores
from ppmix.checks.evidence.partitions import log_labelling, log_mirrors
from ppmix.compiled.chunks import row_work
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.results import scoring, summary
from ppmix.results.fit import Fit

EVIDENCE_PASS_WORK, EVIDENCE_EFFORT, RATIO_WORK = 1e7, 0.25, 1e10
MOST_CORRELATED = 300  # parameters among which lost correlations are sought
# An approximation is fit for use within these limits.
GOOD_ERROR, GOOD_RATIO, GOOD_CORRELATION, GOOD_PARETO_K = 0.3, 0.8, 0.3, 0.7


@dataclass(frozen=True)
class Assessment:
    """One row of `Comparison.approximations`. Bounds and divergences are in nats."""

    elbo: float
    marginal_elbo: float  # with the labels summed out
    marginal_elbo_error: float
    evidence: float
    kl: float  # evidence - elbo
    kl_labels: float
    kl_mirrors: float
    kl_rest: float
    error_in_sd: float  # the worst, over the parameters that mean something
    least_sd_ratio: float
    most_sd_ratio: float
    correlation_lost: float  # the largest change in the correlation of two parameters
    correlation_pair: tuple[str, str] | None
    pareto_k: float
    seconds: float  # to converge
    compile_seconds: float
    converged: bool

    @property
    def faults(self) -> list[str]:
        """What is wrong with it, in words; empty if it is fit for use."""
        if not self.converged:
            return ["did not converge"]
        faults = []
        if self.error_in_sd > GOOD_ERROR:
            faults.append(f"misses a mean by {self.error_in_sd:.2f} posterior sds")
        if self.least_sd_ratio < GOOD_RATIO:
            faults.append(f"gives as little as {self.least_sd_ratio:.0%} of a true sd")
        elif self.most_sd_ratio > 1 / GOOD_RATIO:
            faults.append(f"gives as much as {self.most_sd_ratio:.0%} of a true sd")
        if self.correlation_lost > GOOD_CORRELATION and self.correlation_pair:
            pair = " and ".join(map(summary.short, self.correlation_pair))
            faults.append(f"is off by {self.correlation_lost:.2f} in the correlation of {pair}")
        return faults

    @property
    def locates(self) -> bool:
        return self.converged and self.error_in_sd <= GOOD_ERROR


def quick_evidence(fit: Fit) -> Evidence | None:
    """The evidence of the fit's model, unless it would take more than a second or two."""
    if obstacle(fit.model, fit.data, EVIDENCE_PASS_WORK):
        return None
    return evidence(fit.model, fit.data, effort=EVIDENCE_EFFORT, seed=fit.seed)


def pareto_k(log_ratios: np.ndarray) -> float:
    """The shape of the ratios' upper tail: above 0.7, importance sampling cannot repair q. NaN if q is exact."""
    from arviz_stats.base import array_stats

    if len(log_ratios) < 100 or np.ptp(log_ratios) < max(1e-6, 1e-12 * np.abs(log_ratios).max()):
        return np.nan
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        shape = float(array_stats.psislw(-log_ratios)[1])  # it expects log-likelihoods, and negates them
    return shape if np.isfinite(shape) else np.inf


def log_ratios(fit: Fit) -> np.ndarray:
    """log p(x, parameters) - log q(parameters) at draws from q, with the labels summed out.

    VB's q is the prior updated with statistics, so q / prior = p(statistics | parameters) / p(statistics).
    """
    if fit.result.stats is None:
        return fit.posterior.sample_stats["log_ratio"].ravel()
    family, stats, k, problem = fit.family, fit.result.stats, fit.model.k, Problem(fit.model, fit.data)
    sets = fit.sets(int(max(RATIO_WORK / (problem.data.n * row_work(k, family.d, family.cross)), 200)))
    own, step = [], 1 + 1000 // k
    for at in range(0, len(sets["weights"]), step):
        batch = scoring.flattened({name: a[at : at + step] for name, a in sets.items()})
        own.append(np.einsum("ksk->s", cluster_scores(family, stats, batch).reshape(k, -1, k)))
    prior = family.prior(k)
    marginal = prior.update(stats).log_normaliser() - prior.log_normaliser()
    marginal += log_labelling(weight_prior(fit.model), stats.n)
    return scoring.total_log_likelihood(family, problem.data, sets) - np.concatenate(own) + marginal


def _correlations(fit: Fit, rows: np.ndarray) -> np.ndarray:
    values = fit.posterior.scalars.values[rows].reshape(len(rows), -1)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.corrcoef(values / np.abs(values).max(axis=1, keepdims=True)))


def _lost_correlation(fit: Fit, reference: Fit) -> tuple[float, tuple[str, str] | None]:
    names = reference.posterior.scalars.names
    rows = np.flatnonzero(reference.posterior.meaningful)[:MOST_CORRELATED]
    if len(rows) < 2 or min(each.posterior.order[..., 0].size for each in (fit, reference)) < 3:
        return np.nan, None
    change = np.triu(abs(_correlations(fit, rows) - _correlations(reference, rows)), 1)
    a, b = np.unravel_index(change.argmax(), change.shape)
    return float(change[a, b]), (names[rows[a]], names[rows[b]]) if a != b else None


def mirror_part(fit: Fit) -> float:
    if fit.result.stats is not None:
        return log_mirrors(weight_prior(fit.model), fit.result.stats.n)
    counts = fit.estimate["weights"] * fit.data.total * (fit.posterior.emptiness < 0.5)
    return log_mirrors(weight_prior(fit.model), counts)


def assess(fit: Fit, reference: Fit, worst: Any, truth: Evidence | None) -> Assessment:
    """`worst` is the fit's row of `Comparison.overview`."""
    ratios, result, mirrors = log_ratios(fit), fit.result, mirror_part(fit)
    assert result.objective is not None
    marginal, error = result.objective, result.objective_error
    if result.stats is not None:
        marginal, error = float(ratios.mean()), float(ratios.std() / np.sqrt(len(ratios)))
    total = truth.value if truth and truth.usable else np.nan
    lost, pair = _lost_correlation(fit, reference)
    return Assessment(
        elbo=result.objective,
        marginal_elbo=marginal,
        marginal_elbo_error=error,
        evidence=total,
        kl=total - result.objective,
        kl_labels=marginal - result.objective,
        kl_mirrors=mirrors,
        kl_rest=total - marginal - mirrors,
        error_in_sd=float(worst["error_in_sd"]),
        least_sd_ratio=float(worst["least_sd_ratio"]),
        most_sd_ratio=float(worst["most_sd_ratio"]),
        correlation_lost=lost,
        correlation_pair=pair,
        pareto_k=pareto_k(ratios),
        seconds=float(min([fit.seconds, *result.history_seconds[-1:]])),
        compile_seconds=result.compile_seconds,
        converged=fit.converged,
    )


def advise(assessed: dict[str, Assessment], reference: Fit) -> str:
    """Which approximation to trust, for what, and what each of the others gets wrong."""
    if not assessed:
        return ""
    if not reference.converged:
        return f"No advice: the reference, {reference.method}, has not converged, so errors against it mean little."
    if all(np.isnan(each.error_in_sd) for each in assessed.values()):
        return "No advice: no component keeps its identity from draw to draw, so only the bounds can be compared."
    quickest_first = sorted(assessed, key=lambda name: (name != "vb", name != "advi"))
    located = [name for name in quickest_first if assessed[name].locates]
    sound = [name for name in located if not assessed[name].faults]
    if sound:
        best = assessed[sound[0]]
        said = [
            f"Trust {sound[0]} here: its means are within {best.error_in_sd:.2f} posterior sds, and its sds are "
            f"{best.least_sd_ratio:.0%} to {best.most_sd_ratio:.0%} of the true ones."
        ]
        if best.pareto_k > GOOD_PARETO_K:
            said.append(
                f"Its tails are too light for rare events or reweighting (Pareto k {best.pareto_k:.1f})."
            )
    elif located:
        said = [f"Use {located[0]} for means only, and a sampler for intervals."]
    else:
        said = ["Trust no approximation here; use a sampler."]
    said += [f"{name} {', and '.join(each.faults)}." for name, each in assessed.items() if each.faults]
    return " ".join(said)


def table_rows(assessed: dict[str, Assessment]) -> list[list[str]]:
    """A row for each figure: its name, then each approximation's value."""
    lines = {
        "ELBO": "elbo",
        "ELBO, labels summed out": "marginal_elbo",
        "KL gap to the evidence": "kl",
        "  from factorised labels": "kl_labels",
        "  from mirror modes": "kl_mirrors",
        "  the rest": "kl_rest",
        "largest correlation lost": "correlation_lost",
        "Pareto k": "pareto_k",
        "seconds to converge": "seconds",
        "seconds to compile": "compile_seconds",
    }

    def cell(each: Assessment, field: str) -> str:
        value = getattr(each, field)
        return "-" if np.isnan(value) else f"{value:z.{3 if field == 'seconds' else 2}f}"

    return [[label, *(cell(each, field) for each in assessed.values())] for label, field in lines.items()]


def as_text(assessed: dict[str, Assessment], truth: Evidence | None) -> str:
    missing = "The evidence was left out, as it is slow or undefined for these data; see ppmix.evidence."
    table = text.table(["approximation", *assessed], table_rows(assessed))
    return table + "\n" + text.paragraph(str(truth or missing).replace("\n", " "))
