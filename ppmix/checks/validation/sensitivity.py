"""How small an error a pass could have seen, found by planting one in the step's own results."""

import numpy as np

from ppmix.checks.validation.joint import Joint
from ppmix.checks.validation.residuals import Residuals, residuals, tables
from ppmix.checks.validation.trial import Trial
from ppmix.checks.validation.wording import figure
from ppmix.spec import Arrays

# An error shows nine times in ten once it is this many standard errors: about 5.7 to fail, and 1.3 more.
VISIBLE = 7.0
# Paired and discrete readings carry the noise of a second draw.
NOISIER = 1.45
REPLICATES = 120


def sensitivity(trial: Trial, name: str) -> str | None:
    """As in "1.2% in rates", for an error that all elements share. None if only a gross one would show."""
    joint, counts = trial.joints[0], trial.counts
    space, discrete = joint.spaces[name], joint.is_discrete(name)
    if trial.collapsed or not trial.is_scored(name) or not (discrete or space.places):
        return f"{figure(VISIBLE * NOISIER / np.sqrt(counts.sum()))} prior sd in {name}"
    response, slopes = _odds_response if discrete else _shift_response, np.empty(len(counts))
    for i, each in enumerate(trial.joints):
        slopes[i] = response(each, name, {v: a[:REPLICATES] for v, a in trial.sample(i).after.items()})
    # It may show at one size, or in all of them pooled.
    size = VISIBLE / max(*(slopes * np.sqrt(counts)), slopes @ counts / np.sqrt(counts.sum()), 1e-300)
    if not (space.logarithmic or discrete):
        return f"{figure(size)} in {name}" if size < space.spread.max() else None
    odds = "the odds of " if discrete or space.noun == "odds" else ""
    return f"{figure(100 * np.expm1(size))}% in {odds}{name}" if size < 1 else None


def _odds_response(joint: Joint, name: str, values: Arrays) -> float:
    """Standard errors of one call for each unit of error in the log odds of the likeliest value."""
    top = tables(joint, name, values, np.random.default_rng(0))[0].probability.max(axis=0)
    return float(np.sqrt((top * (1 - top)).sum(axis=1)).mean()) / NOISIER


def _shift_response(joint: Joint, name: str, values: Arrays) -> float:
    """Standard errors of one call for each unit of shift. The shift is made large enough to measure."""
    space = joint.spaces[name]
    lines = range(space.alike or 1)

    def scored(value: np.ndarray) -> Residuals:
        among = None if space.alike else lines
        return residuals(joint, name, values | {name: value}, np.random.default_rng(0), among)

    base = scored(values[name])
    alike = np.isin(base.lines, lines)
    if not base.slopes[:, alike].any():
        return 0.0
    shift = 0.5 / np.median(base.slopes[:, alike][base.slopes[:, alike] > 0])
    for _ in range(4):
        value = values[name]
        for line in lines:
            value = space.move(value, line, np.array([shift]))
        rise = np.clip(scored(value).scores - base.scores, -2, 2)[:, alike]
        gain = rise.sum(axis=1).mean() / np.sqrt(alike.sum())
        if gain > 0.15:
            return float(gain / shift)
        shift *= 5
    return 0.0
