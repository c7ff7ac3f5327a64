"""What `calibrate` ranks.

None depends on how components are numbered. Some depend on the data, or a sampler that returned the prior
would pass.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppmix.checks.validation.joint import Joint, count_of
from ppmix.checks.validation.mixtures import MixtureJoint
from ppmix.checks.validation.residuals import MAX_CANDIDATES, tables
from ppmix.checks.validation.stacks import flat
from ppmix.checks.validation.wording import element
from ppmix.spec import Arrays

MOST_ELEMENTS = 4


class Quantity(NamedTuple):
    name: str
    variable: str


type Quantities = dict[Quantity, np.ndarray]


def quantities(joint: Joint, values: Arrays) -> Quantities:
    """Those that `values` has the variables for, each as (count,)."""
    if not isinstance(joint, MixtureJoint):
        return _log_likelihoods(joint, values) | _elements(joint, values)
    every_parameter = set(joint.free) - {"labels"} <= set(values)
    found = _of_parameters(joint, values) if every_parameter else _at_labels(values)
    return found | _of_labels(joint, values) if "labels" in values else found


def _log_likelihoods(joint: Joint, values: Arrays) -> Quantities:
    """A variable with no draws is held at one fixed value.

    That value would tell a mixture's components apart, so there missing labels are summed out.
    """
    missing = {name for name in joint.free if name not in values}
    filled = values | {name: joint.pilot[name][:1].repeat(count_of(values), axis=0) for name in missing}
    found = {}
    for name in joint.observed:
        quantity, hidden = Quantity(f"the log-likelihood of {name}", name), missing & joint.scope[name]
        if not (hidden and joint.switches):
            found[quantity] = joint.term(name, filled)
        elif (labels := min(hidden)) in joint.separable and missing.isdisjoint(joint.neighbours(labels)):
            (table,) = tables(joint, labels, filled, np.random.default_rng(0))
            if len(table.candidates) < MAX_CANDIDATES:
                found[quantity] = logsumexp(table.prior + table.likelihood, axis=0).sum(axis=1)
    return found


def _elements(joint: Joint, values: Arrays) -> Quantities:
    """A few of each variable; sorted, if components could have traded numbers."""
    found = {}
    for name in joint.free:
        ordered = joint.switches and bool(joint.spaces[name].shape)
        if name not in values or (ordered and joint.is_discrete(name)):
            continue
        table = np.sort(flat(values[name]), axis=1) if ordered else flat(values[name])
        for i in np.unique(np.linspace(0, table.shape[1] - 1, MOST_ELEMENTS).astype(int)):
            place = np.unravel_index(i, values[name].shape[1:])
            label = element(f"sorted {name}", [i]) if ordered else element(name, place) if place else name
            found[Quantity(label, name)] = table[:, i]
    return found


def _of_parameters(joint: MixtureJoint, values: Arrays) -> Quantities:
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
        size = (weights * np.linalg.slogdet(values["precisions"])[1]).sum(axis=1)
        found[Quantity("the mean log-determinant of precisions", "precisions")] = size
    return found


def _at_labels(values: Arrays) -> Quantities:
    """For a sampler that keeps only some of the parameters: each row's own, averaged over rows."""
    found = {}
    for name in ("weights", "rates", "means", "precisions"):
        if name in values:
            value = np.linalg.slogdet(values[name])[1] if name == "precisions" else values[name]
            by_component = value.reshape(*value.shape[:2], -1).mean(axis=-1)
            own = np.take_along_axis(by_component, values["labels"], axis=1)
            found[Quantity(f"the rows' own {name}", name)] = own.mean(axis=1)
    return found


def _of_labels(joint: MixtureJoint, values: Arrays) -> Quantities:
    member = np.eye(joint.spec.k)[values["labels"]]
    n, fit = member.sum(axis=1), joint.posterior(values["x"], member).log_normaliser(0, 0)
    return {
        Quantity("the partition's log-likelihood", "labels"): fit.sum(axis=1),
        Quantity("the number of occupied components", "labels"): (n > 0).sum(axis=1),
        Quantity("the largest count", "labels"): n.max(axis=1),
    }
