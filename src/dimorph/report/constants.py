"""What is said about a formula's constants, its groups and its template."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from dimorph.formula.formula import Formula
from dimorph.formula.text import quoted
from dimorph.model.derived import with_names
from dimorph.model.model import Constant, Entry, Model
from dimorph.model.saved import with_arguments
from dimorph.options import Options
from dimorph.report.wording import listed
from dimorph.settings import resolve_settings

MOST_CORRELATIONS = 10
LEAST_CORRELATION = 0.1  # that is named


def on_the_constants(model: Model) -> list[str]:
    entry, lines = model.entry(), []
    if entry.law and entry.filling:
        lines.append(f"Its form has a name. {entry.law}: {entry.filling.form}.")
    for name in entry.filling.at_bounds if entry.filling else ():
        lines.append(f"The bound on {name} acts: without it, the fit would take {name} beyond it.")
    return lines + _on_correlations(entry) + _on_the_groups(model)


def fitted_constants(model: Model) -> list[Constant]:
    """Without those that the structure fixes, and with the names that `derive` knows them by."""
    constants = model.entry().parameters
    pairs = zip(constants, with_names(constants, model.training.variables), strict=True)
    return [named for c, named in pairs if c.name or c.unit or 0 < c.standard_error < math.inf]


def in_names(entry: Entry) -> Formula | None:
    """The formula with names in the place of its named constants, if it has any."""
    return Formula.parse(entry.filling.form) if entry.filling and entry.filling.form else None


def correlated(entry: Entry) -> list[str]:
    """The names that a template's correlations are of."""
    return [c.name for c in entry.parameters if c.name and c.group is None]


def _on_correlations(entry: Entry) -> list[str]:
    if not entry.filling:
        return []
    names, matrix = correlated(entry), entry.filling.correlations
    lost = {name for together in entry.filling.confounded for name in together}
    pairs = [
        (matrix[i][j], f"{quoted(first)} and {quoted(second)}")
        for (i, first), (j, second) in combinations(enumerate(names), 2)
        if abs(matrix[i][j]) >= LEAST_CORRELATION and not {first, second} & lost
    ]
    pairs.sort(key=lambda pair: -abs(pair[0]))
    texts = [f"{r:.{4 if abs(r) > 0.99 else 2}f} for {both}" for r, both in pairs]
    heading = "The strongest correlations" if texts[MOST_CORRELATIONS:] else "Correlations"
    lines = [f"{heading}: {'; '.join(texts[:MOST_CORRELATIONS])}."] if texts else []
    for together in entry.filling.confounded:
        subject = listed([*map(quoted, together)])
        lines.append(
            f"The data cannot tell {subject} apart, since a change in one makes up for another. "
            "Write a number for one, or merge them."
            if together[1:]
            else f"The data do not determine {subject}."
        )
    return lines


def _on_the_groups(model: Model) -> list[str]:
    formula, lines = model.entry().formula, []
    used = formula.label_columns
    for groups, names in getattr(formula, "by_partition", {}).items():
        count, verb = len(groups.labels), "differ" if len(names) > 1 else "differs"
        every, subject = "both" if count == 2 else f"all {count:,}", listed([*map(quoted, names)])
        lines.append(f"One form fits {every} groups; {subject} {verb} by {listed(groups.columns)}.")
    if idle := [column for column in model.training.groups if column not in used]:
        is_preset = not resolve_settings(Options.from_json(model.options).settings).links
        said = "A preset makes no use of" if is_preset else "No constant depends on"
        lines.append(f"{said} {listed(idle, 'or')}.")
    return lines


def with_left_sides(parts: Mapping[str, Formula]) -> dict[str, Formula]:
    """A template's unknown functions, by texts such as f(x, z)."""
    return {f"{name}({', '.join(map(quoted, f.variables))})": f for name, f in parts.items()}


def constants_json(constants: Sequence[Constant]) -> list[dict[str, Any]]:
    """A name, a group and a unit only where there is one."""
    return [{k: v for k, v in c._asdict().items() if v not in ("", None)} for c in constants]


def template_json(model: Model) -> dict[str, Any]:
    if not (filling := model.entry().filling):
        return {}
    names = correlated(model.entry())
    rows = (dict(zip(names, row, strict=True)) for row in filling.correlations)
    return {
        "template": model.options.get("template"),
        "parts": with_arguments({name: part.form for name, part in filling.parts.items()}),
        "correlations": dict(zip(names, rows, strict=True)),
        "confounded": filling.confounded,
        "named_form": filling.form,
        "at_bounds": filling.at_bounds,
    }
