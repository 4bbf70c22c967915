"""Figures as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal

from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula
from dimorph.formula.text import number, quoted

_DOUBLE_DIGITS = 16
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
    """Enough decimals to tell a close fit from an exact one."""
    if math.isnan(r2):
        return "?"
    if r2 <= -10:
        return f"{r2:.3g}"
    if 1 - r2 < 1e-10:
        return "1"
    return f"{r2:z.{max(4, 1 - math.floor(math.log10(1 - r2)))}f}"


def supported(value: float, error: float, least_digits: int = 0) -> str:
    """To the place of the error's second digit, as the GUM (JCGM 100:2008, 7.2.6) advises."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(float(f"{value:.{_UNSUPPORTED_DIGITS}g}") if error else value)
    last_place = Decimal(f"{error:.1e}").adjusted() - 1
    first_place = Decimal(value).adjusted() if value else last_place
    last_place = min(last_place, first_place + 1 - least_digits) if least_digits else last_place
    last_place = max(last_place, first_place + 1 - _DOUBLE_DIGITS)
    rounded = Decimal(value).quantize(Decimal(1).scaleb(last_place))
    is_plain = max(first_place, last_place) in _PLAIN_PLACES
    return f"{rounded:z{'f' if is_plain else 'e'}}".replace("+", "")


def error_text(error: float) -> str:
    return "?" if math.isnan(error) else supported(error, error)


def with_error(value: float, error: float) -> str:
    text = supported(value, error)
    return f"{text} ± {error_text(error)}" if 0 < error < math.inf else text


def loss_in_words(name: str) -> str:
    return _LOSSES.get(name, f"the mean of {name.rpartition(':')[2]}")


def percent(probability: float) -> str:
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def listed(items: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def brief(formula: Formula) -> str:
    """Without the table of the constants that differ by group."""
    if not isinstance(formula, GroupedFormula):
        return str(formula)
    clauses = [
        f"{listed([*map(quoted, names)])} by {listed(groups.columns)}"
        for groups, names in formula.by_partition.items()
    ]
    return f"{formula.form} with {'; '.join(clauses)}"
