"""Every run that a search has asked for or been told of. The proposers have no other memory."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from statistics import median_high
from typing import Any

import numpy as np

from dimorph.blackbox.bias import Bias
from dimorph.blackbox.space import Individual
from dimorph.formula.formula import Formula

FIRST_RUNS = 15  # whose median cost is that of a poor formula
MEMORY = 160  # runs that a model of the solver may use
ELITES = 8  # the best of them, however old
PATIENCE = 250  # runs without progress, before a restart
PROGRESS = 0.8  # of the cost at the last progress
EXACT = 1e-18  # of a poor formula's cost
HALFWAY = 80  # runs, after which the gain that is still expected has halved
MOST_TO_COME, LEAST_TO_COME = 0.5, 0.005  # that gain, as a share of the gain so far
DROPPED_BITS = 20  # of 52, so values that agree to about ten digits are the same


@dataclass(frozen=True)
class Candidate:
    """A formula for each output. The cost and bias are those that were told, if any."""

    id: int
    formulas: dict[str, Formula]
    cost: float | None = None
    bias: tuple[float, ...] | None = None

    @cached_property
    def size(self) -> int:
        """The count of nodes in all its formulas."""
        return sum(formula.size for formula in self.formulas.values())

    @property
    def texts(self) -> dict[str, str]:
        """The text of each formula, with every digit."""
        return {name: formula.literal for name, formula in self.formulas.items()}


def pareto_front(members: Iterable[Any], cost: str = "cost") -> list[Any]:
    """Returns the members that beat every smaller one, smallest first. The first wins a tie."""
    front: list[Any] = []
    for member in sorted(members, key=attrgetter("size", cost)):
        if not front or getattr(member, cost) < getattr(front[-1], cost):
            front.append(member)
    return front


@dataclass(slots=True, eq=False)
class Trial:
    """A run. Its formulas are kept as text, since trees would fill the memory."""

    id: int
    origin: str  # "blend", "add", or "ask" for a guess or a bred one
    texts: dict[str, str]
    behaviour: np.ndarray  # empty if it cannot breed
    cost: float = math.nan  # until it is told; infinity for a failure
    bias: Bias | None = None  # only its summary
    is_record: bool = False


class History:
    def __init__(self, restarts: bool) -> None:
        self.restarts = restarts
        self.trials: list[Trial] = []
        self.calls: list[tuple[str, Trial]] = []  # each under its origin, and again under "tell"
        self.seen: set[bytes] = set()  # the fingerprint of each candidate's values
        self.bias_length = 0  # the count of each run's signed errors
        self._restart()

    def _restart(self) -> None:
        """Forgets all that the proposers learn from."""
        self.open: dict[Trial, Individual] = {}  # pending runs that can breed once they are told
        self.recent: dict[Trial, Individual] = {}  # such runs that were told, up to MEMORY
        self.first_costs: list[float] = []
        self.least = self.milestone = math.inf  # the best cost, and that at the last progress
        self.zero = 0.0  # what a perfect formula is taken to cost
        self.runs = self.improved = 0  # the successes, and their count at the last progress

    def add(
        self, origin: str, texts: dict[str, str], values: np.ndarray, individual: Individual | None
    ) -> None:
        """Records that a run has been asked for."""
        trial = Trial(len(self.trials), origin, texts, np.zeros(0))
        self.trials.append(trial)
        self.calls.append((origin, trial))
        self.seen.add(_fingerprint(values))
        if individual and individual.is_finite:
            self.open[trial] = individual
            trial.behaviour = individual.behaviour

    def is_new(self, individual: Individual) -> bool:
        """Says whether no candidate so far has had its values."""
        return _fingerprint(individual.values) not in self.seen

    def close(self, trial: Trial, cost: float, bias: Bias | None) -> Individual | None:
        """Records a run's result. Returns its individual, if that has succeeded and can breed."""
        trial.cost = cost
        trial.is_record = cost < self.least
        if bias:
            trial.bias = bias._replace(errors=None)
            self.bias_length = bias.length
        self.calls.append(("tell", trial))
        if individual := self.open.pop(trial, None):
            if len(self.recent) == MEMORY:  # the oldest that is no elite makes room
                del self.recent[min(self.ranked()[ELITES:], key=attrgetter("id"))]
            self.recent[trial] = individual
            if cost < math.inf:
                self._follow_progress(cost)
                return individual
        return None

    def ranked(self) -> list[Trial]:
        """Returns the recent trials, best first."""
        return sorted(self.recent, key=attrgetter("cost"))

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the behaviours and the costs of the recent trials, best first."""
        trials = self.ranked()
        return np.array([t.behaviour for t in trials]), np.array([t.cost for t in trials])

    def _follow_progress(self, cost: float) -> None:
        """Updates the estimate `zero`, and restarts a search that has stalled or is exact."""
        self.runs += 1
        self.least = min(self.least, cost)
        if self.runs <= FIRST_RUNS:
            self.first_costs.append(cost)
        # A cost may be negative or mostly a constant, so only the gain so far gives a scale.
        gain = median_high(self.first_costs) - self.least
        # The best cost is expected to fall by a share of that gain, which shrinks as runs go by.
        to_come = gain * max(MOST_TO_COME / (1 + (self.runs / HALFWAY) ** 2), LEAST_TO_COME)
        self.zero = self.least - (to_come or abs(self.least))
        if self.least >= 0:
            self.zero = max(self.zero, 0.0)
        # Progress is a cost that closes enough of the gap between the last milestone and `zero`.
        if cost - self.zero < PROGRESS * (self.milestone - self.zero):
            self.milestone, self.improved = cost, self.runs
        is_exact = self.least - self.zero <= EXACT * gain
        # A search that took long to reach its last progress may wait as long again.
        patience = FIRST_RUNS if is_exact else max(PATIENCE, self.improved)
        if self.restarts and self.runs - self.improved > patience:
            self._restart()


def _fingerprint(values: np.ndarray) -> bytes:
    """Returns a hash of the values, rounded."""
    bits = (values + 0.0).view(np.int64)  # the sum turns -0 into 0
    # Half a unit is added before the last bits are dropped, which rounds to the nearest.
    rounded = (bits + 2**DROPPED_BITS // 2) >> DROPPED_BITS
    return hashlib.blake2b(rounded.tobytes(), digest_size=8).digest()
