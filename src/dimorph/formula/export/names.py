"""Identifiers for columns, whose names may be any text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from dimorph.errors import InputError

MAX_NAME = 40  # characters, which leaves room for a suffix within Fortran's 63
_is_legal = re.compile(rf"[A-Za-z]\w{{0,{MAX_NAME - 1}}}", re.ASCII).fullmatch


def greek_name(character: str) -> str:
    """Returns a Greek letter's name in LaTeX's spelling, such as "Delta" for Δ, or else ""."""
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
    if not (match := re.fullmatch(r"GREEK (CAPITAL|SMALL) LETTER (\w+)", name)):
        return ""
    word = match[2].replace("LAMDA", "LAMBDA")  # Unicode spells it without the b
    return word.capitalize() if match[1] == "CAPITAL" else word.lower()


def identifier(column: str, position: int) -> str:
    """Spells a column's name in ASCII letters, digits and underscores: Δp [Pa] as Delta_p_Pa."""
    if _is_legal(column):
        return column
    # Decomposing a letter lets its accent be dropped, so é becomes e.
    letters = [c for c in unicodedata.normalize("NFKD", column) if not unicodedata.combining(c)]
    words = "".join(f" {greek_name(c)} " if greek_name(c) else c for c in letters)
    name = "_".join(re.findall("[A-Za-z0-9]+", words.replace("+", " plus ")))
    if not name[:1].isalpha():
        name = f"x{position}_{name}"
    return name[:MAX_NAME].rstrip("_")


class Names:
    """Hands out the identifiers within one function: legal, distinct and not reserved."""

    def __init__(self, function: str, reserved: Iterable[str], ignore_case: bool = False) -> None:
        self.key = str.lower if ignore_case else str
        self.taken = set(map(self.key, reserved))
        if not _is_legal(function):
            raise InputError(
                f"{function!r} cannot name a function: use a letter, then letters, digits or "
                f"underscores, {MAX_NAME} at most"
            )
        if self.new(function) != function:
            raise InputError(f"{function!r} cannot name a function: the language reserves it")

    def new(self, wanted: str) -> str:
        """Takes this identifier, with a number after it if it is not free."""
        name, count = wanted, 1
        while self.key(name) in self.taken:
            count += 1
            name = f"{wanted}_{count}"
        self.taken.add(self.key(name))
        return name

    def arguments(self, columns: Sequence[str]) -> list[str]:
        """Takes an identifier for each column. Those that can keep their names are served first."""
        kept = {
            j: self.new(column)
            for j, column in enumerate(columns)
            if _is_legal(column) and self.key(column) not in self.taken
        }
        return [kept.get(j) or self.new(identifier(column, j)) for j, column in enumerate(columns)]
