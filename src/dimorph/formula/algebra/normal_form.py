"""A normal form for trees: a sum of terms, each a coefficient times powers of atoms.

It equals the tree wherever all its nodes are finite and the variables known to be positive are.
A free constant is a `Fitted` number in it, and any other parameter a symbol that stays as it is.
Every number in it is finite: a step that would overflow or underflow stays an atom, as written.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection
from math import fabs
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.operators import COMPARISONS, MIRRORED
from dimorph.formula.parameter import FREE, Fitted, computed_from
from dimorph.formula.tree import CONSTANT, VARIABLE, Node

GROUP = "group"  # a sum in brackets
SYMBOL, COLUMN, BRACKET, FUNCTION = range(-1, 3)  # the ranks of atoms
MODEST = 200.0  # the exponential of a smaller number leaves room to compute with
NEAR_QUARTER = 0.02  # radians: a phase so near to a quarter turn counts from there
CANCELLED = 1e-14  # of a term: a sum that is smaller is only rounding
MAX_EXPANDED = 24  # terms
MAX_COPIED = 400  # atoms in an expanded product: nested squares would double them at each level


class Atom(NamedTuple):
    """A symbol, a variable, a function of sums, or a sum in brackets. They print in order."""

    rank: int
    column: int
    op: str
    args: tuple[Sum, ...]
    leaf: Node | None = None  # a symbol's


Factors = tuple[tuple[Atom, float], ...]  # sorted, with no zero exponent
Sum = tuple[tuple[Factors, float], ...]  # sorted, with no zero coefficient

EXPONENTS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5}
_ODD = {"sin", "tan", "tanh", "asin", "atan", "cbrt", "sinh", "erf", "sign", "round"}
_KEEPS_SIGN = {GROUP, "pow", "floor", *_ODD} - {"sin", "tan", "asin"}
_EVEN = {"cos", "abs", "cosh"}
_UNDONE_BY = {"sin": "asin", "cos": "acos", "tan": "atan"}


def number(value: float) -> Sum:
    if not math.isfinite(value):
        raise OverflowError
    return (((), value),) if value else ()


def _in_range(c: float) -> float:
    if not sys.float_info.min <= fabs(c) < math.inf:
        raise OverflowError
    return c


def value_of(total: Sum) -> float | None:
    """The value of a sum that is only a number."""
    if not total:
        return 0.0
    return total[0][1] if len(total) == 1 and not total[0][0] else None


def atom(op: str, *args: Sum) -> Sum:
    return alone(Atom(BRACKET if op == GROUP else FUNCTION, 0, op, args))


def alone(base: Atom) -> Sum:
    return ((((base, 1.0),), 1.0),)


def bracket(total: Sum) -> Atom:
    return Atom(BRACKET, 0, GROUP, (total,))


def lone_power(total: Sum) -> tuple[Atom, float] | None:
    """The atom and its exponent, if the sum is no more than that."""
    is_lone = len(total) == 1 and total[0][1] == 1.0 and len(total[0][0]) == 1
    return total[0][0][0] if is_lone else None


def scaled(total: Sum, factor: float) -> Sum:
    if factor == 1.0:
        return total
    return tuple((factors, _in_range(c * factor)) for factors, c in total)


def over(total: Sum, unit: float) -> Sum:
    """By division, which gives exactly 1 for a coefficient that is the unit."""
    return tuple((factors, c / unit) for factors, c in total)


def added(*sums: Sum) -> Sum:
    terms: dict[Factors, float] = {}
    for total in sums:
        for factors, c in total:
            after = terms[factors] + c if factors in terms else c
            terms[factors] = _in_range(after) if fabs(after) > CANCELLED * fabs(c) else 0.0
    return tuple(sorted(term for term in terms.items() if term[1]))


def _added_exponents(a: float, b: float) -> float:
    """A sum that only rounding keeps from a whole or half number is that number."""
    total = a + b
    near = round(2 * float(total)) / 2
    cancels = type(a) is type(b) and fabs(float(total) - near) <= 1e-15 * fabs(b)
    return near if cancels else total


def _atom_count(total: Sum) -> int:
    count, sums = 0, [total]
    while sums:
        for factors, _ in sums.pop():
            count += len(factors)
            sums += [arg for base, _ in factors for arg in base.args]
    return count


def _exponential(arg: Sum) -> tuple[Factors, float]:
    """exp(arg) as a term. A modest constant leaves the exponent."""
    coefficient = 1.0
    if arg:
        factors, number = arg[0]  # a sum's constant comes first, and has no factors
        if not factors and abs(number) < MODEST:
            coefficient, arg = computed_from(math.exp(number), number), arg[1:]
    return atom("exp", arg)[0][0] if arg else (), coefficient


def _sign(value: float) -> float:
    return math.copysign(1.0, value)


def _apply(op: str, *values: float) -> float:
    if op == "pow" and values[0] == 1.0:
        return 1.0
    with np.errstate(all="ignore"):
        return computed_from(float(operate(op, list(map(float, values)))), *values)


class Algebra:
    """Builds normal forms. With `expand`, products of sums are multiplied out."""

    def __init__(self, positive: Collection[int] = (), expand: bool = False) -> None:
        self.positive, self.expand = positive, expand

    def normal(self, node: Node) -> Sum:
        op = node.op
        if op == CONSTANT:
            if node.parameter and node.parameter != FREE:
                return alone(Atom(SYMBOL, 0, op, (), node))
            if math.isfinite(node.value):
                return number(Fitted(node.value) if node.parameter else node.value)
            return atom("/", () if math.isnan(node.value) else number(_sign(node.value)), ())
        if op == VARIABLE:
            return alone(Atom(COLUMN, node.column, op, ()))
        args = list(map(self.normal, node.args))
        try:
            return self._combined(op, args)
        except OverflowError:
            return atom(op, *args)

    def _combined(self, op: str, args: list[Sum]) -> Sum:
        if op == "+":
            return added(*args)
        if op == "-":
            return added(args[0], scaled(args[1], -1.0))
        if op == "neg":
            return scaled(args[0], -1.0)
        if op == "*":
            return self.product(*args)
        if op == "/":
            return self.product(args[0], self.power(args[1], -1.0))
        if op in EXPONENTS:
            return self.power(args[0], EXPONENTS[op])
        if op == "pow" and (exponent := value_of(args[1])) is not None:
            return self.power(args[0], exponent)
        return self._function(op, args)

    def is_positive(self, total: Sum) -> bool:
        """Whether a sum is certain not to be negative. Only an odd power keeps a sign."""
        return all(
            c > 0 and all(e % 2 != 1 or self._is_positive(base) for base, e in factors)
            for factors, c in total
        )

    def _is_positive(self, base: Atom) -> bool:
        if base.op == VARIABLE:
            return base.column in self.positive
        if base.op in _KEEPS_SIGN:
            return self.is_positive(base.args[0])
        return base.op in ("exp", "abs", "acos", "cosh", *COMPARISONS)

    def as_term(self, total: Sum, any_sign: bool = True) -> tuple[Factors, float]:
        """Brackets a sum, less a factor that would only repeat the coefficient outside."""
        if len(total) == 1:
            return total[0]
        sizes = [abs(c) for _, c in total]
        unit = 1.0 if 1.0 in sizes or max(sizes) > 1e300 * min(sizes) else sizes[-1]
        if any_sign and all(c < 0 for _, c in total):
            unit = -unit
        return atom(GROUP, over(total, unit))[0][0], unit

    def product(self, a: Sum, b: Sum) -> Sum:
        if not a or not b:
            return ()
        if (
            self.expand
            and 1 < len(a) * len(b) <= MAX_EXPANDED
            and len(b) * _atom_count(a) + len(a) * _atom_count(b) <= MAX_COPIED
        ):
            return added(*(self.product((u,), (v,)) for u in a for v in b))
        (first, c), (second, d) = self.as_term(a), self.as_term(b)
        return self._collected([*first, *second], c * d)

    def _collected(self, factors: list[tuple[Atom, float]], c: float) -> Sum:
        """The term c times these powers, with each base once and all exponentials as one."""
        exponents: dict[Atom, float] = {}
        in_exp = []
        for base, e in factors:
            if base.op == "exp":
                in_exp.append(scaled(base.args[0], e))
            elif base in exponents:
                exponents[base] = _added_exponents(exponents[base], e)
            else:
                exponents[base] = e and _in_range(e)
        if any(base.op == "pow" for base in exponents):
            self._merge_powers(exponents)
        if in_exp:
            merged, factor = _exponential(added(*in_exp))
            exponents.update(merged)
            c = _in_range(c) * factor
        kept = tuple(sorted(factor for factor in exponents.items() if factor[1]))
        if len(kept) == 1 and kept[0][0].op == GROUP and kept[0][1] == 1.0:
            return scaled(kept[0][0].args[0], c)  # a lone bracket is multiplied out
        return ((kept, _in_range(c)),)

    def _merge_powers(self, exponents: dict[Atom, float]) -> None:
        """In place: sqrt(a**(2*b)) as a**b, a**b*a**c as a**(b + c), and a*a**(b - 1) as a**b."""
        powers = [b for b, e in exponents.items() if b.op == "pow" and e]
        for base in dict.fromkeys(b.args[0] for b in powers if self._is_above_zero(b.args[0])):
            merged = [power for power in powers if power.args[0] == base]
            total = added(*(scaled(power.args[1], exponents[power]) for power in merged))
            has_offset = total and not total[0][0]
            plain, e = lone_power(base) or (None, 0.0)
            if plain and e == 1.0 and has_offset and exponents.get(plain):
                total, merged = added(total, number(exponents[plain])), [*merged, plain]
            if value_of(total) is None and (merged[1:] or abs(exponents[merged[0]]) != 1):
                exponents |= dict.fromkeys(merged, 0.0)
                exponents[Atom(FUNCTION, 0, "pow", (base, total))] = 1.0

    def _is_above_zero(self, base: Sum) -> bool:
        return bool(base) and self.is_positive(base)

    def _raised(self, base: Sum, exponent: Sum) -> Sum:
        """To an exponent that varies. A power of a power is one power."""
        if (value := value_of(exponent)) is not None:
            return self.power(base, value)
        if lone := lone_power(base):
            inner, e = lone
            if inner.op == "pow" and self._is_above_zero(inner.args[0]):
                return self._raised(inner.args[0], scaled(self.product(inner.args[1], exponent), e))
            if inner.op == VARIABLE and abs(e) != 1 and self._is_positive(inner):
                base, exponent = alone(inner), scaled(exponent, e)
        return atom("pow", base, exponent)

    def power(self, total: Sum, exponent: float) -> Sum:
        if (value := value_of(total)) is not None:
            return number(_apply("pow", value, exponent))
        if exponent in (0.0, 1.0):
            return total if exponent else number(1.0)
        if self.expand and len(total) > 1 and exponent in (2.0, 3.0, 4.0):
            return self.product(total, self.power(total, exponent - 1.0))
        whole = exponent % 1 == 0
        factors, c = self.as_term(total, whole)
        if whole:
            outside, inside = list(factors), []
        else:  # only what is not negative may leave a root
            outside = [f for f in factors if f[1] % 1 or self._is_positive(f[0])]
            inside = [f for f in factors if f not in outside]
            if c > 0 and len(inside) == 1 and inside[0][1] in (1.0, -1.0):
                outside, inside = list(factors), []
        powers = [(base, e * exponent) for base, e in outside]
        if c > 0 and len(inside) == 1 and inside[0][1] == -2.0:  # as a square, which is an abs
            square = bracket(self._collected([(inside[0][0], 2.0)], 1.0))
            powers, inside = [*powers, (square, -exponent)], []
        if not whole and (inside or c < 0):
            rest = self._collected(inside, _sign(c)) if inside else ((factors, -1.0),)
            powers = [*(powers if inside else []), (bracket(rest), exponent)]
            c = abs(c)
        return self._collected(powers, _apply("pow", c, exponent))

    def _function(self, op: str, args: list[Sum]) -> Sum:
        values = [value_of(arg) for arg in args]
        if None not in values:
            return number(_apply(op, *values))  # type: ignore[arg-type]
        arg = args[0]
        if op == "where":
            if values[0] is not None or args[1] == args[2]:
                return args[2] if values[0] == 0 else args[1]
            return atom(op, *args)
        if op in COMPARISONS:
            return self._compared(op, *args)
        if op == "pow":
            return self._raised(*args)
        if len(args) == 2:
            return arg if arg == args[1] and op in ("min", "max") else atom(op, *args)
        if op == "exp":
            return self._exp(arg)
        if op == "abs" and self.is_positive(arg):
            return arg
        if op == "abs" and (unit := abs(self.as_term(arg)[1])) != 1.0:
            return scaled(self._function(op, [over(arg, unit)]), unit)
        if lone := lone_power(arg):
            base, e = lone
            if e == 1.0 and base.op == _UNDONE_BY.get(op, "exp" if op == "log" else None):
                return base.args[0]
            if op == "log" and e != 1.0 and self._is_positive(base):
                return scaled(atom(op, self._collected([(base, 1.0)], 1.0)), e)
        if op in ("sin", "cos") and not arg[0][0]:
            return self._shifted(op, arg[1:], arg[0][1])
        if all(c < 0 for _, c in arg) and (op in _ODD or op in _EVEN):
            return scaled(atom(op, scaled(arg, -1.0)), -1.0 if op in _ODD else 1.0)
        return atom(op, arg)

    def _compared(self, op: str, left: Sum, right: Sum) -> Sum:
        """With a threshold on the right, and no other constant that only moves it."""
        if value_of(left) is not None:
            op, left, right = MIRRORED[op], right, left
        if value_of(right) is None:
            return atom(op, left, right)
        if not left[0][0]:
            left, right = left[1:], added(right, scaled(left[:1], -1.0))
        unit = 1.0 if any(c == 1.0 for _, c in left) else left[0][1]
        left, right = (tuple((f, _in_range(c / unit)) for f, c in side) for side in (left, right))
        below = tuple((base, -e) for base, e in left[0][0] if e < 0 and self._is_positive(base))
        if len(left) == 2 and not right and min(c for _, c in left) < 0:  # a - b > 0, or a/b > 1
            first, second = sorted(left, key=lambda term: -term[1])
            left, right = (first,), scaled((second,), -1.0)
        elif len(left) == 1 and value_of(right) == 1 and 0 < len(below) < len(left[0][0]):
            left, right = self.product(left, ((below, 1.0),)), self._collected([*below], 1.0)
        return atom(op if unit > 0 else MIRRORED[op], left, right)

    def _exp(self, arg: Sum) -> Sum:
        """Takes the constant and the logarithms out of the exponent."""
        result, rest = number(1.0), []
        for factors, weight in arg:
            if log := next((f for f in factors if f[0].op == "log" and f[1] == 1.0), None):
                others = self._collected([f for f in factors if f != log], weight)
                result = self.product(result, self._raised(log[0].args[0], others))
            else:
                rest.append((factors, weight))
        term = (_exponential(tuple(rest)),)
        return term if len(rest) == len(arg) else self.product(term, result)

    def _shifted(self, op: str, arg: Sum, phase: float) -> Sum:
        """Takes whole quarter turns out of a phase."""
        if not abs(phase) < 1e6:
            return atom(op, added(arg, number(phase)))
        quarters = round(phase / (math.pi / 2))
        rest = phase - quarters * (math.pi / 2)
        if abs(rest) > NEAR_QUARTER:  # a phase of its own stays as the user would write it
            within_a_turn = computed_from(math.remainder(phase, 2 * math.pi), phase)
            return atom(op, added(arg, number(within_a_turn)))
        quarters += op == "cos"
        shifted = atom("cos" if quarters % 2 else "sin", added(arg, number(rest)))
        return scaled(shifted, -1.0 if quarters % 4 > 1 else 1.0)
