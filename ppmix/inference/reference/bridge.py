"""A density that is already compiled, as a PyMC model, so that PyMC's methods need not compile it again."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

# A graph names its density by a number that is data, so its compiled code serves every density.
_densities: WeakValueDictionary[int, Callable] = WeakValueDictionary()


def interpreted() -> Any:
    """A context in which PyTensor compiles nothing: for graphs whose work is small, or done elsewhere."""
    return pytensor.config.change_flags(mode=Mode(linker="py", optimizer="fast_compile"), cxx="")


def as_model(logp: Callable, size: int) -> pm.Model:
    """A model of one vector `z`, for as long as `logp`, z -> (log-density, gradient), is kept alive."""
    _densities[id(logp)] = logp
    with pm.Model() as model:
        node = _Logp().make_node(pm.Flat("z", shape=size), pytensor.shared(np.int64(id(logp))))
        pm.Potential("logp", node.outputs[0])
    return model


def _evaluate(z: np.ndarray, number: np.ndarray) -> tuple[float, np.ndarray]:
    return _densities[int(number)](z)


class _Logp(Op):
    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, _evaluate(*inputs))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1], pytensor.gradient.grad_undefined(self, 1, inputs[1])]


@register_funcify_and_cache_key(_Logp)
def _compiled_logp(op: _Logp, node: Apply, **unused: Any) -> tuple[Callable, str]:
    def logp(z: np.ndarray, number: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with numba.objmode(value="float64", gradient="float64[::1]"):
            value, gradient = _evaluate(z, number)
        return np.array(value), gradient

    return numba_njit(logp), f"{__name__}.{_evaluate.__name__}"
