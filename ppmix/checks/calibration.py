"""Simulation-based calibration of a whole run (Talts and others 2018; Modrak and others 2023).

Draw parameters and data from the model, and run the sampler on the data. If it is right, the true value of
any quantity is one more draw from the posterior, so that its rank among the sampler's draws is uniform.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from ppmix import progress as progress_
from ppmix.checks.executors import map_on
from ppmix.checks.validation.calling import borrowed_globals, raised, require_callable, seed_globals
from ppmix.checks.validation.joint import Joint, WrongShape, count_of, numbers
from ppmix.checks.validation.mixtures import joints
from ppmix.checks.validation.quantities import Quantity, quantities
from ppmix.checks.validation.result import Crash, Validation
from ppmix.checks.validation.run import checked_level
from ppmix.checks.validation.wording import figure
from ppmix.results.convergence import ess_bulk
from ppmix.results.options import checked_seed
from ppmix.spec import Arrays, Mixture, require_mixture, whole_number
from ppmix.text import listed

ROWS = 30
MOST_DRAWS, MOST_RANKS = 300, 100
# A look after this share of the runs spends the same share of the false-alarm rate.
EARLY_LOOK = 0.2
POWER = 0.9  # against the error that a pass names


def calibrate(
    model: Any,
    sampler: Callable | str,
    *,
    seed: int | np.random.Generator | None = None,
    runs: int = 200,
    level: float = 0.001,
    rows: int | None = None,
    exposure: Any = None,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Validation:
    """Does `sampler(x, rng)`, which returns a dict of (draw, ...) arrays, draw from the posterior?

    model     a mixture with its prior, or any `pm.Model` that can be simulated
    sampler   a function, or the name of one of ppmix's methods, which gets `options`
    runs      the number of data sets, each of `rows` rows (30 by default) for a mixture
    level     the greatest chance that a right sampler fails
    executor  a `concurrent.futures.Executor` or Dask `Client` for the runs; it never changes the result
    """
    seed, level, runs = checked_seed(seed), checked_level(level), whole_number("runs", runs, 20, 100_000)
    run = partial(_run, _as_function(model, sampler, exposure, options))
    with progress_.reporting(progress), borrowed_globals(), progress_.bar("calibrating", runs, "run") as tick:
        (joint,), rng = joints(model, (ROWS,), rows, exposure), np.random.default_rng(seed)
        truth, seeds = joint.draw(runs, rng), rng.integers(2**63, size=runs).tolist()
        jobs = [(joint.data(truth, i), seeds[i]) for i in range(runs)]
        result = partial(Validation, seed=seed, model=model, level=level)
        looks = {int(runs * EARLY_LOOK): level * EARLY_LOOK, runs: level * (1 - EARLY_LOOK)}
        ranks: dict[Quantity, list[float]] = {}
        for i, output in enumerate(map_on(executor, run, jobs)):
            if isinstance(sampler, str) and isinstance(output, Crash) and output.error and i == 0:
                raise output.error  # our own method refused its options
            if isinstance(draws := _draws_or_crash(joint, output, *jobs[i]), Crash):
                notes = ["To repeat it from this result v: sampler(v.crash.x, v.crash.rng)"]
                blamed = [draws.variable] if draws.variable else []
                return result(False, blamed, [str(draws)], notes, i + 1, crash=draws)
            for quantity, rank in _ranks(joint, {n: v[i] for n, v in truth.items()}, draws, rng).items():
                ranks.setdefault(quantity, []).append(rank)
            tick(1)
            if i + 1 in looks:
                table = [row for quantity, u in ranks.items() for row in _tests(quantity, np.array(u))]
                table.sort(key=lambda row: row["p"])
                if failed := [row for row in table if row["p"] < looks[i + 1] / len(table)]:
                    break
    pits = {quantity.name: np.array(u) for quantity, u in ranks.items()}
    blamed, findings = _failure(joint, table, failed, pits) if failed else ([], _success(table, runs, level))
    statistics = [row | {"rows": joint.rows} for row in table]
    return result(not failed, blamed, findings, [], i + 1, statistics=statistics, ranks=pits)


def _as_function(model: Any, sampler: Any, exposure: Any, options: dict[str, Any]) -> Callable:
    if not isinstance(sampler, str):
        if options:
            raise TypeError(f"calibrate takes {listed(options)} only with the name of a method")
        require_callable("sampler", sampler, ("x", "rng"))
        return sampler
    require_mixture(model)
    if sampler in ("em", "kmeans"):
        raise ValueError(
            f"sampler {sampler!r} gives a point estimate, which has no calibration; try 'gibbs' or 'vb'"
        )
    short = {"chains": 1, "draws": 1000} if sampler in ("gibbs", "collapsed") else {}
    return partial(_own_method, model, sampler, {"exposure": exposure, "cores": 1} | short | options)


def _own_method(
    model: Mixture, method: str, options: dict, x: np.ndarray, rng: np.random.Generator
) -> Arrays:
    from ppmix.results.fitting import fit

    return fit(model, x, method, seed=rng, progress=False, **options).draws


def _run(sampler: Callable, job: tuple[Any, int]) -> Any:
    """What the sampler returned, or its crash. This is all that an executor's worker does."""
    x, seed = job
    with borrowed_globals():
        seed_globals(seed)
        try:
            return sampler(deepcopy(x), np.random.default_rng(seed))
        except Exception as error:
            return Crash(None, f"the sampler {raised(error)}", None, x, np.random.default_rng(seed), error)


def _draws_or_crash(joint: Joint, output: Any, x: Any, seed: int) -> Arrays | Crash:
    try:
        return output if isinstance(output, Crash) else _tidy(joint, output)
    except WrongShape as wrong:
        variable, reason = wrong.args
        return Crash(
            variable, reason.replace("the step", "the sampler"), None, x, np.random.default_rng(seed)
        )


def _tidy(joint: Joint, output: Any) -> Arrays:
    """At most MOST_DRAWS evenly spaced draws of each variable, with chains laid end to end."""
    known = [name for name in (*joint.free, "covariances") if isinstance(output, Mapping) and name in output]
    arrays = {name: np.atleast_1d(numbers(name, output[name])) for name in known}
    if len({len(array) for array in arrays.values()}) != 1 or not count_of(arrays):
        raise WrongShape(
            None, f"the sampler must return a dict of equally many draws of {listed(joint.free)}"
        )

    def read(i: int) -> Arrays:
        draw = {name: array[i] for name, array in arrays.items()}
        return joint.read(draw, draw)

    try:
        read(0)
    except WrongShape:
        if len({array.shape[:2] for array in arrays.values()}) > 1 or min(map(np.ndim, arrays.values())) < 2:
            raise
        arrays = {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}
    draws = [read(i) for i in range(0, count_of(arrays), -(-count_of(arrays) // MOST_DRAWS))]
    values = {name: np.array([draw[name] for draw in draws], float) for name in draws[0]}
    if joint.rows and "labels" not in values and (missing := set(joint.free) - set(values) - {"labels"}):
        raise WrongShape(min(missing), "the sampler returned no draws of it")
    for name, value in values.items():
        faults = {"NaN or infinity": ~np.isfinite(value)} | joint.spaces[name].faults(value)
        for fault, mask in faults.items():
            if mask.any():
                raise WrongShape(name, f"the sampler returned {fault}")
    return {name: joint.spaces[name].repair(value) for name, value in values.items()}


def _ranks(joint: Joint, truth: Arrays, draws: Arrays, rng: np.random.Generator) -> dict[Quantity, float]:
    """The truth's rank among draws thinned to near independence, spread evenly over (0, 1), ties included."""
    count = count_of(draws)
    values = {name: np.concatenate([truth[name][None], array]) for name, array in draws.items()}
    values |= {name: np.repeat(truth[name][None], count + 1, axis=0) for name in joint.observed}
    if not (found := quantities(joint, values)):
        missing = [name for name in joint.free if name not in draws]
        raise ValueError(
            f"the numbers of {listed(draws)} cannot be ranked; return draws of {listed(missing)} too"
        )
    table = np.nan_to_num(np.array(list(found.values())))
    ess = np.nan_to_num(ess_bulk(table[:, None, 1:]), nan=count)
    ranks = {}
    for quantity, (true, *chain), size in zip(found, table, ess, strict=True):
        # The ESS of a short, slow chain is itself too high, so thin by a wide margin. One draw is always safe.
        gap = count if size < min(15, count / 4) else max(4 * count / size - 3, count / MOST_RANKS)
        kept = np.array(chain[:: -int(np.ceil(gap))])
        ties = np.isclose(kept, true, rtol=1e-12, atol=0)
        ranks[quantity] = (np.sum((kept < true) & ~ties) + rng.random() * (ties.sum() + 1)) / (len(kept) + 1)
    return ranks


def _tests(quantity: Quantity, ranks: np.ndarray) -> list[dict[str, Any]]:
    """Three exact tests of uniformity. A positive z says that the draws are too large, or too spread out."""
    scores = special.ndtri(ranks)
    level = -scores.sum() / np.sqrt(len(scores))
    chi2 = stats.chi2(len(scores))
    tight, wide = chi2.sf(scores @ scores), chi2.cdf(scores @ scores)
    tests = {
        "level": (2 * special.ndtr(-abs(level)), np.sign(level)),
        "spread": (2 * min(tight, wide), np.sign(tight - wide)),
        "shape": (stats.kstest(ranks, "uniform").pvalue, 1.0),
    }
    common = {"variable": quantity.variable, "test": "rank", "quantity": quantity.name, "calls": len(ranks)}
    return [
        common | {"statistic": kind, "z": float(-sign * special.ndtri(max(p, 1e-300) / 2)), "p": float(p)}
        for kind, (p, sign) in tests.items()
    ]


def _failure(
    joint: Joint, table: list[dict], failed: list[dict], pits: Arrays
) -> tuple[list[str], list[str]]:
    sentences: dict[str, str] = {}
    for row in sorted(failed, key=lambda row: row["statistic"] == "shape"):
        ranks, z = pits[row["quantity"]], row["z"]
        held = f"90% intervals held the truth in {np.mean(abs(ranks - 0.5) < 0.45):.0%} of runs"
        fault = {
            "level": f"are too {'large' if z > 0 else 'small'}: {1 - ranks.mean():.0%} lie above the truth",
            "spread": f"are too {'spread out' if z > 0 else 'tight'}: {held}",
            "shape": f"have the wrong shape: {held}",
        }[row["statistic"]]
        sentences.setdefault(row["quantity"], f"Draws of {row['quantity']} {fault} (z = {z:.1f}).")
    # The log-likelihood involves every variable, so if it alone fails, all are ranked by their own tests.
    named = [row["variable"] for row in failed if row["variable"] in joint.free]
    suspects = named or [row["variable"] for row in table if row["variable"] in joint.free]
    return list(dict.fromkeys(suspects)), list(sentences.values())[:3]


def _success(table: list[dict], runs: int, level: float) -> list[str]:
    threshold = -special.ndtri(level * (1 - EARLY_LOOK) / len(table) / 2)
    visible = (threshold + special.ndtri(POWER)) / np.sqrt(runs)
    count = len({row["quantity"] for row in table})
    return [
        f"In {runs:,} runs the truth ranked evenly among the draws of {count} quantities.",
        f"A bias of {figure(visible)} sd, or a spread {visible / np.sqrt(2):.0%} off, would have shown.",
    ]
