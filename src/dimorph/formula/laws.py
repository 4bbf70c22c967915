"""The catalogue of named laws, which `laws.toml` lists."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from dimorph.formula.text import BARE_NAME, quoted


class Law(NamedTuple):
    name: str
    formula: str  # in the variable x
    positive: Sequence[str] = ()  # constants
    common: bool = False  # whether every field knows it, so that a search favours it
    same_as: str = ""  # another law that is the same family of curves

    def written(self, variable: str, columns: Collection[str]) -> Law:
        """Writes the law in this variable. A constant named like a column is renamed."""

        def key(name: str) -> str:
            return name.casefold() if len(name) > 2 else name  # in a symbol, the case matters

        taken = {*map(key, columns)}

        def renamed(name: str) -> str:
            while key(name) in taken:
                name += "_0"
            return name

        def replacement(match: re.Match[str]) -> str:
            return quoted(variable) if match[0] == "x" else renamed(match[0])

        # The pattern is any whole name that no bracket follows, so it skips the functions.
        formula = re.sub(rf"\b(?>{BARE_NAME})(?!\()", replacement, self.formula)
        return self._replace(formula=formula, positive=[*map(renamed, self.positive)])


@cache
def laws() -> dict[str, Law]:
    """Reads the catalogue, with each law under its key."""
    tables = tomllib.loads(files("dimorph.formula").joinpath("laws.toml").read_text("utf-8"))
    return {key: Law(**table) for key, table in tables.items()}


def law_named(text: str) -> Law | None:
    """Returns the law with this key or printed name, or None. Case and hyphens do not matter."""

    def letters(name: str) -> str:
        return re.sub(r"[\s_–-]", "", name).casefold()

    for key, law in laws().items():
        if letters(text) in (letters(key), letters(law.name)):
            return law
    return None
