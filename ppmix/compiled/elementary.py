"""exp, log and lgamma for lanes, as polynomials."""

import math

import numpy as np

from ppmix.compiled.jit import inlined
from ppmix.compiled.lanes import Lanes, floor_log2, maximum, splat_single, times_two_to, total, where_less

_SHIFT = 1.5 * 2.0**52  # adding it rounds a float to a whole number, and leaves that in the lowest bits
_LOG2, _HALF_LOG_2PI = math.log(2.0), 0.5 * math.log(2 * math.pi)
# The head has few enough digits that its product with a power is exact, even without a fused multiply-add.
_LOG2_HEAD, _LOG2_REST = 0.6931471803691238, 1.9082149292705877e-10


def _exp_coefficients() -> tuple[float, ...]:
    """Of p, where exp(r) = 1 + r p(r) at ten Chebyshev points within log(2) / 2 of zero."""
    r = 0.5 * _LOG2 * np.cos(np.pi * (np.arange(10) + 0.5) / 10)
    return tuple(np.linalg.solve(np.vander(r, increasing=True), np.expm1(r) / r).tolist())


_EXP = _exp_coefficients()
_ATANH = tuple(2 / power for power in range(1, 20, 2))
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
    0.0,
    0.0,
)


@inlined
def _polynomial(c: tuple[float, ...], x: Lanes) -> Lanes:
    """Of degree 9, as two chains that run side by side."""
    s = x * x
    even = c[0] + s * (c[2] + s * (c[4] + s * (c[6] + s * c[8])))
    odd = c[1] + s * (c[3] + s * (c[5] + s * (c[7] + s * c[9])))
    return even + x * odd


@inlined
def exp(x: Lanes) -> Lanes:
    """For x <= 0. It stops at exp(-300), so that products never turn subnormal and slow."""
    x = maximum(x, -300.0)
    shifted = x * (1 / _LOG2) + _SHIFT
    power = shifted - _SHIFT
    r = x - power * _LOG2_HEAD - power * _LOG2_REST
    return times_two_to(1.0 + r * _polynomial(_EXP, r), shifted)


@inlined
def log(x: Lanes) -> Lanes:
    """For positive, normal x, through log m = 2 atanh((m - 1) / (m + 1)) with m near 1."""
    power = floor_log2(x * 1.4142135623730951)
    m = times_two_to(x, _SHIFT - power)
    r = (m - 1.0) / (m + 1.0)
    return power * _LOG2 + r * _polynomial(_ATANH, r * r)


@inlined
def log1p(z: Lanes) -> Lanes:
    """log(1 + z), with what rounding took from 1 + z put back. It stops at log(1e-16)."""
    whole = maximum(1.0 + z, 1e-16)
    return log(whole) + where_less(whole, 2.0, (z - (whole - 1.0)) * (2.0 - whole), 0.0)


@inlined
def _stirling_rest(x: Lanes) -> Lanes:
    """log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), for x >= 8."""
    inverse = 1.0 / x
    return inverse * _polynomial(_STIRLING, inverse * inverse)


@inlined
def lgamma(x: Lanes) -> Lanes:
    """For positive x. Below 8, Gamma(x) = Gamma(x + 8) / (x (x + 1) ... (x + 7))."""
    ends = x * (x + 7.0)
    product = where_less(x, 8.0, ends * (ends + 6.0) * ((ends + 10.0) * (ends + 12.0)), 1.0)
    x = where_less(x, 8.0, x + 8.0, x)
    return (x - 0.5) * log(x) - x + (_HALF_LOG_2PI + _stirling_rest(x) - log(product))


@inlined
def lgamma_change(a: float, step: Lanes) -> Lanes:
    """lgamma(a + step) - lgamma(a). For a large a, their large terms cancel before any rounding."""
    other = maximum(a + step, 1e-16 * a)
    if a < 8.0 or total(where_less(other, 8.0, 1.0, 0.0)):
        return lgamma(other) - math.lgamma(a)
    rests = _stirling_rest(other) - total(_stirling_rest(splat_single(a)))
    return (other - 0.5) * log1p(step * (1.0 / a)) + step * (math.log(a) - 1.0) + rests
