"""A set of operators as the kernels see it: a symbol for each, and programs for the user's."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.algebra.derivative import derivative
from dimorph.formula.tree import CONSTANT, VARIABLE, Defined, Node, call, constant
from dimorph.kernels import symbols as s
from dimorph.kernels.workspace import DEFINITIONS, MAX_STEPS


class Alphabet(NamedTuple):
    names: list[str]  # by symbol
    codes: dict[str, int]
    definitions: np.ndarray | None  # for `workspace`; None if all operators are built in


def alphabet(operators: Collection[str]) -> Alphabet:
    """Returns the symbols of all built-in operators, and of the user's among these."""
    return _alphabet(tuple(operators))


@lru_cache(maxsize=32)
def _alphabet(operators: tuple[str, ...]) -> Alphabet:
    """Gives each of the user's operators a free symbol, and programs for its value and slopes."""
    names, codes = list(s.NAMES), {**s.CODES, CONSTANT: s.CONSTANT, VARIABLE: s.VARIABLE}
    defined = sorted(op for op in operators if isinstance(op, Defined))
    # The table starts with an index of three rows for each operator, and the steps follow.
    table, end = np.zeros(DEFINITIONS), 3 * s.CONSTANT
    for op in defined:
        arity = len(op.parameters)
        slots = range(s.FIRST_UNARY) if arity == 2 else range(s.FIRST_UNARY, s.CONSTANT)
        code = next((code for code in slots if not names[code]), None)
        if code is None:
            raise InputError(f"up to {s.SLOTS} operators of each count of arguments may be defined")
        names[code], codes[op] = op, code
        slopes = [derivative(op.body, j) for j in range(arity)]
        for k, tree in enumerate([op.body, *slopes]):
            steps = straight_line(tree, range(2))
            start, end = end, end + len(steps)
            if len(steps) > MAX_STEPS or end > len(table):
                raise InputError(f"the definitions, up to that of {op.name}, are too long")
            table[3 * code + k, :2] = start, end
            table[start:end] = steps
    return Alphabet(names, codes, table if defined else None)


def straight_line(tree: Node, columns: Sequence[int]) -> np.ndarray:
    """Returns a tree's steps as in `DEFINITIONS`, with `columns` as the first operands.

    Equal branches share one step.
    """
    steps: dict[tuple[float, ...], int] = {}  # each step's number as an operand
    done: dict[int, int] = {}  # by identity, since a derivative's branches are shared

    def place(*step: float) -> int:
        return steps.setdefault(step, len(columns) + len(steps))

    def operand(node: Node) -> int:
        if node.op == VARIABLE:
            return columns.index(node.column)
        if id(node) not in done:
            args = list(map(operand, node.args))
            if node.op == "where":  # both branches are gated, so that bounds can ignore either
                size, zero = place(s.ABS, args[0], args[0]), place(s.CONSTANT, 0.0, 0)
                first = place(s.WHERE, *args[:2])
                # |c| <= 0 is the negation of the condition c.
                second = place(s.WHERE, place(s.AT_MOST, size, zero), args[2])
                done[id(node)] = place(s.ELSE, first, second)
            elif args:
                done[id(node)] = place(s.CODES[node.op], args[0], args[-1])
            else:
                done[id(node)] = place(s.CONSTANT, node.value, 0)
        return done[id(node)]

    # The last step is the result, so a bare variable needs one too: 1*x.
    operand(call("*", constant(1), tree) if tree.op == VARIABLE else tree)
    return np.array(list(steps), np.float64)
