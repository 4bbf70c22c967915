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


# The comparison gives 1 or 0, and NaN if either side is NaN.
def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b))


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, a, b))


COMPARISONS = {"<": np.less, "<=": np.less_equal, ">=": np.greater_equal, ">": np.greater}
OPPOSITE = {"<": ">=", "<=": ">", ">=": "<", ">": "<="}  # for the negation
MIRRORED = {"<": ">", "<=": ">=", ">=": "<=", ">": "<"}  # for the sides exchanged
_BY_ARITY: dict[int, dict[str, Any]] = {
    2: {
        "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "pow": np.power,
        "min": np.minimum, "max": np.maximum, "mod": np.mod,
        **{name: _comparison(test) for name, test in COMPARISONS.items()},
    },
    1: {
        "neg": np.negative, "square": np.square, "cube": _cube, "sqrt": np.sqrt, "cbrt": np.cbrt,
        "abs": np.abs, "sign": np.sign, "exp": np.exp, "log": np.log,
        "sin": np.sin, "cos": np.cos, "tan": np.tan, "tanh": np.tanh,
        "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh,
        "erf": _erf, "floor": np.floor, "round": np.rint,
    },
    3: {"where": _where},
}  # fmt: skip
OPERATORS = {
    name: Operator(name, count, function)
    for count, functions in _BY_ARITY.items()
    for name, function in functions.items()
}


def arity(op: str) -> int:
    return len(op.parameters) if isinstance(op, Defined) else OPERATORS[op].arity


def name_of(op: str) -> str:
    return op.name if isinstance(op, Defined) else op
