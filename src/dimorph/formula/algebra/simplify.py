"""Rewrites a tree as a short one, by way of its normal form."""

import math
from collections import Counter
from collections.abc import Collection

from dimorph.formula.algebra.normal_form import (
    EXPONENTS,
    GROUP,
    Algebra,
    Atom,
    Factors,
    Sum,
    bracket,
)
from dimorph.formula.operators import COMPARISONS, MIRRORED, OPERATORS
from dimorph.formula.parameter import Fitted, computed_from
from dimorph.formula.tree import VARIABLE, Defined, Node, call, chained, constant, size, variable

MAX_REPEATS = 6  # of a factor, where a power must be written as a product
MAX_REPEATED_SIZE = 200  # of that factor: nested ones would multiply without bound
ALWAYS_ALLOWED = ("+", "-", "*", "neg")


class Inexpressible(Exception):
    """The formula needs an operator that is not allowed."""


def usable(operators: Collection[str]) -> set[str]:
    """With those that are always allowed, and those that another brings with it."""
    brought = {"pow": ("square", "cube"), "where": COMPARISONS}
    return {
        *operators,
        *ALWAYS_ALLOWED,
        *(op for given in operators for op in brought.get(given, ())),
    }


class Writer:
    """Writes normal forms with the given operators and those that are always allowed.

    `pow` brings `square` and `cube` with it, since they print as powers, and `where` brings the
    comparisons.
    """

    def __init__(self, operators: Collection[str] = OPERATORS, factor: bool = True) -> None:
        self.operators, self.factor = operators, factor
        self._written: dict[int, Node] = {}  # by the atom's identity, since its hash is dear

    def tree(self, total: Sum) -> Node:
        try:
            self._write_atoms(total)
            return self._shortest(total)
        finally:
            self._written.clear()

    def _write_atoms(self, total: Sum) -> None:
        """Innermost first and once each, however many ways to factor their sums are tried."""
        for factors, _ in total:
            for base, _ in factors:
                if id(base) not in self._written:
                    for arg in base.args:
                        self._write_atoms(arg)
                    self._written[id(base)] = self._atom(base)

    def _shortest(self, total: Sum) -> Node:
        if not total:
            return constant(0)
        plain = self._sum(total)
        if not self.factor or len(total) < 2:
            return plain
        factored = self._factored(total)
        return factored if factored and size(factored) < size(plain) else plain

    def _sum(self, total: Sum) -> Node:
        terms = sorted(total, key=lambda term: -sum(e for _, e in term[0]) if term[0] else 1e9)
        first = next((term for term in terms if term[1] > 0), terms[0])
        terms.remove(first)
        result = self._term(*first)
        for factors, c in terms:
            result = call("+" if c > 0 else "-", result, self._term(factors, abs(c)))
        return result

    def _factored(self, total: Sum) -> Node | None:
        """The sum with what its terms share taken out: a coefficient, or the commonest factors."""
        shared = Counter(factor for factors, _ in total for factor in factors)
        shared.update((None, abs(c)) for _, c in total if abs(c) != 1)  # type: ignore[misc]
        if max(shared.values(), default=0) < 2:
            return None
        pivot = shared.most_common(1)[0][0]
        inside = [t for t in total if pivot in t[0] or pivot == (None, abs(t[1]))]
        common = tuple(f for f in inside[0][0] if all(f in factors for factors, _ in inside))
        unit = abs(inside[0][1]) if len({abs(c) for _, c in inside}) == 1 else 1.0
        rest = [(tuple(f for f in factors if f not in common), c / unit) for factors, c in inside]
        powers, group = dict(common), bracket(tuple(sorted(rest)))
        powers[group] = powers.get(group, 0.0) + 1  # the bracket may be a common factor too
        product = tuple(sorted(factor for factor in powers.items() if factor[1]))
        others = [term for term in total if term not in inside]
        return self._shortest(tuple(sorted([*others, (product, unit)])))

    def _term(self, factors: Factors, c: float) -> Node:
        by_exponent: dict[float, list[tuple[Atom, float]]] = {}
        for base, e in factors:
            by_exponent.setdefault(abs(e), []).append((base, e))
        above: list[Node] = []
        below: list[Node] = []
        for e, members in by_exponent.items():
            up = [self._atom(base) for base, sign in members if sign > 0]
            down = [self._atom(base) for base, sign in members if sign < 0]
            if e == 1:
                above, below = up + above, down + below
            elif up and (not down or "/" in self.operators):
                above.append(self.power(self._ratio(up, down), e))
            elif e % 0.5 and "pow" in self.operators and not up:
                above.append(self.power(self._ratio(down, []), -e))
            else:
                above += [self.power(node, e) for node in up]
                below.append(self.power(self._ratio(down, []), e))
        if c == -1 and above:
            above[0] = call("neg", above[0])
        elif c != 1 or not above:
            above.insert(0, constant(c))
        return self._ratio(above, below)

    def _ratio(self, above: list[Node], below: list[Node]) -> Node:
        top = chained("*", above)
        if not below:
            return top
        bottom = self._ratio(below, [])
        if "/" in self.operators:
            return call("/", top, bottom)
        return call("*", top, self._call("pow", bottom, constant(-1)))

    def power(self, base: Node, e: float) -> Node:
        name = {0.5: "sqrt", 2.0: "square", 3.0: "cube"}.get(e)
        if e == 1:
            return base
        if e % 1 and base.op == "square" and "abs" in self.operators:
            return self.power(call("abs", *base.args), 2 * e)
        if name in self.operators or (e in (2, 3) and "pow" in self.operators):
            return call(str(name), base)
        if "pow" in self.operators:
            return call("pow", base, constant(e))
        if type(e) is Fitted or e % 0.5 or (e % 1 and "sqrt" not in self.operators):
            return self._call("exp", call("*", constant(e), self._call("log", base)))
        if e > MAX_REPEATS or size(base) > MAX_REPEATED_SIZE:
            raise Inexpressible
        if e % 2 == 0 and "square" in self.operators:
            return call("square", self.power(base, e / 2))
        return call("*", self.power(base, e - (e % 1 or 1)), self.power(base, e % 1 or 1))

    def _atom(self, base: Atom) -> Node:
        if written := self._written.get(id(base)):
            return written
        if base.leaf:
            return base.leaf
        if base.op == VARIABLE:
            return variable(base.column)
        args = [self._shortest(arg) for arg in base.args]
        if base.op in EXPONENTS:
            return self.power(args[0], EXPONENTS[base.op])
        if base.op == "pow" and "pow" not in self.operators:
            return self._call("exp", call("*", args[1], self._call("log", args[0])))
        if base.op in ("floor", "round"):
            args = [self._as_quotient(base.args[0]) or args[0]]
        return args[0] if base.op == GROUP else self._call(base.op, *args)

    def _as_quotient(self, total: Sum) -> Node | None:
        """Such as x/49. It is 1 at 49, which x times the nearest double to 1/49 is not."""
        c = abs(total[-1][1]) if total else 1.0
        divisor = float(f"{1 / c:.12g}")
        shorter = len(repr(divisor)) <= len(repr(c)) and abs(divisor * c - 1) < 1e-15
        if c == 1 or not shorter or "/" not in self.operators:
            return None
        above = tuple((factors, float(f"{d * divisor:.15g}")) for factors, d in total)
        finite = all(0 < abs(d) < math.inf for _, d in above)
        return (
            call("/", self._shortest(above), constant(computed_from(divisor, c)))
            if finite
            else None
        )

    def _call(self, op: str, *args: Node) -> Node:
        if op in COMPARISONS and op not in self.operators:
            if "where" in self.operators:
                return call(op, *args)
            op, args = MIRRORED[op], args[::-1]
        if op not in self.operators and op not in ALWAYS_ALLOWED and not isinstance(op, Defined):
            raise Inexpressible
        return call(op, *args)


def simplify(
    tree: Node, operators: Collection[str] = OPERATORS, positive: Collection[int] = ()
) -> Node:
    """An equal tree, mostly a smaller one. The variables in `positive` are never negative."""
    return Writer(operators).tree(Algebra(positive).normal(tree))
