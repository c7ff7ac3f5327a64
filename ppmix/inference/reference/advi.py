"""PyMC's ADVI on the marginal form: a Gaussian q over the variables as PyMC transforms them.

Each coordinate is shifted and scaled, u = start + scale * z. That leaves both families of q, and so their
optima, as they are, and lets one learning rate suit any data.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ppmix import progress
from ppmix.data import Data
from ppmix.inference.reference.bridge import as_model, interpreted
from ppmix.inference.reference.coordinates import Coordinates, local_scale
from ppmix.inference.reference.density import Density, free_numbers
from ppmix.inference.result import Finding, Result, Starts, draw_size, require_room
from ppmix.spec import Arrays, Mixture

MAX_FULL_RANK = 1000  # free parameters; q has half their square
WINDOW = 100  # steps behind each value of the history
FIRST_RATE, FIRST_WINDOWS = 0.04, 4
START_OFFSET = 2.0  # in conditional sds from the centre of the best mode
LEAST_SCORED = 4000


def advi(
    model: Mixture, data: Data, starts: Starts, rng: np.random.Generator, *,
    draws: int = 4000, max_iter: int = 100_000, tol: float = 0.1,
) -> Result:  # fmt: skip
    """Mean-field ADVI. It stops when a stage moves q by less than `tol` of its sds."""
    return _fit(False, model, data, starts, rng, draws, max_iter, tol)


def fullrank_advi(
    model: Mixture, data: Data, starts: Starts, rng: np.random.Generator, *,
    draws: int = 4000, max_iter: int = 100_000, tol: float = 0.1,
) -> Result:  # fmt: skip
    """ADVI with a full covariance. It stops when a stage moves q by less than `tol` of its sds."""
    return _fit(True, model, data, starts, rng, draws, max_iter, tol)


class _Scaled:
    """`scaled(z)` is log p(x, z) in the data's own units, with every constant, and its gradient."""

    def __init__(self, density: Density, centre: Arrays) -> None:
        k, u = density.k, density.flatten(centre)
        self.logp, self.k, self.size, self.constant = Coordinates(density), k, density.size - 1, 0.0
        # PyMC's simplex transform: K - 1 log-weights are free, and all K sum to zero.
        self.start, self.scale = np.append(u[: k - 1] - u[:k].mean(), u[k:]), np.ones(self.size)
        logs = np.arange(self.size) < (k - 1 if density.gaussian else self.size)
        self.scale = local_scale(self, self.start, np.where(logs, 1, np.inf))
        self.constant = density.log_units + np.log(self.scale).sum()

    def flat(self, z: np.ndarray) -> np.ndarray:
        v, last = self.start + self.scale * z, self.k - 1
        return np.concatenate([v[..., :last], -v[..., :last].sum(-1, keepdims=True), v[..., last:]], axis=-1)

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), last = self.logp(self.flat(z)), self.k - 1
        gradient = np.concatenate([gradient[:last] - gradient[last], gradient[last + 1 :]])
        return value + self.constant, self.scale * gradient


class _Optimiser:
    """PyMC's ADVI objective under Adam, run in stages of a falling learning rate."""

    def __init__(self, full_rank: bool, target: _Scaled, rng: np.random.Generator) -> None:
        self.full_rank = full_rank
        inference = (pm.FullRankADVI if full_rank else pm.ADVI)(
            model=as_model(target, target.size),
            start={"z": START_OFFSET * rng.standard_normal(target.size)},
            random_seed=int(rng.integers(2**30)),
        )
        self.q: Any = inference.approx.groups[0]
        self.rate = pytensor.shared(FIRST_RATE)
        self.step = inference.objective.step_function(
            obj_optimizer=pm.adam(learning_rate=self.rate, beta2=0.99),
            score=True,
            compile_kwargs={"mode": "NUMBA"},
        )
        self.step()  # the first call compiles
        self.history: list[float] = []
        self.seconds: list[float] = []

    def run(self, max_iter: int, tol: float, advance: Callable) -> float:
        """Optimise, and return how far the last whole stage moved q; infinity if there was none to measure.

        Adam at a fixed rate jitters about a point a little off the optimum. A stage's average removes the
        jitter, and the next stage, twice as long at half the rate, halves the offset. Both stages cover the
        same distance along any steady slope, so a slow drift is not taken for convergence.
        """
        self._began, length, before, change = time.perf_counter(), FIRST_WINDOWS * WINDOW, None, np.inf
        while max_iter and not change < tol:
            steps = min(length, max_iter)
            self._stage(steps, advance)
            mean, root = self.moments()
            if not np.isfinite(self.history[-1]):
                return np.inf
            sd = np.linalg.norm(root, axis=1) if self.full_rank else root
            if before is not None and steps == length:
                moved = np.append((mean - before[0]) / sd, np.log(sd / before[1]))
                change = max(np.sqrt(np.mean(moved**2)), abs(moved).max() / 3)
            before, max_iter, length = (mean, sd), max_iter - steps, 2 * length
            self.rate.set_value(self.rate.get_value() / 2)
        return change

    def _stage(self, steps: int, advance: Callable) -> None:
        """Take `steps` steps, and leave q at its average over the last three quarters of them."""
        sums, losses = [0.0] * len(self.q.params), []
        for index in range(steps):
            losses.append(self.step())
            if index >= steps // 4:
                sums = [s + p.get_value(borrow=True) for s, p in zip(sums, self.q.params, strict=True)]
            if len(losses) == WINDOW or index == steps - 1:
                self.history.append(-float(np.mean(losses)))
                self.seconds.append(time.perf_counter() - self._began)
                advance(len(losses))
                losses = []
        for param, total in zip(self.q.params, sums, strict=True):
            param.set_value(total / (steps - steps // 4))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """q's mean, and its Cholesky factor (full rank) or its sds."""
        return self.q.mean.eval(), (self.q.L if self.full_rank else self.q.std).eval()


def _fit(
    full_rank: bool, model: Mixture, data: Data, starts: Starts, rng: np.random.Generator,
    draws: int, max_iter: int, tol: float,
) -> Result:  # fmt: skip
    name = "fullrank_advi" if full_rank else "advi"
    require_room(max(draws, LEAST_SCORED), draw_size(model, data.d))
    if full_rank and (size := free_numbers(model, data.d) - 1) > MAX_FULL_RANK:
        raise ValueError(f"{name} takes at most {MAX_FULL_RANK:,} parameters, got {size:,}; use advi or vb")
    density = Density(model, data.in_memory(name), starts.centre)
    target, began = _Scaled(density, starts.centre), time.perf_counter()
    with interpreted(), progress.bar(name, None, "step") as advance, np.errstate(all="ignore"):
        optimiser = _Optimiser(full_rank, target, rng)
        compile_seconds = density.compile_seconds + time.perf_counter() - began
        change = optimiser.run(max_iter, tol, advance)
        mean, root = optimiser.moments()

    noise = rng.standard_normal((max(draws, LEAST_SCORED), target.size))
    z = mean + (noise @ root.T if full_rank else noise * root)
    log_q = -(noise**2 + np.log(2 * np.pi)).sum(1) / 2 - np.log(np.diag(root) if full_rank else root).sum()
    log_ratio = np.array([target(point)[0] for point in z]) - log_q
    u = target.flat(z)
    return Result(
        draws=density.unflatten(u[None, :draws]),
        sample_stats={"log_ratio": log_ratio[None, :draws]},
        history=np.array(optimiser.history),
        history_seconds=np.array(optimiser.seconds),
        objective=float(log_ratio.mean()),
        objective_error=float(log_ratio.std() / np.sqrt(len(z))),
        findings=_stranded(name, density, u) or _still_moving(name, max_iter, change, tol),
        compile_seconds=compile_seconds,
    )


def _still_moving(name: str, max_iter: int, change: float, tol: float) -> list[Finding]:
    if change < tol:
        return []
    moving = f": its last stage moved it by {change:.2g} sds" if np.isfinite(change) else ""
    message = f"{name} did not converge in {max_iter:,} steps{moving}."
    return [Finding("not_converged", "problem", message, "Raise max_iter, or use method='vb' or 'gibbs'.")]


def _stranded(name: str, density: Density, u: np.ndarray) -> list[Finding]:
    """The log of a weight or rate that no row supports spreads over 1 / (its prior's shape).

    On so flat a slope Adam hardly moves, and would pass the test of convergence far from the optimum.
    """
    model: Any = density.model
    shape = np.full(model.k, model.alpha)
    if not density.gaussian:
        shape = np.append(shape, np.tile(model.prior.expanded(density.d)[0], model.k))
    sd = u[:, : len(shape)].std(axis=0)
    if not ((sd > 2) & (sd < 0.1 / shape)).any():
        return []
    message = f"{name} did not converge: under this prior a weight or rate is too near zero for it to reach."
    remedy = "Lower k, raise alpha or the prior's shape, or use method='vb' or 'gibbs'."
    return [Finding("not_converged", "problem", message, remedy)]
