"""Evidence against a step, as the winnings of bets on its readings.

A reading s is in [-1, 1], with mean zero if the step is right. A stake b turns wealth w into w (1 + b s),
which is a fair game. One unit of wealth is split over all statistics, sizes and stakes. By Ville's
inequality the total ever reaches 1 / a with probability at most a: however often we look, however the calls
are steered, and with no appeal to large samples.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppmix.checks.validation.residuals import Aspect

STAKES = np.outer([1, -1], [0.98, 0.7, 0.4, 0.2, 0.1, 0.05]).ravel()


class Statistic(NamedTuple):
    """`test` is "conditional", "collapsed" (of labels), either after "paired", or "paired" (a feature).

    A paired test takes the value after the step less the value before it.
    """

    variable: str
    test: str
    aspect: Aspect
    share: float = 1.0


@dataclass
class Account:
    """The bets on one statistic. `path` holds (count, z) after each round."""

    log_wealth: np.ndarray = field(default_factory=lambda: np.zeros(len(STAKES)))
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    path: list[tuple[int, float]] = field(default_factory=list)

    def add(self, readings: np.ndarray, winnings: np.ndarray) -> None:
        self.log_wealth = self.log_wealth + winnings
        self.count += len(readings)
        self.total += float(readings.sum())
        self.squares += float(readings @ readings)
        self.path.append((self.count, self.z))

    @property
    def z(self) -> float:
        """The sum over its standard error under a mean of zero."""
        return self.total / np.sqrt(self.squares) if self.squares > 1e-20 else 0.0


class Ledger:
    """Accounts by statistic and size. The size None pools all of them.

    `slots` is the most that the shares of all statistics can add up to.
    """

    def __init__(self, slots: int, sizes: int) -> None:
        self.accounts: dict[tuple[Statistic, int | None], Account] = {}
        self.sizes, self.slots = sizes, slots

    def add(self, statistic: Statistic, size: int, readings: np.ndarray) -> None:
        winnings = np.log1p(np.outer(STAKES, readings)).sum(axis=1)
        for group in (size, None) if self.sizes > 1 else (size,):
            self.accounts.setdefault((statistic, group), Account()).add(readings, winnings)

    def close(self, variable: str) -> None:
        """Forfeit the bets that rest on a variable's conditional distribution."""
        self.accounts = {
            key: account
            for key, account in self.accounts.items()
            if key[0].variable != variable or key[0].test == "paired"
        }

    def log_wealths(self) -> dict[tuple[Statistic, int | None], float]:
        """What each account holds, of the one unit that all began with."""
        if not self.accounts:
            return {}
        logs = logsumexp([account.log_wealth for account in self.accounts.values()], axis=1)
        shares = [s.share * self._portion(size) / (self.slots * len(STAKES)) for s, size in self.accounts]
        return dict(zip(self.accounts, logs + np.log(shares), strict=True))

    def _portion(self, size: int | None) -> float:
        return 1.0 if self.sizes == 1 else 0.5 if size is None else 0.5 / self.sizes

    def rejects(self, level: float) -> bool:
        return bool(self.accounts) and logsumexp(list(self.log_wealths().values())) >= -np.log(level)
