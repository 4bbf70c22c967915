"""Which proposals there are, and when each has its turn."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dimorph.formula.tree import Node
from dimorph.inference.proposals.bumps import bumps
from dimorph.inference.proposals.pursuit import sums_of_monomials
from dimorph.inference.proposals.relations import relations
from dimorph.inference.proposals.separability import separated
from dimorph.inference.proposals.sparse_sums import polynomials, repeats
from dimorph.inference.proposals.stairs import stairs
from dimorph.inference.proposals.switches import switches
from dimorph.inference.proposals.table import WeightedTable
from dimorph.inference.proposals.waves import waves


class Proposal(NamedTuple):
    """A source of formulas, with its turns.

    These go by evaluations alone, so a seed repeats and a checkpoint need hold nothing more.
    """

    # From a table and a parent to formulas, each dear to judge. It may be dropped at any yield.
    propose: Callable[[WeightedTable, Node], Iterator[Node]]
    first: int  # the evaluations at its first turn
    factor: float  # by which they grow until the next
    last: float = math.inf  # the number of its last turn

    def turns(self, evaluations: int) -> int:
        """Counts its turns up to so many evaluations."""
        if evaluations < self.first:
            return 0
        return int(min(1 + math.log(evaluations / self.first, self.factor), self.last))

    def evaluations(self, turn: int) -> int:
        """Returns the count of evaluations at which this turn comes."""
        return round(self.first * self.factor ** (turn - 1))


PROPOSALS = [
    Proposal(polynomials, 3000, 30),  # its first turn follows the first epochs in any case
    Proposal(switches, 4000, 8),
    Proposal(stairs, 4000, 8),
    Proposal(waves, 6000, 5),
    Proposal(bumps, 12_000, 12),
    Proposal(repeats, 20_000, 1.6),
    Proposal(sums_of_monomials, 40_000, 2.1),
    Proposal(relations, 30_000, 6, last=2),
    Proposal(separated, 60_000, 3),
]
