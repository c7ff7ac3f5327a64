"""Run a PyTensor graph on many replicates at once, in NumPy, with nothing to compile.

A value is either shared by all replicates, or `Stacked` on a leading axis. Common operations have a
rule that acts on the whole stack. Any other runs once for each replicate, which is slower but as right.
"""

from collections.abc import Callable, Iterable
from functools import reduce, singledispatch
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from ppmix.checks.validation.stacks import categorical, cholesky, solve


class Stacked(NamedTuple):
    array: np.ndarray


class Graph:
    """The operations that lead from `inputs` to `outputs`."""

    def __init__(self, inputs: Iterable[Any], outputs: list[Any]) -> None:
        self.outputs = outputs
        self.nodes = list(toposort(outputs, blockers=list(inputs)))
        self.constants: dict = {}

    def fold(self, known: dict, count: int) -> "Graph":
        """Run once, and keep for good whatever came out the same for all replicates."""
        self.run(known, count)
        self.constants = {key: value for key, value in known.items() if not isinstance(value, Stacked)}
        self.nodes = [node for node in self.nodes if node.outputs[0] not in self.constants]
        return self

    def run(self, known: dict, count: int, rng: Any = None, nodes: list | None = None) -> list[np.ndarray]:
        """Each output as (count, ...). Every intermediate value is added to `known`."""
        if nodes is None:
            known.update(self.constants)
            nodes = [node for node in self.nodes if node.outputs[0] not in known]
        with np.errstate(all="ignore"):
            self._fill(known, count, rng, nodes)
        return [_spread(_look_up(output, known), count) for output in self.outputs]

    def varying(self, variable: Any, known: dict, count: int) -> Callable[[np.ndarray], list[np.ndarray]]:
        """The outputs as a function of one input. What does not depend on it is computed once."""
        self.run(known, count)
        changed, nodes = {variable}, []
        for node in self.nodes:
            if changed.intersection(node.inputs):
                changed.update(node.outputs)
                nodes.append(node)
        return lambda value: self.run({**known, variable: Stacked(value)}, count, nodes=nodes)

    def _fill(self, known: dict, count: int, rng: Any, nodes: list) -> None:
        for node in nodes:
            values = [known[v] if v in known else _look_up(v, known) for v in node.inputs]
            kinds = set(map(type, values))
            if type(node.op) is Elemwise and Stacked in kinds and len(node.outputs) == 1:  # most are
                known[node.outputs[0]] = _elementwise(node, values)
                continue
            if isinstance(node.op, OpFromGraph):
                inner = Graph(node.op.inner_inputs, list(node.op.inner_outputs))
                scope = dict(zip(node.op.inner_inputs, values, strict=True))
                inner._fill(scope, count, rng, inner.nodes)
                results = [_look_up(output, scope) for output in inner.outputs]
            elif isinstance(node.op, RandomVariable):
                results = [values[0], Stacked(_draw(node, values, count, rng))]
            elif np.random.Generator in kinds:
                results = _one_by_one(node, values, count, rng)
            elif Stacked not in kinds:
                results = _perform(node, values)
            else:
                result = _rule(node.op, node, *values)
                results = _one_by_one(node, values, count, rng) if result is None else [result]
            known.update(zip(node.outputs, results, strict=True))


def _look_up(variable: Any, known: dict) -> Any:
    if variable not in known:
        known[variable] = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
    return known[variable]


def _lead(value: Any) -> np.ndarray:
    """With a leading axis, of length one if the value is shared."""
    return value.array if isinstance(value, Stacked) else np.asarray(value)[None]


def _spread(value: Any, count: int) -> np.ndarray:
    return value.array if isinstance(value, Stacked) else np.broadcast_to(value, (count, *np.shape(value)))


def _pad(array: np.ndarray, ndim: int) -> np.ndarray:
    """New axes after the leading one, so that the rest lines up from the right."""
    return array.reshape(len(array), *[1] * (ndim + 1 - array.ndim), *array.shape[1:])


def _perform(node: Any, values: list) -> list:
    if isinstance(node.op, Blockwise) and node.op.batch_ndim(node):
        result = _linear_algebra(node.op.core_op, node, *values)
        if result is not None:
            return [result.array[0]]
    storage: list[list] = [[None] for _ in node.outputs]
    node.op.perform(node, values, storage)
    return [cell[0] for cell in storage]


def _one_by_one(node: Any, values: list, count: int, rng: Any) -> list:
    def own(value: Any, i: int) -> Any:
        if isinstance(value, np.random.Generator):
            return rng.spawn(1)[0]
        return value.array[i, ...] if isinstance(value, Stacked) else value

    rows = [[np.copy(v) for v in _perform(node, [own(v, i) for v in values])] for i in range(count)]
    columns = zip(*rows, strict=True)
    return [Stacked(np.stack(c)) if c[0].dtype != object else c[0].item() for c in columns]


def _draw(node: Any, values: list, count: int, rng: np.random.Generator) -> np.ndarray:
    """A replicate whose parameters the generator refuses, such as an infinite rate, is NaN."""
    op, (_, size, *params) = node.op, values
    axes = op.batch_ndim(node)
    params = [_pad(_lead(p), axes + core) for p, core in zip(params, op.ndims_params, strict=True)]
    shape = np.broadcast_shapes(*(p.shape[1 : axes + 1] for p in params)) if size is None else tuple(size)
    if isinstance(op, CategoricalRV):  # PyTensor's own draws one at a time
        return categorical([np.broadcast_to(p, (count, *shape)) for p in np.moveaxis(params[0], -1, 0)], rng)
    try:
        return np.asarray(op.rng_fn(rng, *params, (count, *shape)))
    except (ValueError, np.linalg.LinAlgError):
        rows = {}
        for i in range(count):
            try:
                rows[i] = op.rng_fn(rng, *(p[i % len(p)] for p in params), shape)
            except (ValueError, np.linalg.LinAlgError):
                continue
        blank = np.full(np.shape(next(iter(rows.values()))) if rows else shape, np.nan)
        return np.stack([rows.get(i, blank) for i in range(count)])


@singledispatch
def _rule(op: Any, node: Any, *values: Any) -> Any:
    """The one output of `node` for all replicates, or None where there is no rule."""
    return _linear_algebra(op, node, *values)


@_rule.register
def _blockwise(op: Blockwise, node: Any, *values: Any) -> Any:
    return _linear_algebra(op.core_op, node, *values)


def _linear_algebra(op: Any, node: Any, *values: Any) -> Any:
    name = type(op).__name__
    if name not in ("Dot", "Cholesky", "SolveTriangular", "Solve", "MatrixInverse", "Det"):
        return None
    a, *rest = map(_lead, values)
    if name == "Dot":
        return Stacked(a * rest[0] if a.shape[-1] == 1 else a @ rest[0])
    if name == "Cholesky":
        return Stacked(cholesky(a) if op.lower else cholesky(a.mT).mT)
    if name == "Det":
        return Stacked(np.linalg.det(a))
    if name == "MatrixInverse":
        return Stacked(solve(a, np.eye(a.shape[-1])))
    if name == "SolveTriangular":
        if op.unit_diagonal:
            return None
        a = np.tril(a) if op.lower else np.triu(a)
    return Stacked(solve(a, rest[0]) if op.b_ndim == 2 else solve(a, rest[0][..., None])[..., 0])


def _elementwise(node: Any, values: list) -> Stacked:
    if not hasattr(node.tag, "stacked"):
        node.tag.stacked = _function(node), np.dtype(node.outputs[0].dtype)
    function, dtype = node.tag.stacked
    return Stacked(function(*map(_lead, values)).astype(dtype, copy=False))


# PyTensor would run these one element at a time.
_MISSING_FROM_PYTENSOR: dict[str, Callable] = {
    "Clip": np.clip,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def _function(node: Any) -> Callable:
    """NumPy's own function where its types would agree with PyTensor's."""
    kind, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
    name, inputs, _ = getattr(node.op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
    if kind in ("Add", "Mul"):
        return lambda first, *rest: reduce(getattr(np, name), rest, first.astype(dtype, copy=False))
    if kind in _MISSING_FROM_PYTENSOR:
        return _MISSING_FROM_PYTENSOR[kind]
    if kind in ("Cast", "Identity", "Second"):
        return lambda *arrays: np.broadcast_arrays(*arrays)[-1]
    same_types = dtype in ("bool", *(v.dtype for v in node.inputs))
    if inputs == len(node.inputs) and hasattr(np, name) and same_types:
        return getattr(np, name)
    return lambda *arrays: _perform(node, list(np.broadcast_arrays(*arrays)))[0]


@_rule.register
def _shuffle(op: DimShuffle, node: Any, x: Stacked) -> Any:
    moved = x.array.transpose(0, *(axis + 1 for axis in [*op.shuffle, *op.drop]))
    shape = [1 if axis == "x" else x.array.shape[axis + 1] for axis in op.new_order]
    return Stacked(moved.reshape(len(moved), *shape))


@_rule.register
def _reduce(op: CAReduce, node: Any, x: Stacked) -> Any:
    axes = tuple(axis + 1 for axis in (range(x.array.ndim - 1) if op.axis is None else op.axis))
    if len(axes) == 1 and 0 < x.array.shape[axes[0]] <= 4:  # NumPy is slow along a short axis
        return Stacked(reduce(op.ufunc, np.moveaxis(x.array.astype(node.out.dtype, copy=False), axes[0], 0)))
    return Stacked(op.ufunc.reduce(x.array, axis=axes, dtype=node.out.dtype))


@_rule.register
def _check(op: CheckAndRaise, node: Any, x: Any, *conditions: Any) -> Any:
    """As in PyMC, parameters out of range give a log-density of minus infinity."""
    if not isinstance(op, CheckParameterValue):
        return x
    holds = reduce(np.logical_and, map(_lead, conditions))
    if isinstance(x, Stacked) and holds.all():
        return x
    return Stacked(np.where(_pad(holds, node.out.ndim), _lead(x), -np.inf))


@_rule.register
def _slice(op: Subtensor, node: Any, x: Any, *indices: Any) -> Any:
    index = unflatten_index_variables(indices, op.idx_list)
    if not any(isinstance(i, Stacked) for i in indices):
        return Stacked(x.array[:, *index])
    return None if any(isinstance(i, slice) for i in index) else _gather(op, node, x, *indices)


@_rule.register(AdvancedSubtensor)
def _gather(op: Any, node: Any, x: Any, *indices: Any) -> Any:
    index, x = list(unflatten_index_variables(indices, op.idx_list)), _lead(x)
    axes = [axis for axis, i in enumerate(index) if not isinstance(i, slice)]
    if any(_lead(index[axis]).dtype == bool for axis in axes) or axes[-1] - axes[0] >= len(axes):
        return None
    ndim = max(_lead(index[axis]).ndim - 1 for axis in axes)
    for axis in axes:
        index[axis] = i = _pad(_lead(index[axis]), ndim).astype(np.intp, copy=False)
        if i.size and not 0 <= i.min() <= i.max() < x.shape[axis + 1]:
            index[axis] = i % x.shape[axis + 1]  # its own log-density marks it as impossible
    place = _pad(np.arange(len(x)), ndim)
    if len(axes) == len(index):  # one flat index is several times as fast
        for axis in axes:
            place = place * x.shape[axis + 1] + index[axis]
        return Stacked(x.reshape(-1, *x.shape[len(axes) + 1 :]).take(place, axis=0))
    picked = x[place, *index]
    if axes[0] == 0:
        return Stacked(picked)
    # NumPy put the indexed axes first: move them back behind the slices that preceded them.
    return Stacked(np.moveaxis(picked, range(1, ndim + 1), range(axes[0] + 1, axes[0] + ndim + 1)))


@_rule.register(TypeCastingOp)
@_rule.register(pt.basic.ScalarFromTensor)
@_rule.register(pt.basic.TensorFromScalar)
@_rule.register(SpecifyShape)
def _unchanged(op: Any, node: Any, x: Any, *rest: Any) -> Any:
    return x


@_rule.register(Shape)
@_rule.register(Shape_i)
def _shape(op: Any, node: Any, x: Stacked) -> Any:
    return _perform(node, [x.array[0]])[0]


@_rule.register
def _reshape(op: Reshape, node: Any, x: Any, shape: Any) -> Any:
    return None if isinstance(shape, Stacked) else Stacked(x.array.reshape(len(x.array), *shape))


@_rule.register
def _alloc(op: pt.basic.Alloc, node: Any, x: Any, *shape: Any) -> Any:
    if any(isinstance(length, Stacked) for length in shape):
        return None
    return Stacked(np.broadcast_to(_pad(x.array, len(shape)), (len(x.array), *map(int, shape))))


@_rule.register
def _diagonal(op: pt.basic.ExtractDiag, node: Any, x: Stacked) -> Any:
    return Stacked(x.array.diagonal(op.offset, op.axis1 + 1, op.axis2 + 1))


@_rule.register
def _cumulate(op: pt.extra_ops.CumOp, node: Any, x: Stacked) -> Any:
    return Stacked((np.cumsum if op.mode == "add" else np.cumprod)(x.array, axis=op.axis + 1))


@_rule.register
def _vector(op: pt.basic.MakeVector, node: Any, *values: Any) -> Any:
    return Stacked(np.stack(np.broadcast_arrays(*map(_lead, values)), axis=1))


@_rule.register
def _join(op: pt.basic.Join, node: Any, *values: Any) -> Any:
    count = max(len(_lead(value)) for value in values)
    return Stacked(np.concatenate([_spread(value, count) for value in values], axis=op.axis + 1))
