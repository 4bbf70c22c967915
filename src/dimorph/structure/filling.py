"""What a result says of a template: names, parts, correlations, and what cannot be told apart."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dimorph.formula.formula import Formula
from dimorph.formula.parameter import HELD
from dimorph.formula.template import Template
from dimorph.formula.tree import CONSTANT, Node, free, leaves, with_leaves
from dimorph.inference.uncertainty import Uncertainty
from dimorph.model.model import Entry, Filling
from dimorph.units.dimensions import Mismatch
from dimorph.units.reading import Units
from dimorph.units.templates import infer_units


def described(
    entry: Entry,
    template: Template,
    parts: dict[str, Node],
    named: list[Node],
    known: Uncertainty,
    units: Units | None,
) -> Entry:
    order = [*template.constants, *parts]
    shown = leaves(entry.formula.tree)
    sources = _sources(template, known.opened)
    sets = _joined([{sources[k] for k in np.flatnonzero(row)} for row in known.blind])
    confounded = [sorted(names, key=order.index) for names in sets if names & {*template.constants}]
    lost = {name for names in confounded for name in names} & {*template.constants}
    errors = [
        np.nan if leaf.key in lost else error
        for leaf, error in zip(shown, known.standard_errors, strict=True)
    ]
    keys = [leaf.key for leaf in shown]
    names = tuple(
        None if leaf.parameter == HELD or (leaf.key and leaf.key in keys[:place]) else leaf.name
        for place, leaf in enumerate(shown)
    )
    formulas = {name: Formula(part, template.parameters(name)) for name, part in parts.items()}
    correlations = _correlations(known, [sources.index(name) for name in names if name])
    written: dict[str | int, str] = {}
    with suppress(Mismatch):  # as with an exponent that the units fix, and the data do not
        if units:
            found = infer_units(template, units, [leaf.value for leaf in named]).constants
            written = dict(zip(template.constants, map(units.product, found), strict=True))
    return replace(
        entry,
        standard_errors=tuple(errors),
        units=tuple(written.get(key, "") for key in keys) if units else (),
        filling=Filling(names, formulas, correlations, confounded),
    )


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
