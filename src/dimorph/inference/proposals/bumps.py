"""Sums of peaks, steps or decays in one variable, or of peaks in two, taken one at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import parse
from dimorph.formula.tree import Node, call, constant, free, substituted, variable
from dimorph.inference.proposals.table import WeightedTable
from dimorph.inference.proposals.tangent import Tangent, climb, times

MAX_VARIABLES = 2  # those that explain most
PROPOSED = 2  # sums for each, of different curves
FITTED = 3  # curves in one step
NEAR = 2  # places in a grid of constants
WINDOWS = (3, 6, 12, 24, 48, 96)  # counts of equally full ones, each of which may hold a bump
WINDOW_ROWS, WIDTH = 8, 0.7  # the fewest in one; and a bump's width over its window's
DECAYS = 20  # lifetimes, from the first hundredth of the rows to a few spans
SHORTEST, LONGEST = 1e-6, 3  # of those, in spans
GROWTHS = np.array([8, 3, 1])  # factors of e in a span
SMOOTH = 1.0  # a greater roughness leaves a variable too little to explain
CENTRES, WIDTHS = 96, (0.1, 0.25)  # of peaks in two variables; widths are in spans
BASELINE = 1 / 4  # of the best curve's gain, from which a slope is tried too
FIRST_SHARE = 100  # the shortest decay lasts for one in so many rows

GAUSSIAN = parse("exp(b*(x - a)**2)", "xab")[0]
LORENTZIAN = parse("1/((x - a)**2 + b)", "xab")[0]
LOGISTIC = parse("1/(1 + exp(b*(x - a)))", "xab")[0]
DECAY = parse("exp(a*x)", "xab")[0]
ROUND_PEAKS = (
    parse("exp(c*(x - a)**2 + d*(y - b)**2)", "xyabcd")[0],
    parse("1/(1 - c*(x - a)**2 - d*(y - b)**2)", "xyabcd")[0],
)


def bumps(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes sums of curves along the variables in which the target is smoothest."""
    jumps = {column: _roughness(table, column) for column in table.varying}
    leading = sorted(jumps, key=jumps.__getitem__)[:MAX_VARIABLES]
    for column in leading:
        if jumps[column] < SMOOTH:
            yield from _sums(table, [column], _grids(np.sort(table.x[column])))
    if len(leading) == len(table.varying) == 2:
        yield from _sums(table, leading, dict.fromkeys(ROUND_PEAKS, _round_grid(table, leading)))


def _roughness(table: WeightedTable, column: int) -> float:
    """Adds up the squared jumps of the target along a column. A random order gives 2."""
    order = np.argsort(table.x[column], kind="stable")
    return float(np.sum(np.diff(table.deviations[order]) ** 2))


def _sums(table: WeightedTable, columns: list[int], grids: dict[Node, np.ndarray]) -> list[Node]:
    """Builds a sum of each curve by matching pursuit, and returns the best of these sums."""
    sums = []
    for curve, grid in grids.items():
        if table.simplified(curve):
            # The constants broadcast, to give a row of values for each row of the grid.
            values = np.nan_to_num(evaluate(curve, [*table.x[columns], *grid.T[:, :, None]]))
            move = partial(_added, [*map(variable, columns)], curve, grid, values)
            sums.append(climb(table, constant(table.mean), [move]))
    return [fit.tree for fit in sorted(filter(None, sums), key=table.score)[:PROPOSED]]


def _round_grid(table: WeightedTable, columns: list[int]) -> np.ndarray:
    """Returns starting constants for round peaks: some rows as centres, at a few widths."""
    spans = np.ptp(table.box[columns], axis=1)
    centres = table.x[columns, :CENTRES].T
    # A row is (a, b, c, d) of ROUND_PEAKS: the centre, and -1/width² along each variable.
    return np.array(
        [[*centre, *-((share * spans) ** -2)] for centre in centres for share in WIDTHS]
    )


def _grids(x: np.ndarray) -> dict[Node, np.ndarray]:
    """Returns the starting constants (a, b) of each curve, spread over the sorted values x."""
    counts = [count for count in WINDOWS if count <= max(WINDOWS[1], len(x) / WINDOW_ROWS)]
    edges = [x[np.linspace(0, len(x) - 1, count + 1).astype(int)] for count in counts]
    low, high = np.hstack([(points[:-1], points[1:]) for points in edges])  # of every window
    centres, widths = (low + high) / 2, WIDTH * (high - low)

    span = x[-1] - x[0] or 1.0
    first_rows = max(x[1 + len(x) // FIRST_SHARE] - x[0], SHORTEST * span)
    # A negative lifetime is a growth.
    lifetimes = np.r_[np.geomspace(first_rows, LONGEST * span, DECAYS), -span / GROWTHS]
    return {
        GAUSSIAN: np.c_[centres, -1 / widths**2],
        LORENTZIAN: np.c_[centres, widths**2],
        LOGISTIC: np.c_[centres, -2 / widths],
        DECAY: np.c_[-1 / lifetimes, 0 * lifetimes],
    }


def _added(
    inputs: list[Node], curve: Node, grid: np.ndarray, values: np.ndarray, tangent: Tangent
) -> Iterator[Node]:
    """Yields the formula plus a sloping baseline, and plus each of the few best curves.

    `values` holds the curve for each row of constants in `grid`.
    """
    table, x = tangent.table, inputs[0]
    effect = table.weights[None]  # of a term that is added to the whole formula
    (gains,), (weights,) = tangent.scores(effect, values)
    line_gain, slope = tangent.scores(effect, table.x[[x.column]])
    if line_gain.item() > BASELINE * gains.max():
        yield call("+", tangent.tree, times(slope.item(), x))
    for _ in range(FITTED):
        k = int(gains.argmax())
        if gains[k] > 0:
            bump = substituted(curve, [*inputs, *map(free, grid[k])])
            yield call("+", tangent.tree, times(weights[k], bump))
        gains[max(k - NEAR, 0) : k + NEAR + 1] = 0  # so that the next is not this curve again
