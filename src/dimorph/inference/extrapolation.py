"""Points outside the data, where the next rows may well fall, and how a formula behaves there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, call, columns_in, exact, walk
from dimorph.inference.dataset import JUDGED_ROWS, padded
from dimorph.inference.space import Space
from dimorph.kernels.simd.lanes import aligned_copy, aligned_zeros

PROBES = 128
PROBES_EACH = 12  # for each variable
AT_AN_END = 0.2  # of the variables of a recombined row
LAST_ROWS = 3  # whose gaps show how far the next may lie
NEXT_ROWS, FARTHEST = 5, 0.25  # or so many mean gaps, up to this share of the range
ROWS_FOR_GAPS = 50  # of fewer, the last gaps are a matter of chance
NEAR = 1.0  # ranges beyond the data, within which a pole counts
UNLIMITED = (-np.inf, np.inf)
STEPS, SCANNED_ROWS = 48, 6


class Outskirts:
    """`points` are rows with one variable beyond its range; `recombined` mix several rows."""

    def __init__(self, space: Space, reach: float = 0.0) -> None:
        """A variable moves at least by `reach`, as a share of its range."""
        data, rng = space.data, np.random.default_rng(0)
        inputs, columns = data.inputs(slice(JUDGED_ROWS)), space.varying[:PROBES]
        rows = inputs.shape[1]
        count = padded(min(PROBES, 1 + PROBES_EACH * len(columns)))
        self.points = aligned_zeros((len(inputs), count))
        self.points[:] = inputs[:, rng.integers(rows, size=count)]

        shape = len(inputs), 4 * PROBES if len(inputs) < PROBES else PROBES
        mixed = np.take_along_axis(inputs, rng.integers(rows, size=shape), axis=1)
        ends = np.take_along_axis(data.box, rng.integers(2, size=shape), axis=1)
        self.recombined = aligned_copy(np.where(rng.random(shape) < AT_AN_END, ends, mixed))
        if not len(columns):
            return

        values, (low, high) = inputs[columns], data.box[columns].T
        last, ordered = min(LAST_ROWS, rows - 1), np.sort(values)
        # The fewer the rows, the farther beyond them the next one may lie.
        ranges = max(reach, min(FARTHEST, NEXT_ROWS / data.count))
        gaps = min(1, rows / ROWS_FOR_GAPS) * rows / data.count
        beyond = [
            _beyond(low, ordered[:, last], high, gaps, ranges),
            _beyond(high, ordered[:, -last - 1], low, gaps, ranges),
        ]
        # Each end of each variable in turn, and at first from the row that is there.
        turn = np.arange(count)
        which, side = turn // 2 % len(columns), turn % 2
        extreme = np.array([values.argmin(axis=1), values.argmax(axis=1)])[side, which]
        is_first = turn < 2 * len(columns)
        self.points[:, is_first] = inputs[:, extreme[is_first]]
        self.points[columns[which], turn] = np.array(beyond)[side, which]


@np.errstate(all="ignore")
def _beyond(
    end: np.ndarray, near: np.ndarray, far: np.ndarray, gaps: Any, ranges: Any
) -> np.ndarray:
    """Past the end by so many of its gaps to `near`, and so many of its ranges to `far`.

    A variable that keeps one sign nears zero by ratios, and so never passes it.
    """
    moved = end + (end - near) * gaps + (end - far) * ranges
    slowly = end * (end / near) ** gaps * (end / far) ** ranges
    slowly = np.where(end * near > 0, np.fmin(np.abs(slowly), np.abs(end)), 0.0)
    is_inward = (np.sign(end) * far >= 0) & (np.abs(end) < np.abs(far))
    return np.where(is_inward, np.sign(far) * np.maximum(slowly, moved * np.sign(far)), moved)


def beyond_the_ends(levels: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Below and above these sorted values, by multiples of the span of the last few."""
    last = min(LAST_ROWS, len(levels) - 1)
    ends, near = levels[[0, -1], None], levels[[last, -last - 1], None]
    points = _beyond(ends, near, ends[::-1], gaps, 0.0)
    if 0 < levels[0] <= levels[1] - levels[0]:  # one more step would reach 0
        points[0, gaps > np.median(gaps)] = 0
    return points


def within_limits(
    tree: Node, values: np.ndarray, limits: tuple[float, float], space: Space
) -> Node:
    """Cut off at what the target can be, if these values of it go beyond."""
    for op, limit, is_beyond in zip(("max", "min"), limits, (np.less, np.greater), strict=True):
        if op in space.operators and is_beyond(values, limit).any():
            tree = call(op, tree, exact(limit))
    return tree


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
        for end, far in (space.box[column], space.box[column][::-1]):
            points = [*inputs[:, :, None]]
            points[column] = _beyond(np.array(end), end, far, 0.0, steps)[None]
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
