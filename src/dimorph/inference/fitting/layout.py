"""A formula and its rows as the kernels take them: from a tree to arrays, and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, exact, with_value
from dimorph.inference.dataset import padded
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arguments, encode_nodes, level_order, with_constants
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import aligned_copy
from dimorph.kernels.workspace import MAX_COLUMNS, MAX_NODES

RUNAWAY = 1e35  # times a typical value: a group that has no optimum stops there, short of overflow


def rows_at(rows: Rows, places: np.ndarray | slice) -> Rows:
    """Returns the rows in these places."""
    return Rows(rows.inputs[:, places], rows.target[places], rows.weights[places], rows.box)


def ranks_within(codes: np.ndarray) -> np.ndarray:
    """Returns for each row how many rows of its group come before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty_like(order)
    # A row's place in the sorted order, less the place at which its group begins.
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


class Arrangement(NamedTuple):
    """Rows sorted by group, and padded within each to the width of a vector.

    Each group also gets the anchors, which are points that the formula must pass through.
    """

    inputs: np.ndarray
    target: np.ndarray
    starts: np.ndarray  # each group's first place, and then the end
    places: np.ndarray | slice = slice(None)  # of the rows
    anchored: np.ndarray = np.zeros(0, int)  # the places of the anchors
    codes: np.ndarray = np.zeros(0, int)  # the group of each row
    present: np.ndarray = np.zeros(1, int)  # the codes of the groups that have rows
    total: int = 1  # of groups, with those that have none

    @classmethod
    def whole(cls, rows: Rows, count: int | None = None) -> Arrangement:
        """Takes padded rows as they are, as one group. Those after `count` are the padding."""
        return cls(rows.inputs, rows.target, np.array([0, len(rows.target)]), slice(count))

    @classmethod
    def of(
        cls, rows: Rows, codes: np.ndarray | int = 0, anchors: np.ndarray | None = None
    ) -> Arrangement:
        """Sorts the rows by their codes. A column of `anchors` has the inputs, and last y."""
        codes = np.full(len(rows.target), codes)
        anchors = np.zeros((len(rows.box) + 1, 0)) if anchors is None else anchors
        present, firsts, groups, counts = np.unique_all(codes)
        lengths = padded(counts + anchors.shape[1])
        starts = np.r_[0, lengths.cumsum()]
        places = starts[groups] + ranks_within(codes)
        sources = firsts.repeat(lengths)  # the padding repeats a group's first row
        sources[places] = np.arange(len(codes))
        inputs, target = map(aligned_copy, rows_at(rows, sources)[:2])
        # The anchors follow each group's rows: a row for each group, and a column for each anchor.
        anchored = np.add.outer(starts[:-1] + counts, np.arange(anchors.shape[1]))
        inputs[:, anchored] = anchors[:-1, None]
        target[anchored] = anchors[-1]
        return cls(inputs, target, starts, places, anchored, codes, present)


def mask_of(flags: np.ndarray) -> int:
    """Returns the integer whose bit k is flag k."""
    return sum(1 << k for k in np.flatnonzero(flags).tolist())


class Layout:
    """One formula's numbers, as the kernels take them.

    `constants` is its whole state: a value for each parameter, and then the groups' values of those
    that differ. `slots[group, k]` is the place there of parameter k in a group that has rows.
    """

    leaves: list[Node]  # of each parameter
    is_crossed = False  # whether its parameters differ by several partitions
    differing = 0  # the mask of the parameters that differ by group

    def __init__(
        self,
        tree: Node,
        operators: Collection[str],
        rows: Rows,
        arrangements: Mapping[int, Arrangement] = {},
        partition: int = SHARED,
    ) -> None:
        """`arrangements` lay the rows out by each partition. Without any, the rows must be padded.

        They are grouped by the tree's own partitions, or if it has none, by the given one.
        """
        self.nodes, self.rows, self.operators = level_order(tree), rows, operators
        self.symbols, self.numbers = encode_nodes(self.nodes, operators)
        self._find_parameters()
        if len(arrangements) <= 1:  # the rows are then a typical group's
            self.leaves = [leaf.shared() for leaf in self.leaves]

        identities = [leaf.identity for leaf in self.leaves]
        self.constants = np.array([leaf.value for leaf in self.leaves])
        self.bounds = np.array([(i.low, i.high) for i in identities]).reshape(-1, 2)
        self.slots = np.arange(len(identities))[None]
        self.differs = np.zeros(len(identities), bool)
        self.group_slots: dict[int, np.ndarray] = {}  # of every group, by the parameter
        used = {parameter.partition for parameter in identities} - {SHARED}
        self.partitions = sorted(used or {partition} - {SHARED})
        if self.partitions:
            self._use_groups(arrangements)
        else:
            self.arrangement = arrangements.get(SHARED) or Arrangement.whole(rows)

    def _find_parameters(self) -> None:
        """Numbers the parameters. Free leaves with one key are one, and any other is its own."""
        self.owners = np.full(len(self.nodes), -1)  # each symbol's parameter, or -1 for none
        self.leaves = []
        numbers: dict[object, int] = {}
        for place, node in enumerate(self.nodes):
            if node.is_free:
                # A new object equals no other key, so a leaf without a key gets a new number.
                self.owners[place] = numbers.setdefault(node.key or object(), len(numbers))
                if len(numbers) > len(self.leaves):
                    self.leaves.append(node)

    def _use_groups(self, arrangements: Mapping[int, Arrangement]) -> None:
        """Gives each parameter that differs a slot for each group.

        Under several partitions, each combination of their groups counts as one group.
        """
        self.arrangement = arrangements[self.partitions[0]]
        # A cell is a group that has rows. Its row here has its code in each partition.
        cells = self.arrangement.present[:, None]
        self.is_crossed = len(self.partitions) > 1
        if self.is_crossed:
            codes = np.transpose([arrangements[partition].codes for partition in self.partitions])
            cells, codes = np.unique(codes, axis=0, return_inverse=True)
            self.arrangement = Arrangement.of(self.rows, codes.ravel())
        self.slots = self.slots.repeat(len(cells), axis=0)
        for k, leaf in enumerate(self.leaves):
            if leaf.differs:
                parameter = leaf.identity
                slots = self.group_slots[k] = len(self.constants) + np.arange(len(parameter.values))
                self.slots[:, k] = slots[cells[:, self.partitions.index(parameter.partition)]]
                self.constants = np.append(self.constants, parameter.values)
                farthest = RUNAWAY * (abs(leaf.value) or 1.0)
                bounds = self.bounds[[k] * len(slots)].clip(-farthest, farthest)
                self.bounds = np.vstack([self.bounds, bounds])
                self.differs[k] = True
        self.differing = mask_of(self.differs)

    @property
    def is_too_large(self) -> bool:
        """Whether the kernels have no room for the formula."""
        return len(self.symbols) > MAX_NODES or len(self.leaves) >= MAX_COLUMNS

    @property
    def is_off_optimum(self) -> bool:
        """Whether the groups' values were shrunk, or are crossed so that no fit moves them."""
        return self.is_crossed or any(leaf.identity.width for leaf in self.leaves)

    @property
    def parameters(self) -> int:
        """How many numbers are fitted."""
        return len(np.unique(self.slots)) if self.differing else len(self.leaves)

    @cached_property
    def linear(self) -> int:
        """The mask of the parameters that can be solved for exactly at each step."""
        return _linear_parameters(tuple(self.symbols.tolist()), tuple(self.owners.tolist()))

    @property
    def table(self) -> np.ndarray:
        """The values of the parameters, with a row for each group that has rows."""
        return self.constants[self.slots]

    def filled(self, leaves: list[Node]) -> Node:
        """Returns the tree with these leaves in the places of the parameters."""
        owners = enumerate(self.owners.tolist())
        return with_constants(self.nodes, {place: leaves[k] for place, k in owners if k >= 0})

    def _fitted_leaves(self) -> list[Node]:
        """Returns each parameter with its present value, which is the most typical group's."""
        leaves = list(map(with_value, self.leaves, self.constants.tolist()))
        if self.differing:
            typical = self.slots[_typical_group(self.table[:, self.differs])]
            for k, slots in self.group_slots.items():
                partition, code = leaves[k].identity.partition, typical[k] - slots[0]
                leaves[k] = leaves[k].in_groups(self.constants[slots], partition, code)
        return leaves

    def tree(self, rounded: Collection[int] = ()) -> Node:
        """Returns the tree with the present values. `rounded` parameters become pure numbers."""
        leaves = self._fitted_leaves()
        for k in rounded:
            leaves[k] = exact(leaves[k].value)
        return self.filled(leaves)

    def regrouped(self, differs: np.ndarray) -> Node:
        """Returns the tree in which these parameters differ by group, and no others."""
        leaves, medians = self._fitted_leaves(), np.median(self.table, axis=0)
        for k in np.flatnonzero(differs != self.differs):
            leaves[k] = with_value(leaves[k].shared(), medians[k])
            if differs[k]:
                values = [medians[k]] * self.arrangement.total
                leaves[k] = leaves[k].in_groups(values, self.partitions[0])
        return self.filled(leaves)


def _typical_group(table: np.ndarray) -> int:
    """Returns the row that is nearest to the middle in all columns. Medians would mix groups."""
    # Sorting twice gives the ranks within each column, which are then centred on 0.
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0) - (len(table) - 1) / 2
    return int((ranks**2).sum(axis=1).argmin())


@lru_cache(256)
def _linear_parameters(symbols: tuple[int, ...], owners: tuple[int, ...]) -> int:
    """Returns the mask of a large set of parameters in all of which the formula is linear."""
    within = [{owner} - {-1} for owner in owners]  # the parameters in each node's branch
    partners: dict[int, set[int]] = {k: set() for k in range(max(owners) + 1)}  # in products
    nonlinear: set[int] = set()
    # In reversed level order, each node comes after its arguments.
    for node, below in reversed([*enumerate(arguments(np.array(symbols)))]):
        if not below:
            continue
        left, right = within[below[0]], within[below[-1]]
        within[node] = left | right
        if symbols[node] == s.MULTIPLY:
            for k in left:
                partners[k] |= right
            for k in right:
                partners[k] |= left
        elif symbols[node] == s.DIVIDE:
            nonlinear |= right
        elif symbols[node] not in (s.ADD, s.SUBTRACT, s.NEG):
            nonlinear |= within[node]

    linear: set[int] = set()  # of two partners, only one can be in it
    for k in sorted(partners, key=lambda k: len(partners[k] - nonlinear)):
        if k not in nonlinear and partners[k].isdisjoint({*linear, k}):
            linear.add(k)
    return sum(1 << k for k in linear)
