"""How the calls are spent: in rounds of growing size, and most where the evidence is unclear.

A round is a number of calls at each size. The clock acts only through the rounds, so they and the seed fix the result.
"""

import time
from typing import Any

import numpy as np

from ppmix import progress
from ppmix.checks.validation.blame import Suspect, suspects
from ppmix.checks.validation.trial import Trial

# Few rows show errors in priors, in empty components and in collapsed steps; many show small errors of scale.
SIZES = (2, 5, 20, 150)
FIRST_ROUND, LARGEST_ROUND, FEWEST_CALLS = 24, 4000, 200
# While some statistic is beyond this z, calls go on to so many times the usual number.
UNCLEAR, EXTENSION = 3.4, 5
MOST_DOUBLED = 3000  # calls, past which no more are made to place a fault


class Timed:
    """Chooses rounds that fit in `seconds` of CPU time from now. `hurried` says if that changed any choice."""

    def __init__(self, calls: int | None, seconds: float) -> None:
        self.calls, self.seconds, self.began, self.hurried = calls, seconds, time.process_time(), False

    def _left(self) -> float:
        return self.seconds - (time.process_time() - self.began)

    def expected(self, trial: Trial) -> int:
        return self.calls or _plan(trial)[0]

    def next_round(self, trial: Trial, playing: int) -> np.ndarray:
        left = self._left()
        counts = _next_round(trial, self.calls, left / playing, pace_known=left < 7 / 8 * self.seconds)
        self.hurried |= not np.array_equal(counts, _next_round(trial, self.calls, np.inf, False))
        return counts

    def may_double(self, trial: Trial) -> bool:
        late = bool(2 * trial.seconds.sum() > self._left())
        self.hurried |= late
        return not late


class Repeated:
    """Plays the `rounds` of an earlier result."""

    hurried = False

    def __init__(self, trials: list[Trial], rounds: Any) -> None:
        wrong = ValueError("rounds must be v.rounds, for a result v of the same model, step and rows")
        try:
            self.rounds = {
                trial: np.array(each, np.int64) for trial, each in zip(trials, rounds, strict=True)
            }
        except (TypeError, ValueError):
            raise wrong from None
        for trial, counts in self.rounds.items():
            if counts.shape[1:] != (len(trial.joints),) or counts.min() < 0 or not counts[0].all():
                raise wrong

    def expected(self, trial: Trial) -> int:
        return int(self.rounds[trial].sum())

    def next_round(self, trial: Trial, playing: int) -> np.ndarray:
        left = self.rounds[trial][len(trial.rounds) :]
        return left[0] if len(left) else np.zeros(len(trial.joints), int)

    def may_double(self, trial: Trial) -> bool:
        return len(trial.rounds) < len(self.rounds[trial])


def play(trials: list[Trial], schedule: Timed | Repeated, level: float) -> dict[Trial, list[Suspect]]:
    """Play until each trial has failed, or has no more rounds. Return those that failed."""
    failed, playing = {}, list(trials)
    with progress.bar("validating", sum(map(schedule.expected, trials)), "call") as advance:
        while playing:
            for trial in list(playing):
                counts = schedule.next_round(trial, len(playing))
                advance(trial.play_round(counts))
                if trial.rejects(level):
                    failed[trial] = _settled_suspects(trial, schedule)
                if trial in failed or not counts.any():
                    playing.remove(trial)
    return failed


def _settled_suspects(trial: Trial, schedule: Timed | Repeated) -> list[Suspect]:
    """Enough calls to fail a step are not always enough to place its fault: double them, at most twice."""
    for _ in range(2):
        found, settled = suspects(trial)
        if settled or trial.counts.sum() > MOST_DOUBLED or not schedule.may_double(trial):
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


def _next_round(trial: Trial, calls: int | None, seconds: float, pace_known: bool) -> np.ndarray:
    """The calls to make at each size, with `seconds` left; none, if the trial is over."""
    usual, shares = _plan(trial)
    goal, done = calls or usual, int(trial.counts.sum())
    cost = trial.seconds / np.maximum(trial.counts, 1) + 1e-9
    behind, loops_over_rows = trial.pace * (goal - done) > seconds, cost.max() > 10 * cost.min()
    if pace_known and behind and loops_over_rows:
        shares = shares / cost / (shares / cost).sum()  # shares of the time, not of the calls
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
