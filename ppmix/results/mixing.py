"""Findings about how well chains mixed."""

import numpy as np

from ppmix.inference.result import Finding
from ppmix.results import convergence
from ppmix.results.convergence import GOOD_ESS, GOOD_RHAT
from ppmix.results.layout import scalars
from ppmix.results.posterior import Posterior
from ppmix.spec import Arrays


def _values(posterior: Posterior) -> np.ndarray:
    return np.array([*posterior.scalars.values, *posterior.label_free.values()])


def measure(posterior: Posterior) -> tuple[list[str], Arrays]:
    """For the parameters, then the label-free quantities."""
    values, order = _values(posterior), posterior.order
    after = convergence.r_hat(values)
    before = after.copy()
    if (order != order[:1, :1]).any():
        raw = scalars(posterior.as_sampled, posterior.model, posterior.data).values
        before[: len(raw)] = convergence.r_hat(raw)
    return [*posterior.scalars.names, *posterior.label_free], {
        "r_hat_before_relabelling": before,
        "r_hat": after,
        "ess_bulk": convergence.ess_bulk(values),
        "ess_tail": convergence.ess_tail(values),
        "mcse_mean": convergence.mcse(values),
    }


def findings(posterior: Posterior, names: list[str], measures: Arrays, budgeted: bool) -> list[Finding]:
    values = _values(posterior)
    judged = np.append(posterior.meaningful, [True] * len(posterior.label_free))
    constant, first = ~convergence.varies(values), values[:, 0, 0]
    # A weight of 1, or a rate too small for a float, is constant with good reason.
    if (frozen := judged & constant & (first != 1) & (abs(first) > 1e-200)).any():
        message = f"{names[frozen.argmax()]} has the same value in every draw."
        return [
            Finding(
                "frozen",
                "problem",
                message,
                "Check that the sampler updates it, and stores a copy of each draw.",
            )
        ]
    judged &= ~constant
    remedy = "The sampler stopped at its budget; set draws to go further." if budgeted else "Take more draws."
    r_hat = np.where(judged, np.nan_to_num(measures["r_hat"]), 0)
    ess = np.where(judged, np.nan_to_num(np.minimum(measures["ess_bulk"], measures["ess_tail"])), np.inf)
    found = _stuck_chains(posterior.label_free["log-likelihood"]) + _divergences(posterior)
    if r_hat.max() >= GOOD_RHAT and not any(finding.code == "stuck_chain" for finding in found):
        message = f"The chains disagree even after relabelling: R-hat is {r_hat.max():.3f} for {names[r_hat.argmax()]}."
        cause = " If that does not help, they are in different modes." if r_hat.max() > 1.1 else ""
        found.append(Finding("not_mixed", "problem", message, remedy + cause))
    if ess.min() <= GOOD_ESS and r_hat.max() < 1.5 - 0.4 * bool(
        _stuck_chains(posterior.label_free["log-likelihood"])
    ):
        message = (
            f"Too few effective draws: ESS is {ess.min():.0f} (under {GOOD_ESS}) for {names[ess.argmin()]}."
        )
        found.append(Finding("low_ess", "problem", message, remedy))
    before = np.nanmax(np.where(judged, measures["r_hat_before_relabelling"], 0), initial=0)
    if before > max(1.05, r_hat.max() + 0.05) and r_hat.max() < 1.05:
        message = (
            f"Components swapped labels: R-hat is {before:.2f} as sampled and {r_hat.max():.3f} relabelled."
        )
        found.append(
            Finding("label_switching", "note", message, "This is harmless; summarise only relabelled draws.")
        )
    return found


def _stuck_chains(log_likelihood: np.ndarray) -> list[Finding]:
    """A chain whose typical log-likelihood is below nearly all of the best chain's."""
    typical = np.median(log_likelihood, axis=1)
    best = log_likelihood[typical.argmax()]
    behind = typical.max() - typical
    stuck = np.flatnonzero((typical < np.quantile(best, 0.02)) & (behind > 2) & (len(best) >= 20))
    remedy = "Leave it out, or start it from the best chain's parameters or from an EM fit."
    message = "Chain {} is stuck in a worse mode: its log-likelihood is {:.1f} nats below that of chain {}."
    return [
        Finding("stuck_chain", "problem", message.format(chain, behind[chain], typical.argmax()), remedy)
        for chain in stuck
    ]


def _divergences(posterior: Posterior) -> list[Finding]:
    diverging = posterior.sample_stats.get("diverging", np.zeros(1))
    if diverging.mean() <= 0.005:
        return []
    message = f"{int(diverging.sum())} of {diverging.size} transitions diverged: part of the posterior may be missed."
    remedy = "Raise target_accept, or use gibbs."
    return [Finding("divergences", "problem" if diverging.mean() > 0.05 else "warning", message, remedy)]
