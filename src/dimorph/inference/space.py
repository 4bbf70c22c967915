"""The hypothesis space: which formulas may be chosen. Each structure is one."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dimorph.constraints.structural import NO_CONSTRAINTS, Constraints
from dimorph.formula.algebra.simplify import Inexpressible, is_polynomial, simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, columns_in, size, walk
from dimorph.inference.dataset import CHECKED_ROWS, Dataset
from dimorph.inference.prior.forms import prior
from dimorph.settings import DEFAULT_MAX_SIZE

WAVES = ("sin", "cos", "tan")
# Distinct values of a variable: fewer than the first are few, and the second is the most probed.
FEW_LEVELS, PROBED_LEVELS = 16, 256
TRACED = 2.1  # radians from one value to the next: three points in a period


class Space:
    """Its formulas are trees in the dataset's columns."""

    forbids_poles = False  # else a pole only counts against a formula
    smooth_errors = False  # whether neighbouring rows err alike, and so overstate their evidence
    is_scalar = True  # whether the target's size means anything, as a component's does not
    units_known = False  # else a formula that needs its units to be just these is a coincidence
    anchors: np.ndarray | None = None  # points to pass through: a column has the inputs, and last y
    is_curve_fit = False  # whether the user gave the whole form
    tolerance: float | None = None  # on the relative error of every row, if the user gives one
    offsets: np.ndarray  # what the dataset adds to each of the user's columns, and to the target
    catalogue: Any = None  # of the named laws, where the table may follow one
    precision: float | None = None  # the sum of 1/σ², where the user states the noise

    def __init__(
        self,
        data: Dataset,
        operators: Sequence[str],
        max_size: int = DEFAULT_MAX_SIZE,
        constraints: Constraints = NO_CONSTRAINTS,
    ) -> None:
        self.data, self.operators, self.constraints = data, tuple(operators), constraints
        self.max_size = min(max_size, constraints.max_size or max_size)
        self.longest_sum = self.max_size  # a polynomial's limit
        self.box = data.box  # where a formula should have no pole
        self.varying = np.flatnonzero(np.less(*data.box.T))  # where low is less than high
        self.positive = frozenset(np.flatnonzero(data.box[:, 0] >= 0).tolist())
        self.clock = Clock()
        self.checks = constraints.checks  # in the dataset's columns
        self._levels: dict[int, np.ndarray] = {}  # the distinct values of some columns

    def simplified(self, tree: Node) -> Node | None:
        """Returns the simplest form that the operators can write, or None if there is none."""
        try:
            return simplify(tree, self.operators, self.positive)
        except Inexpressible:
            return None

    def prior(self, tree: Node) -> tuple[float, str]:
        """Returns the cost of the form, and a text that names it."""
        return prior(tree, len(self.varying), self.units_known)

    def size(self, tree: Node) -> int:
        """Returns the size as `max_size` counts it."""
        return size(tree)

    def evolved_size(self, tree: Node, symbols: int) -> int:
        """Returns the size of what the search wrote, in a tree of so many symbols."""
        return symbols

    def branches(self, tree: Node) -> Iterator[tuple[Node, Callable[[Node], Node]]]:
        """Yields what the search wrote, each with the way to put another in its place."""
        yield tree, lambda other: other

    def rewritings(self, tree: Node) -> Iterator[Node]:
        """Yields the same function in other forms, where the usual rewrites cannot reach."""
        yield from ()

    def is_too_large(self, tree: Node, nodes: int) -> bool:
        """Returns whether so many nodes are over the limit. A polynomial may have more."""
        return nodes > self.max_size and not (nodes <= self.longest_sum and is_polynomial(tree))

    def printed(self, tree: Node) -> Node:
        """Returns the tree in the user's columns."""
        return tree

    def completions(self, tree: Node) -> list[Node]:
        """Returns the tree with required variables that it lacks, under unfitted constants."""
        return []

    def malformed(self, tree: Node) -> str | None:
        """Returns how the tree departs from the structure, in words, or None."""
        return None

    def is_tame(self, tree: Node) -> bool:
        """Returns whether it behaves between and beyond the data, as an inexact formula must.

        A wave that a variable's few values do not trace can give each one any value.
        """
        phases = self._phase_steps(tree)
        return not any(len(steps) < FEW_LEVELS and (steps > TRACED).any() for steps in phases)

    def is_aliased(self, tree: Node, share: float = 1.0) -> bool:
        """Returns whether a wave turns over half a period in this share of the gaps between rows.

        If it does in all of them, a slower wave would do.
        """
        skips = (steps > np.pi for steps in self._phase_steps(tree))
        return not self.is_curve_fit and any(gaps.sum() >= share * len(gaps) for gaps in skips)

    def _phase_steps(self, tree: Node) -> Iterator[np.ndarray]:
        """Yields for each wave in one variable its phase's steps between that variable's values."""
        for phase in (node.args[0] for node in walk(tree) if node.op in WAVES):
            if len(columns := columns_in(phase) & {*self.varying.tolist()}) == 1:
                # Only this column moves. The others stay at their least values.
                column, points = columns.pop(), [*self.data.box[:, 0]]
                if column not in self._levels:
                    values = self.data.block(slice(CHECKED_ROWS), [column]).inputs[column]
                    self._levels[column] = np.unique(values)[:PROBED_LEVELS]
                points[column] = self._levels[column]
                yield np.abs(np.diff(evaluate(phase, points)))

    def breach(self, tree: Node, shapes: bool = True) -> str | None:
        """Returns why the tree is not in the space, in words that follow its name, or None."""
        if fault := self.malformed(tree):
            return fault
        printed = self.printed(tree)
        if self.is_too_large(tree, nodes := self.size(printed)):
            return f"has size {nodes}, and the limit is {self.max_size}"
        return self.constraints.breach(printed, shapes)


class Clock:
    """When a curve fit must end its search for starting values."""

    deadline = math.inf
    stop = ""  # "time" or "interrupt", once it has cut some work short

    def is_up(self) -> bool:
        """Returns whether the work must stop, and notes it if the deadline is why."""
        if not self.stop and time.perf_counter() > self.deadline:
            self.stop = "time"
        return bool(self.stop)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the block as the deadline would, and keeps what it has found."""
        try:
            yield
        except KeyboardInterrupt:
            self.stop = "interrupt"
