"""Storage for draws of any family's parameters."""

from typing import Any, NamedTuple

import numpy as np

from ppmix.compiled.jit import loop
from ppmix.families import Family
from ppmix.spec import Arrays


class Trace(NamedTuple):
    log_weights: np.ndarray  # (draw, K)
    first: np.ndarray  # (draw, ...): the two fields that determine a family's parameters
    second: np.ndarray
    counts: np.ndarray  # (draw, K): the rows in each component
    log_likelihood: np.ndarray  # (draw,), with the labels summed out

    @loop
    def record(self, index: int, components: Any, log_weights: np.ndarray) -> None:
        put(self.log_weights, index, log_weights)
        put(self.first, index, components[0])
        put(self.second, index, components[1])

    def thinned(self, step: int) -> "Trace":
        return Trace(*(np.ascontiguousarray(values[step - 1 :: step]) for values in self))

    def named(self, family: Family) -> Arrays:
        return {"weights": np.exp(self.log_weights), **family.named(self.first, self.second)}


@loop
def put(stack: np.ndarray, index: int, values: np.ndarray) -> None:
    target, source = stack[index].flat, values.flat
    for position in range(values.size):
        target[position] = source[position]


def new_trace(draws: int, family: Family, k: int) -> Trace:
    """Room for `draws` sets of parameters."""
    shapes = (k,), (k, family.d), family.second_shape(k), (k,), ()
    return Trace(*(np.empty((draws, *shape)) for shape in shapes))
