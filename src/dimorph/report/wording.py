"""Figures as text."""

import math
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

from dimorph.formula.formula import Formula
from dimorph.formula.text import expression, number, quoted
from dimorph.formula.tidy import tidied

_DOUBLE_DIGITS = 15
_UNSUPPORTED_DIGITS = 6  # of a value that has no error
_PLAIN_PLACES = range(-4, 6)  # of a first digit that needs no exponent
_LOSSES = {
    "auto": "the mean squared error",
    "mse": "the mean squared error",
    "mae": "the mean absolute error",
    "worst": "the worst relative error",
    "poisson": "the mean Poisson deviance",
    "binomial": "the mean binomial deviance",
    "gamma": "the mean gamma deviance",
    "log-odds": "the mean log loss",
    "huber": "the mean Huber loss",
    "relative": "the mean squared relative error",
    "log": "the mean squared error of the logarithm",
}


def r2_text(r2: float) -> str:
    """Writes R² with enough decimals to tell a close fit from an exact one."""
    if math.isnan(r2):
        return "?"
    if r2 <= -10:
        return f"{r2:.3g}"
    if 1 - r2 < 1e-10:
        return "1"
    # At least four decimals, and two digits of 1 - R². The z keeps the minus off a zero.
    return f"{r2:z.{max(4, 1 - math.floor(math.log10(1 - r2)))}f}"


def supported(value: float, error: float, *others: float) -> list[str]:
    """Writes the value, its error and any others to the place of the error's second digit.

    So the GUM advises (JCGM 100:2008, 7.2.6).
    """
    if not (0 < error < math.inf and math.isfinite(value)):
        short = float(f"{value:.{_UNSUPPORTED_DIGITS}g}") if error else value
        return [number(short), "?" if math.isnan(error) else number(error), *map(number, others)]
    # A place is a power of ten, and adjusted() gives that of a number's first digit.
    first_place = Decimal(max(abs(value), error)).adjusted()
    last_place = max(Decimal(f"{error:.1e}").adjusted() - 1, first_place - _DOUBLE_DIGITS)
    # The figures are plain (f) or have an exponent (e). The z keeps the minus off a zero.
    style = "zf" if first_place in _PLAIN_PLACES else "ze"

    def text(figure: float, place: int) -> str:
        """Rounds a figure to the digit of 10**place."""
        rounded = Decimal(figure).quantize(Decimal(1).scaleb(place), context=Context(prec=999))
        return "0" if style == "ze" and not rounded else f"{rounded:{style}}".replace("+", "")

    # The end of an interval may be far smaller than the error, and keeps two digits.
    ends = [
        text(end, min(last_place, Decimal(end).adjusted() - 1))
        if 0 < abs(end) < math.inf
        else number(end)
        for end in others
    ]
    return [text(value, last_place), text(error, last_place), *ends]


def range_ends(low: float, high: float) -> tuple[str, str]:
    """Writes the ends of a range, with more digits where they lie close, as Unix times do."""
    digits = _UNSUPPORTED_DIGITS
    if high > low:
        # Enough to show two digits of the width. adjusted() is the power of ten of a first digit.
        digits = max(digits, Decimal(high).adjusted() - Decimal(high - low).adjusted() + 2)
    return f"{low:.{digits}g}", f"{high:.{digits}g}"


def loss_in_words(name: str) -> str:
    """Says what a loss measures. A user's function is known by its name."""
    # Such a function is saved as "python:" and its name.
    return _LOSSES.get(name, f"the mean of {name.rpartition(':')[2]}")


def percent(probability: float) -> str:
    """Writes a probability, which is never quite 0% or 100%."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def listed(items: Sequence[str], word: str = "and") -> str:
    """Joins items as in "a, b and c"."""
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def printable(text: str) -> str:
    """Escapes a text that has characters which cannot be printed."""
    return text if text.isprintable() else repr(text)


def brief(formula: Formula) -> str:
    """Writes a formula without its groups' values and the definitions of the user's operators."""
    form = expression(tidied(formula.tree), formula.form.variables)
    clauses = "; ".join(
        f"{listed([*map(quoted, names)])} by {listed(groups.columns)}"
        for groups, names in formula.by_partition.items()
    )
    return f"{form} with {clauses}" if clauses else form


def cell_text(key: str, value: Any) -> str:
    """Writes a fact as a table shows it."""
    if isinstance(value, Formula):
        return brief(value)
    if value is None:
        return ""
    if isinstance(value, float) and key.endswith("r2"):
        return r2_text(value)
    if isinstance(value, float) and key == "probability":
        return percent(value)
    return f"{value:.4g}" if isinstance(value, float | Decimal) else str(value)
