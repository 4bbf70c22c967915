"""What is said about a result, as blocks that a terminal, a page and a notebook can all print."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dimorph.formula.formula import Formula
from dimorph.model.model import Constant
from dimorph.report.wording import cell_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = tuple[str, Callable[["Axes"], None]]  # a caption, and what draws it
LANGUAGES = ("Text", "LaTeX", "Python", "C", "Fortran", "Julia", "MATLAB", "Torch", "JAX", "Excel")


class Equations(NamedTuple):
    sides: Mapping[str, Formula]  # by their left sides as printed, such as y, f(x) or dx/dt
    named: Mapping[str, Formula] = {}  # some of them with names for their constants, for a page


class Listing(NamedTuple):
    rows: Sequence[Mapping[str, str]]  # each by the same headings
    chosen: int | None = None  # if the rows are alternatives, whose formulas stand last
    limit: int | None = None  # of the rows that a terminal shows

    @classmethod
    def of(
        cls,
        facts: Sequence[Mapping[str, Any]],
        headings: Mapping[str, str],
        chosen: int | None = None,
        limit: int | None = None,
    ) -> Listing:
        """Makes a table with a column for each of these keys that has a value in some row."""
        # `facts` has a dict for each row, and `headings` the heading for each key of those.
        rows: list[dict[str, str]] = [{} for _ in facts]
        for key, heading in headings.items():
            texts = [cell_text(key, row.get(key)) for row in facts]
            if any(texts):
                for row, text in zip(rows, texts, strict=True):
                    row[heading] = text
        return cls(rows, chosen, limit)


class Plots(NamedTuple):
    panels: Sequence[Panel]
    legend: tuple[str, Mapping[str, str]] | None = None  # a heading, and the colour of each label


class Code(NamedTuple):
    text: str


class Exports(NamedTuple):
    export: Callable[[str], str]
    languages: Sequence[str] = LANGUAGES
    arguments: Sequence[str] = ()  # for the legend of a spreadsheet's cells


Block = str | Equations | Listing | Plots | Code | Exports  # a text is a line of prose
Sections = dict[str, Sequence[Block]]  # by their headings


class Findings(NamedTuple):
    title: str
    front: Listing | None  # the alternatives, which a terminal prints first
    summary: Sequence[Block]  # with no plots, code or exports
    details: Callable[[], Sections]  # only a page has these, and they load Matplotlib
    to_json: Callable[[], dict[str, Any]] = dict
    estimates: Sequence[Constant] = ()  # the constants and any derived quantities
