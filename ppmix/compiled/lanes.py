"""`Lanes`: sixteen float64 values that compiled code treats as one number.

LLVM maps them on to whatever vector registers the machine has. Its own vectoriser would keep no sum in registers
across an inner loop and would not vectorise `exp` or `log`, which is where a pass over the data spends its time.
Lanes take + - * / with each other and with floats. They exist only inside compiled code.
"""

import operator
from collections.abc import Callable
from math import factorial
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from ppmix.compiled.jit import inlined

WIDTH = 16
type Lanes = Any
intrinsic: Any = extending.intrinsic  # whose own annotations count the typing context as an argument

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_INDICES = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES([0] * WIDTH))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(builder, *(_spread(builder, a) for a in args))


def _arithmetic(instruction: str, *functions: Any) -> None:
    pairs = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]
    lower = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for function in functions:
        type_callable(function)(lambda context: lambda a, b: _lanes if (a, b) in pairs else None)
        for pair in pairs:
            lower_builtin(function, *pair)(lower)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


def _unary(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    return intrinsic(lambda context, a: (result(a), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda context, a, b: (_lanes(a, b), _lowering(emit)))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index = signature.args[0], args[1]
    indices = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    array = context.make_array(kind)(context, builder, args[0])
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, indices), _FLOATS.as_pointer()
    )


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """The WIDTH values from `array[index]` onwards, along the last axis of a C-ordered array."""
    return _lanes(array, index), lambda c, b, s, args: b.load(_address(c, b, s, args), align=8)


@intrinsic
def store(context: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(c: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(c, builder, signature, args), align=8)

    return types.void(array, index, value), lower


@intrinsic
def add_some(context: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    """Add the first `count` lanes to `array[index]` onwards, and touch nothing past them."""

    def lower(c: Any, builder: Any, signature: Any, args: Any) -> None:
        address, scratch = _address(c, builder, signature, args), cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(builder.icmp_signed(">=", args[3], args[3].type(WIDTH))) as (whole, part):
            with whole:
                builder.store(builder.fadd(builder.load(address, align=8), args[2]), address, align=8)
            with part:
                builder.store(args[2], scratch)
                floats = [
                    builder.bitcast(pointer, ir.DoubleType().as_pointer()) for pointer in (address, scratch)
                ]
                with cgutils.for_range(builder, args[3]) as lane:
                    target, source = (builder.gep(pointer, [lane.index]) for pointer in floats)
                    builder.store(builder.fadd(builder.load(target), builder.load(source)), target)

    return types.void(array, index, value, count), lower


def _total(builder: Any, value: Any) -> Any:
    for half in (8, 4, 2, 1):
        turned = _INDICES([(lane + half) % WIDTH for lane in range(WIDTH)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, turned))
    return builder.extract_element(value, ir.IntType(32)(0))


def _round(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{WIDTH}f64"), [value]
    )


def _ldexp(builder: Any, value: Any, power: Any) -> Any:
    low_bits = builder.bitcast(builder.fadd(power, _FLOATS([1.5 * 2.0**52] * WIDTH)), _BITS)
    shifted = builder.shl(low_bits, _BITS([52] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(value, _BITS), shifted), _FLOATS)


def _exponent(builder: Any, value: Any) -> Any:
    biased = builder.lshr(builder.bitcast(value, _BITS), _BITS([52] * WIDTH))
    as_float = builder.bitcast(builder.or_(biased, _BITS([0x433 << 52] * WIDTH)), _FLOATS)
    return builder.fsub(as_float, _FLOATS([2.0**52 + 1023] * WIDTH))


def _where_less(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@intrinsic
def where_less(context: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a < b, and `no` in the others."""
    return _lanes(a, b, yes, no), _lowering(_where_less)


splat = _unary(lambda builder, value: value)  # one float in every lane
total = _unary(_total, types.float64)  # the sum over lanes
maximum = _binary(lambda builder, a, b: _where_less(builder, b, a, a, b))
_nearest_whole = _unary(_round)
_floor_log2 = _unary(_exponent)
_times_two_to = _binary(_ldexp)

_LOG2, _LOG2_REST = 0.6931471803691238, 1.9082149292705877e-10
_EXP = tuple(1 / factorial(power) for power in range(12))
_ATANH = tuple(2 / power for power in range(1, 20, 2))


@inlined
def exp(x: Lanes) -> Lanes:
    """exp(x) for x <= 0, to 1e-14. It stops at exp(-300), so that products never turn subnormal and slow."""
    x = maximum(x, -300.0)
    power = _nearest_whole(x * 1.4426950408889634)
    r = x - power * _LOG2 - power * _LOG2_REST
    c, s = _EXP, r * r
    even = c[0] + s * (c[2] + s * (c[4] + s * (c[6] + s * (c[8] + s * c[10]))))
    odd = c[1] + s * (c[3] + s * (c[5] + s * (c[7] + s * (c[9] + s * c[11]))))
    return _times_two_to(even + r * odd, power)


@inlined
def log(x: Lanes) -> Lanes:
    """log(x) for positive, normal x, through log m = 2 atanh((m - 1) / (m + 1)) with m near 1."""
    power = _floor_log2(x * 1.4142135623730951)
    m = _times_two_to(x, 0.0 - power)
    r = (m - 1.0) / (m + 1.0)
    c, s = _ATANH, r * r
    t = s * s
    even = c[0] + t * (c[2] + t * (c[4] + t * (c[6] + t * c[8])))
    odd = c[1] + t * (c[3] + t * (c[5] + t * (c[7] + t * c[9])))
    return power * 0.6931471805599453 + r * (even + s * odd)
