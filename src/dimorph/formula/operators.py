"""The built-in operators. Each means what its NumPy function means, with no protection.

Only a comparison and `where` differ from NumPy's: they pass a NaN on, as all the others do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.tree import Defined


class Operator(NamedTuple):
    name: str
    arity: int
    function: Callable[..., Any]


def _cube(a: Any) -> Any:
    return a * a * a


def _erf(a: Any) -> Any:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(a)


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b))


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, a, b))


COMPARISONS = {"<": np.less, "<=": np.less_equal, ">=": np.greater_equal, ">": np.greater}
OPPOSITE = {"<": ">=", "<=": ">", ">=": "<", ">": "<="}
MIRRORED = {"<": ">", "<=": ">=", ">=": "<=", ">": "<"}  # for the sides exchanged
OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for operator in (
        Operator("+", 2, np.add),
        Operator("-", 2, np.subtract),
        Operator("*", 2, np.multiply),
        Operator("/", 2, np.divide),
        Operator("pow", 2, np.power),
        Operator("min", 2, np.minimum),
        Operator("max", 2, np.maximum),
        Operator("mod", 2, np.mod),
        *(Operator(name, 2, _comparison(test)) for name, test in COMPARISONS.items()),
        Operator("neg", 1, np.negative),
        Operator("square", 1, np.square),
        Operator("cube", 1, _cube),
        Operator("sqrt", 1, np.sqrt),
        Operator("cbrt", 1, np.cbrt),
        Operator("abs", 1, np.abs),
        Operator("sign", 1, np.sign),
        Operator("exp", 1, np.exp),
        Operator("log", 1, np.log),
        Operator("sin", 1, np.sin),
        Operator("cos", 1, np.cos),
        Operator("tan", 1, np.tan),
        Operator("tanh", 1, np.tanh),
        Operator("asin", 1, np.arcsin),
        Operator("acos", 1, np.arccos),
        Operator("atan", 1, np.arctan),
        Operator("sinh", 1, np.sinh),
        Operator("cosh", 1, np.cosh),
        Operator("erf", 1, _erf),
        Operator("floor", 1, np.floor),
        Operator("round", 1, np.rint),
        Operator("where", 3, _where),
    )
}


def arity(op: str) -> int:
    return len(op.parameters) if isinstance(op, Defined) else OPERATORS[op].arity


def name_of(op: str) -> str:
    return op.name if isinstance(op, Defined) else op
