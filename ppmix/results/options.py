"""Check the options that a user gives a method."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from ppmix.data import Data
from ppmix.results.layout import read_parameters
from ppmix.spec import Arrays, Mixture, whole_number

_WHOLE = {
    "chains": (1, 1000),
    "cores": (1, 1024),
    "draws": (1, np.inf),
    "max_iter": (1, np.inf),
    "n_init": (1, 100_000),
    "tune": (0, np.inf),
}
DEFAULT_PRUNE = 0.005


@cache
def options_of(method: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(method).parameters.values()
    return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def checked_options(
    name: str, method: Callable[..., Any], options: dict[str, Any], model: Mixture, data: Data
) -> dict[str, Any]:
    """The options that are not None, in the types that the methods take."""
    taken, checked = options_of(method) | {"cores"}, {}
    for option, value in options.items():
        if option not in taken:
            raise TypeError(f"method {name!r} has no option {option!r}; it takes {', '.join(sorted(taken))}")
        if value is not None:
            checked[option] = _init(value, model, data) if option == "init" else _number(option, value)
    return checked


def _number(option: str, value: Any) -> float:
    if option in _WHOLE:
        return whole_number(option, value, *_WHOLE[option])
    if option == "prune" and value is True:
        return DEFAULT_PRUNE
    if not isinstance(value, Real):
        raise TypeError(f"{option} must be a number, got {value!r}")
    most = np.inf if option == "tol" else 1
    if not 0 <= float(value) < most:
        raise ValueError(f"{option} must be at least 0 and below {most}, got {value}")
    return float(value)


def checked_seed(seed: Any) -> int:
    """One whole number that reproduces the run, even when none was given."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    return whole_number("seed", seed, 0)


def _init(init: Any, model: Mixture, data: Data) -> Arrays:
    """Starting parameters. Weights default to equal, and covariances to the data's variances."""
    location = "means" if model.family == "gaussian" else "rates"
    given = dict(init) if isinstance(init, Mapping) else {location: init}
    if unknown := given.keys() - {
        "weights",
        location,
        *(("covariances", "precisions") * (location == "means")),
    }:
        raise ValueError(f"init has {', '.join(map(repr, sorted(unknown)))}, which this model does not")
    given.setdefault("weights", np.full(model.k, 1 / model.k))
    if model.family == "gaussian" and not given.keys() & {"covariances", "precisions"}:
        variances = np.asarray(data.x.var(axis=0))
        given["covariances"] = np.repeat([np.diag(np.where(variances > 0, variances, 1.0))], model.k, axis=0)
    return read_parameters("init", given, model, data.d, leading=0)
