"""Which numbers of a formula are fitted, and where each stands: from a tree to arrays, and back."""

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from dimorph.formula.parameter import FREE, SHARED, Parameter
from dimorph.formula.tree import Node, exact, with_value
from dimorph.inference.fitting.arrangement import Arrangement
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arguments, encode_nodes, level_order, with_constants
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.workspace import MAX_COLUMNS, MAX_NODES

RUNAWAY = 1e35  # times a typical value: a group that has no optimum stops there, short of overflow


def identity(leaf: Node) -> Parameter:
    return leaf.parameter or FREE


def mask_of(flags: np.ndarray) -> int:
    return sum(1 << k for k in np.flatnonzero(flags).tolist())


class Layout:
    """One formula's numbers, as the kernels take them.

    `constants` is its whole state: a value for each parameter, and then the groups' values of those
    that differ. `slots[group, k]` is the place there of parameter k in a group that has rows.
    """

    partitions: list[int] = []  # noqa: RUF012, that its groups are of
    differing = 0  # the mask of the parameters that differ by group

    def __init__(
        self,
        tree: Node,
        operators: Collection[str],
        rows: Rows,
        arrangements: Mapping[int, Arrangement] = {},
        partition: int = SHARED,
    ) -> None:
        """With no `arrangements`, the rows are a typical group's. A tree's own partition wins."""
        self.nodes, self.rows, self.operators = level_order(tree), rows, operators
        self.symbols, self.numbers = encode_nodes(self.nodes, operators)
        self.owners = np.full(len(self.nodes), -1, np.int64)  # each symbol's parameter
        self.leaves: list[Node] = []  # of each parameter
        known: dict[object, int] = {}
        for place, node in enumerate(self.nodes):
            if node.parameter and not node.parameter.held:
                self.owners[place] = known.setdefault(node.key or (place,), len(known))
                if len(known) > len(self.leaves):
                    self.leaves.append(node if arrangements else node.shared())

        identities = [identity(leaf) for leaf in self.leaves]
        self.constants = np.array([leaf.value for leaf in self.leaves])
        self.bounds = np.array([(i.low, i.high) for i in identities]).reshape(-1, 2)
        self.slots = np.arange(len(known), dtype=np.int64)[None]
        self.differs = np.zeros(len(known), bool)
        self.group_slots: dict[int, np.ndarray] = {}  # of every group, by the parameter
        if partitions := {i.partition for i in identities} - {SHARED} or {partition} - {SHARED}:
            self._use_groups(sorted(partitions), arrangements)
        else:
            self.arrangement = arrangements.get(SHARED) or Arrangement.whole(rows)

    def _use_groups(self, partitions: list[int], arrangements: Mapping[int, Arrangement]) -> None:
        """With several partitions, each combination of groups is one, and their values are held."""
        self.partitions, self.arrangement = partitions, arrangements[partitions[0]]
        cells = self.arrangement.present[:, None]
        if self.is_crossed:
            codes = np.array([arrangements[partition].codes for partition in partitions]).T
            cells, codes = np.unique(codes, axis=0, return_inverse=True)
            self.arrangement = Arrangement.of(self.rows, codes.ravel(), len(cells))
        self.slots = self.slots.repeat(len(cells), axis=0)
        for k, parameter in enumerate(map(identity, self.leaves)):
            if parameter.partition != SHARED:
                slots = self.group_slots[k] = len(self.constants) + np.arange(len(parameter.values))
                self.slots[:, k] = slots[cells[:, partitions.index(parameter.partition)]]
                self.constants = np.append(self.constants, parameter.values)
                farthest = RUNAWAY * (abs(self.leaves[k].value) or 1.0)
                bounds = self.bounds[[k] * len(slots)].clip(-farthest, farthest)
                self.bounds = np.vstack([self.bounds, bounds])
                self.differs[k] = True
        self.differing = mask_of(self.differs)

    @property
    def is_crossed(self) -> bool:
        return len(self.partitions) > 1

    @property
    def is_too_large(self) -> bool:
        return len(self.symbols) > MAX_NODES or len(self.leaves) >= MAX_COLUMNS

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
        """The parameters of each group that has rows."""
        return self.constants[self.slots]

    def filled(self, leaves: list[Node]) -> Node:
        """With these in the places of the parameters."""
        owners = enumerate(self.owners.tolist())
        return with_constants(self.nodes, {place: leaves[k] for place, k in owners if k >= 0})

    def fitted_leaves(self) -> list[Node]:
        """With the present values. That of a leaf that differs is the most typical group's."""
        leaves = list(map(with_value, self.leaves, self.constants.tolist()))
        if self.differing:
            typical = self.slots[_typical_group(self.table[:, self.differs])]
            for k, slots in self.group_slots.items():
                partition, code = identity(leaves[k]).partition, typical[k] - slots[0]
                leaves[k] = leaves[k].in_groups(self.constants[slots], partition, code)
        return leaves

    def tree(self, rounded: Collection[int] = ()) -> Node:
        """With the present values. The `rounded` parameters become pure numbers."""
        leaves = self.fitted_leaves()
        for k in rounded:
            leaves[k] = exact(leaves[k].value)
        return self.filled(leaves)

    def regrouped(self, differs: np.ndarray) -> Node:
        """The tree in which these parameters differ by group, and no others."""
        leaves, medians = self.fitted_leaves(), np.median(self.table, axis=0)
        for k in np.flatnonzero(differs != self.differs):
            leaves[k] = with_value(leaves[k].shared(), medians[k])
            if differs[k]:
                values = [medians[k]] * self.arrangement.total
                leaves[k] = leaves[k].in_groups(values, self.partitions[0])
        return self.filled(leaves)


def _typical_group(table: np.ndarray) -> int:
    """The row that is nearest to the middle in all columns. Medians would mix several groups."""
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0) - (len(table) - 1) / 2
    return int((ranks**2).sum(axis=1).argmin())


@lru_cache(maxsize=256)
def _linear_parameters(symbols: tuple[int, ...], owners: tuple[int, ...]) -> int:
    """The mask of a large set of parameters in all of which together the formula is linear."""
    count = max(owners) + 1
    within: list[set[int]] = [set() for _ in symbols]  # the parameters in each node's branch
    multiplied: list[set[int]] = [set() for _ in range(count)]  # those that each is multiplied by
    nonlinear: set[int] = set()
    for node, below in reversed([*enumerate(arguments(np.array(symbols)))]):
        if not below:
            within[node] = {owners[node]} - {-1}
            continue
        left, right = within[below[0]], within[below[-1]]
        within[node] = left | right
        if symbols[node] == s.MULTIPLY:
            for a, b in product(left, right):
                multiplied[a].add(b)
                multiplied[b].add(a)
        elif symbols[node] == s.DIVIDE:
            nonlinear |= right
        elif symbols[node] not in (s.ADD, s.SUBTRACT, s.NEG):
            nonlinear |= left | right

    linear: set[int] = set()  # of two that are multiplied, only one can be in it
    for k in sorted(range(count), key=lambda k: len(multiplied[k] - nonlinear)):
        if k not in nonlinear and multiplied[k].isdisjoint({*linear, k}):
            linear.add(k)
    return sum(1 << k for k in linear)
