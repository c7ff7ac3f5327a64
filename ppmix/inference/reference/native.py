"""A density graph as a C function, which nutpie calls with no Python in between, cached on disk.

nutpie's own wrapper is linked anew in each process, at a cost of several seconds, and draws the starts itself.
The function's last argument points to doubles: the HEADER, then the graph's settings, then its rows.
"""

import hashlib
from typing import Any

import numba
import numpy as np
import pytensor
from numba.core.types import CPointer, double, int64, uint64
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache

HEADER = STOP, DRAWS_DONE, ROWS = range(3)

# Source text, because PyTensor's cache takes no closures. To nutpie, a return of 1 is a divergence.
# STOP makes the density a cliff, which ends the current draw at once; an error would make nutpie panic.
_SOURCE = """
def logp(size, z, gradient, value, given):
    if given[{stop}]:
        value[0] = -1e300
        for i in range(size):
            gradient[i] = 1
        return 0
    n = int(given[{rows}])
    numbers = carray(given, {first_row} + {columns} * n)
    rows = numbers[{first_row}:].reshape(({columns}, n))
    try:
        total, slope = graph(carray(z, size), numbers[{header}:{first_row}], rows)
    except Exception:
        value[0] = np.nan
        return 1
    value[0], finite = total.item(), np.isfinite(total.item())
    for i in range(len(slope)):
        gradient[i] = slope[i]
        finite &= np.isfinite(slope[i])
    return 0 if finite else 1


def record(size, expanded, z, out, given):
    given[{done}] += 1
    for i in range(size):
        out[i] = z[i]
    return 0
"""


class Native:
    """The compiled form of `density_graph`'s inputs and outputs."""

    def __init__(self, inputs: list[Any], outputs: list[Any]) -> None:
        function = pytensor.function(inputs, outputs, "NUMBA")
        graph, key = numba_funcify_ensure_cache(function.maker.fgraph)
        self.size, settings, columns = (variable.type.shape[0] for variable in inputs)
        source = _SOURCE.format(
            stop=STOP, done=DRAWS_DONE, rows=ROWS, header=len(HEADER), first_row=len(HEADER) + settings,
            columns=columns,
        )  # fmt: skip
        key = key and hashlib.sha256((key + source).encode()).hexdigest()
        names, doubles = {"np": np, "carray": numba.carray, "graph": graph}, CPointer(double)

        def compiled(name: str, second: Any) -> Any:
            cache_key = key and f"{key}_{name}"
            python = compile_numba_function_src(source, name, globals() | names, cache_key=cache_key)
            return numba.cfunc(int64(uint64, second, doubles, doubles, doubles), cache=bool(key))(python)

        self.logp, self.record = compiled("logp", doubles), compiled("record", uint64)

    def for_nutpie(self, given: np.ndarray) -> CompiledPyMCModel:
        """A model of one vector, `z`, whose chains start at zero."""
        return CompiledPyMCModel(
            compiled_logp_func=self.logp, compiled_expand_func=self.record, user_data=given,
            initial_point_func=lambda seed: np.zeros(self.size),
            _n_dim=self.size, n_expanded=self.size, _shapes={"z": (self.size,)},
            shape_info=(["z"], [slice(self.size)], [(self.size,)]),
            dims={}, _coords={}, shared_data={}, shared_var_keys={}, logp_func=None, expand_func=None,
        )  # fmt: skip
