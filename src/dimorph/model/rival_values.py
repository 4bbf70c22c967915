"""The rivals' values on rows, and how these change with their constants."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count as counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.algebra.derivative import derivative
from dimorph.formula.evaluate import evaluate, fold, operate
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula
from dimorph.formula.tree import CONSTANT, VARIABLE, Defined, Node, call, constants_in, variable
from dimorph.model.model import Rival

BLOCK = 4096  # rows

Labels = Mapping[str, Any] | None  # of each row, by group column
Slopes = dict[int, Any]  # by the constant's place in `Formula.constants`; a name's first group


class OnRows(NamedTuple):
    """A rival on some rows."""

    rival: Rival
    length: int  # the count of rows
    columns: list[NDArray]  # the variables, and then the constants that differ by group
    codes: list[NDArray]  # for each of those constants, each row's group

    def values(self) -> NDArray:
        return np.broadcast_to(evaluate(self.rival.formula.tree, self.columns), self.length)


def _codes(formula: Formula, labels: Labels, rows: int, strict: bool = False) -> list[NDArray]:
    codes = formula.codes(labels, strict) if isinstance(formula, GroupedFormula) else []
    return [np.broadcast_to(groups, rows) for groups in codes]


def _looked_up(formula: Formula, codes: list[NDArray]) -> list[NDArray]:
    return formula.looked_up(codes) if isinstance(formula, GroupedFormula) else []


def values_where_known(formula: Formula, X: NDArray, labels: Labels) -> NDArray:
    """NaN in a group that the formula has no constants for."""
    if not (codes := _codes(formula, labels, len(X))):
        return formula(X)
    return evaluate(formula.tree, [*X.T, *_looked_up(formula, codes)])


def known_rows(formula: Formula, labels: Labels, count: int) -> NDArray[np.bool_]:
    return np.min([np.zeros(count), *_codes(formula, labels, count)], axis=0) == 0


def group_codes(rivals: Sequence[Rival], labels: Labels, rows: int) -> list[list[NDArray]]:
    """A group that only a rival does not know is -1, and that rival has no say there."""
    found: dict[Any, list[NDArray]] = {}
    keys = [getattr(rival.formula, "partitions", ()) for rival in rivals]
    for rival, key in zip(rivals, keys, strict=True):
        if key not in found:
            found[key] = _codes(rival.formula, labels, rows, strict=rival is rivals[0])
    return [found[key] for key in keys]


def blocks(
    rivals: Sequence[Rival], X: NDArray, codes: list[list[NDArray]]
) -> Iterator[tuple[slice, list[OnRows]]]:
    for rows in (slice(first, first + BLOCK) for first in range(0, len(X), BLOCK)):
        count, columns, block = len(X[rows]), list(np.ascontiguousarray(X[rows].T)), []
        for rival, all_codes in zip(rivals, codes, strict=True):
            groups = [column[rows] for column in all_codes]
            block.append(OnRows(rival, count, columns + _looked_up(rival.formula, groups), groups))
        yield rows, block


@cache
def _slope(op: str, arguments: int, side: int) -> Node:
    body = op.body if isinstance(op, Defined) else call(op, *map(variable, range(arguments)))
    return derivative(body, side)


def changes_of(on: OnRows) -> NDArray:
    """Of its values along each mode of its constants, to first order."""
    opened, places = on.rival.opened, counter()
    modes = np.reshape(on.rival.modes, (len(on.rival.modes), len(opened.constants)))
    shared, width = len(constants_in(opened.tree)), len(opened.variables)
    firsts = shared + np.cumsum([0, *map(len, getattr(opened, "values", ()))])
    codes = dict(zip(firsts.tolist(), on.codes, strict=False))  # by each name's first place

    def with_slopes(node: Node, args: list[tuple[Any, Slopes]]) -> tuple[Any, Slopes]:
        if node.op == VARIABLE:
            name = node.column - width
            return on.columns[node.column], {firsts[name]: 1.0} if name >= 0 else {}
        if node.op == CONSTANT:
            place = next(places)
            return np.float64(node.value), {place: 1.0} if modes[:, place].any() else {}
        values = [value for value, _ in args]
        slopes: Slopes = {}
        for side, (_, below) in enumerate(args):
            outer = evaluate(_slope(node.op, len(args), side), values) if below else 0.0
            for place, slope in below.items():
                slopes[place] = slopes.get(place, 0.0) + outer * slope  # the chain rule
        return operate(node.op, values), slopes

    changes = np.zeros((len(modes), on.length))
    for place, slope in fold(opened.tree, with_slopes)[1].items():
        steps = modes[:, place + codes[place].clip(0) if place in codes else [place]]
        changes += steps * np.where(np.isfinite(slope), slope, 0.0)  # 0**c has no slope in c
    return changes


def lengths(vectors: NDArray) -> NDArray:
    """Of each column, at any scale."""
    unit = np.abs(vectors).max(axis=0, initial=1e-300)
    return unit * np.sqrt(((vectors / unit) ** 2).sum(axis=0))
