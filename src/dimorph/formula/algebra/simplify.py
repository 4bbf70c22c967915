"""Rewrites a tree by way of its normal form: as a short one, factored, or multiplied out.

The variables in `positive` are never negative.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from dimorph.formula.algebra.normal_form import (
    EXPONENTS,
    GROUP,
    ROUNDED,
    Algebra,
    Atom,
    Factor,
    Factors,
    Sum,
    Term,
    added,
    bracket,
    over,
    scaled,
)
from dimorph.formula.operators import COMPARISONS, MIRRORED, OPERATORS
from dimorph.formula.parameter import Fitted, computed_from
from dimorph.formula.tree import (
    VARIABLE,
    ZERO,
    Defined,
    Node,
    call,
    chained,
    constant,
    size,
    variable,
    walk,
)

MAX_REPEATS = 6  # of a factor, where a power must be written as a product
MAX_REPEATED_SIZE = 200  # of that factor: nested ones would multiply without bound
ALWAYS_ALLOWED = ("+", "-", "*", "neg")
_POWER_NAMES = {exponent: op for op, exponent in EXPONENTS.items()}

MAX_DEGREE = 8  # of one power in a polynomial


class Inexpressible(Exception):
    """The formula needs an operator that is not allowed."""


def usable(operators: Collection[str]) -> set[str]:
    """Adds the operators that are always allowed, and those that another brings with it.

    `pow` brings `square` and `cube`, since they print as powers, and `where` the comparisons.
    """
    allowed = {*operators, *ALWAYS_ALLOWED}
    if "pow" in allowed:
        allowed |= {"square", "cube"}
    if "where" in allowed:
        allowed.update(COMPARISONS)
    return allowed


class Writer:
    """Writes normal forms as trees. With `factor`, it factors a sum where that is shorter."""

    def __init__(self, operators: Collection[str] = OPERATORS, factor: bool = True) -> None:
        self.operators, self.factor = usable(operators), factor
        self._written: dict[int, Node] = {}  # by the atom's identity, since its hash is dear

    def tree(self, total: Sum) -> Node:
        """Writes a sum. Raises Inexpressible if that needs an operator that is not allowed."""
        self._written = {}
        self._write_atoms(total)
        return self._shortest(total)

    def _write_atoms(self, total: Sum) -> None:
        """Writes each atom once, innermost first, however many ways to factor it are tried."""
        for factors, _ in total:
            for base, _ in factors:
                if id(base) not in self._written:
                    for arg in base.args:
                        self._write_atoms(arg)
                    self._written[id(base)] = self._atom(base)

    def _shortest(self, total: Sum) -> Node:
        """Writes a sum as it is, or factored if that is shorter."""
        if len(total) < 2:
            return self._term(*total[0]) if total else ZERO
        plain = self._sum(total)
        factored = self._factored(total) if self.factor else None
        return factored if factored and size(factored) < size(plain) else plain

    def _sum(self, total: Sum) -> Node:
        """Writes the terms by falling degree and the constant last, but a positive one first."""
        terms = sorted(total, key=_falling_degree)
        first = next((term for term in terms if term[1] > 0), terms[0])
        terms.remove(first)
        result = self._term(*first)
        for factors, c in terms:
            result = call("+" if c > 0 else "-", result, self._term(factors, abs(c)))
        return result

    def _factored(self, total: Sum) -> Node | None:
        """Brackets the terms that share the commonest factor or coefficient, if any two do."""
        counts: Counter = Counter(factor for factors, _ in total for factor in factors)
        counts.update(abs(c) for _, c in total if abs(c) != 1)
        if max(counts.values(), default=0) < 2:
            return None
        commonest = max(counts, key=counts.__getitem__)
        inside = [(factors, c) for factors, c in total if commonest in (*factors, abs(c))]
        # The first term's factors that all have, and the coefficient if all have the same, go out.
        common = [f for f in inside[0][0] if all(f in factors for factors, _ in inside)]
        unit, *unlike = {abs(c) for _, c in inside}
        if unlike:
            unit = 1.0
        rest = [(tuple(f for f in factors if f not in common), c / unit) for factors, c in inside]
        group = bracket(tuple(sorted(rest)))
        powers = dict(common)
        powers[group] = powers.get(group, 0.0) + 1  # the bracket may be a common factor too
        product = tuple(sorted(factor for factor in powers.items() if factor[1]))
        others = [term for term in total if term not in inside]
        return self._shortest(tuple(sorted([*others, (product, unit)])))

    def _term(self, factors: Factors, c: float) -> Node:
        """Writes a term as a fraction. Factors with one exponent share it, as in (a*b/c)**2."""
        by_exponent: dict[float, list[Factor]] = {}
        for base, e in factors:
            by_exponent.setdefault(abs(e), []).append((base, e))
        above: list[Node] = []  # the factors of the fraction's numerator
        below: list[Node] = []  # and of its denominator
        for e, members in by_exponent.items():
            multipliers = [self._atom(base) for base, sign in members if sign > 0]
            divisors = [self._atom(base) for base, sign in members if sign < 0]
            if e == 1:  # these stand first
                above = multipliers + above
                below = divisors + below
            elif multipliers and (not divisors or "/" in self.operators):  # (a/b)**2
                above.append(self.power(self._ratio(multipliers, divisors), e))
            elif e % 0.5 and "pow" in self.operators and not multipliers:  # a**-0.8, not 1/a**0.8
                above.append(self.power(chained("*", divisors), -e))
            else:
                above += [self.power(node, e) for node in multipliers]
                below.append(self.power(chained("*", divisors), e))
        if c == -1 and above:
            above[0] = call("neg", above[0])
        elif c != 1 or not above:
            above.insert(0, constant(c))
        return self._ratio(above, below)

    def _ratio(self, above: list[Node], below: list[Node]) -> Node:
        """Writes one product over another."""
        top = chained("*", above)
        if not below:
            return top
        bottom = chained("*", below)
        if "/" in self.operators:
            return call("/", top, bottom)
        return call("*", top, self._call("pow", bottom, constant(-1)))

    def power(self, base: Node, e: float) -> Node:
        """Writes a constant power. Without `pow`, it takes roots and products, or exp and log."""
        if e == 1:
            return base
        if e % 1 and base.op == "square" and "abs" in self.operators:  # as sqrt(a**2) is abs(a)
            return self.power(call("abs", *base.args), 2 * e)
        if _POWER_NAMES.get(e) in self.operators:
            return call(_POWER_NAMES[e], base)
        step = 0.5 if "sqrt" in self.operators else 1  # between the exponents that products reach
        if "pow" in self.operators or type(e) is Fitted or e % step:
            return self._raised(base, constant(e))
        if e > MAX_REPEATS or size(base) > MAX_REPEATED_SIZE:
            raise Inexpressible
        if e % 2 == 0 and "square" in self.operators:
            return call("square", self.power(base, e / 2))
        last = e % 1 or 1  # a square root, or else the base itself
        return call("*", self.power(base, e - last), self.power(base, last))

    def _raised(self, base: Node, exponent: Node) -> Node:
        """Writes any power, with `pow` or else as exp(exponent*log(base))."""
        if "pow" in self.operators:
            return call("pow", base, exponent)
        return self._call("exp", call("*", exponent, self._call("log", base)))

    def _atom(self, base: Atom) -> Node:
        """Writes an atom, unless that has been done."""
        if written := self._written.get(id(base)) or base.leaf:
            return written
        if base.op == VARIABLE:
            return variable(base.column)
        if base.op in ("floor", "round") and (quotient := self._as_quotient(*base.args)):
            return self._call(base.op, quotient)
        args = [self._shortest(arg) for arg in base.args]
        if base.op in EXPONENTS:
            return self.power(args[0], EXPONENTS[base.op])
        if base.op == "pow":
            return self._raised(*args)
        return args[0] if base.op == GROUP else self._call(base.op, *args)

    def _as_quotient(self, total: Sum) -> Node | None:
        """Writes a sum as one like x/49, if the divisor is a shorter number than its inverse.

        That is 1 at 49, which x times the nearest double to 1/49 is not, and a step would show it.
        """
        # The divisor is the inverse of the last coefficient. Printing to fewer digits drops
        # rounding.
        c = abs(total[-1][1]) if total else 1.0
        divisor = float(f"{1 / c:.12g}")
        is_shorter = len(repr(divisor)) <= len(repr(c)) and abs(divisor * c - 1) < ROUNDED
        above = tuple((factors, float(f"{d * divisor:.15g}")) for factors, d in total)
        is_finite = all(0 < abs(d) < math.inf for _, d in above)
        if c != 1 and is_shorter and is_finite and "/" in self.operators:
            return call("/", self._shortest(above), constant(computed_from(divisor, c)))
        return None

    def _call(self, op: str, *args: Node) -> Node:
        """Applies an operator that is allowed. A comparison may have to be turned round."""
        if op in self.operators or isinstance(op, Defined):
            return call(op, *args)
        if MIRRORED.get(op) in self.operators:
            return call(MIRRORED[op], *reversed(args))
        raise Inexpressible


def _falling_degree(term: Term) -> float:
    """Returns the key that puts the highest powers first and the constant last."""
    factors, _ = term
    return -sum(e for _, e in factors) if factors else math.inf


def simplify(
    tree: Node, operators: Collection[str] = OPERATORS, positive: Collection[int] = ()
) -> Node:
    """Returns an equal tree, mostly a smaller one. The columns in `positive` are not negative."""
    return Writer(operators).tree(Algebra(positive).normal(tree))


def rewritten_by(
    algebra: Algebra, tree: Node, operators: Collection[str], factor: bool = True
) -> Node | None:
    """Writes the tree's normal form in this algebra, or returns None if the operators cannot."""
    with suppress(Inexpressible):
        return Writer(operators, factor).tree(algebra.normal(tree))
    return None


def common_factor(total: Sum, denominators: bool = False) -> Factors:
    """Returns the powers that all terms share, and with `denominators` any that divides a term."""
    terms = [dict(factors) for factors, _ in total]
    common = []
    for base in set().union(*terms):
        powers = [term.get(base, 0.0) for term in terms]
        least, greatest = min(powers), max(powers)
        if least > 0 or (denominators and least):
            common.append((base, least))
        elif greatest < 0:
            common.append((base, greatest))
    return tuple(sorted(common))


def divided(total: Sum, factor: Factors, algebra: Algebra) -> Sum:
    """Divides each term by these powers."""
    inverse = tuple((base, -e) for base, e in factor)
    return added(*(algebra.collected(factors + inverse, c) for factors, c in total))


def over_common_factor(tree: Node, positive: Collection[int]) -> Node:
    """Writes the tree as one factor with its denominators, times a sum that is multiplied out."""
    algebra, writer = Algebra(positive, expand=True), Writer()
    total = algebra.normal(tree)
    common = common_factor(total, denominators=True)
    rest = algebra.normal(writer.tree(divided(total, common, algebra)))
    return call("*", writer.tree(((common, 1.0),)), writer.tree(rest))


def monic(tree: Node, operators: Collection[str], positive: Collection[int]) -> Iterator[Node]:
    """Yields each form with a bracket divided by a coefficient: x/(x + 0.5) for 2*x/(2*x + 1)."""
    total = Algebra(positive).normal(tree)
    for i, (factors, c) in enumerate(total):
        for j, (base, e) in enumerate(factors):
            inside = base.args[0] if base.op == GROUP else ()  # the sum in a bracket
            for divisor in {abs(coefficient) for _, coefficient in inside} - {1.0}:
                with suppress(Inexpressible, OverflowError):
                    # The bracket is divided, and the term's coefficient makes up for it.
                    smaller = bracket(over(inside, divisor)), e
                    term = (*factors[:j], smaller, *factors[j + 1 :]), c
                    terms = total[:i] + scaled((term,), divisor**e) + total[i + 1 :]
                    yield Writer(operators).tree(terms)


def multiplied_out(
    tree: Node, operators: Collection[str], positive: Collection[int], refactor: bool = False
) -> Node | None:
    """Multiplies the brackets out, or returns None if the operators cannot write the result.

    With `refactor`, the result is factored if that is shorter.
    """
    return rewritten_by(Algebra(positive, expand=True), tree, operators, refactor)


def is_polynomial(tree: Node) -> bool:
    """Tells whether the tree has only sums, products and small whole powers."""
    plain = {"+", "-", "*", "neg", "square", "cube", "constant", "variable"}
    return all(
        # The second and third powers are `square` and `cube`.
        node.op in plain or (node.op == "pow" and node.args[1].value in range(4, MAX_DEGREE + 1))
        for node in walk(tree)
    )
