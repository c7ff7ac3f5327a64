"""Call a user's update on a batch of replicates, and put what it returns in order."""

import inspect
import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppmix.checks.validation.joint import Joint, WrongShape, count_of
from ppmix.checks.validation.result import Crash
from ppmix.checks.validation.stacks import flat
from ppmix.spec import Arrays


class Crashed(Exception):
    def __init__(self, crash: Crash) -> None:
        self.crash = crash


def seed_globals(seed: int) -> None:
    """SciPy draws from NumPy's global generator."""
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Silence warnings, and put the global generators back as they were afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def require_callable(name: str, function: Any, arguments: tuple[str, ...]) -> None:
    wanted = f"{name} must be a function of ({', '.join(arguments)})"
    if not callable(function):
        raise TypeError(f"{wanted}, got {type(function).__name__}")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise TypeError(f"{wanted}, got one of {inspect.signature(function)}") from None
    except ValueError:  # compiled, with no signature to read
        pass


def raised(error: Exception) -> str:
    """The exception, and the line of the user's own function at which it arose."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" in {own[-1].name}, line {own[-1].lineno}" if own else ""
    return f"raised {type(error).__name__}{where}: {str(error)[:300]}"


class Update:
    """A whole step (`name` is None), or one entry in a dict of updates."""

    def __init__(self, name: str | None, function: Callable) -> None:
        require_callable("step" if name is None else f"step[{name!r}]", function, ("state", "x", "rng"))
        self.name, self.function, self.calls = name, function, 0
        self.returns: set[str] = set()

    def __call__(self, joint: Joint, before: Arrays, seed: int) -> Arrays:
        """The values after one call on each replicate. A variable that is not returned keeps its value."""
        rng = np.random.default_rng(seed)
        rng_states: list[Any] = []
        seed_globals(seed)
        after = {name: before[name].astype(np.float64) for name in joint.free}

        def state(i: int) -> Arrays:
            return {name: before[name][i].copy() for name in joint.free}

        def crashed(i: int, variable: str | None, reason: str, error: Exception | None = None) -> Crashed:
            replay = np.random.default_rng()
            replay.bit_generator.state = rng_states[i]
            blamed = variable or self.name
            return Crashed(Crash(blamed, reason, state(i), joint.data(before, i), replay, error))

        for i in range(count_of(before)):
            rng_states.append(rng.bit_generator.state)
            given = state(i)
            self.calls += 1
            try:
                returned = self.function(given, joint.data(before, i), rng)
            except Exception as error:
                raise crashed(i, None, f"the step {raised(error)}", error) from error
            try:
                values = self._read(joint, given if returned is None else returned, before, i)
            except WrongShape as wrong:
                raise crashed(i, *wrong.args) from None
            self.returns.update(values)
            for name, value in values.items():
                after[name][i] = value
        for name, fault, mask in _faults(joint, before, after):
            if mask.any():
                raise crashed(int(flat(mask).any(axis=1).argmax()), name, f"the step returned {fault}")
        return before | after

    def _read(self, joint: Joint, returned: Any, before: Arrays, i: int) -> Arrays:
        needed = f"where a dict of {', '.join(joint.free)} is needed"
        if not isinstance(returned, Mapping):
            if self.name in (*joint.free, "covariances"):
                returned = {self.name: returned}
            elif len(joint.free) == 1:
                returned = {joint.free[0]: returned}
            else:
                raise WrongShape(None, f"the step returned a {type(returned).__name__}, {needed}")
        values = joint.read(returned, {name: before[name][i] for name in joint.free})
        if not values:
            raise WrongShape(None, f"the step returned the keys {list(returned)}, {needed}")
        return values


def _faults(joint: Joint, before: Arrays, after: Arrays) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each way in which a value may be impossible, and where. Values that get past the first are repaired."""
    for name, space in joint.spaces.items():
        yield name, "NaN or infinity", ~np.isfinite(after[name])
        for fault, mask in space.faults(after[name]).items():
            yield name, fault, mask
        kept = flat(after[name] == before[name]).all(axis=1)
        after[name] = space.repair(after[name])
        after[name][kept] = before[name][kept]
    if joint.rows is None:  # a mixture's spaces already say all that its prior rules out
        safe = joint.safe(joint.free, before | after)
        for name in joint.free:
            if (impossible := safe & np.isneginf(joint.term(name, before | after))).any():
                was_possible = np.isfinite(joint.term(name, before))
                yield name, "a value that its prior rules out", impossible & was_possible


def changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which elements moved by more than rounding, as (count, elements)."""
    return flat(abs(after - before) > 1e-11 * abs(before) + 1e-30)
