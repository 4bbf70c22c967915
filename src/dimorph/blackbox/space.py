"""The formulas that a search may propose, and the points on which they are compared."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.blackbox.genes import Genome, round_tree
from dimorph.blackbox.parts import Parts
from dimorph.constraints.structural import Constraints
from dimorph.evolution.kernel_settings import make_rules
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Writer
from dimorph.formula.tree import Node, constants_in, size
from dimorph.kernels import rules as r
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.genome import MAX_SYMBOLS
from dimorph.kernels.gep.breeding import behave
from dimorph.kernels.workspace import MAX_GENES, workspace
from dimorph.settings import Settings

MAX_TERMS = 5  # of each output


class Individual(NamedTuple):
    trees: Sequence[Node]  # of the parts
    outputs: Sequence[Node]
    size: float  # with a price for rare operators
    chromosome: np.ndarray  # an array of one
    behaviour: np.ndarray  # the parts' values on the probes
    values: np.ndarray  # the outputs'
    forms: tuple[int, int]  # hashes without the constants: as simplified, and as bred
    bounded: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.behaviour).all() and np.isfinite(self.values).all())


class SearchSpace:
    def __init__(
        self,
        parts: Parts,
        positive: Sequence[int],
        constraints: Sequence[Constraints],
        operators: Sequence[str],
        inherited: Collection[str],
        max_size: int,
        settings: Settings,
        max_total_size: int | None = None,
        irreducible: float = 0.0,
    ) -> None:
        """A child may keep the `inherited` operators of a guess, but draws only `operators`."""
        self.parts, self.box, self.probes = parts, parts.box, parts.probes
        self.constraints, self.max_size, outputs = constraints, max_size, len(parts.scopes)
        self.irreducible = irreducible
        self.width = outputs * self.probes.shape[1]
        self.bounds = parts.bounds(constraints)
        self.guided = settings.tuning and settings.constants is None
        terms = min(settings.genes, MAX_TERMS) if self.guided else settings.genes
        genes = min(terms, MAX_GENES // outputs) * outputs
        head = min(max_size if self.guided else settings.head, (MAX_SYMBOLS // genes - 1) // 2, 64)
        self.settings = replace(settings, genes=genes, head=head)
        self.max_total_size = max_total_size or max_size * len(constraints)
        room = min(parts.room(max_size), max_total_size or parts.room(max_size))
        self.rules = make_rules(self.settings, operators, len(self.box), room)
        self.rules["outputs"], self.rules["tuning"] = outputs, self.guided
        self.rules["link"] = r.SUM if self.guided else r.PLAIN
        self.genome = Genome(self.rules, operators)
        self._algebra = Algebra(positive)
        self._writer = Writer({*operators, *inherited})

    def workspace(self) -> np.ndarray:
        return workspace(alphabet(self.genome.operators).definitions)

    def examine(self, trees: Sequence[Node], bred: np.ndarray | None = None) -> Individual | None:
        """None if the formulas do not fit into a chromosome."""
        genes = self.genome.write(trees) if bred is None else bred
        if genes is None:
            return None
        values = np.empty(self.width)
        form, oddity, bounded = behave(
            self.workspace(), genes, self.probes, self.box, self.rules, values
        )
        total, outputs = sum(map(size, trees)) + oddity, self.parts.assemble(trees)
        whole = self.parts.values(outputs, values)
        return Individual(trees, outputs, total, genes, values, whole, (form, form), bounded)

    def recognize(self, outputs: Sequence[Node]) -> Individual | None:
        """None also if they do not have the template's form."""
        trees = self.parts.split(outputs)
        return self.examine(trees) if trees else None

    def admits(self, individual: Individual) -> bool:
        outputs = individual.outputs
        sizes = list(map(size, outputs))
        fits = (
            individual.bounded and max(sizes) <= self.max_size and sum(sizes) <= self.max_total_size
        )
        return fits and self.parts.is_finite(outputs) and not self.breach(outputs)

    def breach(self, outputs: Sequence[Node]) -> str | None:
        """How they break a constraint, if they do."""
        return next(filter(None, map(Constraints.breach, self.constraints, outputs)), None)

    def tidy(self, tree: Node, tolerance: float) -> Node:
        """Simplified, and with its constants rounded within a relative tolerance."""
        simple = self._writer.tree(self._algebra.normal(tree))
        tree = round_tree(simple, tolerance)
        # Such a factor or exponent has a shorter form.
        if tree != simple and any(abs(value) in (0.5, 1, 2, 3) for value in constants_in(tree)):
            tree = round_tree(self._writer.tree(self._algebra.normal(tree)), tolerance and 1e-14)
        return tree
