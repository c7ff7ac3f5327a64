"""How the calls are spent: in rounds of growing size, and most where the evidence is unclear."""

import time

import numpy as np

from ppmix import progress
from ppmix.checks.validation.blame import Suspect, suspects
from ppmix.checks.validation.trial import Trial

# Few rows show errors in priors, in empty components and in collapsed steps; many show small errors of scale.
SIZES = (2, 5, 20, 150)
FIRST_ROUND, LARGEST_ROUND, FEWEST_CALLS = 24, 4000, 200
# While some statistic is beyond this z, calls go on to so many times the usual number.
UNCLEAR, EXTENSION = 3.4, 5


def play(trials: list[Trial], calls: int | None, seconds: float, level: float) -> dict[Trial, list[Suspect]]:
    """Play until each trial has failed, or has had its calls or its time. Return those that failed."""
    began, failed, playing = time.process_time(), {}, list(trials)
    with progress.bar("validating", sum(calls or _plan(t)[0] for t in trials), "call") as advance:
        while playing:
            for trial in list(playing):
                spent = time.process_time() - began
                counts = _next_round(trial, calls, (seconds - spent) / len(playing), spent > seconds / 8)
                advance(trial.play_round(counts))
                if trial.rejects(level):
                    failed[trial] = _settled_suspects(trial, began + seconds)
                if trial in failed or not counts.any():
                    playing.remove(trial)
    return failed


def _settled_suspects(trial: Trial, deadline: float) -> list[Suspect]:
    """Enough calls to fail a step are not always enough to place its fault: double them, at most twice."""
    for _ in range(2):
        found, settled = suspects(trial)
        if settled or trial.counts.sum() > 3000 or time.process_time() + 2 * trial.seconds.sum() > deadline:
            return found
        trial.play_round(trial.counts.astype(int))
    return suspects(trial)[0]


def _plan(trial: Trial) -> tuple[int, np.ndarray]:
    """The usual number of calls, and the share of them at each size."""
    if trial.joints[0].rows is None:
        calls, shares = 50_000, [1.0]
    elif not trial.marginal:
        calls, shares = 10_000, [0.27, 0.27, 0.22, 0.24]
    else:
        calls, shares = 40_000, [0.08, 0.85, 0.06, 0.01] if trial.collapsed else [0.1, 0.72, 0.08, 0.1]
    return calls, np.array(shares[: len(trial.joints)]) / sum(shares[: len(trial.joints)])


def _next_round(trial: Trial, calls: int | None, seconds: float, hurry: bool) -> np.ndarray:
    """The calls to make at each size; none, if the trial is over."""
    usual, shares = _plan(trial)
    goal, done = calls or usual, int(trial.counts.sum())
    cost = trial.seconds / np.maximum(trial.counts, 1) + 1e-9
    if hurry and done and trial.pace * (goal - done) > seconds and cost.max() > 10 * cost.min():
        shares = shares / cost / (shares / cost).sum()  # a step that loops over rows gets its shares in time
    if done >= FEWEST_CALLS and trial.ledger.accounts:
        _, size, account = trial.leader(live=True)
        if abs(account.z) > UNCLEAR:
            goal *= EXTENSION
            if size is not None:
                shares = 0.4 * shares + 0.6 * (np.arange(len(shares)) == size)
    count = min(max(FIRST_ROUND, done // 3), LARGEST_ROUND, max(goal - done, 0))
    if done >= FEWEST_CALLS:
        affordable = seconds / (shares @ cost)
        count = 0 if affordable < FIRST_ROUND else min(count, affordable)
    return np.ceil(shares * count).astype(int)
