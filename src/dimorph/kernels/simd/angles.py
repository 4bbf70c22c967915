"""Payne and Hanek's reduction of huge angles, on `Lanes`.

Random formulas often take the sine of an exponential, and the C library needs a hundred times
longer for such an angle than for a small one.
"""

import math
from functools import cache, partial

from dimorph.kernels.jit import inlined
from dimorph.kernels.simd.lanes import (
    EXPONENTS,
    Lanes,
    bit_add,
    bit_subtract,
    bits_to_exponent,
    by_exponent,
    copysign,
    exponent_to_bits,
    fabs,
    fma,
    negative,
    rint,
)

_BITS = 1300  # of 1/pi: the largest exponent, three doubles, and some to spare
_MACHIN_TERMS = 300  # enough for those
_LAST_DIGIT_BIAS = 1023 + 52  # a biased exponent less this is that of the last digit


@cache
def _inverse_pi() -> int:
    """Returns 2^_BITS/pi, by Machin's formula."""

    def arccot(n: int) -> int:
        # It is the series 1/n - 1/(3n³) + 1/(5n⁵) - …, in whole numbers scaled by 2^_BITS.
        odd = range(1, 2 * _MACHIN_TERMS, 2)
        return sum((-1) ** (k // 2) * ((1 << _BITS) // n**k // k) for k in odd)

    return (1 << 2 * _BITS) // (16 * arccot(5) - 4 * arccot(239))


def _table(part: int) -> list[float]:
    """Returns, for each exponent, a part of u/pi modulo 2, where u is a double's last place.

    Part 0 has the bit before the point and 52 after it. Each later part has the next 52.
    """
    values = []
    for exponent in range(EXPONENTS):
        bits = _inverse_pi() >> (_BITS - 52 * (part + 1) - (exponent - _LAST_DIGIT_BIAS))
        values.append(math.ldexp(bits % 2 ** (52 + (part == 0)), -52 * (part + 1)))
    return values


_first, _second, _third = (by_exponent(f"over_pi_{k}", partial(_table, k)) for k in range(3))


@inlined
def half_turns(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Returns three parts of x/pi modulo 2. The first is exact, and the last is tiny."""
    # Exchanging the exponent of x for 52 leaves its digits, so x is `digits` times its last place.
    power = bits_to_exponent(exponent_to_bits(fabs(x)))
    digits = copysign(bit_add(bit_subtract(fabs(x), power), 2.0**52), x)  # a whole number
    first, second = _first(x), _second(x)
    high, rest = digits * first, digits * second
    # fma(a, b, -a*b) is exactly what rounding took from the product a*b.
    whole = high - 2.0 * rint(high * 0.5) + fma(digits, first, negative(high))
    return whole, rest, fma(digits, _third(x), fma(digits, second, negative(rest)))
