"""Bounded functions of a state and its data, whose means a right step leaves as they were."""

import numpy as np
from scipy.special import logsumexp

from ppmix.checks.validation.joint import Joint, count_of
from ppmix.checks.validation.residuals import Aspect
from ppmix.checks.validation.stacks import flat
from ppmix.spec import Arrays

STAND_INS = 12
MEAN_ABS_NORMAL = 0.8

type Features = dict[tuple[str, Aspect], np.ndarray]


def features(joint: Joint, values: Arrays, unknown: set[str], seed: int) -> Features:
    """Each in [-1/2, 1/2], so that after minus before is a reading. None uses the `unknown` variables."""
    found: Features = {}
    for name in joint.free:
        if name not in unknown:
            found |= _own(joint, name, values, unknown)
    for name, scope in joint.scope.items():
        if name not in unknown and (scope - unknown) & set(joint.free):
            found[name, Aspect("density")] = _density(joint, name, values, unknown, seed)
    return {key: np.tanh(np.nan_to_num(value)) / 2 for key, value in found.items()}


def _own(joint: Joint, name: str, values: Arrays, unknown: set[str]) -> Features:
    space, value = joint.spaces[name], values[name]
    found, usable = {}, joint.has_safe_scales(name, {v: a for v, a in values.items() if v not in unknown})
    if joint.is_discrete(name) and value[0].size > 1:
        labels = np.sort(flat(value), axis=1)
        starts = np.diff(labels, axis=1, prepend=labels[:, :1] - 1) != 0
        # The rows before a row in its own group add up to the pairs that share a label.
        places = np.arange(labels.shape[1])
        pairs = (places - np.maximum.accumulate(starts * places, axis=1)).sum(axis=1)
        found["groups"] = starts.sum(axis=1) - np.mean([len(np.unique(z)) for z in joint.pilot[name][:50]])
        found["pairs"] = 3 * (pairs / places.sum() - 0.5)
    # Labels whose weights are integrated out may be numbered in any way.
    if not (found and unknown & joint.scope[name]):
        z = np.clip(space.standardised(value), -3, 3)
        found["mean"] = z.sum(axis=1) / np.sqrt(z.shape[1]) / 1.5
        found["variance"] = (abs(z) - MEAN_ABS_NORMAL).sum(axis=1) / np.sqrt(z.shape[1])
    return {(name, Aspect(kind)): score * usable for kind, score in found.items()}


def _density(joint: Joint, name: str, values: Arrays, unknown: set[str], seed: int) -> np.ndarray:
    """A log-density term. Unknown variables in it are averaged over the same draws before and after."""
    centre, spread = joint.typical[name]
    hidden = sorted(unknown & joint.scope[name])
    if hidden and joint.rows is not None:  # collapsed.py does better
        return np.zeros(count_of(values))
    picks = np.random.default_rng(seed).integers(count_of(joint.pilot), size=(STAND_INS, count_of(values)))
    stand_ins = [{v: joint.pilot[v][pick] for v in hidden} for pick in picks] if hidden else [{}]
    terms = [joint.term(name, values | each) for each in stand_ins]
    safe = joint.safe(joint.scope[name] - unknown, values)
    return np.where(safe, np.arcsinh((logsumexp(terms, axis=0) - centre) / spread) / 1.5, 0)
