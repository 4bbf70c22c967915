"""Groups of variables, such as m·v/(k·T) or x₂ − x₁, that an island may use as one variable.

A close approximation has usually found the law's groups, and only wraps them wrongly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dimorph.formula.normal import Algebra, Atom, Sum
from dimorph.formula.simplify import Inexpressible, Writer
from dimorph.formula.tree import VARIABLE, Node, size
from dimorph.search.fitting import Fitter

MAX_GROUP = 14  # nodes


def _is_plain(base: Atom) -> bool:
    return all(
        abs(c) == 1 and all(2 * e % 1 == 0 and _is_plain(inner) for inner, e in factors)
        for arg in base.args
        for factors, c in arg
    )


def _groups(total: Sum, nested: bool) -> Iterator[Sum]:
    """The parts of a normal form that hold no fitted constant."""
    plain = []
    for factors, c in total:
        kept = tuple((b, e) for b, e in factors if 2 * e % 1 == 0 and _is_plain(b))
        if kept and kept == factors:
            plain.append((factors, c))
        if kept and (nested or len(total) > 1):
            unit = min(abs(e) for _, e in kept)
            unit = unit if all(e % unit == 0 for _, e in kept) else 1.0
            yield ((tuple((b, e / unit) for b, e in kept), 1.0),)
        for base, _ in factors:
            if base.op not in (VARIABLE, "group") and _is_plain(base):
                yield ((((base, 1.0),), 1.0),)
            for arg in base.args:
                yield from _groups(arg, True)
        # Variables under one real exponent are a group too.
        for exponent in {abs(e) for _, e in factors if 2 * e % 1}:
            alike = [(b, e / exponent) for b, e in factors if abs(e) == exponent and _is_plain(b)]
            yield ((tuple(alike), 1.0),)
    for unit in {abs(c) for _, c in plain} if nested else ():
        yield tuple((factors, c / unit) for factors, c in plain if abs(c) == unit)


class Groups:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self.algebra = fitter, Algebra(fitter.table.positive)
        self.writer = Writer(fitter.operators)
        self._found: dict[Node, list[Node]] = {}  # a cache, for the front's trees alone

    def _trees(self, groups: Iterator[Sum]) -> list[Node]:
        trees = []
        for group in groups:
            try:
                trees.append(self.writer.tree(group))
            except Inexpressible:
                continue
        return [tree for tree in trees if 1 < size(tree) <= MAX_GROUP]

    def draw(self, trees: list[Node], count: int, rng: np.random.Generator) -> list[Node]:
        """Some groups of these trees; a larger or commoner one is likelier."""
        self._found = {
            tree: self._found[tree]
            if tree in self._found
            else self._trees(_groups(self.algebra.normal(tree), False))
            for tree in trees
        }
        counts = Counter(group for groups in self._found.values() for group in groups)
        shares = {group: n**0.5 * size(group) for group, n in counts.items()}
        groups = [group for group, share in shares.items() if share]
        if not groups:
            return []
        p = np.array([shares[group] for group in groups])
        picks = rng.choice(len(groups), min(count, len(groups)), replace=False, p=p / p.sum())
        return [groups[k] for k in picks]
