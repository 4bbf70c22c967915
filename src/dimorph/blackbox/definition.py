"""What a search is asked to find: the arguments of `Search`, checked."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dimorph.blackbox.probes import make_probes, pick_probes
from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.parser import parse
from dimorph.formula.system import System
from dimorph.formula.template import Template
from dimorph.formula.tree import Node, definitions, size
from dimorph.io.files import about
from dimorph.options import Options
from dimorph.settings import LARGEST_SIZE, resolve_settings, whole_number
from dimorph.validation import plain

MAX_VARIABLES = 1000
MAX_OUTPUTS = 16
MAX_NODES = 100_000  # of a formula with the user's operators written out
LARGEST = 1e150  # of a variable, whose square must be finite
DEFAULT_MAX_SIZE = 30
ROOM_TO_GROW = 8  # nodes, beyond those of a guess
UNSTATED_RANGE = (0.01, 10.0)


class Definition:
    """Holds each argument as an attribute, and the probes on which formulas are compared."""

    def __init__(self, given: dict[str, Any]) -> None:
        del given["self"]  # `given` is the locals() of `Search.__init__`
        self._arguments = list(given)
        self.variables = names("variables", given["variables"], MAX_VARIABLES)
        self.outputs = names("outputs", given["outputs"], MAX_OUTPUTS)
        self.random_state = _seed(given["random_state"])
        self.settings = resolve_settings(given["settings"])
        self.operators = resolve_operators(given["operators"], self.settings.default_operators)
        self.constraints = Options(constraints=given["constraints"]).constraints or []
        self.irreducible = given["irreducible"]
        if not (isinstance(self.irreducible, int | float) and 0 <= self.irreducible < 1):
            raise InputError(f"irreducible must be from 0 to below 1, not {self.irreducible!r:.40}")

        guesses = given["guesses"]
        if not isinstance(guesses, list | tuple):
            guesses = [] if guesses is None else [guesses]
        self.guessed = [self.parse(g, f"guesses, number {k}") for k, g in enumerate(guesses, 1)]
        self.guesses = list(map(self.texts, self.guessed))

        self.template = self.system = None
        unknowns = len(self.outputs)
        if given["template"] is not None:
            self.template = self._by_output(given["template"], "the template needs a text")
            templates = {
                output: Template.parse(text, self.variables, operators=self.operators)
                for output, text in self.template.items()
            }
            self.system = System.of(templates)
            unknowns = len(self.system.calls) + len(self.system.constants)
        if not 0 < unknowns <= MAX_OUTPUTS:
            raise InputError(f"the template must have 1 to {MAX_OUTPUTS} unknown names")
        self._limit_sizes(given["max_size"], given["max_total_size"])
        self._place_probes(given["points"], given["ranges"], unknowns)

    def _limit_sizes(self, each: Any, total: Any) -> None:
        """Sets the limits, which by default leave room around a guess and in a template's gaps."""
        if each is None:
            sizes = [size(tree) + ROOM_TO_GROW for trees in self.guessed for tree in trees]
            # A gap, such as f(x), has two nodes in the template already.
            if self.system:
                sizes += [size(tree) + DEFAULT_MAX_SIZE - 2 for tree in self.system.equations]
            each = min(max([DEFAULT_MAX_SIZE, *sizes]), LARGEST_SIZE)
        self.max_size = whole_number("max_size", each, 1, LARGEST_SIZE)
        if total is None:
            total = self.max_size * len(self.outputs)
        self.max_total_size = whole_number("max_total_size", total, len(self.outputs))

    def _place_probes(self, points: Any, ranges: Any, unknowns: int) -> None:
        """Sets the ranges, and the probes: some of the user's points, or else drawn ones."""
        columns = {} if points is None else self._columns(points)
        self.ranges = self._ranges(ranges, columns)
        # A row for each variable, with its least and its greatest value
        self.box = np.array([self.ranges.get(name, UNSTATED_RANGE) for name in self.variables])
        if columns:
            self.probes = pick_probes(np.array([*columns.values()]), unknowns)
        else:
            self.probes = make_probes(self.box, unknowns, self.random_state)
        self.points = self.probes.T if columns else None

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that make the same search again."""
        return {name: plain(getattr(self, name)) for name in self._arguments}

    def parse(self, formulas: Any, key: str) -> list[Node]:
        """Returns the tree of each output. An operator that the search lacks is written out."""
        with about(key):
            texts = self._by_output(formulas, "it needs a formula").values()
            trees = [parse(text, self.variables, self.operators)[0] for text in texts]
            all_known = set(self.operators).issuperset
            return [t if all_known(definitions(t)) else expanded(t, MAX_NODES) for t in trees]

    def formulas(self, trees: Sequence[Node]) -> dict[str, Formula]:
        """Returns the formulas of the outputs' trees, by name."""
        return {name: Formula(trees[k], self.variables) for k, name in enumerate(self.outputs)}

    def texts(self, trees: Sequence[Node]) -> dict[str, str]:
        """Returns the texts of the outputs' trees, by name."""
        return {name: formula.literal for name, formula in self.formulas(trees).items()}

    def _by_output(self, given: Any, what: str) -> dict[str, str]:
        """Returns a text for each output, by name. A single output needs no name."""
        if isinstance(given, str | Formula):
            given = {self.outputs[0]: given}
        if not isinstance(given, Mapping) or set(given) != set(self.outputs):
            raise InputError(f"{what} for each output, by name: {', '.join(self.outputs)}")
        return {output: str(given[output]) for output in self.outputs}

    def _columns(self, points: Any) -> dict[str, np.ndarray]:
        """Returns the variables' columns. A frame or a dict has them by name, an array in order."""
        if hasattr(points, "keys"):
            columns = []
            for name in self.variables:
                if name not in points:
                    raise InputError(f"points has no column {name!r}")
                columns.append(numbers(f"the points' {name!r}", points[name]))
        else:
            columns = list(np.atleast_2d(numbers("points", points).T))
        shapes = {column.shape for column in columns}
        # All columns must have the one shape (n,), with n of at least 2.
        if len(columns) != len(self.variables) or shapes != {(max(columns[0].size, 2),)}:
            raise InputError("points must have a column for each variable, and at least two rows")
        if not (np.abs(columns) < LARGEST).all():
            raise InputError("points must be finite numbers")
        return dict(zip(self.variables, columns, strict=True))

    def _ranges(self, given: Any, points: dict[str, np.ndarray]) -> dict[str, tuple[float, float]]:
        """Returns the stated ranges, widened to take in the points."""
        if not isinstance(given, Mapping | None):
            raise InputError("ranges must give each variable's range by name, as in {'y': (0, 1)}")
        ranges = {}
        for name, ends in (given or {}).items():
            if name not in self.variables:
                raise InputError(f"ranges names {name!r}, which is not a variable")
            key = f"the range of {name!r}"
            pair = numbers(key, ends)
            if pair.shape != (2,) or not -LARGEST < pair[0] < pair[1] < LARGEST:
                raise InputError(f"{key} must be two finite numbers, the lesser first: {ends!r}")
            ranges[name] = tuple(pair)
        for name, column in points.items():
            values = np.r_[column, ranges.get(name, ())]
            ranges[name] = values.min(), values.max()
            if not np.ptp(values):
                raise InputError(f"{name!r} has one value in all points: state its range")
        return ranges


def names(key: str, given: Any, most: int) -> tuple[str, ...]:
    """Returns the distinct names that an argument lists. One name may stand alone."""
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not 0 < len(listed) <= most or not all(isinstance(name, str) and name for name in listed):
        raise InputError(f"{key} must be a list of 1 to {most} names")
    for name in listed:
        if listed.count(name) > 1:
            raise InputError(f"{key} holds {name!r} twice")
    return tuple(map(str, listed))


def numbers(key: str, given: Any) -> np.ndarray:
    """Returns an argument as an array of real numbers, in which None is NaN."""
    with suppress(TypeError, ValueError, OverflowError):
        if (values := np.asarray(given)).dtype.kind in "iufO":  # integers, floats or objects
            return values.astype(float)
    raise InputError(f"{key} must be real numbers, not {given!r:.60}")


def _seed(random_state: Any) -> int:
    """Returns the seed that scikit-learn's `random_state` stands for."""
    if random_state is None:
        return secrets.randbelow(10**6)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4))
    return whole_number("random_state", random_state, 0, 2**63 - 1)
