"""Points outside the data, where the next rows may well fall, and how a formula behaves there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, call, columns_in, exact, rewritten, walk
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.space import Space

PROBES = 512
AT_AN_END = 0.2  # of a probe's variables
NEAR = 1.0  # ranges beyond the data, within which a pole counts
UNLIMITED = (-np.inf, np.inf)
STEPS, SCANNED_ROWS = 48, 6


@np.errstate(all="ignore")
def beyond(ends: np.ndarray, ranges: Any, near: np.ndarray | None = None) -> np.ndarray:
    """Past both ends of a variable, by so many times their distance from the values `near` them.

    By default those are the other ends. A variable that keeps one sign nears zero by ratios, and so
    never passes it.
    """
    far = ends[::-1]
    near = far if near is None else near
    moved = ends + (ends - near) * ranges
    slowly = np.where(ends * near > 0, np.abs(ends * (ends / near) ** ranges), 0.0)
    is_inward = (np.sign(ends) * far >= 0) & (np.abs(ends) < np.abs(far))
    return np.where(is_inward, np.sign(far) * np.maximum(slowly, moved * np.sign(far)), moved)


def values_around(tree: Node, space: Space, reach: float) -> np.ndarray:
    """At points that mix several rows, with some variables beyond their ranges by this share."""
    inputs, points = space.data.inputs(slice(PROBES)), {-1: np.zeros(PROBES)}
    for column in columns_in(tree):
        rng = np.random.default_rng(column)
        mixed, ends = rng.choice(inputs[column], PROBES), beyond(space.box[column], reach)
        points[column] = np.where(rng.random(PROBES) < AT_AN_END, rng.choice(ends, PROBES), mixed)
    return evaluate(tree, points)


def within_limits(
    tree: Node, values: np.ndarray, limits: tuple[float, float], space: Space
) -> Node:
    """Cut off at what the target can be, if these values of it go beyond."""
    for op, limit, is_beyond in zip(("max", "min"), limits, (np.less, np.greater), strict=True):
        if op in space.operators and is_beyond(values, limit).any():
            tree = call(op, tree, exact(limit))
    return tree


def without_gaps(tree: Node, space: Space) -> Node:
    """With max(u, 0) under each root or broken power whose u turns negative near the data."""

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
    for node in walk(tree):
        if node.op == "/":
            yield node.args[1]
        elif node.op == "pow" and node.args[1].op == CONSTANT and node.args[1].value < 0:
            yield node.args[0]


def _paths(tree: Node, space: Space) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Some rows, with one of the formula's variables moving out from one end of its range."""
    inputs, steps = space.data.inputs(slice(SCANNED_ROWS)), np.linspace(0, NEAR, STEPS)
    for column in columns_in(tree) & {*space.varying.tolist()}:
        for path in beyond(space.box[column, :, None], steps):
            points = [*inputs[:, :, None]]
            points[column] = path[None]
            yield column, points


def singularity(
    tree: Node, space: Space, limits: tuple[float, float] = UNLIMITED
) -> Singularity | None:
    """The nearest place beyond the data where a divisor passes 0, or no value is within limits."""
    found = []
    for column, points in _paths(tree, space):
        values = evaluate(tree, points)
        is_singular = ~np.isfinite(values) | (values < limits[0]) | (values > limits[1])
        for divisor in _divisors(tree):
            signs = np.sign(evaluate(divisor, points))
            is_singular = is_singular | (signs * signs[:, :1] < 0)
        for step in np.flatnonzero(is_singular.any(axis=0))[:1]:
            found.append((step, Singularity(column, float(points[column][0, step]))))
    return min(found)[1] if found else None


def turns_back(tree: Node, space: Space) -> bool:
    """Whether a trend from the middle of the data to their end is undone soon after it."""
    medians = np.median(space.data.inputs(slice(JUDGED_ROWS)), axis=1)
    for column, points in _paths(tree, space):
        beyond = evaluate(tree, points)
        points[column] = medians[column]
        at_end, in_the_middle = beyond[:, :1], evaluate(tree, points)
        if ((beyond - at_end) * np.sign(at_end - in_the_middle) < -space.data.spread).any():
            return True
    return False
