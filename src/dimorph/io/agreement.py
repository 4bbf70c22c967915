"""Whether a row's numbers are statistics of other rows, and how likely that is by chance."""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

SPREADS = {"sd", "population_sd", "se", "ci", "variance"}  # which a reading seldom comes near
_QUARTILES = ("min", "lower", "median", "upper", "max")
_MOST_SORTED = 100_000  # readings, for their quartiles
_SHOWING_DIGITS = 8  # the first readings, which show how many digits a column has
_ROUGH = 0.03  # of a value; an agreement that is no closer is no evidence
_REPEATED = 0.3  # the chance of a value that its column holds elsewhere too
_SHORT = 2_000  # readings; in a shorter block, one column of a wide row may disagree
_RANKED_ROWS = 100  # to tell whether a block lies on a line
_RANK_TOLERANCE = 1e-9

Chances = dict[str, float]  # by the statistics that agree: that a reading would come as close


def agreements(columns: list[NDArray], row: int, block: NDArray, named: set[str]) -> Chances:
    """Returns the statistics of the block that fit the whole row.

    A total, or a statistic that the label has `named`, may hold something else in a few columns.
    """
    filled = [values for values in columns if np.isfinite(values[row])]
    if not filled:
        return dict.fromkeys(named, 1)
    excused = (len(filled) - 1) // 2 if named else int(len(filled) > 3 and len(block) < _SHORT)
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
        if each.count(None) <= (excused if name in {"sum", *named} else 0):
            joint[name] = math.prod(filter(None, each))
    return joint


def _in_column(value: float, readings: NDArray) -> Chances:
    """Returns the statistics of the readings that round to the value."""
    readings = readings[np.isfinite(readings)]
    if not len(readings):
        return {}
    size = abs(value)
    resolution = min(map(_last_digit, readings[:_SHOWING_DIGITS]))
    # A value such as 2 may be 2.00, so its digit is no coarser than the readings' or a third of it.
    digit = min(_last_digit(value), max(resolution, size / 3))
    unshown = resolution / 2 if resolution < 1 else 0  # a sheet holds more digits than it shows
    statistics = _statistics(readings)
    in_percent = digit / 2 + 100 * unshown / abs(statistics["mean"])
    # A quartile is a reading itself, so it must agree to 1%. In a sum, the unshown digits add up.
    tolerances = dict.fromkeys(_QUARTILES, min(digit / 2, size / 100)) | {
        "sum": digit / 2 + unshown * len(readings) ** 0.5,
        "count": 0,
        "percent": in_percent,
        "population_percent": in_percent,
    }
    # The chance is the width of the window that the value hits, over that of all readings.
    span = max(statistics["range"], abs(value - statistics["mean"]))
    chances = {}
    for name, exact in statistics.items():
        miss = abs(value - exact)
        if miss <= tolerances.get(name, (digit + unshown) / 2) + 1e-9 * size:
            window = max(2 * miss, min(digit, resolution))
            chances[name] = min(1, window / span) if miss <= _ROUGH * size else 1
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
    return np.linalg.matrix_rank(table, _RANK_TOLERANCE) >= (len(table) if centred else 2)
