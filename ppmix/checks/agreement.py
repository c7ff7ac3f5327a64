"""Do two sets of draws come from the same distribution?

Each quantity is put in the reference's sds and clipped, so that heavy tails cannot upset its Monte Carlo error. Its
mean tests location, and the mean of its absolute value tests spread.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ppmix.results import convergence, scoring
from ppmix.results.fit import Fit
from ppmix.results.posterior import label_free
from ppmix.results.yardstick import Yardstick
from ppmix.spec import Arrays

FALSE_ALARMS = 0.01  # over all samplers and quantities
COARSEST = 0.3  # posterior sds: agreement must rule out a shift of this size
PROBES = 5  # rows at which the densities are compared
# Chains that have not converged can still disagree, if they are at least this good.
USABLE_RHAT, USABLE_ESS, USABLE_DRAWS = 1.05, 100, 50


@dataclass(frozen=True)
class Verdict:
    word: Literal["agrees", "disagrees", "inconclusive"]
    reason: str


def quantities(fit: Fit, reference: Fit) -> Arrays:
    """(chain, draw) values of the parameters that mean something in the reference, and of label-free quantities."""
    posterior, data = fit.posterior, fit.data
    named, sets, shape = posterior.scalars, scoring.flattened(posterior.draws), posterior.order.shape[:2]
    values = {named.names[row]: named.values[row] for row in np.flatnonzero(reference.posterior.meaningful)}
    stats = posterior.sample_stats
    if "total_log_likelihood" not in stats:
        stats = {"total_log_likelihood": scoring.total_log_likelihood(fit.family, data, sets).reshape(shape)}
    values |= label_free(fit.model, posterior.draws, stats)
    if fit.model.weights == "dirichlet_process":
        unseen = (1 - posterior.draws["weights"]).clip(0) ** data.total
        values["expected number of clusters"] = (1 - unseen).sum(axis=-1)
    places = (data.n * np.linspace(0.05, 0.95, PROBES)).astype(int)
    rows = np.unique(np.argsort(data.x[:, 0], kind="stable")[places])
    densities = scoring.pointwise_log_likelihood(fit.family, data.take(rows), sets)
    for row, density in zip(rows, densities.T, strict=True):
        values[f"density at row {row}"] = density.reshape(shape)
    return values


def _means(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means that are tested, with their Monte Carlo errors and ESS, each as (location or spread, P)."""
    values = np.concatenate([scores, abs(scores)])
    ess = np.nan_to_num(convergence.ess_mean(values), nan=1.0)
    mean, error = values.mean(axis=(1, 2)), values.std(axis=(1, 2)) / np.sqrt(ess)
    return mean.reshape(2, -1), error.reshape(2, -1), ess.reshape(2, -1)


def _doubt(fit: Fit, subject: str) -> str:
    """Why a side has not converged; empty if it has."""
    problems = [finding.message for finding in fit.diagnostics if finding.severity == "problem"]
    return f"{subject} has not converged. {problems[0]}" if problems else ""


def _usable(fit: Fit) -> bool:
    """Whether its Monte Carlo errors can be believed: it has converged, or is only a little short of that."""
    problems = {finding.code for finding in fit.diagnostics if finding.severity == "problem"}
    measures = fit.diagnostics.measures
    return not problems or bool(
        problems <= {"low_ess", "not_mixed"}
        and np.nanmax(measures["r_hat"], initial=0) < USABLE_RHAT
        and np.nanmin(measures["ess_bulk"], initial=np.inf) > USABLE_ESS
        and fit.posterior.order.shape[1] >= USABLE_DRAWS
    )


def judge(fit: Fit, reference: Fit, samplers: int) -> Verdict:
    """The verdict on one of `samplers` samplers, which share the allowance of false alarms."""
    doubt = _doubt(fit, "It") or _doubt(reference, reference.method)
    if not (_usable(fit) and _usable(reference)):
        return Verdict("inconclusive", doubt)
    if [fit.method, reference.method].count("collapsed") == 1 and "truncation" in reference.diagnostics.codes:
        why = "The truncation binds, so the Chinese restaurant and the sticks are different models. Raise k."
        return Verdict("inconclusive", why)
    fault, margin = _test(
        quantities(fit, reference), quantities(reference, reference), FALSE_ALARMS / samplers
    )
    if fault:
        return Verdict("disagrees", fault)
    if doubt or not margin <= COARSEST:
        noisy = f"Too noisy: a shift of {margin:.2f} posterior sds could hide. Take more draws."
        return Verdict("inconclusive", doubt or noisy)
    return Verdict("agrees", f"No shift is beyond Monte Carlo error (at most {margin:.2f} sds).")


def _test(own: Arrays, reference: Arrays, level: float) -> tuple[str, float]:
    """The most telling difference in words, if there is one, and the largest shift in sds that could hide."""
    from scipy.special import stdtrit

    names = [name for name, values in reference.items() if np.ptp(values) > 1e-12 * np.abs(values).max()]
    ours, theirs = (np.array([side[name] for name in names]) for side in (own, reference))
    stick = Yardstick.of(theirs)
    (a, error_a, ess_a), (b, error_b, ess_b) = _means(stick.scores(ours)), _means(stick.scores(theirs))
    # Student's t allows for the error in each Monte Carlo error, which rests on a few dozen stretches of a chain.
    dof = np.minimum(np.minimum(ess_a, ess_b) / 10, 100)
    margin = -stdtrit(dof, level / (2 * a.size)) * np.hypot(error_a, error_b)
    excess = abs(a - b) / margin
    failed = [(spread, row) for spread, row in np.argwhere(excess > 1).tolist()]
    if not failed:
        return "", margin[0].max()
    # A parameter says more than the label-free quantities that follow from it, and a shift widens the spread too.
    spread, row = max(failed, key=lambda test: (names[test[1]].endswith("]"), not test[0], excess[test]))
    if spread:
        fault = f"has {a[1, row] / b[1, row]:.2f} times the spread that it should"
    else:
        way = "high" if a[0, row] > b[0, row] else "low"
        fault = f"is {abs(stick.shift(ours, row)):.2f} posterior sds too {way}"
    return f"{names[row]} {fault}; {len(failed)} of {a.size} tests are beyond Monte Carlo error.", margin[
        0
    ].max()
