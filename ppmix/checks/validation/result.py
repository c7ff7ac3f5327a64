"""The verdict of `validate` or `calibrate`."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix.results.records import plain
from ppmix.results.reported import Reported
from ppmix.spec import Arrays, GaussianMixture, PoissonMixture, spec_to_dict
from ppmix.text import WIDTH, printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

COLUMNS = ["update", "variable", "test", "statistic", "rows", "calls", "z"]


@dataclass(frozen=True, eq=False)
class Crash:
    """A call that raised or returned something impossible. `step(state, x, rng)` repeats it."""

    variable: str | None
    reason: str
    state: Arrays | None
    x: Any
    rng: np.random.Generator
    error: Exception | None = None

    def __str__(self) -> str:
        return f"{self.variable}: {self.reason}." if self.variable else f"{self.reason}."


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Reported):
    """`suspects` are variable names, likeliest first. `findings` and `notes` are the verdict's sentences."""

    passed: bool
    suspects: list[str]
    findings: list[str]
    notes: list[str]
    calls: int
    seed: int
    model: Any
    level: float
    statistics: list[dict[str, Any]] = field(default_factory=list)
    crash: Crash | None = None
    # For `validate`: each variable's leading statistic, as its name and (calls, z) after each round.
    paths: dict[str, np.ndarray] = field(default_factory=dict)
    # For `validate`: for each update, the calls that each round made at each number of rows.
    rounds: list[list[list[int]]] = field(default_factory=list)
    # For `calibrate`: each quantity's true value as a quantile of the draws, one for each run.
    ranks: Arrays = field(default_factory=dict)

    @property
    def table(self) -> "pd.DataFrame":
        """One row a statistic, the most telling first. Under a right sampler z is near standard Normal."""
        import pandas as pd

        table = pd.DataFrame(self.statistics, columns=None if self.statistics else COLUMNS)
        return table.astype({"rows": "Int64"})

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        paragraphs = [" ".join(self.findings), *self.notes]
        heads = ["PASSED  " if self.passed else "FAILED  "] + [" " * 8] * len(self.notes)
        return "\n".join(_wrapped(head, paragraph) for head, paragraph in zip(heads, paragraphs, strict=True))

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON-ready values."""
        if isinstance(self.model, GaussianMixture | PoissonMixture):
            model = spec_to_dict(self.model)
        else:
            model = {"variables": [rv.name for rv in self.model.basic_RVs]}
        crash = self.crash and {key: getattr(self.crash, key) for key in ("variable", "reason", "state", "x")}
        record = {
            "passed": self.passed,
            "suspects": self.suspects,
            "verdict": str(self),
            "calls": self.calls,
            "seed": self.seed,
            "rounds": self.rounds,
            "level": self.level,
            "model": model,
            "statistics": self.statistics,
            "crash": crash,
        }
        return plain(record)

    def plot(self) -> "Figure":
        """The leading statistics as the calls add up; for `calibrate`, rank ECDFs in simultaneous bands."""
        from ppmix.plots.validation import plot_validation

        return plot_validation(self)


def _wrapped(head: str, paragraph: str) -> str:
    """As `text.paragraph`, but no line ends inside "z = 6.8"."""
    text = printable(paragraph).replace("z = ", "z\0=\0")
    return textwrap.fill(text, WIDTH, initial_indent=head, subsequent_indent=" " * 8).replace("\0", " ")
