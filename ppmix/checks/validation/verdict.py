"""From the trials of a step's updates to what the user reads."""

from typing import Any

import numpy as np

from ppmix.checks.validation.blame import Suspect
from ppmix.checks.validation.ledger import Statistic
from ppmix.checks.validation.sensitivity import sensitivity
from ppmix.checks.validation.trial import Trial
from ppmix.checks.validation.wording import element, finding
from ppmix.text import listed

# So many moves were due, and none came, before a variable is called stuck.
OVERDUE = 50


def wrong(failed: dict[Trial, list[Suspect]]) -> dict[str, str]:
    """For each suspect, what is off. Of updates that fail alone, the quickest to fail comes first."""
    found: dict[str, str] = {}
    for trial in sorted(failed, key=lambda trial: trial.counts.sum()):
        for suspect in failed[trial]:
            where = "" if trial.update.name in (None, suspect.name) else f"in {trial.update.name!r}, "
            found.setdefault(suspect.name, where + finding(trial, suspect))
    return found


def stuck(trials: list[Trial]) -> dict[str, str]:
    """The variables, or elements of them, that never moved, though their posterior leaves them room."""
    found: dict[str, str] = {}
    first = trials[0]
    for name in first.free:
        named = [trial for trial in trials if trial.update.name == name]
        movers = named or trials
        if any(name in trial.moved for trial in movers):
            found |= _stuck_elements(movers, name)
        elif named or not any(name in trial.collapsed for trial in trials):
            due = sum(movers[0].due(size, name).sum() for size in range(len(first.joints)))
            if due >= min(OVERDUE, movers[0].counts.sum() / 4):
                found[name] = f"never moved in {movers[0].update.calls:,} calls, so the chain cannot explore."
    return found


def _stuck_elements(trials: list[Trial], name: str) -> dict[str, str]:
    for size, joint in enumerate(trials[0].joints):
        moves = np.sum([trial.moves[size][name] for trial in trials], axis=0)
        if not np.all(moves) and np.any(moves):
            due = trials[0].due(size, name)
            pace = min(1.0, np.median(moves[moves > 0]) / max(due.max(), 1))
            for index in np.flatnonzero((moves == 0) & (due * pace >= OVERDUE)):
                place = element(name, np.unravel_index(index, joint.spaces[name].shape))
                rows = f" with {joint.rows} rows" if joint.rows else ""
                return {name: f"{place} never moved{rows}, though the other elements did."}
    return {}


def findings(trials: list[Trial], faults: dict[str, str]) -> list[str]:
    """The first paragraph."""
    moved = {name: trial for trial in trials for name in trial.free if name in trial.moved - trial.collapsed}
    if faults:
        sentences = [f"{name}: {text}" for name, text in faults.items()]
        if fine := [name for name in moved if name not in faults]:
            plural = len(fine) > 1 or fine[0].endswith("s")
            sentences.append(f"{listed(fine)} {'look' if plural else 'looks'} right.")
        return sentences
    calls = sum(trial.update.calls for trial in trials)
    seen = {name: sensitivity(trial, name) for name, trial in moved.items()}
    sentences = [f"{calls:,} calls left PyMC's joint distribution unchanged."]
    if any(seen.values()):
        sentences.append(f"A call's result off by {listed(filter(None, seen.values()))} would have shown.")
    if not all(seen.values()):
        sentences.append(f"Only a gross error could show in {listed(n for n in seen if not seen[n])}.")
    return sentences


def notes(trials: list[Trial], faults: dict[str, str]) -> list[str]:
    free, found = trials[0].free, []
    for trial in trials:
        step = "the step" if trial.update.name is None else f"the update of {trial.update.name}"
        if collapsed := [name for name in free if name in trial.collapsed]:
            found.append(f"Taken as integrated out of {step}: {listed(collapsed)}.")
        if doubted := sorted(trial.doubted):
            found.append(
                f"PyMC's draws of {listed(doubted)} disagree with its own density, so weaker tests were used."
            )
    idle = [name for name in free if not any(name in trial.moved | trial.collapsed for trial in trials)]
    idle = [name for name in idle if not trials[0].joints[0].is_discrete(name)]
    if faults and idle and len(idle) < len(free) and (len(trials) > 1 or trials[0].update.name is None):
        found.append(f"If the step integrates out {listed(idle)}, leave that out of what it returns.")
    if faults and any("weights" in trial.unknown and trial.joints[0].rows for trial in trials):
        found.append(
            "A Chinese restaurant matches sticks cut off at k only if k is large: about 12 for alpha=1."
        )
    return found


def _label(trial: Trial, statistic: Statistic, size: int | None) -> str:
    kind, of = statistic.aspect
    if isinstance(of, int):
        of = element(statistic.variable, trial.joints[size or 0].spaces[statistic.variable].places[of])
    return kind if of is None else f"{kind} {of}"


def statistics(trials: list[Trial]) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """A row for each statistic at its most telling size, and the path of each variable's leading one."""
    accounts = [
        (wealth, trial, *key) for trial in trials for key, wealth in trial.ledger.log_wealths().items()
    ]
    rows: dict[tuple, dict[str, Any]] = {}
    paths: dict[str, tuple[str, np.ndarray]] = {}
    for _, trial, statistic, size in sorted(accounts, key=lambda entry: -entry[0]):
        account, label = trial.ledger.accounts[statistic, size], _label(trial, statistic, size)
        row = {
            "update": trial.update.name or "step",
            "variable": statistic.variable,
            "test": statistic.test,
            "statistic": label,
            "rows": None if size is None else trial.joints[size].rows,
            "calls": account.count,
            "z": float(account.z),
        }
        rows.setdefault((trial.update.name, statistic), row)
        title = f"{statistic.variable}: {label} ({statistic.test})"
        paths.setdefault(statistic.variable, (title, np.array(account.path)))
    return list(rows.values()), dict(paths.values())
