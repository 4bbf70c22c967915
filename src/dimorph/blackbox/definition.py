"""What a search is asked to find: its arguments, checked, and the space of formulas they leave."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from dimorph.blackbox import arguments
from dimorph.blackbox.parts import Parts, TemplateParts
from dimorph.blackbox.probes import make_probes, pick_probes
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.constraints.parse import read_constraints
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.system import System
from dimorph.formula.template import Template
from dimorph.formula.tree import Node, operators_in, size
from dimorph.options import Options
from dimorph.settings import LARGEST_SIZE, resolve_settings, whole_number

DEFAULT_MAX_SIZE = 30
ROOM_TO_GROW = 8  # nodes, beyond those of a guess
UNSTATED_RANGE = (0.01, 10.0)


class Definition:
    def __init__(self, given: dict[str, Any]) -> None:
        """From the arguments of `Search`."""
        self.variables = arguments.names("variables", given["variables"], arguments.MAX_VARIABLES)
        self.outputs = arguments.names("outputs", given["outputs"], arguments.MAX_OUTPUTS)
        points = arguments.points(given["points"], self.variables)
        self.ranges = arguments.ranges(given["ranges"], self.variables, points)
        self.seed = arguments.seed(given["random_state"])
        self.settings = resolve_settings(given["settings"])
        self.operators = resolve_operators(given["operators"], self.settings.default_operators)
        guesses, max_size = given["guesses"], given["max_size"]
        if not isinstance(guesses, list | tuple):
            guesses = [] if guesses is None else [guesses]
        guessed = [self.parse(guess, f"guesses, number {k}") for k, guess in enumerate(guesses, 1)]
        self.template, system = given["template"], None
        if self.template is not None:
            self.template = arguments.by_output(
                self.template, self.outputs, "the template needs a text"
            )
            parse = partial(Template.parse, variables=self.variables, operators=self.operators)
            system = System.of({name: parse(text) for name, text in self.template.items()})
        if max_size is None:
            needed = [size(tree) + ROOM_TO_GROW for trees in guessed for tree in trees]
            needed += (
                [size(tree) + DEFAULT_MAX_SIZE - 2 for tree in system.equations] if system else []
            )
            max_size = min(max([DEFAULT_MAX_SIZE, *needed]), LARGEST_SIZE)
        self.max_size = whole_number("max_size", max_size, 1, LARGEST_SIZE)
        if (total := given["max_total_size"]) is not None:
            total = whole_number("max_total_size", total, len(self.outputs))
        self.max_total_size, self.irreducible = total, given["irreducible"]
        if not (isinstance(self.irreducible, int | float) and 0 <= self.irreducible < 1):
            raise InputError(f"irreducible must be from 0 to below 1, not {self.irreducible!r:.40}")

        box = np.array([self.ranges.get(name, UNSTATED_RANGE) for name in self.variables])
        unknowns = len(system.calls) + len(system.constants) if system else len(self.outputs)
        if not 0 < unknowns <= arguments.MAX_OUTPUTS:
            raise InputError(f"the template must have 1 to {arguments.MAX_OUTPUTS} unknown names")
        self.rng = np.random.default_rng([self.seed, 0])
        self.points = None if points is None else pick_probes(points, unknowns)
        probes = make_probes(box, unknowns, self.rng) if self.points is None else self.points
        parts = TemplateParts(box, probes, system) if system else Parts(box, probes, unknowns)
        stated = [self.variables.index(name) for name in self.ranges]
        self.constraints = Options(constraints=given["constraints"]).constraints or []
        limits = [
            read_constraints(
                self._concerning(output), self.variables, output, box, self.operators, self.max_size
            )
            for output in self.outputs
        ]
        self.space = SearchSpace(
            parts,
            [j for j in (range(len(parts.box)) if system else stated) if parts.box[j, 0] >= 0],
            limits,
            self.operators,
            {op for trees in guessed for tree in trees for op in operators_in(tree)},
            self.max_size,
            self.settings,
            total,
            self.irreducible,
        )
        self.guesses = [self._guess(trees, k) for k, trees in enumerate(guessed, 1)]

    def to_json(self) -> dict[str, Any]:
        return {
            "variables": self.variables,
            "outputs": self.outputs,
            "ranges": self.ranges,
            "points": None if self.points is None else self.points.T.tolist(),
            "guesses": [self.texts(guess.outputs) for guess in self.guesses],
            "constraints": self.constraints,
            "template": self.template,
            "operators": self.operators,
            "max_size": self.max_size,
            "max_total_size": self.max_total_size,
            "irreducible": self.irreducible,
            "settings": asdict(self.settings),
            "random_state": self.seed,
        }

    def parse(self, formulas: Any, key: str) -> list[Node]:
        try:
            return arguments.trees(formulas, self.variables, self.outputs, self.operators)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def formulas(self, trees: Sequence[Node]) -> dict[str, Formula]:
        return {k: Formula(t, self.variables) for k, t in zip(self.outputs, trees, strict=True)}

    def texts(self, trees: Sequence[Node]) -> dict[str, str]:
        return {name: formula.literal for name, formula in self.formulas(trees).items()}

    def _concerning(self, output: str) -> list[str]:
        """A constraint that names no output holds for each."""

        def names(text: str, name: str) -> bool:
            found = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
            return bool(found) and name not in (*self.variables, "formula")

        return [
            text
            for text in self.constraints
            if names(text, output) or not any(names(text, other) for other in self.outputs)
        ]

    def _guess(self, trees: list[Node], number: int) -> Individual:
        if (largest := max(map(size, trees))) > self.max_size:
            cause = f"its size is {largest}, and max_size is {self.max_size}"
        elif (total := sum(map(size, trees))) > (self.max_total_size or total):
            cause = f"its size is {total}, and max_total_size is {self.max_total_size}"
        elif not self.space.parts.split(trees):
            cause = "it must be the template as written, with each unknown name filled in"
        elif (individual := self.space.recognize(trees)) is None:
            cause = f"a term is too long: a gene holds {self.space.genome.head} nodes for sure"
        elif not individual.is_finite:
            cause = "it is not finite on the variables' ranges"
        elif breach := self.space.breach(trees):
            cause = f"it {breach}"
        else:
            return individual
        raise InputError(f"guesses, number {number}: {cause}")
