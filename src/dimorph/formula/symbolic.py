"""Formulas as SymPy expressions."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cmp_to_key, partial
from typing import Any

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate, expanded
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, columns_in, fold

MAX_EXPANDED = 100_000  # nodes
MAX_EXACT_POWER = 1000  # an exact 3**(10**9) would never finish
_HYPERBOLIC = ("sinh", "cosh", "tanh")


def _rounded(a: Any) -> Any:
    """Rounds a half to the even neighbour, for which SymPy has no function."""
    half = sympy.S.Half
    # A half above an even number rounds down, and anything else to floor(a + 1/2).
    rounds_down = sympy.Eq(sympy.Mod(a, 2, evaluate=False), half, evaluate=False)
    return _piecewise(rounds_down, a - half, sympy.floor(a + half, evaluate=False))


def _piecewise(test: Any, a: Any, b: Any) -> Any:
    """Returns `a` where the test holds, and `b` elsewhere."""
    return sympy.Piecewise((a, test), (b, True), evaluate=False)


def _where(condition: Any, a: Any, b: Any) -> Any:
    """Returns a `where` as a Piecewise, on the plain comparison if its condition is one."""
    if condition.is_Number:
        return condition if condition is sympy.nan else a if condition else b
    # `to_sympy` writes a comparison as a Piecewise of 1 and 0.
    if condition.is_Piecewise and [branch.expr for branch in condition.args] == [1, 0]:
        return _piecewise(condition.args[0].cond, a, b)
    return _piecewise(sympy.Ne(condition, 0, evaluate=False), a, b)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "square": lambda a: a**2,
    "cube": lambda a: a**3,
    "floor": lambda a: sympy.floor(a, evaluate=a.is_number),
    "round": _rounded,
    "where": _where,
    "cbrt": lambda a: _FUNCTIONS["sign"](a) * _FUNCTIONS["abs"](a) ** sympy.Rational(1, 3),
    # Evaluated, these would bring in re() and im(), or compare values that may be complex.
    **{
        name.lower(): partial(getattr(sympy, name), evaluate=False)
        for name in ("Abs", "sign", "Min", "Max", "Mod")
    },
}


def to_sympy(tree: Node, variables: Sequence[str]) -> sympy.Expr:
    """Builds the tree's expression, with whole numbers and simple exponents exact."""
    # SymPy would ask of each hyperbolic function if it is real, which takes seconds when they nest.
    stand_ins: defaultdict[Any, Any] = defaultdict(sympy.Dummy)

    def expression(node: Node, args: list[Any]) -> Any:
        if node.op == CONSTANT:
            return _number(node.value)
        if node.op == VARIABLE:
            return sympy.Symbol(variables[node.column])
        if node.op == "pow":
            return _power(*args)
        if node.op in (*COMPARISONS, "round") and not columns_in(node):
            return _number(evaluate(node, ()).item())
        if node.op in COMPARISONS:
            return _piecewise(sympy.Rel(*args, node.op, evaluate=False), 1, 0)
        value = (_FUNCTIONS.get(node.op) or getattr(sympy, node.op))(*args)
        if node.op in _HYPERBOLIC and not value.is_number:
            return value.xreplace({f: stand_ins[f] for f in value.atoms(getattr(sympy, node.op))})
        return value

    try:
        whole = fold(expanded(tree, MAX_EXPANDED), expression)
        return _restored(whole, {d: f for f, d in stand_ins.items()}) if stand_ins else whole
    except RecursionError:
        raise InputError("the formula is nested too deeply for SymPy") from None


def _restored(part: Any, originals: dict[Any, Any]) -> Any:
    """Undoes the stand-ins, and puts terms and factors in SymPy's own order."""
    part = originals.get(part, part)
    args = [_restored(arg, originals) for arg in part.args]
    if tuple(args) == part.args:
        return part
    if part.is_Add or part.is_Mul:
        args.sort(key=cmp_to_key(sympy.Basic.compare))
    if isinstance(part, ExprCondPair):
        return ExprCondPair(*args)
    return part.func(*args, evaluate=False)


def _number(value: float) -> Any:
    """Returns an Integer, or a Float with the digits that give the same double back."""
    if float(value).is_integer() and abs(value) < 1e15:  # up to 15 digits
        return sympy.Integer(int(value))
    # With 15 digits SymPy would print, and lambdify, another double than this one.
    return sympy.Float(repr(float(value)), 15 if float(f"{value:.15g}") == value else 17)


def _power(base: Any, exponent: Any) -> Any:
    """Returns a power, whose exponent is exact if it is in halves, thirds or quarters."""
    if exponent.is_Float and abs(exponent) < MAX_EXACT_POWER:
        fraction = sympy.Rational(exponent).limit_denominator(4)
        if float(fraction) == float(exponent):
            exponent = fraction
    if exponent.is_Rational and abs(exponent) > MAX_EXACT_POWER:
        return sympy.Pow(base, exponent, evaluate=False)
    return base**exponent
