"""What a result says of a template: names, parts, correlations, and what cannot be told apart."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dimorph.formula.formula import Formula
from dimorph.formula.template import Template
from dimorph.formula.tree import CONSTANT, Node, constants_in, walk
from dimorph.inference.uncertainty import Uncertainty
from dimorph.model.model import Entry, Filling
from dimorph.parameters.fitter import Identities
from dimorph.units.dimensions import Mismatch
from dimorph.units.reading import Units
from dimorph.units.templates import infer_units


def described(
    entry: Entry,
    template: Template,
    parts: dict[str, Node],
    identities: Identities,
    known: Uncertainty,
    units: Units | None,
) -> Entry:
    first, named = len(template.variables), identities.named
    leaves = (node for node in walk(identities.form) if node.op == CONSTANT or node.column >= first)
    owners = [node.column - first if node.op != CONSTANT else -1 for node in leaves]
    sources = [*template.constants, *(f for f, part in parts.items() for _ in constants_in(part))]
    names = tuple(
        None if k < 0 or owners.index(k) < place else sources[k] if k < named else ""
        for place, k in enumerate(owners)
    )
    sets = _joined([{sources[owners[k]] for k in np.flatnonzero(row)} for row in known.blind])
    confounded = [sorted(own, key=sources.index) for own in sets if own & {*template.constants}]
    lost = {name for own in confounded for name in own} & {*template.constants}
    errors = [
        np.nan if k >= 0 and sources[k] in lost else error
        for k, error in zip(owners, known.standard_errors, strict=True)
    ]
    formulas = {name: Formula(part, template.parameters(name)) for name, part in parts.items()}
    correlations = _correlations(known, [k for k, name in enumerate(names) if name])
    written = [""] * len(identities.values)
    with suppress(Mismatch):  # as with an exponent that the units fix, and the data do not
        if units:
            found = infer_units(template, units, identities.values[:named]).constants
            written[:named] = map(units.product, found)
    return replace(
        entry,
        standard_errors=tuple(errors),
        units=tuple(written[k] if k >= 0 else "" for k in owners) if units else (),
        filling=Filling(names, formulas, correlations, confounded),
    )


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
