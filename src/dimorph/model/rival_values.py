"""The rivals' values on rows, and how these change with their constants."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.algebra.derivative import derivative
from dimorph.formula.evaluate import evaluate, operate
from dimorph.formula.grouped import Groups
from dimorph.formula.tree import CONSTANT, VARIABLE, Defined, Node, call, fold, variable
from dimorph.model.model import Rival

BLOCK = 8192  # rows

Labels = Mapping[str, Any] | None  # of each row, by group column
Codes = dict[Groups, NDArray]  # each row's group, in each partition
Slopes = dict[int, Any]  # by the constant: the shared ones, and then those that differ by group


class OnRows(NamedTuple):
    """A rival on some rows."""

    rival: Rival
    values: NDArray
    changes: NDArray  # of the values along each mode of its constants, to first order


def group_codes(rivals: Sequence[Rival], labels: Labels, rows: int) -> Codes:
    """Returns each row's groups. One that a rival does not know is -1, where it has no say."""
    codes = rivals[0].formula.codes(labels)
    for groups in {groups for rival in rivals for groups in rival.formula.by_partition} - {*codes}:
        codes[groups] = groups.codes(labels, strict=False)
    return {groups: np.broadcast_to(column, rows) for groups, column in codes.items()}


def blocks(
    rivals: Sequence[Rival], X: NDArray, codes: Codes
) -> Iterator[tuple[slice, list[OnRows]]]:
    """Evaluates the rivals on a block of rows at a time, which fits into the cache."""
    for first in range(0, len(X), BLOCK):
        rows = slice(first, first + BLOCK)
        columns = np.ascontiguousarray(X[rows].T)
        in_block = {groups: column[rows] for groups, column in codes.items()}
        yield rows, [_on_rows(rival, columns, in_block) for rival in rivals]


def _on_rows(rival: Rival, variables: NDArray, codes: Codes) -> OnRows:
    """Evaluates a rival, with its slopes by forward differentiation."""
    opened = rival.opened
    variable_count, row_count = variables.shape
    columns = [*variables, *opened.looked_up(codes)]
    modes = np.reshape(rival.modes, (len(rival.modes), len(opened.constants)))
    # A mode lists the shared constants, and then each other constant's value in each group.
    first = shared = len(opened.form.constants)
    steps = [modes[:, [place]] for place in range(shared)]  # of each constant, along each mode
    for groups, values in opened.by_group.values():
        steps.append(modes[:, first + codes[groups].clip(0)])
        first += len(values)
    places = count()

    def with_slopes(node: Node, args: list[tuple[Any, Slopes]]) -> tuple[Any, Slopes]:
        """Returns a node's value, and its slope in each constant below it."""
        if node.op == VARIABLE:
            differs = node.column >= variable_count  # a constant that differs by group
            return columns[node.column], {
                shared + node.column - variable_count: 1.0
            } if differs else {}
        if node.op == CONSTANT:
            place = next(places)
            return np.float64(node.value), {place: 1.0} if steps[place].any() else {}
        values = [value for value, _ in args]
        slopes: Slopes = {}
        for side, (_, below) in enumerate(args):
            outer = evaluate(_slope(node.op, len(args), side), values) if below else 0.0
            for place, slope in below.items():
                slopes[place] = slopes.get(place, 0.0) + outer * slope  # the chain rule
        return operate(node.op, values), slopes

    changes = np.zeros((len(modes), row_count))
    for place, slope in fold(opened.tree, with_slopes)[1].items():
        changes += steps[place] * np.where(np.isfinite(slope), slope, 0.0)  # 0**c has no slope in c
    return OnRows(rival, np.broadcast_to(evaluate(rival.formula.tree, columns), row_count), changes)


@cache
def _slope(op: str, arguments: int, side: int) -> Node:
    """Returns an operator's derivative in one of its arguments."""
    body = op.body if isinstance(op, Defined) else call(op, *map(variable, range(arguments)))
    return derivative(body, side)


def lengths(vectors: NDArray) -> NDArray:
    """Returns the Euclidean length of each column, also where the squares would overflow."""
    unit = np.abs(vectors).max(axis=0, initial=1e-300)
    return unit * np.sqrt(((vectors / unit) ** 2).sum(axis=0))
