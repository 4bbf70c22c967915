"""From a finalist to its records in a model, whose figures follow the printed constants."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dimorph.formula.formula import Formula
from dimorph.formula.linear import coefficients_of
from dimorph.formula.numbering import number_of, numbered, slopes_in
from dimorph.formula.parameter import HELD
from dimorph.formula.text import to_text
from dimorph.formula.tree import CONSTANT, Node, constants_in, free, leaves, variable, with_leaves
from dimorph.inference.finalists import Finalist
from dimorph.inference.uncertainty import HUGE, Uncertainty
from dimorph.model.derived import unused_names
from dimorph.model.model import Entry, Filling, Rival
from dimorph.parameters.by_group import differing
from dimorph.structure.scalar import Structure
from dimorph.structure.templated import Templated


class PrintedTree:
    """A structure's tree as a formula, which lists its shared constants and then each group's."""

    def __init__(self, tree: Node, structure: Structure) -> None:
        self.structure = structure
        self.typical = structure.formula(tree)  # with the constants of a typical group
        self.differing = differing(self.typical.tree)
        shown = leaves(self.typical.tree)
        shared = [k for k, leaf in enumerate(shown) if not leaf.differs]
        self.leaves = [shown[k] for k in shared]
        self.leaves += [leaf for leaf in self.differing for _ in leaf.identity.values]
        made = unused_names(structure.taken_names)
        self.names = {_untied(leaf): leaf.name or next(made) for leaf in differing(tree)}
        self.formula = self.with_groups(self.typical)

        # Printing may move or merge constants, so each is numbered and followed.
        values, tree = constants_in(tree), numbered(tree)
        for leaf in filter(number_of, leaves(structure.printed(tree))):  # an offset may join one
            values[number_of(leaf) - 1] = leaf.value
        self.slopes = slopes_in(values, structure.formula(tree).tree)[:, shared]

    def with_groups(self, typical: Formula) -> Formula:
        """Names the constants that differ by group, and adds the tables of their values.

        `typical` is the typical formula, or a part of it.
        """
        found, by_group = differing(typical.tree), {}
        for leaf in found:
            groups = self.structure.partitions[leaf.identity.partition]
            by_group[self.names[_untied(leaf)]] = groups, leaf.identity.values
        columns = {leaf: variable(k) for k, leaf in enumerate(found, len(typical.variables))}
        form = with_leaves(typical.tree, lambda leaf: columns.get(leaf, leaf))
        return Formula(form, (*typical.variables, *by_group)).with_groups(by_group)

    def changes(self, table: np.ndarray, by_group: Mapping[Node, np.ndarray]) -> np.ndarray:
        """Turns rows of changes in the tree's constants into changes in the formula's."""
        return np.hstack([table @ self.slopes, *(by_group[leaf] for leaf in self.differing)])


def entry_of(finalist: Finalist, structure: Structure) -> Entry:
    """Returns a finalist's row of the front."""
    fit, uncertainty, losses = finalist.fit, finalist.uncertainty, finalist.losses
    printed, law = PrintedTree(fit.tree, structure), structure.law_of(fit.tree)
    formula, training = printed.formula, structure.training
    entry = Entry(
        formulas=coefficients_of(formula, structure.elements) if training.basis else (formula,),
        loss=structure.rows.loss(losses.loss),
        standard_errors=(0.0,) * len(printed.leaves),
        unseen_loss=finalist.unseen_loss if structure.unseen_rows else None,
        basis=training.basis,
        squared_error=structure.rows.loss(losses.squared_error),
        units=structure.units_in(printed.typical.tree, printed.leaves),
        rms=structure.rows.rms(losses.rms),
        fitted=fit.parameters,
        law=law.name if law else "",
    )
    if not uncertainty:
        return entry
    # Its first two rows reach to the ends of the intervals, and the others are the modes.
    table = printed.changes(uncertainty.table[:, uncertainty.shown], uncertainty.by_group)
    errors = np.hypot.reduce(table[2:], axis=0, initial=0)
    has_names = law or isinstance(structure, Templated)
    filling = _filling(fit.tree, printed, uncertainty) if has_names else None
    # A constant that the data cannot tell from others has no standard error.
    lost = set().union(*filling.confounded) if filling else set()
    for k, leaf in enumerate(printed.leaves):
        if leaf.name in lost or (leaf.differs and not errors[k] > 0):
            errors[k] = np.nan
    # A huge way to an end means that the interval is open there.
    reach = np.sort(np.where(np.abs(table[:2]) < HUGE, table[:2], table[:2] * np.inf), axis=0)
    return replace(
        entry,
        standard_errors=tuple(errors.tolist()),
        intervals=tuple(map(tuple, (formula.constants + reach).T.tolist())),
        modes=tuple(map(tuple, table[2:].tolist())) if finalist.is_chosen else (),
        filling=filling,
    )


def rival_of(finalist: Finalist, structure: Structure) -> Rival:
    """Returns a finalist as a rival, with what intervals need of it."""
    fit, noise, known = finalist.fit, finalist.noise, finalist.uncertainty
    opened = PrintedTree(known.opened if known else fit.tree, structure)
    origin = 0.0 - structure.offsets.item(-1)  # a plain minus would turn 0 into -0
    return Rival(
        formula=opened.with_groups(structure.formula(fit.tree)),
        probability=finalist.probability,
        opened=opened.formula,
        # The modes follow the two rows for the intervals' ends.
        modes=opened.changes(known.table, known.by_group)[2:].tolist() if known else [],
        freedom=structure.likelihood.freedom(fit.residuals, fit.parameters),
        noise=replace(noise, outliers=structure.positions(noise.outliers), origin=origin),
        guess=finalist.guess,
        rms=structure.rows.rms(finalist.losses.rms),
        leverage=finalist.leverage,
        description_length=fit.length,
    )


def _filling(fitted: Node, printed: PrintedTree, known: Uncertainty) -> Filling:
    """Describes what stands in the gaps of the user's template, or of a named law."""
    structure, tree = printed.structure, printed.typical.tree
    named = {leaf.name: leaf for leaf in leaves(tree) if leaf.name}
    parts, sources = {}, [leaf.name for leaf in leaves(tree)]
    # A constant's source is its name, or that of the function in which it stands.
    if isinstance(structure, Templated):
        template = structure.template
        for f, part in structure.parts(fitted).items():
            parts[f] = printed.with_groups(Formula(part, template.parameters(f)))
        marked = {f: _all_named(part, f) for f, part in structure.parts(known.opened).items()}
        constants = [free(0, name=name) for name in template.constants]
        sources = [leaf.name for leaf in leaves(template.filled(marked, constants))]

    # The sources along a direction that the data cannot see form a set. Sets that overlap merge.
    together: list[set[str]] = []
    for row in known.blind:
        found = {sources[k] for k in np.flatnonzero(row)}
        found = found.union(*(other for other in together if other & found))
        together = [*(other for other in together if not other & found), found]
    names = first_names(leaves(printed.formula.tree))
    columns = [*printed.typical.variables, *named]
    form = with_leaves(tree, lambda leaf: variable(columns.index(leaf.name)) if leaf.name else leaf)
    return Filling(
        names=names,
        parts=parts,
        correlations=_correlations(known, [sources.index(name) for name in names if name]),
        confounded=[
            [n for n in (*named, *parts) if n in some] for some in together if some & {*named}
        ],
        form=to_text(form, columns),
        at_bounds=tuple(name for name, leaf in named.items() if _is_at_bound(leaf)),
    )


def first_names(constants: list[Node]) -> tuple[str | None, ...]:
    """Returns each constant's name, or None for a written number or a repeat."""
    keys = [leaf.key for leaf in constants]
    return tuple(
        None if leaf.parameter == HELD or (leaf.key and leaf.key in keys[:place]) else leaf.name
        for place, leaf in enumerate(constants)
    )


def _all_named(tree: Node, name: str) -> Node:
    """Gives every constant of a tree this name."""
    return with_leaves(tree, lambda leaf: free(0, name=name) if leaf.op == CONSTANT else leaf)


def _untied(leaf: Node) -> Node:
    """Returns a constant as it stands in one part of a template, without its tie to others."""
    return leaf.with_identity(tie=0)


# Tells whether a free constant, or its value in any group, lies on one of its bounds.
def _is_at_bound(leaf: Node) -> bool:
    limits = leaf.identity
    return leaf.is_free and bool({limits.low, limits.high} & {*(limits.values or [leaf.value])})


def _correlations(known: Uncertainty, places: list[int]) -> list[list[float]]:
    """Returns the correlations of these constants, which are ±1 where the data cannot part them."""
    blind = known.blind[:, places]
    # A constant with a blind direction varies without bound, so only those directions count for it.
    # With columns of length 1, the products are the correlations.
    modes = np.r_[known.table[2:, places] * ~blind.any(axis=0), blind]
    modes = np.nan_to_num(modes / np.hypot.reduce(modes, axis=0))
    correlations = (modes.T @ modes).clip(-1, 1)
    np.fill_diagonal(correlations, 1.0)
    return correlations.tolist()
