"""What every method hands back, in plain arrays and the data's own units."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from ppmix.spec import Arrays, Mixture

MAX_DRAW_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Finding:
    """Something that a user should know about a fit. A "problem" means that it has not converged."""

    code: str
    severity: Literal["note", "warning", "problem"]
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


def not_converged(max_iter: int) -> Finding:
    message = f"The objective had not been seen to settle when max_iter={max_iter} was reached."
    return Finding("not_converged", "problem", message, "Raise max_iter, or tol if it is 0.")


@dataclass
class Result:
    """One method's answer.

    Parameters are `weights` (K,), and `means` (K, D) and `covariances` (K, D, D), or `rates` (K, D).
    `draws` and `sample_stats` have (chain, draw) in front, and are not yet relabelled.
    """

    params: Arrays | None = None
    draws: Arrays | None = None
    stats: Any = None  # VB's statistics, which with the prior determine its approximation
    sample_stats: Arrays = field(default_factory=dict)
    # The objective by iteration, and for ADVI the seconds since it began at each of those values.
    history: np.ndarray = field(default_factory=lambda: np.empty(0))
    history_seconds: np.ndarray = field(default_factory=lambda: np.empty(0))
    objective: float | None = None
    objective_error: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    compile_seconds: float = 0.0


class Starts(Protocol):
    """Good places for a sampler or an optimiser to begin, found by a search of the posterior's modes."""

    @property
    def centre(self) -> Arrays:
        """Typical parameters of the best mode."""

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        """`count` parameter sets on a leading axis, spread over the modes of comparable mass."""


def draw_size(model: Mixture, d: int) -> int:
    """The numbers that are kept for one draw: each component's weight, count and parameters."""
    return model.k * (2 + d + d**2 * (model.family == "gaussian"))


def require_room(draws: int, numbers_each: int) -> None:
    """Refuse, before anything is allocated, draws that would not fit in the memory allowed for them."""
    size = 8 * draws * numbers_each
    if size > MAX_DRAW_BYTES:
        raise ValueError(
            f"{draws:,} draws of {numbers_each:,} numbers need {size / 2**30:.1f} GiB, past the limit of "
            f"{MAX_DRAW_BYTES // 2**30} GiB; ask for fewer draws or chains, or use method='vb' or 'em'"
        )
