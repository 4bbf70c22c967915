"""How a text file is written: its encoding, separator and comments, as its first lines show."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from dimorph.errors import InputError
from dimorph.io.cells import is_missing, is_number, is_text
from dimorph.io.files import Content, if_damaged
from dimorph.io.grid import ReadOptions
from dimorph.io.layout import Row, data_rows, trimmed

_SEPARATORS = ("\t", ";", ",", "|", " ")  # in order of precedence; " " is any run of white space
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# What a wrong separator leaves in a cell: numbers that are still joined.
_JOINED = re.compile(r"[-+.,\deE]*\d[.,]?[\s;|][-+.,\deE\s;|]*|[-+.\deE]*\d[,;]|[,;]\s*[-+.\deE]+")
_JOINED_COST = 0.6  # of a row that has such a cell, against 1 for each row of numbers
_NEARLY_AS_GOOD = 0.6  # of the best separator's score
_DIGIT = re.compile("[0-9]").search


def as_utf8(content: Content, encoding: str | None) -> tuple[Content, list[str]]:
    notes = []
    if encoding is None and np.frombuffer(content, np.uint8).max() > 127:
        from charset_normalizer import from_bytes

        # It is to take the first that decodes, since a table has too few words to judge by.
        found = from_bytes(content[:], 1, 1, np.inf, _ENCODINGS, preemptive_behaviour=False).best()
        encoding = found.encoding if found else "latin_1"
        if not encoding.startswith("utf"):
            notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    if encoding:
        with if_damaged("cannot decode it with this --encoding: {}"):
            content = str(content, encoding).removeprefix("\ufeff").encode()
    if 5 * (start := content[:1000]).count(0) > len(start):
        raise InputError("not a text table; if it is UTF-16, pass --encoding utf-16-le")
    return content, notes


def lines_of(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "ignore", newline="")


def records(
    lines: Iterable[str], separator: str, first: int = 1, strict: bool = False
) -> Iterator[Row]:
    lines = (" ".join(line.split()) for line in lines) if separator == " " else lines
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
    return next(records([line], separator), Row(0, [])).cells


def is_marked(text: str) -> bool:
    """Whether it starts with # or %, other than as a spreadsheet's error such as #N/A."""
    text = text.lstrip(' \t"')
    return text[:1] in ("#", "%") and not is_missing(re.split(r'[\s,;|"]', text[:10])[0])


def comment_test(head: list[str], every_row: bool) -> Callable[[str], bool]:
    """For a line or its first cell. In a column of labels, "#1" is a label too."""
    plain = [line for line in head if not is_marked(line)]
    data = list(islice(filter(_DIGIT, reversed(plain[1:] or plain)), 20))
    if not data:
        return lambda text: is_marked(text) and text.lstrip()[1:2] in " \t" and not _DIGIT(text)
    starts = (re.split(r'[\t,;|"]| +(?=[-+.\d])', line.lstrip(' "'))[0].strip() for line in data)
    if 2 * sum(map(is_text, starts)) < len(data):
        return is_marked
    or_a_word = r"|\w" if every_row else ""
    label = re.compile(rf'[\s"]*#(\d+\w*( |$)| ?\d+\w*([\t,;|"]|$){or_a_word})')
    return lambda text: is_marked(text) and not label.match(text)


def find_separator(head: list[str], options: ReadOptions) -> str:
    """The first that cuts about as many rows into clean numbers as any other does."""
    if options.separator is not None:
        given = _SEPARATOR_NAMES.get(options.separator.lower(), options.separator)
        if len(given) != 1 or not given.isascii() or given in '"\n\r\0':
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {given!r}")
        return given
    plain = [line for line in head if not is_marked(line)]
    lines = plain if any(map(_DIGIT, plain[1:] or plain)) else head
    last = list(islice(filter(_DIGIT, reversed(lines)), 40))  # the least likely to be titles
    scores = {}
    for tried in _SEPARATORS:
        rows = [r for r in data_rows(Row(0, split(line, tried)[:50]) for line in last) if r[1:]]
        joined = (any(_JOINED.fullmatch(c[:400]) and not is_number(c) for c in r) for r in rows)
        scores[tried] = len(rows) - _JOINED_COST * sum(joined)
    if scores[" "] > scores["\t"] and any("" in trimmed(split(line, "\t")) for line in last):
        scores["\t"] = 0  # runs of tabs line the columns up, and stand for no empty cells
    best = max(scores.values())
    separator = next(s for s in _SEPARATORS if scores[s] >= _NEARLY_AS_GOOD * best) if best else ","
    # One name may stand over rows such as 1,5.
    names = [line for line in lines if line.strip() and not re.match(r"\s*[-+]?\d+,\d+\s*$", line)]
    is_one_name = (
        0 < len(names) < len(lines) and names == lines[: len(names)] and "," not in names[-1]
    )
    if separator != "," or not is_one_name or options.decimal == ".":
        return separator
    if options.decimal is None:
        raise InputError(
            "it may be one column with decimal commas, or two columns; pass --decimal , for "
            "the first, or --separator , for the second"
        )
    return ";"


def head_rows(head: list[str], separator: str, is_comment: Callable[[str], bool]) -> Iterator[Row]:
    comments = {n: line.strip() for n, line in enumerate(head, 1) if is_comment(line)}
    cut = re.escape(separator)
    # The mark belongs to a name in "# of cycles,y", "%C,%Mn" and "#,x,y", or a lone "% solids,y".
    or_lone = r"|% ?\w{3}" if len(comments) == 1 else ""
    name = rf'"?(#\s?[Oo]f |[#%][,;]|([#%]).*{cut}\2{or_lone})'
    if separator != " ":
        comments = {n: c for n, c in comments.items() if not (separator in c and re.match(name, c))}
    padded = separator != "," or ", " in head[-1]
    for row in records(("" if n in comments else s for n, s in enumerate(head, 1)), separator):
        if row.line in comments:
            bare = comments[row.line].lstrip("#% \t")
            ways = [split(bare, tried) for tried in (separator, " ", ",")]
            yield Row(row.line, [], [*ways, _with_units(ways[1]), re.split(r"\s{2,}|\t", bare)])
        else:
            cells = _with_units(row.cells) if separator == " " else row.cells
            yield Row(row.line, cells, prose=not padded and ", ".join(cells) in head[row.line - 1])


def _with_units(words: list[str]) -> list[str]:
    """Joins a unit in brackets to the name before it, where a space has parted them."""
    cells: list[str] = []
    for word in words:
        if word[:1] in ("[", "(") and cells and cells[-1][:1].isalpha():
            cells[-1] += f" {word}"
        else:
            cells.append(word)
    return cells
