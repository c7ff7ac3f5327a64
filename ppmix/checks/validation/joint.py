"""A PyMC model as a joint distribution of variables and data: draws, and log-density terms, in batches."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.logprob.basic import conditional_logp
from pytensor.graph.traversal import ancestors

from ppmix.checks.validation import spaces
from ppmix.checks.validation.graph import Graph, Stacked
from ppmix.checks.validation.stacks import centre_and_spread, flat
from ppmix.spec import Arrays

PILOT_DRAWS = 400
LARGEST_DATUM = 1e10
MAX_ELEMENTS = 100_000  # of one replicate
SIMULATED_AT_ONCE = 2_000_000  # elements


def count_of(values: Arrays) -> int:
    return len(next(iter(values.values())))


class Joint:
    """Values are dicts of (count, ...) arrays, which hold the observed variables beside the free ones."""

    rows: int | None = None

    def __init__(self, model: pm.Model) -> None:
        _require_simulable(model)
        self.free = [rv.name for rv in model.free_RVs]
        self.observed = [rv.name for rv in model.observed_RVs]
        self._rvs = {rv.name: rv for rv in model.basic_RVs}
        self._inputs = {name: rv.type(name=name) for name, rv in self._rvs.items()}
        logp = conditional_logp({self._rvs[name]: value for name, value in self._inputs.items()})
        terms = {name: logp[value] for name, value in self._inputs.items()}
        # The variables in each term. The terms that hold a variable give its conditional distribution.
        self.scope = {name: self._names_in(term, self._inputs) for name, term in terms.items()}
        self.terms_of = {v: [name for name in terms if v in self.scope[name]] for v in self.free}
        # A variable has more ancestors than any of its ancestors has, so parents come first.
        order = sorted(self._rvs, key=lambda name: len(self._names_in(self._rvs[name], self._rvs)))
        self._draws = {name: Graph([], [self._rvs[name]]) for name in order}

        rng = np.random.default_rng(2**40 + 1)
        self.spaces: dict[str, spaces.Real] = {}
        one = self._simulate(1, rng)
        self.elements = sum(value.size for value in one.values())
        if self.elements > MAX_ELEMENTS:
            raise ValueError(
                f"the model holds {self.elements:,} numbers, past the limit of {MAX_ELEMENTS:,}; "
                "build it on a few dozen rows, which test the same updates"
            )
        self.spaces = {name: self.space(model, name, one[name].shape[1:]) for name in self.free}
        self.pilot = self.draw(PILOT_DRAWS, rng)
        for name, space in self.spaces.items():
            space.learn(self.pilot[name])
        self._terms = {name: self._folded([term]) for name, term in terms.items()}
        self._blankets = {v: self._folded([terms[name] for name in self.terms_of[v]]) for v in self.free}
        self.typical = {
            n: centre_and_spread(np.nan_to_num(self.term(n, self.pilot), posinf=0, neginf=0)) for n in terms
        }
        # Whether components could trade numbers unnoticed.
        mixes = any("Mixture" in type(rv.owner.op).__name__ for rv in model.basic_RVs)
        self.switches = mixes or any(self.is_discrete(v) and self.spaces[v].shape for v in self.free)
        self.separable = {v for v in self.free if self.is_discrete(v) and self._separates(v, rng)}

    @staticmethod
    def _names_in(graph: Any, named: dict[str, Any]) -> set[str]:
        found = set(ancestors([graph]))
        return {name for name, variable in named.items() if variable in found}

    def _known(self, values: Arrays) -> dict:
        return {self._inputs[name]: Stacked(value) for name, value in values.items()}

    def _folded(self, terms: list) -> Graph:
        few = {name: value[:2] for name, value in self.pilot.items()}
        return Graph(self._inputs.values(), terms).fold(self._known(few), 2)

    def space(self, model: pm.Model, name: str, shape: tuple[int, ...]) -> spaces.Real:
        """The set that a variable lives in, read from the transform that PyMC gives it by default."""
        rv = model[name]
        if rv.dtype.startswith(("int", "uint", "bool")):
            return spaces.Integers(shape)
        transform = transforms._default_transform(rv.owner.op, rv) or model.rvs_to_transforms[rv]
        if isinstance(transform, transforms.ZeroSumTransform):
            return spaces.ZeroSum(shape, len(transform.zerosum_axes))
        kinds = {
            "log": spaces.Positive,
            "logodds": spaces.Probability,
            "simplex": spaces.Simplex,
            "interval": spaces.Real,
        }
        if isinstance(transform, transforms.CholeskyCovTransform):
            return spaces.Definite(shape)
        return spaces.Real(shape) if transform is None else kinds.get(transform.name, spaces.Opaque)(shape)

    def is_discrete(self, name: str) -> bool:
        return isinstance(self.spaces[name], spaces.Integers)

    def neighbours(self, name: str) -> list[str]:
        """The other free variables that its conditional distribution depends on."""
        return [v for v in self.free if v != name and any(v in self.scope[t] for t in self.terms_of[name])]

    def _simulate(self, count: int, rng: np.random.Generator) -> Arrays:
        known: dict = {}
        for name, graph in self._draws.items():
            try:
                value = np.array(graph.run(known, count, rng)[0])
            except NotImplementedError as error:
                raise ValueError(f"{name!r} cannot be simulated; give it a `dist` or `random`") from error
            if name in self.spaces:
                with np.errstate(all="ignore"):
                    value = self.spaces[name].repair(value)
            known[self._rvs[name]] = Stacked(value)
        return {name: known[rv].array for name, rv in self._rvs.items()}

    def tame(self, data: np.ndarray) -> np.ndarray:
        """Which data are of a size that floating point can work with."""
        return abs(data) < LARGEST_DATUM

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        """Exact draws, given tame data. A condition on the data leaves every posterior as it is."""
        batches, kept, tried = [], 0, 0
        while kept < count:
            needed = int((count - kept) * (tried + 1) / (kept + 1)) + 1  # at the share kept so far
            size = min(needed, SIMULATED_AT_ONCE // self.elements)
            values = self._simulate(size, rng)
            masks = [(self.tame if n in self.observed else np.isfinite)(v) for n, v in values.items()]
            keep = np.all([flat(mask).all(axis=1) for mask in masks], axis=0)
            batches.append({name: value[keep] for name, value in values.items()})
            kept, tried = kept + int(keep.sum()), tried + size
            if tried > 5000 + 1000 * kept:
                raise ValueError(
                    "nearly all data simulated from this prior overflow; validate under a tighter prior, "
                    "which tests the same updates"
                )
        kinds = {n: np.float64 if rv.dtype.startswith("float") else np.int64 for n, rv in self._rvs.items()}
        return {n: np.concatenate([b[n] for b in batches])[:count].astype(kind) for n, kind in kinds.items()}

    def term(self, name: str, values: Arrays) -> np.ndarray:
        """log p(variable | its parents), as (count,)."""
        return flat(self._terms[name].run(self._known(values), count_of(values))[0]).sum(axis=1)

    def conditional(self, name: str, values: Arrays) -> Callable[[np.ndarray], list[np.ndarray]]:
        """The terms of `terms_of[name]`, not summed, as a function of that variable alone."""
        return self._blankets[name].varying(self._inputs[name], self._known(values), count_of(values))

    def _separates(self, name: str, rng: np.random.Generator) -> bool:
        """Whether each element has terms of its own, and so is independent of the others given the rest."""
        value, terms = self.pilot[name], self.conditional(name, self.pilot)
        changed = rng.random(value.shape) < rng.random((len(value), *[1] * (value.ndim - 1)))
        pairs = zip(terms(value), terms(np.where(changed, np.roll(value, 1, axis=0), value)), strict=True)
        return all(
            a.shape[: value.ndim] == value.shape and np.array_equal(a[~changed], b[~changed], equal_nan=True)
            for a, b in pairs
        )

    def safe(self, names: Iterable[str], values: Arrays) -> np.ndarray:
        """The replicates in which floating point describes all these variables well."""
        safe = np.ones(count_of(values), bool)
        for name in names:
            if space := self.spaces.get(name):
                safe &= (flat(space.safe(values[name])) | ~space.varies).all(axis=1)
        return safe

    def has_safe_scales(self, name: str, values: Arrays) -> np.ndarray:
        """A location means little where a scale beside it has had to be repaired."""
        if self.spaces[name].logarithmic or self.is_discrete(name):
            return self.safe([], values)
        scales = (spaces.Positive, spaces.Definite)
        beside = [v for v in self.neighbours(name) if v in values and type(self.spaces[v]) in scales]
        return self.safe(beside, values)

    def data(self, values: Arrays, i: int) -> Any:
        """`x` as the step gets it."""
        data = {name: values[name][i].copy() for name in self.observed}
        return data[self.observed[0]] if len(data) == 1 else data

    def read(self, returned: Mapping[str, Any], state: Arrays) -> Arrays:
        """The variables in what a step returned for `state`, in their own shapes."""
        return {name: self.shaped(name, returned[name]) for name in self.free if name in returned}

    def shaped(self, name: str, given: Any) -> np.ndarray:
        shape, value = self.spaces[name].shape, numbers(name, given)
        if value.shape == shape:
            return value
        if squeezes_to(value, shape):
            return value.reshape(shape)
        one_hot = self.is_discrete(name) and value.shape[:-1] == shape and np.isin(value, (0, 1)).all()
        if one_hot and (value.sum(axis=-1) == 1).all():
            return value.argmax(axis=-1)
        raise WrongShape(name, f"the step returned shape {value.shape}, where {shape} is needed")

    def complete(self, values: Arrays, missing: set[str], rng: np.random.Generator) -> set[str]:
        """Draw those of `missing` that have a known conditional, in place; return the rest."""
        return missing

    def precedes(self, first: str, second: str) -> bool:
        """The usual order of a sweep: labels, and then parents before children."""
        order = sorted(self._draws, key=lambda name: name not in self.free or not self.is_discrete(name))
        return order.index(first) < order.index(second)


class WrongShape(Exception):
    """Its arguments are the variable and what is wrong with it."""


def squeezes_to(value: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether it has this shape, but for axes of length one."""
    return value.squeeze().shape == tuple(length for length in shape if length != 1)


def numbers(name: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise WrongShape(name, "the step returned something that is not an array of numbers") from None


def _require_simulable(model: pm.Model) -> None:
    if model.potentials:
        names = ", ".join(repr(potential.name) for potential in model.potentials)
        raise ValueError(f"the Potential {names} cannot be simulated; write it as a distribution")
    if not model.free_RVs:
        raise ValueError("the model has no free variables, so a sampler has nothing to update")
    for rv in model.basic_RVs:
        if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat):
            raise ValueError(f"{rv.name!r} has a flat prior, which cannot be simulated; give it a proper one")
        transform = model.rvs_to_transforms[rv]
        if any(t.name == "ordered" for t in getattr(transform, "transform_list", [transform]) if t):
            raise ValueError(f"{rv.name!r} is ordered, but PyMC simulates it unordered; drop the transform")
