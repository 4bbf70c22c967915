"""What is said about a formula's constants, its groups and its template."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from dimorph.formula.formula import Formula
from dimorph.formula.text import quoted
from dimorph.formula.tree import variable, with_each_leaf
from dimorph.model.derived import with_names
from dimorph.model.model import Constant, Entry, Model
from dimorph.options import Options
from dimorph.report.wording import brief, listed
from dimorph.settings import resolve_settings

MOST_CORRELATIONS = 10
LEAST_CORRELATION = 0.1  # that is named


def fitted_constants(model: Model) -> list[Constant]:
    """Returns the constants that the structure does not fix, named as `derive` knows them."""
    constants = model.entry().parameters
    pairs = zip(constants, with_names(constants, model.training.variables), strict=True)
    return [named for c, named in pairs if c.name or c.unit or 0 < c.standard_error < math.inf]


def in_names(model: Model) -> Formula:
    """Returns the chosen formula with the names of its constants in the place of numbers."""
    entry = model.entry()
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


def on_the_constants(model: Model) -> Iterator[str]:
    """Yields sentences on the form, on the bounds that act and on what the data cannot fix."""
    entry = model.entry()
    form = in_names(model)
    if entry.law:
        yield f"Its form has a name. {entry.law}: {form}."
    elif model.was_searched and form.used_variables != entry.formula.form.used_variables:
        yield f"In the names of the table it is {brief(form)}."
    filling = entry.filling
    if not filling:
        return
    for name in filling.at_bounds:
        yield f"The bound on {name} acts: without it, the fit would take {name} beyond it."
    yield from _on_correlations(correlations(entry), lost=set().union(*filling.confounded))
    for together in filling.confounded:
        subject = listed([*map(quoted, together)])
        if len(together) == 1:
            yield f"The data do not determine {subject}."
        else:
            yield (
                f"The data cannot tell {subject} apart, since a change in one makes up for "
                "another. Write a number for one, or merge them."
            )


def _on_correlations(matrix: dict[str, dict[str, float]], lost: set[str]) -> Iterator[str]:
    """Yields a sentence on the strongest correlations, but for constants that are `lost`."""
    pairs = combinations([name for name in matrix if name not in lost], 2)
    strongest = sorted(((matrix[a][b], a, b) for a, b in pairs), key=lambda item: -abs(item[0]))
    texts = [
        f"{r:.{4 if abs(r) > 0.99 else 2}f} for {quoted(a)} and {quoted(b)}"
        for r, a, b in strongest
        if abs(r) >= LEAST_CORRELATION
    ]
    if texts:
        heading = "The strongest correlations" if texts[MOST_CORRELATIONS:] else "Correlations"
        yield f"{heading}: {'; '.join(texts[:MOST_CORRELATIONS])}."


def on_the_groups(model: Model) -> Iterator[str]:
    """Yields sentences on which constants differ by which columns."""
    formula = model.formula()
    for groups, names in formula.by_partition.items():
        every = "both" if len(groups.labels) == 2 else f"all {len(groups.labels):,}"
        subject = listed([*map(quoted, names)])
        verb = "differ" if len(names) > 1 else "differs"
        yield f"One form fits {every} groups; {subject} {verb} by {listed(groups.columns)}."
    if idle := [column for column in model.training.groups if column not in formula.label_columns]:
        is_preset = not resolve_settings(Options.from_json(model.options).settings).links
        said = "A preset makes no use of" if is_preset else "No constant depends on"
        yield f"{said} {listed(idle, 'or')}."


def with_left_sides(parts: Mapping[str, Formula]) -> dict[str, Formula]:
    """Returns a template's unknown functions by texts such as f(x, z)."""
    return {f"{name}({', '.join(map(quoted, f.variables))})": f for name, f in parts.items()}


def constants_json(constants: Sequence[Constant]) -> list[dict[str, Any]]:
    """Returns the constants as JSON, with a name, group and unit only where there is one."""
    return [{k: v for k, v in c._asdict().items() if v not in ("", None)} for c in constants]
