"""Points outside the data, where the next rows may well fall, and how a formula behaves there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, call, columns_in, held, rewritten, walk
from dimorph.inference.space import Space

PROBES = 512
AT_AN_END = 0.2  # of a probe's variables
NEAR = 1.0  # ranges beyond the data, within which a pole counts
Limits = tuple[float, float]  # the least and the greatest value that the target can have
UNLIMITED = (-np.inf, np.inf)
# The distances at which a pole is sought, in ranges, and from how many rows.
STEPS, SCANNED_ROWS = np.linspace(0, NEAR, 48), 6


def beyond(ends: np.ndarray, ranges: Any, near: np.ndarray | None = None) -> np.ndarray:
    """Returns values past both ends of a variable, by so many times their distance from `near`.

    By default those are the other ends. A variable that keeps one sign nears zero by ratios, and so
    never passes it.
    """
    far = ends[::-1]
    near = far if near is None else near
    by_difference = ends + (ends - near) * ranges
    # An end is inward if it faces zero. It then takes the shorter of the two steps.
    by_ratio = np.where(ends * near > 0, np.abs(ends * (ends / near) ** ranges), 0.0)
    is_inward = (np.sign(ends) * far >= 0) & (np.abs(ends) < np.abs(far))
    return np.where(
        is_inward, np.sign(far) * np.maximum(by_ratio, by_difference * np.sign(far)), by_difference
    )


def values_around(tree: Node, space: Space, reach: float) -> np.ndarray:
    """Returns the values at mixtures of rows, with some variables `reach` ranges beyond them."""
    # The spare column -1 gives the number of points, even to a formula without variables.
    inputs, points = space.data.inputs(slice(PROBES)), {-1: np.zeros(PROBES)}
    for column in columns_in(tree):
        rng = np.random.default_rng(column)
        mixed = rng.choice(inputs[column], PROBES)
        ends = beyond(space.box[column], reach)
        points[column] = np.where(rng.random(PROBES) < AT_AN_END, rng.choice(ends, PROBES), mixed)
    return evaluate(tree, points)


def within_limits(tree: Node, values: np.ndarray, limits: Limits, space: Space) -> Node:
    """Cuts the tree off at each limit that these values of it pass. No fit moves that limit."""
    low, high = limits
    for op, limit, passes in (("max", low, values < low), ("min", high, values > high)):
        if op in space.operators and passes.any():
            tree = call(op, tree, held(limit))
    return tree


def without_gaps(tree: Node, space: Space) -> Node:
    """Puts max(u, 0) under each root or broken power whose u turns negative near the data."""

    def guarded(node: Node) -> Node:
        is_broken = node.op == "pow" and node.args[1].value > 0 and node.args[1].value % 1 != 0
        if not (is_broken or node.op == "sqrt"):
            return node
        values = values_around(node.args[0], space, NEAR)
        return node.with_arg(0, within_limits(node.args[0], values, (0.0, np.inf), space))

    return rewritten(tree, guarded)


class Singularity(NamedTuple):
    column: int
    at: float


def _divisors(tree: Node) -> Iterator[Node]:
    """Yields each branch that the formula divides by."""
    for node in walk(tree):
        if node.op == "/":
            yield node.args[1]
        elif node.op == "pow" and node.args[1].op == CONSTANT and node.args[1].value < 0:
            yield node.args[0]


def singularity(tree: Node, space: Space, limits: Limits = UNLIMITED) -> Singularity | None:
    """Returns the nearest place beyond the data where a divisor passes 0, or a value its limits.

    It follows some rows, while one variable moves out from either end of its range.
    """
    inputs, found = space.data.inputs(slice(SCANNED_ROWS)), []
    for column in columns_in(tree).intersection(space.varying.tolist()):
        for path in beyond(space.box[column, :, None], STEPS):
            # These broadcast, so that the values have a row for each data row and a column for each
            # step of the path.
            points = [*inputs[:, :, None]]
            points[column] = path[None]
            values = evaluate(tree, points)
            is_singular = ~np.isfinite(values) | (values < limits[0]) | (values > limits[1])
            for divisor in _divisors(tree):
                signs = np.sign(evaluate(divisor, points))
                # The divisor has passed 0 where its sign is not that of the first step.
                is_singular = is_singular | (signs * signs[:, :1] < 0)
            if is_singular.any():
                step = is_singular.any(axis=0).argmax()  # the first that is singular in any row
                found.append((step, Singularity(column, float(path[step]))))
    return min(found)[1] if found else None
