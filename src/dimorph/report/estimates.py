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
_FIGURES = {"value": "value", "error": "standard error", "ends": "95% interval"}


def named_quantities(
    derive: Callable[[str], list[Constant]], texts: Sequence[str]
) -> list[Constant]:
    """Of texts such as "half_life = log(2)/k", where the name may be left out."""
    quantities = []
    for text in texts:
        name, formula = _NAMED.fullmatch(text).groups()  # type: ignore[union-attr]
        quantities += [found._replace(name=name or formula) for found in derive(formula)]
    return quantities


def listing(estimates: Sequence[Constant]) -> Listing:
    headings = {"name": "constant", "group": "group", **_FIGURES, "unit": "unit"}
    return Listing.of([*map(_figures, estimates)], headings, limit=_MOST_SHOWN)


def section(estimates: Sequence[Constant]) -> list[Block]:
    remark = "A report named .tex or .csv holds this table, and one named .pdf or .svg the figures."
    texts = {"LaTeX": to_latex(estimates), "CSV": to_csv(estimates)}
    return [Exports(texts.__getitem__, [*texts]), Sentences([remark])]


def _figures(c: Constant) -> dict[str, str]:
    value, error, *ends = supported(c.value, c.standard_error, c.low, c.high)
    texts = {"name": printable(c.name), "group": printable(c.group or ""), "unit": c.unit}
    return texts | {
        "value": value,
        "error": error,
        "ends": " to ".join(ends) if c.low < c.high else "",
    }


def to_latex(estimates: Sequence[Constant]) -> str:
    """A tabular that needs no package."""
    if not (rows := listing(estimates).rows):
        return "% The formula has no fitted constant.\n"
    writers = dict.fromkeys(_FIGURES.values(), _number_in_latex) | {"constant": name_in_latex}
    lines = [" & ".join(rows[0]).replace("%", r"\%") + r" \\ \hline"]
    for row in rows:
        cells = (text and f"${writers.get(key, text_in_latex)(text)}$" for key, text in row.items())
        lines.append(" & ".join(cells) + r" \\")
    columns = "".join("r" if heading in _FIGURES.values() else "l" for heading in rows[0])
    begin, end = rf"\begin{{tabular}}{{{columns}}} \hline", r"\hline \end{tabular}"
    return "\n".join([begin, *lines, end, ""])


def _number_in_latex(text: str) -> str:
    text = re.sub(r"e(-?\d+)", r"\\times 10^{\1}", text).replace("inf", r"\infty")
    return text.replace(" to ", r"\mbox{ to }{}")


def to_csv(estimates: Sequence[Constant]) -> str:
    """With every digit."""
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    writer.writerow(["name", "group", "value", "standard_error", "low", "high", "unit"])
    for c in estimates:
        figures = ("" if math.isnan(x) else x for x in (c.value, c.standard_error, c.low, c.high))
        writer.writerow([as_text(c.name), as_text(c.group or ""), *figures, as_text(c.unit)])
    return content.getvalue()
