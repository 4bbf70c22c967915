"""Figures as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula
from dimorph.formula.text import number, quoted


def r2_text(r2: float) -> str:
    """Enough decimals to tell a close fit from an exact one."""
    if math.isnan(r2):
        return "?"
    if r2 <= -10:
        return f"{r2:.3g}"
    if 1 - r2 < 1e-10:
        return "1"
    return f"{r2:z.{max(4, 1 - math.floor(math.log10(1 - r2)))}f}"


def with_error(value: float, error: float, every_digit: bool = False) -> str:
    """Unless every digit is wanted, they end a little after those of the error."""
    if not 0 < error < math.inf:
        return number(value)
    value = value if every_digit else round(value, 3 - math.floor(math.log10(error)))
    return f"{number(value)} ± {number(float(f'{error:.2g}'))}"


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
