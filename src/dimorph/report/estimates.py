"""Constants and derived quantities as a table, each to the digits that its error supports."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence

from dimorph.formula.export.latex import name_in_latex, text_in_latex
from dimorph.io.cells import as_text
from dimorph.model.model import Constant
from dimorph.report.findings import Block, Exports, Listing, Sentences
from dimorph.report.wording import printable, supported

_NAMED = re.compile(r"\s*(?:([^=<>\[]*?)\s*=)?\s*(.*)", re.DOTALL)
_MOST_SHOWN = 40  # rows, in a terminal
_FIGURES = "value", "standard error", "95% interval"


def named_quantities(
    derive: Callable[[str], list[Constant]], texts: Sequence[str]
) -> list[Constant]:
    """Estimates texts such as "half_life = log(2)/k", in which the name may be left out."""
    quantities = []
    for text in texts:
        name, formula = _NAMED.fullmatch(text).groups()  # type: ignore[union-attr]
        quantities += [found._replace(name=name or formula) for found in derive(formula)]
    return quantities


def listing(estimates: Sequence[Constant]) -> Listing:
    """Returns the table for a terminal or a page."""
    headings = {key: key for key in ("constant", "group", *_FIGURES, "unit")}
    return Listing.of([*map(_row, estimates)], headings, limit=_MOST_SHOWN)


def section(estimates: Sequence[Constant]) -> list[Block]:
    """Returns the part of a page from which the table can be copied."""
    remark = "A report named .tex or .csv holds this table, and one named .pdf or .svg the figures."
    texts = {"LaTeX": to_latex(estimates), "CSV": to_csv(estimates)}
    return [Exports(texts.__getitem__, [*texts]), Sentences([remark])]


def _row(c: Constant) -> dict[str, str]:
    """Writes a constant's cells, by their headings."""
    value, error, low, high = supported(*c.figures)
    return {
        "constant": printable(c.name),
        "group": printable(c.group or ""),
        "value": value,
        "standard error": error,
        "95% interval": f"{low} to {high}" if c.low < c.high else "",
        "unit": c.unit,
    }


def to_latex(estimates: Sequence[Constant]) -> str:
    """Returns a tabular that needs no package."""
    if not (rows := listing(estimates).rows):
        return "% The formula has no fitted constant.\n"
    writers = dict.fromkeys(_FIGURES, _number_in_latex) | {"constant": name_in_latex}
    lines = [" & ".join(rows[0]).replace("%", r"\%") + r" \\ \hline"]
    for row in rows:
        cells = (text and f"${writers.get(key, text_in_latex)(text)}$" for key, text in row.items())
        lines.append(" & ".join(cells) + r" \\")
    columns = "".join("r" if heading in _FIGURES else "l" for heading in rows[0])
    begin = rf"\begin{{tabular}}{{{columns}}} \hline"
    return "\n".join([begin, *lines, r"\hline \end{tabular}", ""])


def _number_in_latex(text: str) -> str:
    """Typesets a number, or the two ends of an interval."""
    text = re.sub(r"e(-?\d+)", r"\\times 10^{\1}", text).replace("inf", r"\infty")
    return text.replace(" to ", r"\mbox{ to }{}")


def to_csv(estimates: Sequence[Constant]) -> str:
    """Returns the table with every digit."""
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["name", "group", "value", "standard_error", "low", "high", "unit"])
    for c in estimates:
        figures = ("" if math.isnan(x) else x for x in c.figures)
        writer.writerow([as_text(c.name), as_text(c.group or ""), *figures, as_text(c.unit)])
    return content.getvalue()
