"""How a text file is written: its encoding, separator and comments, as its first lines show."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dimorph.errors import InputError
from dimorph.io.cells import LONGEST_NUMBER, is_missing, is_number, is_text
from dimorph.io.files import Content, if_damaged
from dimorph.io.grid import ReadOptions
from dimorph.io.layout import Row, data_rows, trimmed

_SEPARATORS = "\t;,| "  # in order of precedence; " " is any run of white space
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]  # the last one decodes anything
# What a wrong separator leaves in a cell: numbers that are still joined.
_JOINED = re.compile(r"[-+.,\deE]*\d[.,]?[\s;|][-+.,\deE\s;|]*|[-+.\deE]*\d[,;]|[,;]\s*[-+.\deE]+")
_JOINED_COST = 0.6  # of a row that has such a cell, against 1 for each row of numbers
_NEARLY_AS_GOOD = 0.6  # of the best separator's score
_TRIED_LINES = 40
_TRIED_CELLS = 50  # of each
_END_OF_CELL = r'[\t,;|"]| +(?=[-+.\d])'  # whatever the separator is
_has_digit = re.compile("[0-9]").search


def as_utf8(content: Content, encoding: str | None) -> tuple[Content, list[str]]:
    """Returns the text in UTF-8, and any note on its encoding. ASCII needs no copy."""
    notes = []
    if encoding is None and np.frombuffer(content, np.uint8).max() > 127:
        from charset_normalizer import from_bytes

        # It is to take the first that decodes, since a table has too few words to judge by.
        # The numbers ask for one sample of one byte, and for no limit on how odd it may look.
        found = from_bytes(content[:], 1, 1, np.inf, _ENCODINGS, preemptive_behaviour=False)
        encoding = found[0].encoding
        if not encoding.startswith("utf"):
            notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    if encoding:
        with if_damaged("cannot decode it with this --encoding: {}"):
            content = str(content, encoding).removeprefix("\ufeff").encode()
    start = content[:1000]
    # Many zero bytes mean a binary file, or UTF-16, in which every other byte of ASCII is zero.
    if start.count(0) > len(start) / 5:
        raise InputError("not a text table; if it is UTF-16, pass --encoding utf-16-le")
    return content, notes


def lines_of(content: bytes) -> Iterator[str]:
    """Yields the lines with their endings, whichever system wrote them."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "ignore", newline="")


def records(
    lines: Iterable[str], separator: str, first: int = 1, strict: bool = False
) -> Iterator[Row]:
    """Yields the rows from line `first` on. A stray quote ends them, or is refused if `strict`."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first
    try:
        for cells in reader:
            yield Row(line, [cell.strip() for cell in cells])
            line = first + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(f"line {line} has an unmatched quote ({error})") from None


def split(line: str, separator: str) -> list[str]:
    """Returns the cells of one line."""
    return next(records([line], separator), Row(0, [])).cells


def is_marked(text: str) -> bool:
    """Says whether a text starts with # or %, other than as an error such as #N/A does."""
    marked = re.match(r'[ \t"]*([#%][^\s,;|"]*)', text)
    return marked is not None and not is_missing(marked[1])


def comment_test(head: list[str], every_row: bool) -> Callable[[str], bool]:
    """Returns the test of whether a line, or its first cell, is a comment in this file."""
    plain = [line for line in head if not is_marked(line)]
    # The first plain line may be the header, so it counts only if it is alone.
    data = list(filter(_has_digit, plain[1:] or plain))[-_TRIED_LINES:]
    if not data:  # the rows themselves are marked, so a comment has a space and no number
        return lambda text: is_marked(text) and text.lstrip()[1:2] in " \t" and not _has_digit(text)
    first_cells = (re.split(_END_OF_CELL, line.lstrip(' "'))[0].strip() for line in data)
    if sum(map(is_text, first_cells)) < len(data) / 2:
        return is_marked
    # In a column of labels, "#1" is a label too. A prediction also keeps a row such as "#B".
    or_a_word = r"|\w" if every_row else ""
    # This matches "#1 left", a cell that is just "#1a" or "# 1", and for a prediction "#B".
    label = re.compile(rf'[\s"]*#(\d+\w*( |$)| ?\d+\w*([\t,;|"]|$){or_a_word})')
    return lambda text: is_marked(text) and not label.match(text)


def find_separator(head: list[str], options: ReadOptions) -> str:
    """Returns the user's separator, or the first that cuts about as cleanly as the best does."""
    if (given := options.separator) is not None:
        given = _SEPARATOR_NAMES.get(given.lower(), given)
        if len(given) != 1 or not given.isascii() or given in '"\n\r\0':
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {given!r}")
        return given
    plain = [line for line in head if not is_marked(line)]
    lines = plain if any(map(_has_digit, plain[1:] or plain)) else head
    last_lines = list(filter(_has_digit, reversed(lines)))[:_TRIED_LINES]  # the least likely titles
    scores = {separator: _score(last_lines, separator) for separator in _SEPARATORS}
    if scores[" "] > scores["\t"] and any("" in trimmed(split(line, "\t")) for line in last_lines):
        scores["\t"] = 0  # runs of tabs line the columns up, and stand for no empty cells
    enough = _NEARLY_AS_GOOD * max(scores.values())
    separator = next((tried for tried in _SEPARATORS if scores[tried] >= enough > 0), ",")

    # One name over rows such as 1,5 may be a single column with decimal commas.
    names = [line for line in lines if not re.fullmatch(r"\s*([-+]?\d+,\d+)?\s*", line)]
    are_on_top = 0 < len(names) < len(lines) and names == lines[: len(names)]
    if separator != "," or not are_on_top or "," in names[-1] or options.decimal == ".":
        return separator
    if options.decimal is None:
        raise InputError(
            "it may be one column with decimal commas, or two columns; pass --decimal , for "
            "the first, or --separator , for the second"
        )
    return ";"  # which leaves such a row in one cell


def _score(lines: list[str], separator: str) -> float:
    """Counts the lines that a separator cuts into numbers, less a cost where some stay joined."""
    score = 0.0
    for row in data_rows(split(line, separator)[:_TRIED_CELLS] for line in lines):
        if len(row) > 1:
            words = (cell[:LONGEST_NUMBER] for cell in row if not is_number(cell))
            score += 1 - _JOINED_COST * any(map(_JOINED.fullmatch, words))
    return score


def head_rows(head: list[str], separator: str, is_comment: Callable[[str], bool]) -> Iterator[Row]:
    """Cuts the first lines into rows. A comment has no cells, but may be read as names."""
    comments = {n: line.strip() for n, line in enumerate(head, 1) if is_comment(line)}
    if separator != " ":
        # The mark belongs to a name in "# of cycles,y", "#,x,y", "%C,%Mn" or a lone "% solids,y".
        or_lone = r"|% ?\w{3}" if len(comments) == 1 else ""
        name = rf'"?(#\s?[Oo]f |[#%][,;]|([#%]).*{re.escape(separator)}\2{or_lone})'
        comments = {n: c for n, c in comments.items() if not (separator in c and re.match(name, c))}
    has_bare_commas = separator == "," and ", " not in head[-1]
    uncommented = ("" if n in comments else line for n, line in enumerate(head, 1))
    for line, cells, *_ in records(uncommented, separator):
        if line in comments:
            bare = comments[line].lstrip("#% \t")
            words = split(bare, " ")
            # The names may be parted as the data are, or by spaces, commas or wider gaps.
            ways = [split(bare, separator), words, split(bare, ","), _with_units(words)]
            yield Row(line, [], [*ways, re.split(r"\s{2,}|\t", bare)])
        elif separator == " ":
            yield Row(line, _with_units(cells))
        else:
            yield Row(line, cells, prose=has_bare_commas and ", ".join(cells) in head[line - 1])


def _with_units(words: list[str]) -> list[str]:
    """Joins a unit in brackets to the name before it, where a space has parted them."""
    cells: list[str] = []
    for word in words:
        if word.startswith(("[", "(")) and cells and cells[-1][:1].isalpha():
            cells[-1] += f" {word}"
        else:
            cells.append(word)
    return cells
