"""`Lanes`: several float64 values that compiled code treats as one number.

LLVM maps them on to whatever vector registers the machine has. Its own vectoriser would keep no sum in registers
across an inner loop and would not vectorise `exp` or `log`, which is where a pass over the data spends its time.
Lanes take + - * / with lanes of their width and with floats. They exist only inside compiled code.

The usual width is sixteen. A loop that keeps more than two sums would run out of registers, and takes eight. With a
single lane, a formula that is written for lanes serves one row too.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from ppmix.compiled.jit import inlined

WIDTH, NARROW = 16, 8
type Lanes = Any
intrinsic: Any = extending.intrinsic  # whose own annotations count the typing context as an argument
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes{width}")
        self.vector = ir.VectorType(ir.DoubleType(), width)


_KINDS = _wide, _narrow, _single = _LanesType(WIDTH), _LanesType(NARROW), _LanesType(1)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _indices(values: Any) -> Any:
    return ir.VectorType(_INDEX, len(values))(list(values))


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    first = builder.insert_element(vector(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, _indices([0] * vector.count))


def _lowering(emit: Callable[..., Any], kind: _LanesType) -> Callable[..., Any]:
    return lambda context, builder, _, args: emit(builder, *(_spread(builder, a, kind.vector) for a in args))


def _lane_by_lane(emit: Callable[..., Any], *args: Any) -> Any:
    """The signature and code of a function of lanes, where a float stands for itself in every lane."""
    kind = next(argument for argument in args if isinstance(argument, _LanesType))
    return kind(*args), _lowering(emit, kind)


def _arithmetic(instruction: str, *functions: Any) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    results = {pair: k for k in _KINDS for pair in ((k, k), (k, types.float64), (types.float64, k))}
    for function in functions:
        type_callable(function)(lambda context: lambda a, b: results.get((a, b)))
        for pair, kind in results.items():
            lower_builtin(function, *pair)(_lowering(emit, kind))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


def _splatter(kind: _LanesType) -> Any:
    return intrinsic(lambda context, value: (kind(value), _lowering(lambda builder, lanes: lanes, kind)))


splat, splat_narrow, splat_single = map(_splatter, _KINDS)  # one float in every lane


def _address(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    kind, index = signature.args[0], args[1]
    indices = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    array = context.make_array(kind)(context, builder, args[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, indices), to.as_pointer())


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args, signature.return_type.vector), align=8)


# The values from `array[index]` onwards, along the last axis of a C-ordered array.
load = intrinsic(lambda context, array, index: (_wide(array, index), _load))
load_narrow = intrinsic(lambda context, array, index: (_narrow(array, index), _load))
load_like = intrinsic(lambda context, array, index, lanes: (lanes(array, index, lanes), _load))


@intrinsic
def load_down(context: Any, array: Any, index: Any) -> Any:
    """The values from `array[row, column]` down its column."""

    def lower(c: Any, builder: Any, signature: Any, args: Any) -> Any:
        top, lanes = _address(c, builder, signature, args, ir.DoubleType()), _wide.vector(ir.Undefined)
        step = builder.extract_value(c.make_array(array)(c, builder, args[0]).shape, 1)
        for lane in range(WIDTH):
            value = builder.load(builder.gep(top, [builder.mul(step, step.type(lane))]))
            lanes = builder.insert_element(lanes, value, _INDEX(lane))
        return lanes

    return _wide(array, index), lower


@intrinsic
def store(context: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(c: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(c, builder, signature, args, value.vector), align=8)

    return types.void(array, index, value), lower


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def _masked(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask with which LLVM touches only as many values as the last argument says."""
    numbers = ir.VectorType(args[-1].type, NARROW)
    wanted = builder.icmp_signed("<", numbers(list(range(NARROW))), _spread(builder, args[-1], numbers))
    return _address(context, builder, signature, args, _narrow.vector), _INDEX(8), wanted


@intrinsic
def load_some(context: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load_narrow`, but reads only the first `count` values, and gives zero for the rest."""

    def lower(c: Any, builder: Any, signature: Any, args: Any) -> Any:
        where = _masked(c, builder, signature, args)
        return _call(builder, f"masked.load.v{NARROW}f64.p0", _narrow.vector, *where, _narrow.vector(None))

    return _narrow(array, index, types.int64), lower


@intrinsic
def _store_some(context: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    def lower(c: Any, builder: Any, signature: Any, args: Any) -> None:
        where = _masked(c, builder, signature, args)
        _call(builder, f"masked.store.v{NARROW}f64.p0", ir.VoidType(), args[2], *where)

    return types.void(array, index, value, types.int64), lower


@inlined
def add_some(array: Any, index: Any, value: Lanes, count: int) -> None:
    """Add the first `count` narrow lanes to `array[index]` onwards, and touch nothing past them."""
    if count >= NARROW:
        store(array, index, load_narrow(array, index) + value)
    elif count > 0:
        _store_some(array, index, load_some(array, index, count) + value, count)


@intrinsic
def total(context: Any, lanes: Any) -> Any:
    """The sum over lanes."""

    def lower(c: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            parts = _indices(range(half)), _indices(range(half, 2 * half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, part) for part in parts))
        return builder.extract_element(value, _INDEX(0))

    return types.float64(lanes), lower


def _where(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered(comparison, a, b), yes, no)


def _sqrt(builder: Any, value: Any) -> Any:
    return _call(builder, f"sqrt.v{value.type.count}f64", value.type, value)


def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(64), value.type.count))


def _add_to_exponent(builder: Any, value: Any, power: Any) -> Any:
    bits = _bits(builder, value)
    return builder.bitcast(builder.add(bits, builder.shl(_bits(builder, power), bits.type(52))), value.type)


def _exponent(builder: Any, value: Any) -> Any:
    bits = _bits(builder, value)
    biased = builder.or_(builder.lshr(bits, bits.type(52)), bits.type(0x433 << 52))
    return builder.fsub(builder.bitcast(biased, value.type), value.type(2.0**52 + 1023))


# `yes` in the lanes where the comparison holds, and `no` in the others
where_less = intrinsic(lambda context, a, b, yes, no: _lane_by_lane(_where("<"), a, b, yes, no))
where_equal = intrinsic(lambda context, a, b, yes, no: _lane_by_lane(_where("=="), a, b, yes, no))
sqrt = intrinsic(lambda context, value: _lane_by_lane(_sqrt, value))
floor_log2 = intrinsic(lambda context, value: _lane_by_lane(_exponent, value))
# value * 2^n, where n is the whole number in the lowest bits of `power`
times_two_to = intrinsic(lambda context, value, power: _lane_by_lane(_add_to_exponent, value, power))


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where_less(b, a, a, b)
