"""A normal form for trees: a sum of terms, each a coefficient times powers of atoms.

It equals the tree wherever all its nodes are finite and the variables known to be positive are.
A free constant is a `Fitted` number in it, and any other parameter a symbol that stays as it is.
Every number in it is finite: a step that would overflow or underflow stays an atom, as written.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import fabs
from operator import itemgetter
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
LARGEST_PHASE = 1e6  # radians: a larger one has too few digits left within a turn
ROUNDED = 1e-15  # of an exponent: a sum so near to a half or whole number is that number
WIDEST_RATIO = 1e300  # of two coefficients, if one is to be divided by the other
MAX_EXPANDED = 24  # terms
MAX_COPIED = 400  # atoms in an expanded product: nested squares would double them at each level


class Atom(NamedTuple):
    """A symbol, a variable, a function of sums, or a sum in brackets. They print in order."""

    rank: int  # first, so that atoms sort by their kind
    column: int
    op: str
    args: tuple[Sum, ...]
    leaf: Node | None = None  # a symbol's


Factor = tuple[Atom, float]  # a base and its exponent
Factors = tuple[Factor, ...]  # sorted, with no zero exponent
Term = tuple[Factors, float]  # with its coefficient
Sum = tuple[Term, ...]  # sorted, so that a constant term comes first; with no zero coefficient

EXPONENTS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5}
_KEEPS_SIGN = {GROUP, "pow", "floor", "tanh", "atan", "cbrt", "sinh", "erf", "sign", "round"}
_ODD = {"sin", "tan", "tanh", "asin", "atan", "cbrt", "sinh", "erf", "sign", "round"}
_EVEN = {"cos", "abs", "cosh"}
_NEVER_NEGATIVE = {"exp", "abs", "acos", "cosh", *COMPARISONS}
# Each function with the one that it undoes, as in sin(asin(a)) = a.
_UNDOES = {"sin": "asin", "cos": "acos", "tan": "atan", "log": "exp"}


def number(value: float) -> Sum:
    """Returns the sum that is only this number. That of 0 has no terms."""
    if not math.isfinite(value):
        raise OverflowError
    return (((), value),) if value else ()


def _in_range(c: float) -> float:
    """Returns a coefficient, or raises OverflowError if it has overflowed or underflowed."""
    if not sys.float_info.min <= fabs(c) < math.inf:
        raise OverflowError
    return c


def value_of(total: Sum) -> float | None:
    """Returns the value of a sum that is only a number, and None for any other."""
    if not total:
        return 0.0
    factors, c = total[-1]  # a constant term sorts first, so it is last only if it is alone
    return None if factors else c


def split_constant(total: Sum) -> tuple[float, Sum]:
    """Returns a sum's constant term, and the rest of it."""
    constant = value_of(total[:1])
    return (constant, total[1:]) if constant else (0.0, total)


def alone(base: Atom) -> Sum:
    """Returns the sum that is only this atom."""
    return ((((base, 1.0),), 1.0),)  # one term, 1*base**1


def atom(op: str, *args: Sum) -> Sum:
    """Returns the sum that is only this function of these arguments."""
    return alone(Atom(FUNCTION, 0, op, args))


def bracket(total: Sum) -> Atom:
    """Returns the atom that is this sum in brackets."""
    return Atom(BRACKET, 0, GROUP, (total,))


def lone_power(total: Sum) -> Factor | None:
    """Returns the atom and its exponent, if the sum is no more than that."""
    if len(total) != 1:
        return None
    factors, c = total[0]
    return factors[0] if c == 1.0 and len(factors) == 1 else None


def scaled(total: Sum, factor: float) -> Sum:
    """Multiplies each term by a number."""
    if factor == 1.0:
        return total
    return tuple((factors, _in_range(c * factor)) for factors, c in total)


def over(total: Sum, unit: float) -> Sum:
    """Divides each term by a number, which gives exactly 1 for a coefficient that equals it."""
    return tuple((factors, _in_range(c / unit)) for factors, c in total)


def added(*sums: Sum) -> Sum:
    """Adds the sums, and collects like terms."""
    terms: dict[Factors, float] = {}
    for total in sums:
        for factors, c in total:
            summed = terms[factors] + c if factors in terms else c
            terms[factors] = _in_range(summed) if fabs(summed) > CANCELLED * fabs(c) else 0.0
    return tuple(sorted(term for term in terms.items() if term[1]))


def difference(a: Sum, b: Sum) -> Sum:
    """Subtracts the second sum from the first."""
    return added(a, scaled(b, -1.0))


def _added_exponents(a: float, b: float) -> float:
    """Adds two exponents, and gives a whole or half number if only rounding misses it.

    A free exponent and a pure one never cancel.
    """
    total = a + b
    near = round(2 * float(total)) / 2
    # A free exponent has the type `Fitted`, and a pure one `float`.
    cancels = type(a) is type(b) and fabs(float(total) - near) <= ROUNDED * fabs(b)
    return near if cancels else total


def _atom_count(total: Sum) -> int:
    """Counts the atoms at every depth."""
    count, sums = 0, [total]
    while sums:
        for factors, _ in sums.pop():
            count += len(factors)
            sums += [arg for base, _ in factors for arg in base.args]
    return count


def _exponential(arg: Sum) -> Term:
    """Returns exp(arg) as a term. A modest constant leaves the exponent, as the coefficient."""
    constant, rest = split_constant(arg)
    if abs(constant) >= MODEST:
        constant, rest = 0.0, arg
    factors = ((Atom(FUNCTION, 0, "exp", (rest,)), 1.0),) if rest else ()
    return factors, computed_from(math.exp(constant), constant)


def _computed(op: str, *values: float) -> float:
    """Applies an operator to numbers. The result is free if one of them is, unless it is 1**a."""
    if op == "pow" and values[0] == 1.0:
        return 1.0
    with np.errstate(all="ignore"):
        return computed_from(float(operate(op, list(map(float, values)))), *values)


def _shifted(op: str, arg: Sum, phase: float) -> Sum:
    """Returns the sine or cosine of arg + phase, with whole quarter turns taken out."""
    if abs(phase) >= LARGEST_PHASE:
        return atom(op, added(arg, number(phase)))
    quarters = round(phase / (math.pi / 2))
    rest = phase - quarters * (math.pi / 2)
    if abs(rest) > NEAR_QUARTER:  # a phase of its own stays as the user would write it
        within_a_turn = computed_from(math.remainder(phase, math.tau), phase)
        return atom(op, added(arg, number(within_a_turn)))
    if op == "cos":  # which is the sine, a quarter turn on
        quarters += 1
    # After 0, 1, 2 and 3 quarter turns, the sine is sin, cos, -sin and -cos.
    shifted = atom("cos" if quarters % 2 else "sin", added(arg, number(rest)))
    return scaled(shifted, -1.0 if quarters % 4 > 1 else 1.0)


@dataclass
class Algebra:
    """Builds normal forms. With `expand`, products of sums are multiplied out."""

    positive: Collection[int] = ()  # the columns that are never negative
    expand: bool = False

    def normal(self, node: Node) -> Sum:
        """Returns a tree's normal form."""
        op = node.op
        if op == CONSTANT:
            if node.parameter and node.parameter != FREE:
                return alone(Atom(SYMBOL, 0, op, (), node))
            if math.isfinite(node.value):
                return number(Fitted(node.value) if node.parameter else node.value)
            sign = 0.0 if math.isnan(node.value) else math.copysign(1.0, node.value)
            return atom("/", number(sign), ())  # NaN is 0/0, and infinity 1/0
        if op == VARIABLE:
            return alone(Atom(COLUMN, node.column, op, ()))
        args = list(map(self.normal, node.args))
        try:
            return self.combined(op, args)
        except OverflowError:
            return atom(op, *args)

    def combined(self, op: str, args: list[Sum]) -> Sum:
        """Applies any operator to normal forms."""
        if op == "+":
            return added(*args)
        if op == "-":
            return difference(*args)
        if op == "neg":
            return scaled(args[0], -1.0)
        if op == "*":
            return self.product(*args)
        if op == "/":
            return self.product(args[0], self.power(args[1], -1.0))
        if op in EXPONENTS:
            return self.power(args[0], EXPONENTS[op])
        if op == "pow":
            return self._raised(*args)
        return self.function(op, args)

    def is_positive(self, total: Sum) -> bool:
        """Tells whether a sum is certain not to be negative. Only an odd power keeps a sign."""
        return all(
            c > 0 and all(e % 2 != 1 or self.is_positive_atom(base) for base, e in factors)
            for factors, c in total
        )

    def is_positive_atom(self, base: Atom) -> bool:
        """Tells whether an atom is certain not to be negative."""
        if base.op == VARIABLE:
            return base.column in self.positive
        if base.op in _KEEPS_SIGN:
            return self.is_positive(base.args[0])
        return base.op in _NEVER_NEGATIVE

    def _is_positive_power(self, base: Atom) -> bool:
        """Tells whether an atom is a**b with a positive a, which obeys the laws of exponents."""
        return base.op == "pow" and bool(base.args[0]) and self.is_positive_atom(base)

    def as_term(self, total: Sum, any_sign: bool = True) -> Term:
        """Brackets a sum, with a coefficient taken out so that one of those within is 1 or -1.

        With `any_sign`, a minus sign that all terms have is taken out too.
        """
        if len(total) == 1:
            return total[0]
        sizes = [abs(c) for _, c in total]
        # The coefficient to take out is the last, unless one is 1 already or they lie far apart.
        unit = 1.0 if 1.0 in sizes or max(sizes) > WIDEST_RATIO * min(sizes) else sizes[-1]
        if any_sign and all(c < 0 for _, c in total):
            unit = -unit
        return ((bracket(over(total, unit)), 1.0),), unit

    def product(self, a: Sum, b: Sum) -> Sum:
        """Multiplies two sums, and with `expand` term by term if the result stays small."""
        if not a or not b:
            return ()
        if (
            self.expand
            and 1 < len(a) * len(b) <= MAX_EXPANDED
            and len(b) * _atom_count(a) + len(a) * _atom_count(b) <= MAX_COPIED
        ):
            return added(*(self.product((u,), (v,)) for u in a for v in b))
        first, c = self.as_term(a)
        second, d = self.as_term(b)
        return self.collected(first + second, c * d)

    def collected(self, factors: Iterable[Factor], c: float = 1.0) -> Sum:
        """Returns c times these powers, with each base once and all exponentials as one."""
        exponents: dict[Atom, float] = {}
        in_exp = []
        for base, e in factors:
            if base.op == "exp":
                in_exp.append(scaled(base.args[0], e))
            elif base in exponents:
                exponents[base] = _added_exponents(exponents[base], e)
            else:
                exponents[base] = e and _in_range(e)  # an exponent of 0 is no underflow
        if powers := [base for base in exponents if base.op == "pow" and exponents[base]]:
            self._merge_powers(powers, exponents)
        if in_exp:
            merged, factor = _exponential(added(*in_exp))
            exponents.update(merged)
            c = _in_range(c) * factor
        kept = tuple(sorted(factor for factor in exponents.items() if factor[1]))
        if len(kept) == 1:
            base, e = kept[0]
            if base.op == GROUP and e == 1.0:  # a lone bracket is multiplied out
                return scaled(base.args[0], c)
        return ((kept, _in_range(c)),)

    def _merge_powers(self, powers: list[Atom], exponents: dict[Atom, float]) -> None:
        """Writes sqrt(a**(2*b)) as a**b, a**b*a**c as a**(b + c), and a*a**(b - 1) as a**b.

        It changes `exponents`, which are those of a term's atoms.
        """
        for base in {power.args[0]: None for power in powers if self._is_positive_power(power)}:
            merged = [power for power in powers if power.args[0] == base]
            total = added(*(scaled(power.args[1], exponents[power]) for power in merged))
            offset, _ = split_constant(total)
            # The base as a factor of its own joins in, if the exponent has a constant to take it.
            plain, e = lone_power(base) or (None, 0.0)
            if plain and e == 1.0 and offset and exponents.get(plain):
                total = added(total, number(exponents[plain]))
                merged.append(plain)
            # A lone power with the exponent 1 or -1 has nothing to merge.
            if value_of(total) is None and (merged[1:] or abs(exponents[merged[0]]) != 1):
                exponents |= dict.fromkeys(merged, 0.0)
                exponents[Atom(FUNCTION, 0, "pow", (base, total))] = 1.0

    def _raised(self, base: Sum, exponent: Sum) -> Sum:
        """Raises a sum to an exponent that may vary. A power of a power is one power."""
        if (value := value_of(exponent)) is not None:
            return self.power(base, value)
        if lone := lone_power(base):
            inner, e = lone
            if self._is_positive_power(inner):
                base, inner_exponent = inner.args
                return self._raised(base, scaled(self.product(inner_exponent, exponent), e))
            if inner.op == VARIABLE and abs(e) != 1 and self.is_positive_atom(inner):
                return atom("pow", alone(inner), scaled(exponent, e))
        return atom("pow", base, exponent)

    def power(self, total: Sum, exponent: float) -> Sum:
        """Raises a sum to a constant exponent."""
        if (value := value_of(total)) is not None:
            return number(_computed("pow", value, exponent))
        if exponent in (0.0, 1.0):
            return total if exponent else number(1.0)
        if self.expand and len(total) > 1 and exponent in (2.0, 3.0, 4.0):
            return self.product(total, self.power(total, exponent - 1.0))
        factors, c = self._radicand(total) if exponent % 1 else self.as_term(total)
        powers = [(base, e * exponent) for base, e in factors]
        return self.collected(powers, _computed("pow", c, exponent))

    def _radicand(self, total: Sum) -> Term:
        """Returns a sum as a term from whose factors a root may be taken one by one.

        What may be negative stays together in a bracket.
        """
        factors, c = self.as_term(total, any_sign=False)
        # These factors have a whole exponent, and a base that may be negative.
        signed = [(base, e) for base, e in factors if not (e % 1 or self.is_positive_atom(base))]
        exponents = [e for _, e in signed]
        # A single one cannot be negative where the root is real.
        if c > 0 and exponents in ([], [1], [-1]):
            return factors, c
        if c > 0 and exponents == [-2]:  # as the inverse of a square, whose root is an abs
            inside = bracket(self.collected([(signed[0][0], 2.0)])), -1.0
        else:
            signed = signed or list(factors)
            inside = bracket(self.collected(signed, math.copysign(1.0, c))), 1.0
        return (*(factor for factor in factors if factor not in signed), inside), abs(c)

    def function(self, op: str, args: list[Sum]) -> Sum:
        """Applies an operator that is neither arithmetic nor a power."""
        values: list = list(map(value_of, args))
        if None not in values:
            return number(_computed(op, *values))
        if op in COMPARISONS:
            return self._compared(op, *args)
        if op == "where" and values[0] is not None:
            return args[1] if values[0] else args[2]
        if op in ("where", "min", "max") and args[-2] == args[-1]:
            return args[-1]
        return atom(op, *args) if args[1:] else self._unary(op, *args)

    def _unary(self, op: str, arg: Sum) -> Sum:
        """Applies a function of one argument, with what its inverse and its symmetry allow."""
        if op == "exp":
            return self._exp(arg)
        if op == "abs" and self.is_positive(arg):
            return arg
        # abs(c*a) is abs(c)*abs(a).
        if op == "abs" and (unit := abs(self.as_term(arg)[1])) != 1.0:
            return scaled(self._unary(op, over(arg, unit)), unit)
        if lone := lone_power(arg):
            base, e = lone
            if e == 1.0 and base.op == _UNDOES.get(op):
                return base.args[0]
            if op == "log" and e != 1.0 and self.is_positive_atom(base):  # log(a**e) is e*log(a)
                return scaled(atom(op, self.collected([(base, 1.0)])), e)
        phase, rest = split_constant(arg)
        if phase and op in ("sin", "cos"):
            return _shifted(op, rest, phase)
        # f(-a) is -f(a) for an odd function, and f(a) for an even one.
        if (op in _ODD or op in _EVEN) and all(c < 0 for _, c in arg):
            return scaled(atom(op, scaled(arg, -1.0)), -1.0 if op in _ODD else 1.0)
        return atom(op, arg)

    def _compared(self, op: str, left: Sum, right: Sum) -> Sum:
        """Writes a comparison with its threshold on the right, and no other constant to move it."""
        if value_of(left) is not None:
            return self._compared(MIRRORED[op], right, left)
        if value_of(right) is None:
            return atom(op, left, right)
        # unit*a + offset > t becomes a > (t - offset)/unit. A negative unit turns the sign round.
        offset, left = split_constant(left)
        factors, leading = left[0]
        unit = 1.0 if any(c == 1.0 for _, c in left) else leading
        left = over(left, unit)
        right = over(difference(right, number(offset)), unit)
        divisors = tuple((base, -e) for base, e in factors if e < 0 and self.is_positive_atom(base))
        if len(left) == 2 and not right and min(c for _, c in left) < 0:
            # a - b > 0 becomes a > b.
            negative, positive = sorted(left, key=itemgetter(1))
            left, right = (positive,), scaled((negative,), -1.0)
        elif len(left) == 1 and value_of(right) == 1 and 0 < len(divisors) < len(factors):
            # So does a/b > 1, for a positive b.
            left = self.product(left, ((divisors, 1.0),))
            right = self.collected(divisors)
        return atom(op if unit > 0 else MIRRORED[op], left, right)

    def _exp(self, arg: Sum) -> Sum:
        """Returns an exponential, with the constant and the logarithms taken out of it."""
        powers, rest = number(1.0), []
        for factors, weight in arg:
            if logs := [base for base, e in factors if base.op == "log" and e == 1.0]:
                # exp(b*log(a)) is a**b, where b is the rest of the term.
                exponent = self.collected([f for f in factors if f[0] != logs[0]], weight)
                powers = self.product(powers, self._raised(logs[0].args[0], exponent))
            else:
                rest.append((factors, weight))
        exponential = (_exponential(tuple(rest)),)
        return exponential if len(rest) == len(arg) else self.product(exponential, powers)
