"""Each label against its conditional distribution given the other labels, with the parameters integrated out.

The commonest slip in a collapsed step leaves the row in its own group. That adds a mass e[k] to staying in k,
where the right masses add up to Z, and to first order tilts the posterior by e[k] / (Z + e[k]). So that is
what we watch: no other statistic sees the slip in fewer calls.
"""

import numpy as np
from scipy.special import logsumexp

from ppmix.checks.validation.mixtures import MixtureJoint
from ppmix.checks.validation.residuals import Aspect
from ppmix.spec import Arrays

SITES = 5
# The tilts are mostly within 1 / GAIN of their mean, and a reading should fill its range.
GAIN = 8


def collapsed_readings(
    joint: MixtureJoint, before: Arrays, after: Arrays
) -> dict[tuple[str, Aspect], np.ndarray]:
    """The Chinese restaurant is only close to truncated sticks, so that its readings have to be paired."""
    new = _mean_residuals(joint, after)
    if not joint.sticks:
        return {("collapsed", Aspect(kind)): value for kind, value in new.items()}
    old = _mean_residuals(joint, before)
    return {
        ("paired collapsed", Aspect(kind)): np.clip(new[kind], -0.5, 0.5) - np.clip(old[kind], -0.5, 0.5)
        for kind in new
    }


def _mean_residuals(joint: MixtureJoint, values: Arrays) -> Arrays:
    """Over the last rows, whose errors a sweep has had least chance to wash out."""
    sites = [_residuals(joint, values, row) for row in range(joint.rows)[-SITES:]]
    return {kind: np.nan_to_num(np.mean([site[kind] for site in sites], axis=0)) for kind in sites[0]}


def _residuals(joint: MixtureJoint, values: Arrays, row: int) -> Arrays:
    member = np.eye(joint.spec.k)[values["labels"]]
    own = member[:, row].copy()
    member[:, row] = 0
    n, posterior = member.sum(axis=1), joint.posterior(values["x"], member)
    fit, refit = np.diff([posterior.log_normaliser(row, copies) for copies in range(3)], axis=0)
    if joint.sticks:
        seats = np.where(n > 0, n, joint.spec.alpha / np.maximum((n == 0).sum(axis=1, keepdims=True), 1))
    else:
        seats = n + joint.spec.alpha
    total = logsumexp(np.log(seats) + fit, axis=1, keepdims=True)
    fit, refit = np.exp(fit - total), np.exp(np.minimum(refit - total, 30))
    p = seats * fit
    extra = {"own count": fit, "own fit": seats * refit - p, "own row": (seats + 1) * refit - p}
    tilts = {kind: GAIN * e / (1 + e) for kind, e in extra.items()} | {
        "sharpness": np.log(p + 0.01),
        "prior": np.log(seats + 0.01),
        "likelihood": np.log(fit / fit.max(axis=1, keepdims=True) + 0.01),
        "empty": 2.0 * (n == 0),
    }
    return {kind: (_centred(h, p) * own).sum(axis=1) for kind, h in tilts.items()}


def _centred(h: np.ndarray, p: np.ndarray) -> np.ndarray:
    """In [-1, 1], with a mean of zero under p."""
    h = np.clip(h - (p * h).sum(axis=1, keepdims=True), -1, 1)
    h -= (p * h).sum(axis=1, keepdims=True)
    return h / np.maximum(abs(h).max(axis=1, keepdims=True), 1)
