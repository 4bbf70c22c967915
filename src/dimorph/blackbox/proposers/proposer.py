"""What the proposers share: breeding against a model of the cost, with no run of the solver."""

import math
from collections.abc import Iterable

import numpy as np

from dimorph.blackbox.genes import copied
from dimorph.blackbox.history import History, Trial
from dimorph.blackbox.proposers.screening import screened
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import miss
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.kernels.gep.breeding import CHOSEN, FORMS, Breeders, breed
from dimorph.kernels.gep.ranking import Ranking, new_ranking
from dimorph.kernels.lsq.surrogate import Surrogate

MAX_ATTEMPTS = 2000  # at something new, after which nothing is taken to be left
IMMIGRANTS_TURN = 4  # of so many attempts, the last starts from no parent
MATES = 32  # winners of tournaments, for each proposal
ROUNDING, COARSEST = 0.3, 0.1  # of a number: as a share of its doubt, and of itself
FINER = 50  # how much less it is rounded, where that was too much
RETREAT = 0.3  # the factor on roundings, mutations and prices, for each further attempt
MOST_RETREATS = 8


Parents = tuple[np.ndarray, Ranking, np.ndarray]  # their chromosomes, and the kernels' rules


class Proposer:
    """A proposal depends only on the seed and the history, so loading need not repeat it."""

    stream = 1  # of random numbers
    matings: int
    slack: float  # the factor that rounding may put on the predicted cost
    lineage = 0.0  # the share of matings that start from the best child yet

    def __init__(self, space: SearchSpace, history: History) -> None:
        self.space, self.history = space, history
        self.fatigue = np.zeros(FORMS)  # what counts against each form, as a logarithm of the cost

    @np.errstate(all="ignore")
    def propose(self) -> Individual | None:
        self.reseed()
        children = filter(None, (self.attempt(k) for k in range(MAX_ATTEMPTS)))
        if self.space.guided:
            return screened(children, self.history, len(self.space.scopes))
        return next(children, None)  # the papers' algorithms learn nothing from a failure

    def reseed(self) -> None:
        seed = self.space.given.random_state
        self.rng = np.random.default_rng([seed, self.stream, len(self.history.trials)])

    def attempt(self, number: int) -> Individual | None:
        raise NotImplementedError

    def draw(self, ends: tuple[float, float]) -> float:
        """Evenly in the logarithm."""
        return math.exp(self.rng.uniform(*np.log(ends)))

    def best_of_each_form(self, trials: Iterable[Trial]) -> list[Individual]:
        forms: dict[int, Individual] = {}
        for individual in map(self.history.recent.__getitem__, trials):
            forms.setdefault(individual.form, individual)
        return list(forms.values())

    def parents(self, chromosomes: list[np.ndarray]) -> Parents:
        """Best first, and all of one gender."""
        chromosomes = chromosomes or [self.space.genome.empty]
        ranking, rules = new_ranking(len(chromosomes), 0, 1, 1), self.space.rules.copy()
        ranking.costs[:] = range(len(chromosomes))
        rules["population"], rules["tournament"] = len(chromosomes), 2
        rules["genders"] = rules["sections"] = 1
        return copied(*chromosomes), ranking, rules

    def child(
        self, parents: Parents, model: Surrogate, price: float, immigrants: float, attempt: int
    ) -> Individual | None:
        """The most promising at `price` for each node, with no more digits than the model needs."""
        space, (chromosomes, ranking, rules) = self.space, parents
        children, mates = copied(*[space.genome.empty] * 4), np.zeros(MATES, np.int64)
        scopes = np.array([(scope.start, len(scope)) for scope in space.scopes], np.int64)
        where, state = (
            (space.probes, space.box, scopes),
            self.rng.integers(2**64, size=1, dtype="u8"),
        )
        breeders = Breeders(chromosomes, children, mates, self.fatigue, *where, state)
        how = self.matings, price, immigrants, self.lineage
        if breed(space.workspace(), breeders, ranking, model, rules, *how) < 0:
            return None
        genes = children[CHOSEN : CHOSEN + 1]
        if space.guided:
            predicted = 1 + genes["error"][0]
            doubt = math.sqrt(predicted / (1 + model.target @ model.target))
            tolerance = min(ROUNDING * doubt, COARSEST) * RETREAT ** min(attempt, MOST_RETREATS)
            child = self._written(genes, tolerance)
            if child and 1 + np.sum(miss(model, child.behaviour) ** 2) > self.slack * predicted:
                child = self._written(genes, tolerance / FINER)
        else:
            child = self._written(genes, 0.0)
        return child if self.is_allowed(child) else None

    def is_allowed(self, individual: Individual | None) -> bool:
        return bool(
            individual and self.history.is_new(individual) and self.space.admits(individual)
        )

    def _written(self, genes: np.ndarray, tolerance: float) -> Individual | None:
        """Simplified and rounded."""
        space = self.space
        try:
            parts = [space.tidy(tree, tolerance) for tree in space.genome.read(genes[0])]
        except Inexpressible:
            return None
        return space.examine(parts, None if space.guided else genes)
