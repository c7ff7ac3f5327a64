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
from ppmix.spec import Arrays

FALSE_ALARMS = 0.01  # over all samplers and quantities
COARSEST = 0.3  # posterior sds: agreement must rule out a shift of this size
PROBES = 5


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
    rows = np.unique(
        np.argsort(data.x[:, 0], kind="stable")[(data.n * np.linspace(0.05, 0.95, PROBES)).astype(int)]
    )
    densities = scoring.pointwise_log_likelihood(fit.family, data.take(rows), sets)
    return values | {
        f"density at row {row}": each.reshape(shape) for row, each in zip(rows, densities.T, strict=True)
    }


def _mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ess = np.nan_to_num(convergence.ess_mean(values), nan=1.0)
    return values.mean(axis=(1, 2)), values.std(axis=(1, 2)) / np.sqrt(ess), ess


def _doubt(fit: Fit) -> tuple[str, bool]:
    """Why a side has not converged, if it has not, and whether its Monte Carlo errors can be believed even so."""
    problems = [finding for finding in fit.diagnostics if finding.severity == "problem"]
    if not problems:
        return "", True
    measures = fit.diagnostics.measures
    slow_only = {finding.code for finding in problems} <= {"low_ess", "not_mixed"}
    usable = (
        slow_only
        and np.nanmax(measures["r_hat"], initial=0) < 1.05
        and np.nanmin(measures["ess_bulk"], initial=np.inf) > 100
    )
    return problems[0].message, bool(usable) and fit.posterior.order.shape[1] >= 50


def judge(fit: Fit, reference: Fit, samplers: int) -> Verdict:
    """The verdict on one of `samplers` samplers, which share the allowance of false alarms."""
    from scipy.special import stdtrit

    (doubt, usable), (their_doubt, their_usable) = _doubt(fit), _doubt(reference)
    doubt = (
        f"It has not converged. {doubt}"
        if doubt
        else their_doubt and f"{reference.method} has not converged. {their_doubt}"
    )
    if not (usable and their_usable):
        return Verdict("inconclusive", doubt)
    if [fit.method, reference.method].count("collapsed") == 1 and "truncation" in reference.diagnostics.codes:
        reason = (
            "The truncation binds, so the Chinese restaurant and the sticks are different models. Raise k."
        )
        return Verdict("inconclusive", reason)
    theirs = quantities(reference, reference)
    theirs = {
        name: values for name, values in theirs.items() if np.ptp(values) > 1e-12 * np.abs(values).max()
    }
    names, own = list(theirs), quantities(fit, reference)
    sides = np.array([own[name] for name in names]), np.array(list(theirs.values()))
    low, centre, high = np.quantile(sides[1], [0.16, 0.5, 0.84], axis=(1, 2), keepdims=True)
    sd = np.where(high > low, (high - low) / 2, sides[1].std(axis=(1, 2), keepdims=True))
    scaled = [((side - centre) / sd).clip(-4, 4) for side in sides]
    (a, error_a, ess_a), (b, error_b, ess_b) = (_mean_and_error(np.concatenate([z, abs(z)])) for z in scaled)
    # Student's t allows for the error in each Monte Carlo error, which rests on a few dozen stretches of a chain.
    dof = np.minimum(np.minimum(ess_a, ess_b) / 10, 100)
    margin = -stdtrit(dof, FALSE_ALARMS / (2 * samplers * len(a))) * np.hypot(error_a, error_b)
    excess = abs(a - b) / margin
    if excess.max() > 1:
        # A parameter says more than the label-free quantities that follow from it, and a shift widens the spread too.
        parameter = np.tile([name.endswith("]") for name in names], 2)
        worst = np.lexsort((excess, np.arange(len(a)) < len(names), parameter, excess > 1))[-1]
        row = worst % len(names)
        if worst < len(names):
            shift = (np.median(sides[0][row]) - centre[row].item()) / sd[row].item()
            fault = (
                f"{names[row]} is {abs(shift):.2f} posterior sds too {'high' if a[row] > b[row] else 'low'}"
            )
        else:
            fault = f"{names[row]} has {a[worst] / b[worst]:.2f} times the spread that it should"
        return Verdict(
            "disagrees", f"{fault}; {(excess > 1).sum()} of {len(a)} tests are beyond Monte Carlo error."
        )
    seen = margin[: len(names)].max()
    if doubt or seen > COARSEST:
        return Verdict(
            "inconclusive",
            doubt or f"Too noisy: a shift of {seen:.2f} posterior sds could hide. Take more draws.",
        )
    return Verdict("agrees", f"No shift is beyond Monte Carlo error (at most {seen:.2f} sds).")
