"""Finds the rows that sum up other rows, such as totals, means and standard deviations.

The layout says which rows to look at, and their numbers decide. Each must be a statistic of the
rows above, to the digits shown. The less a row stands out, the less likely that must be by chance.
"""

import math
import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dimorph.io.agreement import SPREADS, agreements, is_scattered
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

_WORDS = {  # with one of these, a short block and small whole numbers are evidence enough
    r"(sub-?)?total[es]?|(zwischen)?summe|sum|gesamt|somme|suma|итого|合计|合計": {"sum", "mean"},
    r"mean|average|avg|mittel(wert)?|moyenne|media|среднее|平均": {"mean"},
    r"s\.?d|st(an)?d\w*|s\.?e\.?m?|variance": SPREADS,
    "n|count": {"count"},
    "min(imum)?": {"min"},
    "median": {"median"},
    "max(imum)?": {"max"},
}


@np.errstate(all="ignore")
def summary_rows(columns: list[Column], lines: NDArray, rows: NDArray) -> NDArray:
    """Returns the summaries among `rows`. In a short table they may also stand above their rows."""
    found = _Scan(columns, lines, rows).summaries(_UNLABELLED_FOOT if len(rows) < _REACH else 1)
    if len(rows) > _REACH:
        return found
    last = max(j for j, column in enumerate(columns) if column.kind == "numbers")
    upwards = _Scan(columns[: last + 1], lines, np.setdiff1d(rows, found)[::-1])
    return np.append(found, upwards.summaries(unlabelled=0))


@lru_cache(256)
def _named_by(label: str) -> set[str]:
    """Returns the statistics that a word in the label stands for."""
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
        labels_are_regular = len(self.usual) <= max(1, first / 2)
        fewest = (2 if self.found else 3) if stands_out else 5  # readings, to go by numbers alone
        end = None
        is_sure = False
        for place in range(first, min(first + _FOOT, count)):
            label = self.label(place)
            named = _named_by(label)
            is_unusual = self.appearance(place) not in self.usual and label != self.label(place + 1)
            if (label or self.label(first)) and not (stands_out and is_unusual):
                break
            chances = agreements(self.numbers, self.rows[place], block, named)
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
            others = {"sum", *SPREADS} if place > first else {"sum"}
            chance = min(as_mean, *(chances.get(name, 1) for name in others))
            if has_telling_label:
                is_sure |= chance < _SURE_STATISTIC or chances.get("sum", 1) < _SURE_TOTAL
            if len(block) >= fewest and chance < _SURE_BY_NUMBERS:
                is_sure |= is_scattered(self.numbers, block, centred=chance == as_mean)
        return end if is_sure and (stands_out or end == count) else None
