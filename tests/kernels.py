"""The kernels that `fit` runs, as `step(state, x, rng)` functions for `ppmix.validate`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ppmix.compiled.rows import as_rows
from ppmix.families import family_of
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.chains import run_chain
from ppmix.inference.handwritten.collapsed import Collapsed
from ppmix.inference.handwritten.gibbs import Gibbs
from ppmix.inference.handwritten.trace import new_trace
from ppmix.spec import Arrays, Mixture

type Step = Callable[[Arrays, np.ndarray, np.random.Generator], Arrays]


def _as_step(kind: Any, model: Mixture, exposure: np.ndarray | None) -> Step:
    @cache
    def prepare(d: int) -> tuple[Any, Any]:
        family = family_of(model, d)
        return family, kind(family.prior(model.k), weight_prior(model))

    def step(state: Arrays, x: np.ndarray, rng: np.random.Generator) -> Arrays:
        rows = as_rows(np.reshape(x, (len(x), -1)), None, exposure, np.array(state["labels"], np.int64))
        family, sampler = prepare(rows.x.shape[1])
        trace = new_trace(1, family, model.k)
        run_chain(sampler, rows, rows.tally(rows.labels, model.k, family.cross), rng, trace)
        drawn = family.state(trace.first[0], trace.second[0])
        shaped = {name: values.reshape(np.shape(state[name])) for name, values in drawn.items()}
        return {"labels": rows.labels, "weights": np.exp(trace.log_weights[0]), **shaped}

    return step


def gibbs_step(model: Mixture, exposure: np.ndarray | None = None) -> Step:
    return _as_step(Gibbs, model, exposure)


def collapsed_step(model: Mixture, exposure: np.ndarray | None = None) -> Step:
    return _as_step(Collapsed, model, exposure)
