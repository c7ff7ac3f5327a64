"""What `calibrate` ranks.

None depends on how components are numbered. Some depend on the data, or a sampler that returned the prior
would pass.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppmix.checks.validation.joint import Joint
from ppmix.checks.validation.mixtures import MixtureJoint
from ppmix.checks.validation.stacks import flat
from ppmix.checks.validation.wording import element
from ppmix.spec import Arrays

MOST_ELEMENTS = 4


class Quantity(NamedTuple):
    name: str
    variable: str


def quantities(joint: Joint, values: Arrays) -> dict[Quantity, np.ndarray]:
    """Those that `values` has the variables for, each as (count,)."""
    if isinstance(joint, MixtureJoint):
        return _of_mixture(joint, values)
    found = {
        Quantity(f"the log-likelihood of {name}", name): joint.term(name, values)
        for name in joint.observed
        if joint.scope[name] <= set(values)
    }
    for name in joint.free:
        if name in values and not (joint.switches and joint.is_discrete(name) and values[name].ndim > 1):
            ordered = joint.switches and values[name].ndim > 1
            table = np.sort(flat(values[name]), axis=1) if ordered else flat(values[name])
            for i in np.unique(np.linspace(0, table.shape[1] - 1, MOST_ELEMENTS).astype(int)):
                place = np.unravel_index(i, values[name].shape[1:])
                label = element(f"sorted {name}", [i]) if ordered else element(name, place) if place else name
                found[Quantity(label, name)] = table[:, i]
    return found


def _of_mixture(joint: MixtureJoint, values: Arrays) -> dict[Quantity, np.ndarray]:
    if set(joint.free) - set(values) - {"labels"}:
        return _of_labels(joint, values)
    weights, name = values["weights"], "rates" if "rates" in values else "means"
    rows = logsumexp(joint.scores(values), axis=0)
    centres = values[name].reshape(*weights.shape, -1)[..., :MOST_ELEMENTS]
    mean = np.einsum("mk,mkd->md", weights, centres)
    between = np.einsum("mk,mkd->m", weights, (centres - mean[:, None]) ** 2)
    found = {
        Quantity("the log-likelihood", "x"): rows.sum(axis=1),
        Quantity("the density at one row", "x"): rows[:, 0],
        Quantity("the largest weight", "weights"): weights.max(axis=1),
        Quantity(f"the variance between {name}", name): between * (joint.spec.k > 1),
    }
    for d, column in enumerate(mean.T):
        found[Quantity("the mixture's mean" + f" in column {d}" * (mean.shape[1] > 1), name)] = column
    if "precisions" in values:
        sizes = np.linalg.slogdet(values["precisions"])[1]
        found[Quantity("the mean log-determinant of precisions", "precisions")] = (weights * sizes).sum(
            axis=1
        )
    return found


def _of_labels(joint: MixtureJoint, values: Arrays) -> dict[Quantity, np.ndarray]:
    """For a collapsed sampler that keeps no parameters."""
    member = np.eye(joint.spec.k)[values["labels"]]
    n = member.sum(axis=1)
    return {
        Quantity("the log-likelihood", "labels"): joint.posterior(values["x"], member)
        .log_normaliser(0, 0)
        .sum(axis=1),
        Quantity("the number of occupied components", "labels"): (n > 0).sum(axis=1),
        Quantity("the largest count", "labels"): n.max(axis=1),
    }
