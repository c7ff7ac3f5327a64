"""`validate`: a right step leaves the joint distribution as it is (Geweke 2004; Gandy and Scott 2020)."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ppmix import progress as progress_
from ppmix.checks.validation import verdict
from ppmix.checks.validation.calling import Crashed, Update, borrowed_globals
from ppmix.checks.validation.mixtures import joints
from ppmix.checks.validation.result import Crash, Validation
from ppmix.checks.validation.rounds import FEWEST_CALLS, SIZES, Repeated, Timed, play
from ppmix.checks.validation.trial import Trial
from ppmix.results.options import checked_seed
from ppmix.spec import positive_number, whole_number

HURRIED = (
    "max_seconds cut this run short, so the seed alone does not fix it. "
    "To repeat it from this result v, give seed=v.seed and rounds=v.rounds."
)


def validate(
    model: Any,
    step: Callable | Mapping[str, Callable],
    *,
    seed: int | np.random.Generator | None = None,
    calls: int | None = None,
    max_seconds: float | None = 13.0,
    level: float = 0.001,
    rows: int | None = None,
    exposure: Any = None,
    rounds: list | None = None,
    progress: bool | None = None,
) -> Validation:
    """Is `step(state, x, rng) -> state` a valid sweep of a sampler for `model`?

    model        a mixture with its prior, or any `pm.Model` that can be simulated
    step         one function, or a dict of updates, each of which is tested alone
    calls        how many to make of each update before a pass, and more while the evidence is unclear;
                 by default 10,000, or 40,000 if labels may be collapsed, or 50,000 for a `pm.Model`
    max_seconds  stop with the evidence so far after this much CPU time; None lets the seed alone decide
    level        the greatest chance that a right step fails, over all statistics and rounds
    rows         for a mixture, fix N, which otherwise varies from 2 to 150
    exposure     for counts, the (N,) exposure that the step assumes
    rounds       an earlier result's `rounds`, which with its seed repeat it, however long they take
    """
    seed, level = checked_seed(seed), checked_level(level)
    calls = None if calls is None else whole_number("calls", calls, FEWEST_CALLS)
    budget = np.inf if max_seconds is None else positive_number("max_seconds", max_seconds)
    if isinstance(step, Mapping) and not step:
        raise ValueError("step is an empty dict; give one function for each update")
    named = {str(name): f for name, f in step.items()} if isinstance(step, Mapping) else {None: step}
    updates = [Update(name, function) for name, function in named.items()]
    result = partial(Validation, seed=seed, model=model, level=level)

    with progress_.reporting(progress), borrowed_globals():
        began = time.process_time()
        # Many rows would reach the last stick, where a Chinese restaurant rightly differs from the model.
        sticks = getattr(model, "weights", None) == "dirichlet_process"
        targets = joints(model, SIZES[:3] if sticks else SIZES, rows, exposure)
        streams = np.random.default_rng(seed).spawn(len(updates))
        trials = [Trial(targets, update, rng) for update, rng in zip(updates, streams, strict=True)]
        budget -= time.process_time() - began
        try:
            _find_collapsed(trials)  # off the clock: a first call may compile
            schedule = Timed(calls, budget) if rounds is None else Repeated(trials, rounds)
            failed = play(trials, schedule, level / len(trials))
        except Crashed as crashed:
            crash, made = crashed.crash, sum(update.calls for update in updates)
            blamed = [name for name in targets[0].free if name == crash.variable]
            return result(False, blamed, [str(crash)], _crash_notes(model, crash), made, crash=crash)
        faults = verdict.wrong(failed) or verdict.stuck(trials)
        statistics, paths = verdict.statistics(trials)
        findings, notes = verdict.findings(trials, faults), verdict.notes(trials, faults)
        if schedule.hurried:
            notes.append(HURRIED)
        return result(
            not faults, list(faults), findings, notes, sum(update.calls for update in updates),
            statistics=statistics, paths=paths, rounds=[trial.rounds for trial in trials],
        )  # fmt: skip


def checked_level(level: float) -> float:
    if positive_number("level", level) > 0.5:
        raise ValueError(f"level is the chance of a false alarm, and must be at most 0.5, got {level}")
    return float(level)


def _crash_notes(model: Any, crash: Crash) -> list[str]:
    notes = ["To repeat it from this result v: step(v.crash.state, v.crash.x, v.crash.rng)"]
    if hasattr(model, "family") and crash.state:
        rows, empty = len(crash.state["labels"]), model.k - len(set(crash.state["labels"]))
        notes.insert(0, f"It was given {rows} rows, with {empty or 'none'} of {model.k} components empty.")
    return notes


def _find_collapsed(trials: list[Trial]) -> None:
    """A variable that an update neither reads nor returns is taken as integrated out of it.

    Among separate updates it is held fixed if an earlier one has just drawn it, as that draw would go stale.
    A collapsed update of labels may stand anywhere.
    """
    drawn: set[str] = set()
    for trial in trials:
        joint, unread = trial.joints[0], trial.probe()
        returned = trial.update.returns
        held = set() if all(map(joint.is_discrete, returned)) else drawn
        trial.collapsed = unread - held
        if joint.rows is not None and "labels" in trial.collapsed and len(trial.collapsed) > 1:
            trial.collapsed = {"labels"}
        drawn |= returned
