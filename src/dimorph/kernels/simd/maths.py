"""NumPy's elementary functions on `Lanes`: a range reduction, then a polynomial."""

import math

from numpy.polynomial import Chebyshev, Polynomial

from dimorph.kernels.jit import inlined
from dimorph.kernels.simd.angles import half_turns
from dimorph.kernels.simd.lanes import (
    Lanes,
    any_lane,
    bit_add,
    bit_subtract,
    bit_xor,
    bits_to_exponent,
    bits_to_sign,
    copysign,
    exponent_to_bits,
    fabs,
    fma,
    muladd,
    negative,
    polynomial,
    rint,
    splat,
    where,
)

_ROUND = 1.5 * 2.0**52  # adding this rounds to a whole number and leaves it in the lowest bits
_BIAS = _ROUND + 1023.0  # and this leaves it there as the exponent of a double
# A rest is what rounding to a double took from log(2) or pi, and `_PI_LAST` is the rest's rest.
_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_PI_REST, _PI_LAST = 1.2246467991473532e-16, -2.9947698097183397e-33
_SMALLEST_NORMAL = 2.0**-1022
_LARGEST_ANGLE = 1e13  # beyond it three doubles of pi are too few
_EXP_NORMAL, _EXP_ZERO, _EXP_INFINITE = 708.0, -746.0, 710.0  # the limits of exp's ranges
_TANH_FLAT, _ERF_FLAT, _COSH_INFINITE = 20.0, 6.0, 711.0  # beyond these, nothing changes
_ONE_SIDED = 30.0  # powers of two in exp(x), beyond which sinh(x) is half of it
_SUBNORMAL_SHIFT = 54.0  # powers of two, which make any subnormal number normal


def _economized(series: list[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Returns a power series cut to fewer terms, with its error even over an interval.

    It is Lanczos's economization: a multiple of a Chebyshev polynomial cancels each highest term.
    """
    whole = Polynomial(series)
    for degree in range(len(series) - 1, terms - 1, -1):
        ripple = Chebyshev.basis(degree, (low, high)).convert(kind=Polynomial)
        whole = (whole - ripple * (whole.coef[degree] / ripple.coef[degree])).cutdeg(degree - 1)
    return tuple(map(float, whole.coef))


# (exp(r) - 1)/r, for |r| up to log(2)/2.
_EXPM1 = _economized([1 / math.factorial(k) for k in range(1, 15)], -0.347, 0.347, 11)
_EXP = (1.0, *_EXPM1)
# 2 atanh(s)/s in powers of s², for the s of `_normal_log`.
_ATANH = (2.0, *_economized([2 / k for k in range(3, 23, 2)], 0, 0.0295, 7))
# sin(r)/r in powers of r², up to (pi/2)².
_SIN = (
    1.0,
    *_economized([(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 12)], 0, 2.47, 8),
)
_ATAN = tuple((-1) ** k / (2 * k + 1) for k in range(20))  # atan(z)/z in powers of z²
# A weighted least-squares fit of atanh(erf(x))/x in x²/(x² + 16), for x up to 6.
_ERF = (
    *(1.1283791670955123, 1.6443616528320215, 1.590807824436447, -0.8798899583497428),
    *(-1.5394650940903818, 7.498970149003521, 9.626459609128666, -34.20492301197857),
    *(-50.71970948334843, 239.05406220348632, -246.5952883612519, 2297.545514022499),
    *(-17694.882323338912, 64810.76159957853, -141737.69785565906, 199185.29848875396),
    *(-178543.7598646921, 93716.82222896139, -22012.41914718446, -29.367666104798957),
)


@inlined
def _at_most(x: Lanes, limit: float) -> Lanes:
    """Returns the lesser of the two. A NaN stays."""
    return where(x > limit, limit, x)


@inlined
def _power_of_two(k: Lanes) -> Lanes:
    return bits_to_exponent(k + _BIAS)  # a whole k goes straight into the exponent's bits


@inlined
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """Returns k + _BIAS and r with exp(x) = 2^k exp(r)."""
    biased = muladd(x, 1 / _LN2, _BIAS)
    k = biased - _BIAS
    return biased, fma(k, -_LN2_REST, fma(k, -_LN2, x))


@inlined
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Returns k and p with exp(x) = 2^k (1 + p)."""
    biased, r = _reduced(x)
    return biased - _BIAS, r * polynomial(r, _EXPM1)


@inlined
def exp(x: Lanes) -> Lanes:
    """Returns exp(x) as 2^k exp(r), where r is at most log(2)/2."""
    if not any_lane(fabs(x) > _EXP_NORMAL):
        biased, r = _reduced(x)
        return polynomial(r, _EXP) * bits_to_exponent(biased)
    biased, r = _reduced(where(x < _EXP_ZERO, _EXP_ZERO, _at_most(x, _EXP_INFINITE)))
    k = biased - _BIAS
    half = rint(k * 0.5)  # two factors reach both the subnormals and infinity
    return polynomial(r, _EXP) * _power_of_two(half) * _power_of_two(k - half)


@inlined
def tanh(x: Lanes) -> Lanes:
    """Returns tanh(x) from exp(2|x|) - 1, which keeps the digits of a small x."""
    k, p = _split_exp(_at_most(fabs(x), _TANH_FLAT) * 2.0)
    scale = _power_of_two(k)
    expm1 = muladd(scale, p, scale - 1.0)
    return copysign(expm1 / (expm1 + 2.0), x)


@inlined
def atanh_erf(x: Lanes) -> Lanes:
    """Returns the number whose tanh is erf(x)."""
    x = copysign(_at_most(fabs(x), _ERF_FLAT), x)
    return x * polynomial(x * x / muladd(x, x, 16.0), _ERF)


@inlined
def hyperbolic(x: Lanes, odd: bool) -> Lanes:
    """Returns sinh(x) if `odd`, and else cosh(x)."""
    k, p = _split_exp(_at_most(fabs(x), _COSH_INFINITE))
    half = (p + 1.0) * _power_of_two(k - 3.0) * 4.0  # exp|x|/2 is finite a little beyond exp|x|
    if not odd:
        return half + 0.25 / half
    expm1 = muladd(_power_of_two(k), p, _power_of_two(k) - 1.0)
    # With m = exp|x| - 1, sinh|x| is (m + m/(m + 1))/2, which keeps the digits of a small x.
    return copysign(where(k > _ONE_SIDED, half, (expm1 + expm1 / (expm1 + 1.0)) * 0.5), x)


@inlined
def _normal_log(x: Lanes, bias: Lanes) -> Lanes:
    """Returns log(x) for a normal x, as k log(2) + 2 atanh((m - 1)/(m + 1)) where x = m 2^k."""
    # The exponent of sqrt(2) x, which leaves a mantissa between sqrt(1/2) and sqrt(2).
    biased = exponent_to_bits(bit_add(x, bit_subtract(1.0, math.sqrt(0.5))))
    mantissa = bit_add(bit_subtract(x, bits_to_exponent(biased)), 1.0)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    k = bit_xor(biased, _ROUND) - bias  # from the lowest bits to a double
    return muladd(k, _LN2, s * polynomial(s * s, _ATANH))


@inlined
def log(x: Lanes) -> Lanes:
    """Returns log(x). A subnormal number is first scaled up."""
    if any_lane(fabs(x) < _SMALLEST_NORMAL):
        shift = where(x < _SMALLEST_NORMAL, _SUBNORMAL_SHIFT, 0.0)
        value = _normal_log(x * _power_of_two(shift), _BIAS + shift)
        value = where(x == 0.0, -math.inf, value)
    else:
        value = _normal_log(x, splat(_BIAS))
    return where(x < 0.0, math.nan, where(x < math.inf, value, x))


@inlined
def _wave(x: Lanes, shift: float) -> Lanes:
    """Returns sin(x + shift pi), from the angle's distance to the nearest root."""
    # With n the whole number nearest to x/pi + shift, the result is (-1)^n sin(r). The lowest bit
    # of `parity` is that of n, and at the end it flips the sign.
    parity = muladd(x, 1 / math.pi, shift) + _ROUND if shift else muladd(x, 1 / math.pi, _ROUND)
    turns = parity - _ROUND - shift
    r = fma(turns, -_PI_LAST, fma(turns, -_PI_REST, fma(turns, -math.pi, x)))
    huge = fabs(x) > _LARGEST_ANGLE
    if any_lane(huge):
        whole, rest, last = half_turns(x)
        huge_parity = whole + rest + shift + _ROUND
        turns = whole - (huge_parity - _ROUND - shift) + rest + last
        r = where(huge, muladd(turns, math.pi, x * 0.0), r)  # an infinite x gives NaN
        parity = where(huge, huge_parity, parity)
    return bit_xor(r * polynomial(r * r, _SIN), bits_to_sign(parity))


@inlined
def sin(x: Lanes) -> Lanes:
    return _wave(x, 0.0)


@inlined
def cos(x: Lanes) -> Lanes:
    return _wave(x, 0.5)


@inlined
def atan(x: Lanes) -> Lanes:
    """Returns atan(x), from the tangent z of its distance to the nearest of 0, pi/4 and pi/2."""
    a = fabs(x)
    large, middling = a > math.sqrt(2) + 1, a > math.sqrt(2) - 1  # tan(3pi/8) and tan(pi/8)
    numerator = where(large, -1.0, where(middling, a - 1.0, a))
    z = numerator / where(large, a, where(middling, a + 1.0, 1.0))
    base = where(large, math.pi / 2, where(middling, math.pi / 4, 0.0))
    return copysign(muladd(z, polynomial(z * z, _ATAN), base), x)


@inlined
def cbrt(x: Lanes) -> Lanes:
    """Returns the real cube root."""
    a = fabs(x)
    root = exp(log(a) * (1 / 3))
    refined = muladd(a / (root * root) - root, 1 / 3, root)  # one step of Newton's method
    # The step gives NaN at 0 and at infinity, where the root is exact already.
    return copysign(where(refined == refined, refined, root), x)


@inlined
def power(a: Lanes, b: Lanes) -> Lanes:
    """Returns a**b as exp(b log|a|), with C's rules for a base that is not positive."""
    size = exp(b * log(fabs(a)))
    # The usual case: every base is positive, and no result is NaN.
    if not any_lane(where(size == size, a, 0.0) < _SMALLEST_NORMAL):
        return size
    size = where(fabs(a) == 1.0, 1.0, size)
    if_whole = where(rint(b * 0.5) * 2.0 == b, size, copysign(size, a))  # even, or odd
    if_fractional = where(a < 0.0, where(a == -math.inf, size, math.nan), size)
    return where(b == 0.0, splat(1.0), where(rint(b) == b, if_whole, if_fractional))


@inlined
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a == a, where(a < b, a, b), a)  # a NaN on either side stays


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return negative(minimum(negative(a), negative(b)))
