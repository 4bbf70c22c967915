"""Reads an unknown off a calibration curve: the input at which the formula has a value.

Its interval holds the inputs at which the value lies within the band for a new reading (Fieller
1954), so it allows for the noise of that reading and for the doubt about the curve.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError, in_quotes
from dimorph.formula.evaluate import evaluate
from dimorph.formula.times import in_seconds
from dimorph.model.derived import student
from dimorph.model.intervals import interval
from dimorph.model.model import Constant, Model

POINTS = 64  # on the range of the data, and as many beyond it, where a crossing is looked for
FARTHEST = 1e3  # ranges from the data
HALVINGS = 52  # one for each bit of a double's fraction
BAND_HALVINGS = 16
STEP = 1e-6  # of the input, for a slope
GROWTH = 4  # of each step toward the edge of the band


@np.errstate(all="ignore")
def invert(model: Model, y: Any, level: float = 0.95, given: Any = ()) -> list[Constant]:
    """Returns the input for each value and, if no labels are given, for each group.

    `given` has the other inputs and the labels, by name. A value gives NaN if the curve never has
    it, or has it twice within the range of the data.
    """
    formula = model.formula()
    rivals = model.required_rivals()
    name = unknown_of(model, given)
    column = formula.variables.index(name)
    X, labels = _inputs(model, given, len(y))
    groups = formula.groups
    if not labels:  # each value is repeated for every group
        in_turn = np.tile(np.array(groups.labels, object).T, len(y))
        labels = dict(zip(groups.columns, in_turn, strict=True))
        X = X.repeat(len(groups.labels), axis=0)
        y = np.repeat(y, len(groups.labels))
    columns = [*X.T, *formula.looked_up(formula.codes(labels))]

    def excess(x: NDArray) -> NDArray:
        """Returns by how much the formula passes each value."""
        columns[column] = x
        return evaluate(formula.tree, columns) - y

    def band(x: NDArray) -> tuple[NDArray, NDArray]:
        """Returns the bounds on a new reading."""
        X[:, column] = x
        return interval(rivals, X, level, True, labels)

    def is_inside(x: NDArray) -> NDArray:
        """Marks the values that could be readings at these inputs."""
        low, high = band(x)
        return (low <= y) & (y <= high)

    least, most = model.training.ranges[column]
    span = most - least
    x = _crossing(excess, least, most, len(y))
    # To first order, the interval reaches as far as half the band's width over the curve's slope.
    step = STEP * np.where(x == 0, span, np.minimum(np.abs(x), span))
    low, high = band(x)
    reach = (high - low) * step / np.abs(excess(x + step) - excess(x - step))
    errors = reach / student(rivals[0].freedom, level)
    ends = [_edge(is_inside, x, sign * reach, FARTHEST * span) for sign in (-1, 1)]
    names = [None] * len(y)
    if groups.columns:
        names = np.take(groups.names, groups.codes(labels)).tolist()
    rows = zip(names, *np.array([x, errors, *ends]).tolist(), strict=True)
    return [Constant(name, group, x, error, "", *ends) for group, x, error, *ends in rows]


def unknown_of(model: Model, given: Container[str]) -> str:
    """Returns the formula's one input, or that one among several which is not given."""
    used = model.formula().used_variables
    unknown = [name for name in used if name not in given] if used[1:] else used
    if len(unknown) != 1:
        names = in_quotes(used) or "no input"
        raise InputError(f"the formula depends on {names}: to invert it, give all but one of them")
    return unknown[0]


def _inputs(model: Model, given: Any, count: int) -> tuple[NDArray, dict[str, Any]]:
    """Returns so many rows, and their labels. An input that is not given gets a usual value."""
    training = model.training
    X = np.tile(np.mean(training.ranges, axis=1), (count, 1))
    try:
        for column, name in enumerate(training.variables):
            if name in given:
                X[:, column] = in_seconds(given[name])[0]
        return X, {n: np.broadcast_to(given[n], count) for n in training.groups if n in given}
    except ValueError:
        raise InputError("give each other input once, or once for each value") from None


def _crossing(excess: Callable[[Any], NDArray], least: float, most: float, count: int) -> NDArray:
    """Returns the one zero within the range of the data or, if there is none, the nearest.

    It does so for each of `count` values, with NaN for no zero or for several within that range.
    """
    beyond = (most - least) * np.geomspace(1 / POINTS, FARTHEST, POINTS // 2)
    small = most * np.geomspace(1e-12, 1, POINTS) if least >= 0 else 0  # as doses span decades
    grid = np.unique(np.r_[np.linspace(least, most, POINTS), least - beyond, most + beyond, small])
    # These have a row for each step of the grid, and a column for each value.
    signs = np.sign([excess(np.full(count, x)) for x in grid])
    crosses = (signs[:-1] * signs[1:] < 0) | (signs[:-1] == 0)
    distances = np.maximum(least - grid[:-1], grid[1:] - most).clip(0)  # from the data
    nearest = np.where(crosses, distances[:, None], np.inf).argmin(axis=0)
    before = excess(grid[nearest])
    side = np.sign(before)
    x = _bisected(lambda x: excess(x) * side > 0, grid[nearest], grid[nearest + 1], HALVINGS)
    # The sign changes at a pole too, but there the excess grows as the bracket narrows.
    is_pole = np.abs(excess(x)) > np.abs(before)
    is_lone = crosses.any(axis=0) & (crosses[distances == 0].sum(axis=0) <= 1)
    return np.where(is_lone & ~is_pole, x, np.nan)


def _edge(holds: Callable[[NDArray], NDArray], x: NDArray, step: NDArray, far: float) -> NDArray:
    """Returns where the condition stops holding, going from x in the step's direction.

    That is infinite if it still holds at the distance `far`.
    """
    inner = x  # the farthest point that is known to hold
    step = np.where(np.abs(step) < far, step, np.copysign(far, step))
    while (goes_on := holds(x + step) & (step != 0) & np.isfinite(inner)).any():
        reached = np.where(np.abs(step) < far, x + step, step * np.inf)
        inner = np.where(goes_on, reached, inner)
        step = np.where(goes_on, GROWTH * step, step)
    return np.where(np.isinf(inner), inner, _bisected(holds, inner, x + step, BAND_HALVINGS))


def _bisected(
    holds: Callable[[NDArray], NDArray], inner: NDArray, outer: NDArray, halvings: int
) -> NDArray:
    """Returns the point between `inner` and `outer` at which the condition stops holding."""
    for _ in range(halvings):
        middle = (inner + outer) / 2
        inner, outer = np.where(holds(middle), (middle, outer), (inner, middle))
    return (inner + outer) / 2
