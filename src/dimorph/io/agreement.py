"""Whether a row's numbers are statistics of other rows, and how likely that is by chance."""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

SPREADS = {"sd", "population_sd", "se", "ci", "variance"}  # which a reading seldom comes near
_QUARTILES = ("min", "lower", "median", "upper", "max")
_MOST_SORTED = 100_000  # readings, for their quartiles
_SHOWING_DIGITS = 8  # the first readings, which show how many digits a column has
_CLOSE = 0.01  # of a value
_ROUNDING = 1e-9  # of a value, or of a singular value
_REPEATED = 0.3  # the chance of a value that its column holds elsewhere too
_RANKED_ROWS = 100  # to tell whether a block lies on a line

Chances = dict[str, float]  # by the statistics that agree: that a reading would come as close


def agreements(columns: list[NDArray], row: int, block: NDArray, named: set[str]) -> Chances:
    """Returns the statistics of the block that fit the whole row.

    If its label has `named` a statistic, a few of its columns may hold something else.
    """
    filled = [values for values in columns if np.isfinite(values[row])]
    if not filled:
        return dict.fromkeys(named, 1)
    excused = (len(filled) - 1) // 2 if named else 0
    by_column: list[Chances] = []
    for values in filled:
        chances = _in_column(float(values[row]), values[block])
        if chances and np.count_nonzero(values == values[row]) > 1:
            chances = {name: max(chance, _REPEATED) for name, chance in chances.items()}
        by_column.append(chances)
        if by_column.count({}) > excused:
            return {}
    joint = {}
    for name in set().union(*by_column):
        # A row of totals may give the mean of a column that has no meaningful sum.
        instead = "mean" if name == "sum" else name
        each = [chances.get(name, chances.get(instead)) for chances in by_column]
        if each.count(None) <= (excused if name in named else 0):
            joint[name] = math.prod(filter(None, each))
    return joint


def _in_column(value: float, readings: NDArray) -> Chances:
    """Returns the statistics of the readings that round to the value."""
    readings = readings[np.isfinite(readings)]
    if not len(readings):
        return {}
    statistics = _statistics(readings)
    digit = _last_digit(value)
    resolution = min(map(_last_digit, readings[:_SHOWING_DIGITS]))
    # A sheet holds more digits than it shows. These add up in a sum, and are magnified in percent.
    unshown = resolution / 2 if resolution < 1 else 0
    in_percent = 100 / abs(statistics["mean"])
    gains = {"sum": len(readings) ** 0.5, "percent": in_percent, "population_percent": in_percent}
    span = max(statistics["range"], abs(value - statistics["mean"]))
    chances = {}
    for name, exact in statistics.items():
        miss = abs(value - exact)
        tolerance = digit / 2 + unshown * gains.get(name, 0.5)
        if name in (*_QUARTILES, "count"):  # any reading is near these, so rounding is no excuse
            tolerance = min(digit / 2, _CLOSE * abs(value))
        if miss <= tolerance + _ROUNDING * abs(value):
            # The chance is the width of the window that the value hits, over that of the readings.
            window = max(2 * miss, min(digit, resolution))
            chances[name] = min(1, window / span)
    return chances


def _last_digit(value: float) -> float:
    """Returns one unit of the value's last digit, such as 0.01 for 2.35."""
    exponent = Decimal(f"{value:.12g}").normalize().as_tuple().exponent
    # Trailing zeros count as digits up to the third, so 200 is exact but 123,000 may be rounded.
    return min(10.0 ** int(exponent), max(1, abs(value) / 100))


def _statistics(readings: NDArray) -> dict[str, float]:
    """Returns all that a spreadsheet's user is likely to put below a column."""
    count = len(readings)
    mean = readings.mean()
    population_sd = readings.std()
    sd = population_sd * np.sqrt(np.divide(count, count - 1))
    statistics = {
        "sum": mean * count,
        "mean": mean,
        "count": count,
        "range": np.ptp(readings),
        "population_sd": population_sd,
        "sd": sd,
        "variance": sd**2,
        "se": sd / count**0.5,
        "ci": 1.959964 * sd / count**0.5,  # a spreadsheet's CONFIDENCE, at 95%
        "cv": sd / mean,
        "percent": 100 * sd / mean,
        "population_percent": 100 * population_sd / mean,
    }
    if count <= _MOST_SORTED:
        statistics |= zip(_QUARTILES, np.percentile(readings, range(0, 101, 25)), strict=True)
    return statistics


def is_scattered(columns: list[NDArray], block: NDArray, centred: bool) -> bool:
    """Says whether the columns are independent evidence, for a mean if `centred` or else a sum.

    On a straight line, a reading that is the mean in one column is the mean in all.
    """
    table = np.array([values[block[:_RANKED_ROWS]] for values in columns])
    table = np.nan_to_num(table / np.fmax.reduce(abs(table), axis=1, keepdims=True))
    if centred:
        table -= table.mean(axis=1, keepdims=True)
    return np.linalg.matrix_rank(table, _ROUNDING) >= (len(table) if centred else 2)
