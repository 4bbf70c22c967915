"""The built-in operators. Each means what its NumPy function means, with no protection."""

from __future__ import annotations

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
    )
}


def arity(op: str) -> int:
    return len(op.parameters) if isinstance(op, Defined) else OPERATORS[op].arity


def name_of(op: str) -> str:
    return op.name if isinstance(op, Defined) else op
