"""`ppmix.fit`: check the input, run one method, and number its components."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ppmix.compiled.jit import compile_clock
from ppmix.data import Data, as_data
from ppmix.inference.handwritten.priors import ensure_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.vb import Modes
from ppmix.inference.result import Result
from ppmix.progress import reporting
from ppmix.results import relabel
from ppmix.results.convergence import good_enough
from ppmix.results.fit import Fit
from ppmix.results.options import checked_options, checked_seed, options_of
from ppmix.results.posterior import Posterior, label_free
from ppmix.spec import Mixture, one_of

# Each method is the function of its own name in this module of ppmix.inference.
METHODS = {
    "kmeans": "handwritten.kmeans",
    "em": "handwritten.em",
    "vb": "handwritten.vb",
    "gibbs": "handwritten.chains",
    "collapsed": "handwritten.chains",
    "nuts": "reference.nuts",
    "nuts_latent": "reference.nuts",
    "advi": "reference.advi",
    "fullrank_advi": "reference.advi",
}


# One stray into a minor mode can spoil NUTS's default run. On small data it then takes this many more draws a chain.
SMALL_PASS, MORE_DRAWS = 2e5, 8000


def method_named(method: str) -> Callable[..., Result]:
    one_of("method", method, tuple(METHODS))
    return _imported(method)


@cache
def _imported(method: str) -> Callable[..., Result]:
    return getattr(import_module(f"ppmix.inference.{METHODS[method]}"), method)


def fit(
    model: Mixture,
    x: Any,
    method: str = "gibbs",
    *,
    sample_weight: Any = None,
    exposure: Any = None,
    seed: int | np.random.Generator | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """Fit `model` to `x` (a vector, a matrix of rows or a data frame) by one method.

    Point estimates ("kmeans", "em") and "vb" take `n_init`, `max_iter`, `tol` and `init`, and "em" takes `prune`.
    Samplers ("gibbs", "collapsed", "nuts", "nuts_latent") take `chains`, `draws` and `tune`. "advi" and
    "fullrank_advi" take `draws`, `max_iter` and `tol`. All take `cores`, which never changes the result.
    """
    data, seed = as_data(model, x, sample_weight, exposure), checked_seed(seed)
    options = checked_options(method, method_named(method), options, model, data)
    began, compiling = time.perf_counter(), compile_clock.seconds
    with reporting(progress):
        problem = Problem(model, data, options.get("cores"), euclidean=method == "kmeans")
        if method not in ("kmeans", "em"):
            model = ensure_prior(problem)
        result, posterior = _run(method, problem, data, np.random.default_rng(seed), options)
    result.compile_seconds += compile_clock.seconds - compiling
    seconds = max(time.perf_counter() - began - result.compile_seconds, 0.0)
    if "prune" in options and result.params is not None:
        options["k"], model = model.k, replace(model, k=len(result.params["weights"]))
    if result.params is not None and "init" not in options:
        result = relabel.renumbered(model, result, relabel.natural_order(result.params, data.total, False))
    return Fit(model, method, data.detached(), result, posterior, seed, options, seconds)


class _Judge:
    """Tells a sampler when to stop, and keeps the relabelling that it needed for that."""

    def __init__(self, problem: Problem) -> None:
        self.model, self.data = problem.model, problem.data
        self._last: tuple[Result, Posterior] | None = None

    def relabelled(self, result: Result) -> Posterior:
        assert result.draws is not None
        if self._last is None or self._last[0] is not result:
            self._last = result, Posterior.of(self.model, self.data, result.draws, result.sample_stats)
        return self._last[1]

    def enough(self, result: Result) -> bool:
        assert result.draws is not None
        if self.model.weights == "dirichlet_process":  # nothing else is judged, so relabelling can wait
            free = label_free(self.model, result.draws, result.sample_stats)
            return good_enough(np.array(list(free.values())))
        return self.relabelled(result).good_enough()


def _joined(first: Result, second: Result) -> Result:
    """Each chain's two runs, end to end. Dropping the first would hide the very mode that it strayed into."""
    draws, stats = (
        {name: np.concatenate([a[name], b[name]], axis=1) for name in a}
        for a, b in ((first.draws or {}, second.draws or {}), (first.sample_stats, second.sample_stats))
    )
    return replace(first, draws=draws, sample_stats=stats)


def _run(
    method: str, problem: Problem, data: Data, rng: np.random.Generator, options: dict[str, Any]
) -> tuple[Result, Posterior | None]:
    run, judge = method_named(method), _Judge(problem)
    given = {name: value for name, value in options.items() if name in options_of(run)}
    if METHODS[method].startswith("reference"):
        data = data.in_memory(method)
        modes = Modes.find(problem, rng)
        result = run(problem.model, data, modes, rng, **given)
        small = data.n * problem.work < SMALL_PASS
        if method == "nuts" and "draws" not in given and small and not judge.enough(result):
            result = _joined(result, run(problem.model, data, modes, rng, **given, draws=MORE_DRAWS))
        result.findings += modes.findings()
    elif METHODS[method] == "handwritten.chains":
        data.require_whole_weights(method)
        result = run(problem, rng, judge.enough, **given)
    else:
        return run(problem, rng, **given), None
    return replace(result, draws=None, sample_stats={}), judge.relabelled(result)
