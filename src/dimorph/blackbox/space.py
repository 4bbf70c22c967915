"""The formulas that a search may propose.

What evolves is a *part*: an output itself, or an unknown function or constant of a template. The
parts' values on the probes, end to end, are a candidate's *behaviour*.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dimorph.blackbox.definition import Definition
from dimorph.blackbox.genes import Genome, round_tree
from dimorph.constraints.parse import read_constraints
from dimorph.constraints.proofs import is_proved
from dimorph.constraints.shape import Shape
from dimorph.constraints.structural import Constraints
from dimorph.errors import InputError
from dimorph.evolution.kernel_settings import make_rules
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.system import EQUATIONS, System
from dimorph.formula.tree import ONE, Node, call, operators_in, size, substituted, variable
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.genome import MAX_SYMBOLS
from dimorph.kernels.gep.breeding import behave
from dimorph.kernels.rules import PLAIN, SUM
from dimorph.kernels.workspace import MAX_GENES, workspace

MAX_TERMS = 5  # of each part
LONGEST_HEAD = 64

Trees = Sequence[Node]


class Individual(NamedTuple):
    parts: Trees
    outputs: Trees
    size: float  # with a price for steep powers and for terms that cancel
    chromosome: np.ndarray  # an array of one
    behaviour: np.ndarray
    values: np.ndarray  # of the outputs, from which two candidates are told apart
    form: int  # a hash without the constants
    bounded: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.behaviour).all() and np.isfinite(self.values).all())


class SearchSpace:
    def __init__(self, given: Definition) -> None:
        self.given, settings = given, given.settings
        self.guided = settings.tuning and settings.constants is None  # else it is the papers' GEP
        self.constraints = list(map(self._constraints_on, given.outputs))
        self._lay_out()
        parts = len(self.scopes)
        terms = min(settings.genes, MAX_TERMS) if self.guided else settings.genes
        genes = min(terms, MAX_GENES // parts) * parts
        head = given.max_size if self.guided else settings.head
        head = min(head, (MAX_SYMBOLS // genes - 1) // 2, LONGEST_HEAD)
        settings = replace(settings, genes=genes, head=head)
        room = min(self.room, given.max_total_size)
        self.rules = make_rules(settings, given.operators, len(self.box), room)
        self.rules["outputs"], self.rules["tuning"] = parts, self.guided
        self.rules["link"] = SUM if self.guided else PLAIN
        self.genome = Genome(genes, head, parts, given.operators)
        # A child may keep the operators of a guess, though it draws only the search's.
        inherited = (op for trees in given.guessed for tree in trees for op in operators_in(tree))
        self._writer = Writer({*given.operators, *inherited})
        self._algebra = Algebra(self.positive)
        self.guesses = [self._guess(trees, k) for k, trees in enumerate(given.guessed, 1)]

    def _lay_out(self) -> None:
        given = self.given
        self.box, self.probes = given.box, given.probes  # of all that the parts take as arguments
        self.scopes = [range(len(self.box))] * len(given.outputs)  # which of those each part takes
        stated = map(given.variables.index, given.ranges)
        self.positive = [j for j in stated if self.box[j, 0] >= 0]
        self.room = given.max_size * len(given.outputs)  # the nodes of all parts together
        high = np.full((len(given.outputs), self.probes.shape[1]), np.inf)
        low = -high
        for k, limits in enumerate(self.constraints):
            for shape in (shape for shape in limits.shapes if shape.column is None):
                inside = (self.probes.T.clip(*shape.box.T) == self.probes.T).all(axis=1)
                low[k, inside] = low[k, inside].clip(min=shape.low)
                high[k, inside] = high[k, inside].clip(max=shape.high)
        self.bounds: Any = low, high  # that the constraints put on the behaviour

    def assemble(self, parts: Trees) -> Trees:
        return parts

    def split(self, outputs: Trees) -> Trees | None:
        return outputs

    def values(self, outputs: Trees) -> np.ndarray:
        return np.concatenate([evaluate(tree, self.given.probes) for tree in outputs])

    def workspace(self) -> np.ndarray:
        return workspace(alphabet(self.given.operators).definitions)

    def examine(self, parts: Trees | None, bred: np.ndarray | None = None) -> Individual | None:
        """None if there are no parts, or they do not fit into a chromosome."""
        if not parts or (genes := self.genome.write(parts) if bred is None else bred) is None:
            return None
        behaviour = np.empty(len(parts) * self.probes.shape[1])
        form, oddity, bounded = behave(
            self.workspace(), genes, self.probes, self.box, self.rules, behaviour
        )
        total, outputs = sum(map(size, parts)) + oddity, self.assemble(parts)
        values = self.values(outputs)
        return Individual(parts, outputs, total, genes, behaviour, values, form, bounded)

    def admits(self, individual: Individual) -> bool:
        return individual.bounded and individual.is_finite and not self.breach(individual.outputs)

    def breach(self, outputs: Trees) -> str | None:
        """How they break a limit on size or a constraint, if they do."""
        sizes, given = list(map(size, outputs)), self.given
        if max(sizes) > given.max_size:
            return f"has the size {max(sizes)}, and max_size is {given.max_size}"
        if sum(sizes) > given.max_total_size:
            return f"has the size {sum(sizes)}, and max_total_size is {given.max_total_size}"
        return next(filter(None, map(Constraints.breach, self.constraints, outputs)), None)

    def tidy(self, tree: Node, tolerance: float) -> Node:
        """Simplified, and with its constants rounded within a relative tolerance."""
        for _ in range(2):  # rounding may make a factor 1, and simplifying makes new numbers
            tree = round_tree(self._writer.tree(self._algebra.normal(tree)), tolerance)
        return tree

    def _constraints_on(self, output: str) -> Constraints:
        """A constraint that names no output holds for each."""
        given, texts = self.given, []
        names = set(given.outputs) - {*given.variables, "formula"}
        for text in given.constraints:
            named = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]
            if output in named or not named:
                texts.append(text)
        return read_constraints(
            texts, given.variables, output, given.box, given.operators, given.max_size
        )

    def _guess(self, outputs: Trees, number: int) -> Individual:
        if not (parts := self.split(outputs)):
            cause = "it must be the template as written, with each unknown name filled in"
        elif (individual := self.examine(parts)) and not individual.is_finite:
            cause = "it is not finite on the variables' ranges"
        elif breach := self.breach(outputs):
            cause = f"it {breach}"
        elif not individual:
            cause = f"a term is too long: a gene holds {self.genome.head} nodes for sure"
        else:
            return individual
        raise InputError(f"guesses, number {number}: {cause}")


class TemplateSpace(SearchSpace):
    """A part for each unknown function of the template, and then for each named constant."""

    def __init__(self, given: Definition, system: System) -> None:
        self.system = system
        super().__init__(given)

    def _lay_out(self) -> None:
        given, system, places = self.given, self.system, np.arange(self.given.probes.shape[1])
        # Where the arguments hold named constants, the parts are compared with those at 1.
        columns = np.vstack([given.probes, np.ones((len(system.constants), len(places)))])
        self.scopes, ends = [], list[tuple[float, float]]()
        rows: list[np.ndarray] = []
        for name, calls in system.calls.items():
            values = np.array([[evaluate(arg, columns) for arg in node.args] for node in calls])
            if not np.isfinite(values).all():
                raise InputError(f"the template: an argument of {name} is not finite on the ranges")
            self.scopes.append(range(len(rows), len(rows) + len(values[0])))
            rows += list(values[places % len(calls), :, places].T)  # its calls take turns
            ends += zip(values.min(axis=(0, 2)), values.max(axis=(0, 2)), strict=True)
        self.scopes += [range(0)] * len(system.constants)
        self.probes, self.box = np.array(rows or given.probes[:1]), np.array(ends or given.box[:1])
        self.positive = np.flatnonzero(self.box[:, 0] >= 0).tolist()
        spare = sum(max(given.max_size - size(tree), 0) for tree in system.equations)
        self.room = spare + 2 * len(self.scopes)  # each name has a node in the template already
        self.bounds = -np.inf, np.inf

    def assemble(self, parts: Trees) -> Trees:
        functions = {
            name: substituted(tree, [variable(j - scope.start) for j in range(scope.stop)])
            for name, tree, scope in zip(self.system.calls, parts, self.scopes, strict=False)
        }
        return self.system.filled(functions, parts[len(functions) :]).args

    def split(self, outputs: Trees) -> Trees | None:
        """None if they do not have the template's form."""
        if (found := self.system.matched(call(EQUATIONS, *outputs))) is None:
            return None
        functions, constants = found
        parts = [
            substituted(functions[name], list(map(variable, scope)))
            for name, scope in zip(self.system.calls, self.scopes, strict=False)
        ]
        parts += [constants.get(k, ONE) for k in range(len(self.system.constants))]
        is_same = self.given.texts(self.assemble(parts)) == self.given.texts(outputs)
        return parts if is_same else None

    def admits(self, individual: Individual) -> bool:
        finite = Shape("finite", self.given.box)
        return super().admits(individual) and all(is_proved(finite, t) for t in individual.outputs)
