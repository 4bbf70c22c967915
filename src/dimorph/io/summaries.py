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

RANKED_ROWS, RANK_TOLERANCE = 100, 1e-9  # to tell whether a block lies on a line
_FOOT = 20  # the last rows, which are always looked at
_REACH = 2_000  # the longest block whose subtotal is found whatever its label
_NUMBERS, _TEXTS = 12, 4  # the columns of each kind that are looked at
_LONG = 100_000  # rows, past which a table is not searched as closely

# The greatest chance that readings would agree so well, at which a row is ...
_WORTH_A_LOOK = 0.1
_SURE_TOTAL = 0.05  # under a label that is unlike those of the readings
_SURE_STATISTIC = 0.01  # likewise
_SURE_BY_NUMBERS = 0.002  # whatever its label
_REPEATED = 0.3  # the chance of a value that its column holds elsewhere too

_SPREADS = {"sd", "population_sd", "se", "ci", "variance"}  # which a reading seldom comes near
_QUARTILES = ("min", "lower", "median", "upper", "max")
_WORDS = {  # with one of these, a short block and small whole numbers are evidence enough
    r"(sub-?)?total[es]?|(zwischen)?summe|sum|gesamt|somme|suma|итого|合计|合計": {"sum", "mean"},
    r"mean|average|avg|mittel(wert)?|moyenne|media|среднее|平均": {"mean"},
    r"s\.?d|st(an)?d\w*|s\.?e\.?m?|variance": _SPREADS,
    "n|count": {"count"},
    "min(imum)?": {"min"},
    "median": {"median"},
    "max(imum)?": {"max"},
}


@np.errstate(all="ignore")
def summary_rows(columns: list[Column], lines: NDArray, rows: NDArray) -> list[int]:
    """Those among `rows`. In a short table they may also stand above what they sum up."""
    found = _Scan(columns, lines, rows).summaries(unlabelled=True)
    if len(rows) <= _REACH:
        last = max(j for j, column in enumerate(columns) if column.kind == "numbers")
        upwards = _Scan(columns[: last + 1], lines, np.setdiff1d(rows, found)[::-1])
        found += upwards.summaries(unlabelled=False)
    return found


@lru_cache(256)
def _named_by(label: str) -> set[str]:
    """The statistics that a word in the label stands for."""
    words = (word for word in _WORDS if re.search(rf"(?i)\b({word})\b(?!\.\w)", label))
    return {name for word in words for name in _WORDS[word]}


def _last_digit(value: float) -> float:
    """One unit of it. Only a long whole number is taken to have been rounded to its zeros."""
    exponent = int(Decimal(f"{value:.12g}").normalize().as_tuple().exponent)
    return min(10.0**exponent, max(1, abs(value) / 100))


def _statistics(readings: NDArray) -> dict[str, float]:
    count, mean, population_sd = len(readings), readings.mean(), readings.std()
    sd = population_sd * np.sqrt(count / np.float64(count - 1))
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
    if count <= _LONG:
        statistics |= zip(_QUARTILES, np.percentile(readings, range(0, 101, 25)), strict=True)
    return statistics


def _agreements(value: float, readings: NDArray) -> dict[str, float]:
    """The statistics that round to the value, each with the chance that a reading is as close."""
    if not len(readings := readings[np.isfinite(readings)]):
        return {}
    statistics, size = _statistics(readings), abs(value)
    resolution = min(map(_last_digit, readings[:8].tolist()))
    digit = min(_last_digit(value), max(resolution, size / 3))
    unshown = resolution / 2 if resolution < 1 else 0  # a sheet holds more digits than it shows
    tolerances = {"sum": digit / 2 + unshown * len(readings) ** 0.5, "count": 0}
    tolerances |= dict.fromkeys(_QUARTILES, min(digit / 2, size / 100))
    in_percent = digit / 2 + 100 * unshown / abs(statistics["mean"])
    tolerances |= {"percent": in_percent, "population_percent": in_percent}
    span = max(statistics["range"], abs(value - statistics["mean"]))
    chances = {}
    for name, exact in statistics.items():
        miss = abs(value - exact)
        if miss <= tolerances.get(name, (digit + unshown) / 2) + 1e-9 * size:
            window = max(2 * miss, min(digit, resolution))
            chances[name] = min(1, window / span) if miss <= 0.03 * size else 1
    return chances


class _Scan:
    """Goes through `rows` in their order. A *place* is an index into them."""

    def __init__(self, columns: list[Column], lines: NDArray, rows: NDArray) -> None:
        self.rows, self.lines = rows, lines
        self.numbers = [column.values for column in columns if column.kind == "numbers"][:_NUMBERS]
        self.texts = [  # but not the names of constants beside the table
            column
            for column, right in zip(columns, [*columns[1:], columns[-1]], strict=True)
            if column.stray.any() or (column.kind == "text" and right.kind != "aside")
        ][:_TEXTS]
        self.usual: set[tuple] = set()  # the appearances of the rows that are readings

    def label(self, place: int) -> str:
        texts = (
            column.text[row].as_py() or ""
            for row in self.rows[place : place + 1].tolist()
            for column in self.texts
            if np.isnan(column.values[row])
        )
        return " ".join(texts).strip()

    def appearance(self, place: int) -> tuple[str, bool, bool]:
        """What sets a row apart: its label, or gaps. R1 and R2, or A and B, are alike."""
        label, row, before = self.label(place), self.rows[place], self.rows[max(place - 1, 0)]
        after_gap = not label and abs(self.lines[row] - self.lines[before]) > 1
        stem = re.sub(r"\d+|^[A-MO-Za-mo-z]$", "0", label)  # but N is a count
        return stem, bool(after_gap), math.isnan(self.numbers[0][row])

    def summaries(self, unlabelled: bool) -> list[int]:
        """With `unlabelled`, the last rows are tried even if nothing sets them apart."""
        count, found = len(self.rows), list[int]()
        foot = range(max(0, count - _FOOT), count)
        ends_in_total = any("mean" in _named_by(self.label(place)) for place in foot)
        reach = _REACH // 10 if count > _LONG else count if ends_in_total else _REACH
        last_rows = foot[-4:] if count < _REACH else foot[-1:]
        start = place = 0  # of the block of readings, and of the row in question
        while place < count:
            appearance, summary = self.appearance(place), list[int]()
            label = appearance[0]
            is_prominent = place in foot or _named_by(label)
            stands_out = appearance not in self.usual and (is_prominent or place - start <= _REACH)
            if stands_out or (unlabelled and not label and place in last_rows):
                summary = self.summary_at(place, self.rows[start:place], bool(found))
                if found and is_prominent and not summary:  # it may be a grand total
                    summary = self.summary_at(place, np.delete(self.rows[:place], found), True)
            if summary:
                found += summary
                start = place = summary[-1] + 1
            else:
                self.usual.add(appearance)
                place = max(place + 1, foot.start) if place - start >= reach else place + 1
        return self.rows[found].tolist()

    def summary_at(self, first: int, block: NDArray, after_others: bool) -> list[int]:
        """The places from `first` on that sum up the block, if one of them leaves no doubt.

        A row between two such is taken for a statistic that is unknown here.
        """
        if len(block) < (1 if after_others else 2):
            return []
        count, end, is_sure = len(self.rows), first, False
        stands_out = self.appearance(first) not in self.usual
        labels_are_regular = len(self.usual) <= max(1, first / 2)
        for place in range(first, min(first + _FOOT, count)):
            label = self.label(place)
            named = _named_by(label)
            is_unusual = self.appearance(place) not in self.usual and label != self.label(place + 1)
            may_be_summary = (stands_out and is_unusual) or (place == first and named)
            if (label or self.label(first)) and not may_be_summary:
                break
            chances = self.agreements(self.rows[place], block, named)
            is_telling = labels_are_regular and bool(label)
            if named & set(chances):
                is_sure = True
            if not (is_sure or min(chances.values(), default=1) < _WORTH_A_LOOK):
                break
            if chances:
                end = place + 1
            elif not is_telling or after_others or count - place > _FOOT:
                break
            total = chances.get("sum", 1)
            mean = chances.get("mean", 1) if stands_out else 1
            # A deviation never comes first, since it needs its mean.
            spread = min([total, *(chances.get(name, 1) for name in _SPREADS if place > first)])
            if is_telling and (total < _SURE_TOTAL or min(spread, mean) < _SURE_STATISTIC):
                is_sure = True
            fewest = 5 if not stands_out else 2 if after_others else 3
            if len(block) >= fewest and min(spread, mean) < _SURE_BY_NUMBERS:
                is_sure = is_sure or self.is_scattered(block, centred=mean < spread)
        return list(range(first, end)) if is_sure and (stands_out or end == count) else []

    def agreements(self, row: int, block: NDArray, named: set[str]) -> dict[str, float]:
        """The statistics that fit the whole row. A total may hold something else in a column."""
        filled = [values for values in self.numbers if np.isfinite(values[row])]
        if not filled:
            return dict.fromkeys(named, 1)
        excused = (len(filled) - 1) // 2 if named else int(len(filled) > 3 and len(block) < _REACH)
        columns: list[dict[str, float]] = []
        for values in filled:
            chances = _agreements(float(values[row]), values[block])
            if chances and np.count_nonzero(values == values[row]) > 1:
                chances = {name: max(chance, _REPEATED) for name, chance in chances.items()}
            columns.append(chances)
            if columns.count({}) > excused:
                return {}
        joint = {}
        for name in set().union(*columns):
            # A row of totals may give the mean of a column that has no meaningful sum.
            each = [c.get(name, c.get("mean") if name == "sum" else None) for c in columns]
            if each.count(None) <= (excused if name in {"sum", *named} else 0):
                joint[name] = math.prod(filter(None, each))
        return joint

    def is_scattered(self, block: NDArray, centred: bool) -> bool:
        """On a straight line, a reading that is the mean in one column is the mean in all."""
        table = np.array([values[block[:RANKED_ROWS]] for values in self.numbers])
        table = np.nan_to_num(table / np.fmax.reduce(abs(table), axis=1, keepdims=True))
        if centred:
            table -= table.mean(axis=1, keepdims=True)
        return bool(np.linalg.matrix_rank(table, RANK_TOLERANCE) >= (len(table) if centred else 2))
