"""A formula's constants by name, and their table, with the digits that each error supports."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dimorph.formula.export.latex import name_in_latex, text_in_latex
from dimorph.formula.formula import Formula
from dimorph.formula.text import quoted
from dimorph.formula.tree import variable, with_each_leaf
from dimorph.io.cells import as_text
from dimorph.model.derived import with_names
from dimorph.model.model import Constant, Entry, Model
from dimorph.report.findings import Listing
from dimorph.report.wording import printable, supported

# The groups are any name before "=", and the formula. An "=" after <, > or [ ends no name.
_NAMED = re.compile(r"\s*(?:([^=<>\[]*?)\s*=)?\s*(.*)", re.DOTALL)
_MOST_SHOWN = 40  # rows, in a terminal
_FIGURES = "value", "standard error", "95% interval"


def fitted_constants(model: Model) -> list[Constant]:
    """Returns the constants that the structure does not fix, named as `derive` knows them."""
    constants = model.entry().parameters
    pairs = zip(constants, with_names(constants, model.training.variables), strict=True)
    # A constant that the structure fixes has a standard error of 0.
    return [named for c, named in pairs if c.name or c.unit or 0 < c.standard_error < math.inf]


def in_names(model: Model) -> Formula:
    """Returns the chosen formula with the names of its constants in the place of numbers."""
    entry = model.entry()
    # A template with no unknown function already has its names.
    if entry.filling and entry.filling.form and not entry.filling.parts:
        return Formula.parse(entry.filling.form)
    # Each fitted constant that all groups share becomes a further variable, with its name.
    form = entry.formula.form
    constants = with_names(entry.constants, model.training.variables)
    fitted = {c.name for c in fitted_constants(model) if c.group is None}
    names = {place: c.name for place, c in enumerate(constants) if c.name in fitted}
    columns = {place: variable(k) for k, place in enumerate(names, len(form.variables))}
    return Formula(with_each_leaf(form.tree, columns), (*form.variables, *names.values()))


def correlations(entry: Entry) -> dict[str, dict[str, float]]:
    """Returns the correlations of a template's shared constants, by their names."""
    names = [c.name for c in entry.parameters if c.name and c.group is None]
    rows = zip(names, entry.filling.correlations if entry.filling else (), strict=False)
    return {name: dict(zip(names, row, strict=True)) for name, row in rows}


def with_left_sides(parts: Mapping[str, Formula]) -> dict[str, Formula]:
    """Returns a template's unknown functions by texts such as f(x, z)."""
    return {f"{name}({', '.join(map(quoted, f.variables))})": f for name, f in parts.items()}


def constants_json(constants: Sequence[Constant]) -> list[dict[str, Any]]:
    """Returns the constants as JSON, with a name, group and unit only where there is one."""
    return [{k: v for k, v in c._asdict().items() if v not in ("", None)} for c in constants]


def named_quantities(
    derive: Callable[[str], list[Constant]], texts: Sequence[str]
) -> list[Constant]:
    """Estimates texts such as "half_life = log(2)/k", in which the name may be left out."""
    quantities = []
    for text in texts:
        name, formula = _NAMED.fullmatch(text).groups()  # type: ignore[union-attr]
        quantities += [found._replace(name=name or formula) for found in derive(formula)]
    return quantities


def constants_table(estimates: Sequence[Constant]) -> Listing:
    """Returns the table for a terminal or a page."""
    headings = {key: key for key in ("constant", "group", *_FIGURES, "unit")}
    return Listing.of([*map(_row, estimates)], headings, limit=_MOST_SHOWN)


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
    if not (rows := constants_table(estimates).rows):
        return "% The formula has no fitted constant.\n"
    writers = dict.fromkeys(_FIGURES, _number_in_latex) | {"constant": name_in_latex}
    lines = [" & ".join(rows[0]).replace("%", r"\%") + r" \\ \hline"]
    for row in rows:
        # An empty cell stays empty, and any other is set as mathematics.
        cells = (text and f"${writers.get(key, text_in_latex)(text)}$" for key, text in row.items())
        lines.append(" & ".join(cells) + r" \\")
    columns = "".join("r" if heading in _FIGURES else "l" for heading in rows[0])
    begin = rf"\begin{{tabular}}{{{columns}}} \hline"
    return "\n".join([begin, *lines, r"\hline \end{tabular}", ""])


def _number_in_latex(text: str) -> str:
    """Typesets a number, or the two ends of an interval."""
    # 1.2e-5 becomes 1.2\times 10^{-5}.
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
