"""Mistakes that people make in samplers, and the right samplers that they were planted in."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from . import foreign, gaussian, poisson


class Case(NamedTuple):
    name: str
    model: Any
    step: Callable
    culprit: str | None = None


# Each sampler: its model, how to make it, and its slips under the variable whose update they spoil.
SAMPLERS = {
    "Poisson Gibbs": (poisson.MODEL, partial(poisson.gibbs, poisson.MODEL), {
        "rates": ["rate for scale", "prior scale for rate", "shape off by one",
                  "empty counted as one row", "rates 1% small"],
        "labels": ["lost -rate term", "weights left out of labels", "argmax for a draw"],
        "weights": ["stale counts"],
    }),
    "Poisson Gibbs, labels last": (poisson.MODEL, partial(poisson.gibbs, poisson.MODEL, labels_last=True), {
        "weights": ["alpha taken as 1"],
        "rates": ["shape off by one"],
    }),
    "Poisson Metropolis": (poisson.MODEL, partial(poisson.metropolis, poisson.MODEL), {
        "rates": ["missing Jacobian", "u for log u"],
    }),
    "Poisson collapsed": (poisson.MODEL, partial(poisson.collapsed, poisson.MODEL), {
        "labels": ["own count left in", "own row left in", "plug-in predictive"],
    }),
    "Chinese restaurant": (poisson.PROCESS, partial(poisson.collapsed, poisson.PROCESS), {
        "labels": ["own count left in", "new table twice"],
    }),
    "Gaussian Gibbs, D=1": (gaussian.LINE, partial(gaussian.gibbs, gaussian.LINE), {
        "labels": ["lost log-determinant"],
        "means": ["prior mean left out", "empty mean set to the prior's"],
    }),
    "Gaussian Gibbs, D=2": (gaussian.PLANE, partial(gaussian.gibbs, gaussian.PLANE), {
        "precisions": ["dof off by one", "lost shrinkage term", "scale not inverted",
                       "Bartlett dof constant", "precisions 1% large"],
        "means": ["transposed Cholesky", "beta left out of the mean's spread"],
        "labels": ["log-determinant not halved"],
    }),
    "Gaussian collapsed": (gaussian.LINE, partial(gaussian.collapsed, gaussian.LINE), {
        "labels": ["own row left in", "predictive too narrow"],
    }),
    "Regression": (foreign.REGRESSION, foreign.regression, {
        "beta": ["sd for variance", "prior sd for variance", "transposed Cholesky"],
        "variance": ["n - 1 for n", "lost half"],
    }),
    "Hierarchy": (foreign.HIERARCHY, foreign.hierarchy, {
        "effects": ["shrunk towards zero"],
        "mu": ["hyperprior left out", "variance for sd"],
        "tau": ["missing Jacobian"],
    }),
}  # fmt: skip

RIGHT = [Case(name, model, make()) for name, (model, make, _) in SAMPLERS.items()]
SLIPS = [
    Case(f"{name}: {slip}", model, make(slip), culprit)
    for name, (model, make, slips) in SAMPLERS.items()
    for culprit, names in slips.items()
    for slip in names
]
