"""Which numbers of a formula are fitted, and where each stands: from a tree to arrays, and back."""

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache

import numpy as np

from dimorph.formula.parameter import FREE, SHARED
from dimorph.formula.tree import CONSTANT, Node, exact, free, variable, with_value
from dimorph.inference.fitting.arrangement import Arrangement, typical_group
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arities, encode_nodes, level_order, with_constants
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.workspace import MAX_COLUMNS, MAX_NODES


class Layout:
    """One formula's numbers, as the kernels take them.

    `constants` is its whole state: the number beside each symbol and then, with groups, a table
    with a row for each group. A shared parameter stands at its first place, which `free` lists.
    """

    def __init__(
        self,
        tree: Node,
        operators: Collection[str],
        rows: Rows,
        everything: bool = False,
        arrangements: Mapping[int, Arrangement] = {},
        partition: int = SHARED,
    ) -> None:
        """With `everything`, pure numbers move too. A tree's own partition overrides the given."""
        self.nodes, self.rows, self.operators = level_order(tree), rows, operators
        self.symbols, self.constants = encode_nodes(self.nodes, operators)

        self._places: dict[object, list[int]] = {}  # of each parameter
        self._is_plain = True  # whether each parameter is no more than a number in one place
        released = _releasable(self.nodes, self.symbols) if everything else ()
        for place, node in enumerate(self.nodes):
            if node.op != CONSTANT:
                continue
            if not arrangements:  # then the rows are those of a typical group
                node = self.nodes[place] = node.shared()
            if node.parameter == FREE or place in released:
                self._places[place] = [place]
            elif node.parameter and not node.parameter.held:
                key = (node.key,) if node.key else place
                self._places.setdefault(key, []).append(place)
                self._is_plain = False
        self.free = np.array([places[0] for places in self._places.values()], np.int64)
        self.differs = np.zeros(len(self.free), bool)  # by group, for each parameter
        self.slots = self.free[None]  # where each group's parameters stand in `constants`
        self.partitions: list[int] = []  # of each parameter, if there are groups
        if arrangements and (partition != SHARED or any(leaf.differs for leaf in self.leaves)):
            self._use_groups(arrangements, partition)
        elif SHARED in arrangements:  # which has anchors
            self.arrangement, self._is_plain = arrangements[SHARED], False

    def _use_groups(self, arrangements: Mapping[int, Arrangement], given: int) -> None:
        """With several partitions, each combination of groups is one, and their values are held."""
        identities = [leaf.parameter or FREE for leaf in self.leaves]
        used = sorted({identity.partition for identity in identities} - {SHARED}) or [given]
        self.partitions = [max(identity.partition, used[0]) for identity in identities] or used
        self.arrangement, self._is_plain = arrangements[used[0]], False
        self._totals = [arrangements[partition].total for partition in self.partitions]
        cells = self.arrangement.present[:, None]
        if self.is_crossed:
            codes = np.array([arrangements[partition].codes for partition in used]).T
            cells, codes = np.unique(codes, axis=0, return_inverse=True)
            self.arrangement = Arrangement.of(self.rows, codes.ravel(), len(cells))
        self._codes = cells[:, np.searchsorted(used, self.partitions)][:, : len(self.free)]
        self._typical = self.constants[self.free]
        self.constants = np.r_[self.constants, np.tile(self._typical, max(self._totals))]
        for k, identity in enumerate(identities):
            self.constants[self.group_slots(k)[: len(identity.values)]] = identity.values
        self._set_differing(np.array([leaf.differs for leaf in self.leaves], bool))

    def _set_differing(self, differs: np.ndarray) -> None:
        in_table = len(self.symbols) + self._codes * len(differs) + np.arange(len(differs))
        self.differs, self.slots = differs, np.where(differs, in_table, self.free)

    def group_slots(self, k: int) -> np.ndarray:
        """Where parameter k stands for every group, with those that have no rows here."""
        return len(self.symbols) + np.arange(self._totals[k]) * len(self.free) + k

    @property
    def is_crossed(self) -> bool:
        return len({*self.partitions}) > 1

    @cached_property
    def arrangement(self) -> Arrangement:
        return Arrangement.whole(self.rows)

    @property
    def leaves(self) -> list[Node]:
        """Each parameter, as the given tree has it."""
        return [self.nodes[place] for place in self.free.tolist()]

    @property
    def is_too_large(self) -> bool:
        return len(self.symbols) > MAX_NODES or len(self.free) >= MAX_COLUMNS

    @property
    def parameters(self) -> int:
        """How many numbers are fitted."""
        return len(np.unique(self.slots)) if self.partitions else len(self.free)

    @cached_property
    def owners(self) -> np.ndarray:
        """Each symbol's parameter, or -1."""
        owners = np.full(len(self.symbols), -1, np.int64)
        for k, places in enumerate(self._places.values()):
            owners[places] = k
        return owners

    @cached_property
    def bounds(self) -> np.ndarray:
        """A table of the parameters' lower bounds, and one of their upper ones."""
        limits = [leaf.parameter or FREE for leaf in self.leaves]
        ends = np.array([[limit.low for limit in limits], [limit.high for limit in limits]])
        return np.repeat(ends[:, None], len(self.arrangement.present), axis=1)

    @cached_property
    def linear(self) -> int:
        """The mask of the parameters that are solved for exactly at each step."""
        return _linear_parameters(tuple(self.symbols.tolist()), tuple(self.owners.tolist()))

    @property
    def table(self) -> np.ndarray:
        """The parameters of each group that has rows."""
        return self.constants[self.slots]

    def assign(self, table: np.ndarray) -> None:
        self.constants[self.slots] = table

    def choose(self, differs: np.ndarray) -> None:
        """Lets these parameters differ by group, and no others."""
        self.constants[self.free] = self._typical = np.median(self.table, axis=0)
        for k in np.flatnonzero(~self.differs).tolist():
            self.constants[self.group_slots(k)] = self._typical[k]
        self._set_differing(differs)

    def tree(self, rounded: Collection[int] = ()) -> Node:
        """With the present values. The parameters at the places `rounded` become pure numbers."""
        leaves: dict[int, Node] = {}
        for places, leaf in zip(self._places.values(), self._fitted(), strict=True):
            for place in places:
                leaves[place] = exact(leaf.value) if places[0] in rounded else leaf
        return with_constants(self.nodes, leaves)

    def form(self, first: int) -> Node:
        """With the variable `first + k` in the places of parameter k."""
        owners = enumerate(self.owners.tolist())
        return with_constants(self.nodes, {at: variable(first + k) for at, k in owners if k >= 0})

    def _fitted(self) -> list[Node]:
        """Each parameter's leaf. A pure number that has moved is free from now on."""
        leaves = [
            with_value(leaf, value) if leaf.parameter or value == leaf.value else free(value)
            for leaf, value in zip(self.leaves, self.constants[self.free].tolist(), strict=True)
        ]
        if not self.partitions:
            return leaves
        typical = self._codes[typical_group(self.table[:, self.differs])]
        for k, leaf in enumerate(leaves):
            if self.differs[k]:  # a change of the typical value is one of all groups
                ratio = leaf.value / self._typical[k] if self._typical[k] else 1.0
                by_group = self.constants[self.group_slots(k)] * ratio
                leaves[k] = leaf.in_groups(by_group, self.partitions[k], typical[k])
            elif leaf.differs:
                leaves[k] = leaf.shared()
        return leaves


def exponents(symbols: np.ndarray) -> np.ndarray:
    """Where the exponents stand."""
    return np.cumsum(arities(symbols))[symbols == s.POW]


def _releasable(nodes: list[Node], symbols: np.ndarray) -> set[int]:
    """Where the pure numbers stand. A whole exponent is left out: its base may be negative."""
    pure = {place for place, node in enumerate(nodes) if node.op == CONSTANT and not node.parameter}
    return pure - {place for place in exponents(symbols).tolist() if nodes[place].value % 1 == 0}


@lru_cache(maxsize=256)
def _linear_parameters(symbols: tuple[int, ...], owners: tuple[int, ...]) -> int:
    """The mask of a large set of parameters in all of which together the formula is linear."""
    count, end = max(owners) + 1, len(symbols)
    within = [0] * end  # for each node, the mask of the parameters in its branch
    multiplied = [0] * count  # for each parameter, the mask of those that it is multiplied by
    nonlinear = 0
    for node in reversed(range(end)):
        symbol = symbols[node]
        if symbol >= s.CONSTANT:
            within[node] = 1 << owners[node] if owners[node] >= 0 else 0
            continue
        last, end = end - 1, end - 1 - (symbol < s.FIRST_UNARY)
        left, right = within[end], within[last]
        within[node] = left | right
        if symbol == s.MULTIPLY:
            for k in range(count):
                multiplied[k] |= right * (left >> k & 1) | left * (right >> k & 1)
        elif symbol not in (s.ADD, s.SUBTRACT, s.NEG):
            nonlinear |= right if symbol == s.DIVIDE else left | right
    linear = 0
    for k in sorted(range(count), key=lambda k: (multiplied[k] & ~nonlinear).bit_count()):
        if not (nonlinear >> k & 1 or multiplied[k] & (linear | 1 << k)):
            linear |= 1 << k
    return linear
