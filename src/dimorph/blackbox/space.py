"""The formulas that a search may propose.

What evolves is a *part*: an output itself, or an unknown function or constant of a template. The
parts' values on the probes, a row for each, are a candidate's *behaviour*.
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
from dimorph.formula.algebra.simplify import Inexpressible, simplify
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
        """Whether its parts and its outputs are finite on all probes."""
        return bool(np.isfinite(self.behaviour).all() and np.isfinite(self.values).all())


class SearchSpace:
    """Without a template, each output is a part, and takes all variables."""

    def __init__(self, given: Definition) -> None:
        self.given, settings = given, given.settings
        self.guided = settings.tuning and settings.constants is None  # else it is the papers' GEP
        self.constraints = list(map(self._constraints_on, given.outputs))
        self._lay_out()
        parts = len(self.scopes)
        terms = min(settings.genes, MAX_TERMS) if self.guided else settings.genes
        # All parts get the same count of genes, and each gene has 2*head + 1 symbols.
        genes = min(terms, MAX_GENES // parts) * parts
        head = given.max_size if self.guided else settings.head
        head = min(head, (MAX_SYMBOLS // genes - 1) // 2, LONGEST_HEAD)
        self.genome = Genome(genes, head, parts, given.operators)
        settings = replace(settings, genes=genes, head=head)
        room = min(self.room, given.max_total_size)
        self.rules = make_rules(settings, given.operators, len(self.box), room)
        self.rules["outputs"], self.rules["tuning"] = parts, self.guided
        self.rules["link"] = SUM if self.guided else PLAIN
        # A child may keep the operators of a guess, though it draws only the search's.
        self.operators = set(given.operators)
        self.guesses = [self._guess(trees, k) for k, trees in enumerate(given.guessed, 1)]

    def _lay_out(self) -> None:
        """Sets what the parts take as arguments, and how large they may be."""
        given = self.given
        self.box, self.probes = given.box, given.probes  # of all the parts' arguments
        self.scopes = [range(len(self.box))] * len(given.outputs)  # which of those each part takes
        # `positive` lists the variables whose stated range has no negative value, for simplifying.
        stated = map(given.variables.index, given.ranges)
        self.positive = [j for j in stated if self.box[j, 0] >= 0]
        self.room = given.max_size * len(given.outputs)  # the nodes of all parts together
        self.bounds: Any = np.hstack(list(map(self._bounds, self.constraints)))

    def _bounds(self, constraints: Constraints) -> np.ndarray:
        """Returns two rows: the least and the greatest value allowed an output at each probe."""
        points = self.probes.T
        low, high = bounds = np.outer([-np.inf, np.inf], np.ones(len(points)))  # views of its rows
        for shape in constraints.shapes:
            if shape.column is None:  # else it bounds a slope
                inside = (points.clip(*shape.box.T) == points).all(axis=1)  # in the shape's box
                np.maximum(low, shape.low, out=low, where=inside)
                np.minimum(high, shape.high, out=high, where=inside)
        return bounds

    def assemble(self, parts: Trees) -> Trees:
        """Returns the outputs that these parts make."""
        return parts

    def split(self, outputs: Trees) -> Trees | None:
        """Returns the parts of these outputs, or None if no parts make them."""
        return outputs

    def values(self, outputs: Trees) -> np.ndarray:
        """Returns a row for each output with its values on the probes."""
        return np.array([evaluate(tree, self.given.probes) for tree in outputs])

    def workspace(self) -> np.ndarray:
        """Returns this thread's scratch memory for the kernels."""
        return workspace(alphabet(self.given.operators).definitions)

    def examine(self, parts: Trees | None, bred: np.ndarray | None = None) -> Individual | None:
        """Returns the individual with these parts, or None if they do not fit into a chromosome."""
        # A chromosome that was `bred` is kept as it is. Otherwise one is written from the parts.
        if not parts or (genes := self.genome.write(parts) if bred is None else bred) is None:
            return None
        behaviour = np.empty((len(parts), self.probes.shape[1]))
        form, oddity, bounded = behave(
            self.workspace(), genes, self.probes, self.box, self.rules, behaviour.ravel()
        )
        # The oddity prices steep powers and terms that cancel, as a count of further nodes.
        nodes = sum(map(size, parts)) + oddity
        outputs = self.assemble(parts)
        return Individual(
            parts, outputs, nodes, genes, behaviour, self.values(outputs), form, bounded
        )

    def expressed(self, genes: np.ndarray, tolerance: float) -> Individual | None:
        """Returns the individual of these genes, simplified and rounded within the tolerance."""
        parts = self.genome.read(genes[0])
        try:
            for _ in range(2):  # rounding may make a factor 1, and simplifying makes new numbers
                simple = (simplify(tree, self.operators, self.positive) for tree in parts)
                parts = [round_tree(tree, tolerance) for tree in simple]
        except Inexpressible:
            return None
        return self.examine(parts, None if self.guided else genes)

    def admits(self, individual: Individual) -> bool:
        """Says whether the individual is finite on the ranges and keeps to all limits."""
        return individual.bounded and individual.is_finite and not self.breach(individual.outputs)

    def breach(self, outputs: Trees) -> str | None:
        """Says how the outputs break a limit on size or a constraint, if they do."""
        sizes, given = list(map(size, outputs)), self.given
        if max(sizes) > given.max_size:
            return f"has the size {max(sizes)}, and max_size is {given.max_size}"
        if sum(sizes) > given.max_total_size:
            return f"has the size {sum(sizes)}, and max_total_size is {given.max_total_size}"
        return next(filter(None, map(Constraints.breach, self.constraints, outputs)), None)

    def _constraints_on(self, output: str) -> Constraints:
        """Returns the constraints that name this output, with those that name none."""
        given, texts = self.given, []
        names = set(given.outputs) - {*given.variables, "formula"}
        for text in given.constraints:
            # A name counts only as a whole word.
            named = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]
            if output in named or not named:
                texts.append(text)
        return read_constraints(
            texts, given.variables, output, given.box, given.operators, given.max_size
        )

    def _guess(self, outputs: Trees, number: int) -> Individual:
        """Returns the individual of a guess, or raises an error that says why it cannot be one."""
        self.operators.update(*map(operators_in, outputs))
        parts = self.split(outputs)
        individual = self.examine(parts)
        if not parts:
            cause = "it must be the template as written, with each unknown name filled in"
        elif individual and not individual.is_finite:
            cause = "it is not finite on the variables' ranges"
        elif breach := self.breach(outputs):
            cause = f"it {breach}"
        elif not individual:
            cause = f"a term is too long: a gene holds {self.genome.head} nodes for sure"
        else:
            return individual
        raise InputError(f"guesses, number {number}: {cause}")


class TemplateSpace(SearchSpace):
    """A space with a part for each unknown function of a template, then for each named constant."""

    def __init__(self, given: Definition, system: System) -> None:
        self.system = system
        super().__init__(given)

    def _lay_out(self) -> None:
        """Sets the probes to the values of the functions' arguments."""
        given, system = self.given, self.system
        places = np.arange(given.probes.shape[1])
        # Where the arguments hold named constants, the parts are compared with those at 1.
        columns = [*given.probes, *np.ones((len(system.constants), len(places)))]
        # Each argument of each function becomes a variable, with a row of probes and a range.
        self.scopes, probes, box = [], list[np.ndarray](), []
        for name, calls in system.calls.items():
            self.scopes.append(range(len(probes), len(probes) + len(calls[0].args)))
            for in_each_call in zip(*(node.args for node in calls), strict=True):
                values = np.array([evaluate(argument, columns) for argument in in_each_call])
                if not np.isfinite(values).all():
                    raise InputError(
                        f"the template: an argument of {name} is not finite on the ranges"
                    )
                probes.append(values[places % len(calls), places])  # its calls take turns
                box.append((values.min(), values.max()))
        self.scopes += [range(0)] * len(system.constants)
        self.probes = np.array(probes or given.probes[:1])
        self.box = np.array(box or given.box[:1])
        self.positive = np.flatnonzero(self.box[:, 0] >= 0).tolist()
        spare = sum(max(given.max_size - size(tree), 0) for tree in system.equations)
        self.room = spare + 2 * len(self.scopes)  # each name has a node in the template already
        self.bounds = -np.inf, np.inf

    def assemble(self, parts: Trees) -> Trees:
        """Returns the template's equations with these parts in their gaps."""
        functions = {
            # A part's variables are renumbered from 0, which makes them its function's arguments.
            name: substituted(tree, [variable(j - scope.start) for j in range(scope.stop)])
            for name, tree, scope in zip(self.system.calls, parts, self.scopes, strict=False)
        }
        return self.system.filled(functions, parts[len(functions) :]).args

    def split(self, outputs: Trees) -> Trees | None:
        """Returns what fills the template's gaps, or None if the outputs have another form."""
        if not (found := self.system.matched(call(EQUATIONS, *outputs))):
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
        """Says whether it is admitted and its outputs are proved finite: kernels see only parts."""
        finite = Shape("finite", self.given.box)
        return super().admits(individual) and all(
            is_proved(finite, tree) for tree in individual.outputs
        )
