"""Finds the rows that sum up other rows, such as totals, means and standard deviations.

The layout says which rows to look at, and their numbers decide. Each must be a statistic of the
rows above, to the digits shown. The less a row stands out, the less likely that must be by chance.
"""

import math
import re
from decimal import Decimal
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dimorph.io.columns import Column

_FOOT = 20  # the last rows, which are always looked at
_UNLABELLED_FOOT = 4  # those of a short table that need nothing to set them apart
_REACH = 2_000  # the longest block whose subtotal is found whatever its label
_LONG = 100_000  # rows, past which that block is shorter
_REACH_IF_LONG = 200
_MOST_NUMBERS = 12  # columns that are looked at
_MOST_TEXTS = 4

# The greatest chance that readings would agree so well, at which a row is ...
_WORTH_A_LOOK = 0.1
_SURE_TOTAL = 0.05  # under a label that is unlike those of the readings
_SURE_STATISTIC = 0.01  # likewise
_SURE_BY_NUMBERS = 0.002  # whatever its label

_SPREADS = {"sd", "population_sd", "se", "ci", "variance"}  # which a reading seldom comes near
_WORDS = {  # with one of these, a short block and small whole numbers are evidence enough
    r"(sub-?)?total[es]?|(zwischen)?summe|sum|gesamt|somme|suma|итого|合计|合計": {"sum", "mean"},
    r"mean|average|avg|mittel(wert)?|moyenne|media|среднее|平均": {"mean"},
    r"s\.?d|st(an)?d\w*|s\.?e\.?m?|variance": _SPREADS,
    "n|count": {"count"},
    "min(imum)?": {"min"},
    "median": {"median"},
    "max(imum)?": {"max"},
}

# These judge how well a row agrees with the statistics of a block.
_QUARTILES = ("min", "lower", "median", "upper", "max")
_MOST_SORTED = 100_000  # readings, for their quartiles
_SHOWING_DIGITS = 8  # the first readings, which show how many digits a column has
_CLOSE = 0.01  # of a value
_ROUNDING = 1e-9  # of a value, or of a singular value
_REPEATED = 0.3  # the chance of a value that its column holds elsewhere too
_RANKED_ROWS = 100  # to tell whether a block lies on a line

Chances = dict[str, float]  # by the statistics that agree: that a reading would come as close


@np.errstate(all="ignore")
def summary_rows(columns: list[Column], lines: NDArray, rows: NDArray) -> NDArray:
    """Returns the summaries among `rows`. In a short table they may also stand above their rows."""
    found = _Scan(columns, lines, rows).summaries(_UNLABELLED_FOOT if len(rows) < _REACH else 1)
    if len(rows) > _REACH:
        return found
    last = max(j for j, column in enumerate(columns) if column.kind == "numbers")
    # The second scan goes from the bottom up, and leaves out any text right of the numbers.
    upwards = _Scan(columns[: last + 1], lines, np.setdiff1d(rows, found)[::-1])
    return np.append(found, upwards.summaries(unlabelled=0))


@lru_cache(256)
def _named_by(label: str) -> set[str]:
    """Returns the statistics that a word in the label stands for."""
    # It must be a whole word, and not the start of an abbreviation such as n.d.
    words = (word for word in _WORDS if re.search(rf"(?i)\b({word})\b(?!\.\w)", label))
    return {name for word in words for name in _WORDS[word]}


class _Scan:
    """Goes through `rows` in their order. A *place* is an index into them."""

    def __init__(self, columns: list[Column], lines: NDArray, rows: NDArray) -> None:
        """Picks the columns of numbers, and those of text that may hold labels."""
        self.rows = rows
        self.lines = lines
        self.numbers = [c.values for c in columns if c.kind == "numbers"][:_MOST_NUMBERS]
        self.texts = [  # but not the names of constants beside the table
            column
            for column, right in zip(columns, columns[1:] + columns[-1:], strict=True)
            if column.stray.any() or (column.kind == "text" and right.kind != "aside")
        ][:_MOST_TEXTS]
        self.usual: set[tuple] = set()  # the appearances of the rows that are readings
        self.found: list[int] = []  # the places of the summaries so far

    def label(self, place: int) -> str:
        """Joins the texts of a row."""
        # The place past the last row is asked for too, as the neighbour of that row.
        if place == len(self.rows):
            return ""
        row = self.rows[place]
        texts = (c.text[row].as_py() or "" for c in self.texts if np.isnan(c.values[row]))
        return " ".join(texts).strip()

    def appearance(self, place: int) -> tuple[str, bool, bool]:
        """Returns what could set a row apart: its label, a gap above it, or no first number."""
        label = self.label(place)
        row, before = self.rows[place], self.rows[max(place - 1, 0)]
        follows_gap = not label and abs(self.lines[row] - self.lines[before]) > 1
        # R1 and R2 are alike, and so are A and B. But N is a count.
        stem = re.sub(r"\d+|^[A-MO-Za-mo-z]$", "0", label)
        return stem, follows_gap, math.isnan(self.numbers[0][row])

    def summaries(self, unlabelled: int) -> NDArray:
        """Returns the summaries' rows. The last `unlabelled` rows are tried however they look."""
        count = len(self.rows)
        foot = range(max(0, count - _FOOT), count)
        reach = _REACH  # of a block, beyond which the scan skips to the foot
        if count > _LONG:
            reach = _REACH_IF_LONG
        elif any("mean" in _named_by(self.label(place)) for place in foot):
            reach = count  # a grand total says that there may be subtotals anywhere
        start = place = 0  # of the block of readings, and of the row in question
        while place < count:
            label, *_ = appearance = self.appearance(place)
            is_prominent = place in foot or _named_by(label)
            stands_out = appearance not in self.usual and (is_prominent or place - start <= _REACH)
            end = None
            if stands_out or (not label and place >= count - unlabelled):
                end = self.end_of_summary(place, self.rows[start:place])
                if self.found and is_prominent and not end:  # it may be a grand total
                    end = self.end_of_summary(place, np.delete(self.rows[:place], self.found))
            if end:
                self.found += range(place, end)
                start = place = end
            else:
                self.usual.add(appearance)
                place = max(place + 1, foot.start) if place - start >= reach else place + 1
        return self.rows[self.found]

    def end_of_summary(self, first: int, block: NDArray) -> int | None:
        """Returns where the rows from `first` on stop summing up the block, if one surely does.

        A row between two that agree is taken for a statistic that is unknown here.
        """
        if len(block) < (1 if self.found else 2):
            return None
        count = len(self.rows)
        stands_out = self.appearance(first) not in self.usual
        # The readings share few appearances, so that a new label means something.
        labels_are_regular = len(self.usual) <= max(1, first / 2)
        fewest = (2 if self.found else 3) if stands_out else 5  # readings, to go by numbers alone
        end = None
        is_sure = False
        for place in range(first, min(first + _FOOT, count)):
            label = self.label(place)
            named = _named_by(label)
            # A label that the next row repeats begins a group of readings, and is no summary's.
            is_unusual = self.appearance(place) not in self.usual and label != self.label(place + 1)
            if (label or self.label(first)) and not (stands_out and is_unusual):
                break
            chances = _agreements(self.numbers, self.rows[place], block, named)
            is_sure |= not named.isdisjoint(chances)
            if not is_sure and min(chances.values(), default=1) >= _WORTH_A_LOOK:
                break
            has_telling_label = labels_are_regular and label
            if chances:
                end = place + 1
            elif not has_telling_label or self.found:
                break

            # A mean alone may be the centre of a design. A deviation never comes before its mean.
            as_mean = chances.get("mean", 1) if stands_out else 1
            others = {"sum", *_SPREADS} if place > first else {"sum"}
            chance = min(as_mean, *(chances.get(name, 1) for name in others))
            if has_telling_label:
                is_sure |= chance < _SURE_STATISTIC or chances.get("sum", 1) < _SURE_TOTAL
            if len(block) >= fewest and chance < _SURE_BY_NUMBERS:
                is_sure |= _is_scattered(self.numbers, block, centred=chance == as_mean)
        return end if is_sure and (stands_out or end == count) else None


def _agreements(columns: list[NDArray], row: int, block: NDArray, named: set[str]) -> Chances:
    """Returns the statistics of the block that fit the whole row, each with its chance.

    If its label has `named` a statistic, a few of its columns may hold something else.
    """
    filled = [values for values in columns if np.isfinite(values[row])]
    if not filled:
        return dict.fromkeys(named, 1)
    # Fewer than half of the columns may disagree, and only under such a label.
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
            # The columns count as independent, so their chances multiply. An excused one is None.
            joint[name] = math.prod(filter(None, each))
    return joint


def _in_column(value: float, readings: NDArray) -> Chances:
    """Returns the statistics of the readings that round to the value, each with its chance."""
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
        # The value's own rounding, plus that of the readings as it carries into the statistic.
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
    # Bessel's correction. NumPy's division gives a single reading NaN, and no error.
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


def _is_scattered(columns: list[NDArray], block: NDArray, centred: bool) -> bool:
    """Says whether the columns are independent evidence, for a mean if `centred` or else a sum.

    On a straight line, a reading that is the mean in one column is the mean in all.
    """
    # Each column becomes a row here, scaled to at most 1. A mean needs full rank, and a sum 2.
    table = np.array([values[block[:_RANKED_ROWS]] for values in columns])
    table = np.nan_to_num(table / np.fmax.reduce(abs(table), axis=1, keepdims=True))
    if centred:
        table -= table.mean(axis=1, keepdims=True)
    return np.linalg.matrix_rank(table, _ROUNDING) >= (len(table) if centred else 2)
