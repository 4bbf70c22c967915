"""What a result says of a template: names, parts, correlations, and what cannot be told apart."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dimorph.formula.formula import Formula
from dimorph.formula.parameter import HELD
from dimorph.formula.template import Template
from dimorph.formula.text import to_text
from dimorph.formula.tree import CONSTANT, Node, free, leaves, variable, with_leaves
from dimorph.inference.uncertainty import HUGE, Uncertainty
from dimorph.model.model import Entry, Filling
from dimorph.parameters.by_group import differing, identity
from dimorph.units.dimensions import Mismatch
from dimorph.units.reading import Units
from dimorph.units.templates import infer_units


def described(
    entry: Entry, known: Uncertainty, template: Template | None = None, units: Units | None = None
) -> Entry:
    """Without a template, the formula is a named law."""
    shown = leaves(entry.formula.tree)
    values = {leaf.name: leaf.value for leaf in shown if leaf.name}
    parts = (template.matched(entry.formula.tree) or ({}, {}))[0] if template else {}
    sources = _sources(template, known.opened) if template else [leaf.name for leaf in shown]
    order = [*values, *parts]
    sets = _joined([{sources[k] for k in np.flatnonzero(row)} for row in known.blind])
    confounded = [sorted(names, key=order.index) for names in sets if names & {*values}]
    lost = {name for names in confounded for name in names} & {*values}
    errors = [
        np.nan if leaf.key in lost else error
        for leaf, error in zip(shown, known.standard_errors, strict=True)
    ]
    names = first_names(shown)
    formulas = {f: Formula(part, template.parameters(f)) for f, part in parts.items() if template}
    correlations = _correlations(known, [sources.index(name) for name in names if name])
    written: dict[str | int, str] = {}
    with suppress(Mismatch):  # as with an exponent that the units fix, and the data do not
        if template and units:
            given = [values.get(name, 1.0) for name in template.constants]
            found = infer_units(template, units, given).constants
            written = dict(zip(template.constants, map(units.product, found), strict=True))
    at_bounds = tuple({leaf.name: None for leaf in shown if leaf.is_free and _is_at_bound(leaf)})
    return replace(
        entry,
        standard_errors=tuple(errors),
        units=tuple(written.get(leaf.key, "") for leaf in shown) if units else (),
        filling=Filling(names, formulas, correlations, confounded, _form(entry), at_bounds),
    )


def first_names(constants: list[Node]) -> tuple[str | None, ...]:
    """Each one's name, or None for a written number or a repeat."""
    keys = [leaf.key for leaf in constants]
    return tuple(
        None if leaf.parameter == HELD or (leaf.key and leaf.key in keys[:place]) else leaf.name
        for place, leaf in enumerate(constants)
    )


def picked(values: Sequence[Any], places: list[int]) -> tuple[Any, ...]:
    """Of a list that has something for each constant, or else is empty."""
    return tuple(values[place] for place in places) if values else ()


def _is_at_bound(leaf: Node) -> bool:
    limits = identity(leaf)
    return any(value in (limits.low, limits.high) for value in limits.values or [leaf.value])


def _form(entry: Entry) -> str:
    tree, variables = entry.formula.tree, entry.formula.variables
    names = variables + tuple({leaf.name: None for leaf in leaves(tree) if leaf.name})
    form = with_leaves(tree, lambda leaf: variable(names.index(leaf.name)) if leaf.name else leaf)
    return to_text(form, names)


@np.errstate(all="ignore")
def with_intervals(entry: Entry, typical: Node, places: np.ndarray, known: Uncertainty) -> Entry:
    """`typical` is its tree for a typical group, and `places` map the fitted tree's constants."""
    shared = (known.reach @ places)[:, [not leaf.differs for leaf in leaves(typical)]]
    rows = np.hstack([shared, *(known.reach_by_group[leaf] for leaf in differing(typical))])
    reach = np.sort(np.where(np.abs(rows[:2]) < HUGE, rows[:2], rows[:2] * np.inf), axis=0)
    intervals = tuple(map(tuple, (entry.formula.constants + reach).T.tolist()))
    return replace(entry, intervals=intervals, modes=tuple(map(tuple, rows[2:].tolist())))


def _sources(template: Template, tree: Node) -> list[str]:
    """For each constant, its name or that of the unknown function in which it stands."""
    parts, _ = template.matched(tree) or ({}, {})

    def marked(name: str) -> Node:
        return with_leaves(parts[name], lambda n: free(0, name=name) if n.op == CONSTANT else n)

    constants = [free(0, name=name) for name in template.constants]
    return [leaf.name for leaf in leaves(template.filled({f: marked(f) for f in parts}, constants))]


def _joined(sets: list[set[str]]) -> list[set[str]]:
    joined: list[set[str]] = []
    for members in sets:
        met = [other for other in joined if other & members]
        joined = [other for other in joined if other not in met] + [members.union(*met)]
    return joined


def _correlations(known: Uncertainty, places: list[int]) -> list[list[float]]:
    """Along a direction that the data cannot see, constants are wholly correlated."""
    blind = known.blind[:, places]
    modes = np.r_[known.modes[:, places] * ~blind.any(axis=0), blind]
    lengths = np.hypot.reduce(modes, axis=0)
    modes = modes / np.where(lengths > 0, lengths, 1.0)
    correlations = (modes.T @ modes).clip(-1, 1)
    np.fill_diagonal(correlations, 1.0)
    return correlations.tolist()
