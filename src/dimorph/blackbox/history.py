"""Every run that a search has asked for or been told of. All proposers learn from it."""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dimorph.blackbox.probes import fingerprint
from dimorph.blackbox.space import Individual
from dimorph.formula.formula import Formula

FIRST_RUNS = 15  # whose median cost is that of a poor formula
MEMORY = 160  # runs that a model of the solver may use
ELITES = 8  # the best of them, however old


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
        return {name: formula.literal for name, formula in self.formulas.items()}


@dataclass(slots=True, eq=False)
class Trial:
    """Its formulas are kept as text, since trees would fill the memory."""

    id: int
    origin: str  # "blend", "add", or "ask" for a guess or a bred one
    texts: tuple[str, ...]
    individual: Individual | None  # None if it cannot breed, or no longer
    behaviour: np.ndarray  # empty if it never could
    cost: float = math.nan  # until it is told; infinity for a failure
    bias: np.ndarray | None = None  # its summary


class History:
    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.recent: list[Trial] = []  # those told since the last restart, as far as remembered
        self.start = 0  # the id of the first trial since then
        self.seen: set[bytes] = set()  # the fingerprint of each behaviour
        self.calls: list[tuple[str, Trial]] = []  # each under its origin, and again under "tell"

    def open(self, origin: str, texts: tuple[str, ...], individual: Individual | None) -> Trial:
        if individual:
            self.seen.add(fingerprint(individual.values))
        usable = individual if individual and individual.is_finite else None
        behaviour = usable.behaviour if usable else np.zeros(0)
        self.trials.append(trial := Trial(len(self.trials), origin, texts, usable, behaviour))
        self.calls.append((origin, trial))
        return trial

    def is_new(self, individual: Individual) -> bool:
        return fingerprint(individual.values) not in self.seen

    def close(self, trial: Trial, cost: float, bias: np.ndarray | None) -> None:
        trial.cost, trial.bias = cost, bias
        self.calls.append(("tell", trial))
        if trial.id < self.start or not trial.individual:
            trial.individual = None
            return
        if len(self.recent) == MEMORY:
            kept = heapq.nsmallest(ELITES, self.recent, key=lambda old: old.cost)
            self.recent.remove(oldest := next(old for old in self.recent if old not in kept))
            oldest.individual = None
        self.recent.append(trial)

    def restart(self) -> None:
        while self.recent:
            self.recent.pop().individual = None
        self.start = len(self.trials)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The recent behaviours and costs, best first."""
        trials = sorted(self.recent, key=lambda trial: trial.cost)
        return np.array([t.behaviour for t in trials]), np.array([t.cost for t in trials])
