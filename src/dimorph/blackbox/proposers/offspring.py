"""Breeds children against a model of the cost, with no run of the solver."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.blackbox.genes import copied
from dimorph.blackbox.history import History
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import miss
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.kernels.gep.breeding import CHOSEN, FORMS, Breeders, breed
from dimorph.kernels.gep.ranking import Ranking, new_ranking
from dimorph.kernels.lsq.surrogate import Surrogate

_NO_FATIGUE = np.zeros(FORMS)


class Parents(NamedTuple):
    chromosomes: np.ndarray
    ranking: Ranking
    rules: np.ndarray
    fatigue: np.ndarray = _NO_FATIGUE


class Child(NamedTuple):
    predicted: float  # the logarithm of its predicted cost, with the price of its size
    form: int
    chromosome: np.ndarray  # an array of one


class Offspring:
    def __init__(self, space: SearchSpace, history: History) -> None:
        self.space, self.history = space, history
        self._places, self._mates = np.repeat(space.genome.empty, 4), np.zeros(8, np.int64)
        self._scopes = np.array(
            [(scope.start, len(scope)) for scope in space.parts.scopes], np.int64
        )

    def parents(self, chromosomes: Sequence[np.ndarray]) -> Parents:
        """Best first, and all of one gender."""
        ranking, rules = new_ranking(len(chromosomes), 0, 1, 1), self.space.rules.copy()
        ranking.costs[:] = range(len(chromosomes))
        rules["population"], rules["tournament"] = len(chromosomes), 2
        rules["genders"] = rules["sections"] = 1
        return Parents(copied(*chromosomes), ranking, rules)

    def breed(
        self,
        parents: Parents,
        model: Surrogate,
        price: float,
        rng: np.ndarray,
        matings: int = 1,
        strangers: float = 0.0,
        lineage: float = 0.0,
    ) -> Child | None:
        """The most promising child, at `price` for each node. One mating refits the best parent."""
        space, (chromosomes, ranking, rules, fatigue) = self.space, parents
        where = space.probes, space.box, self._scopes
        breeders = Breeders(chromosomes, self._places, self._mates, fatigue, *where, rng)
        how = matings, price, strangers, lineage
        if (form := breed(space.workspace(), breeders, ranking, model, rules, *how)) < 0:
            return None
        chosen = copied(self._places[CHOSEN : CHOSEN + 1])
        return Child(chosen["cost"][0], form, chosen)

    def finish(
        self, child: Child, model: Surrogate, slack: float, attempt: int = 0
    ) -> Individual | None:
        """Simplified, with no more digits than the surrogate can tell apart, and new.

        Rounding may raise the predicted cost by the factor `slack`.
        """
        space, genes = self.space, child.chromosome
        predicted = 1 + float(genes["error"][0])
        coarse = 0.3 * math.sqrt(predicted / (1 + model.target @ model.target))
        coarse = min(coarse, 0.1) * 0.3 ** min(attempt, 8)
        for tolerance in (coarse, coarse / 50) if space.guided else (0.0,):
            try:
                trees = [space.tidy(t, tolerance) for t in space.genome.read(genes[0], tolerance)]
            except Inexpressible:
                return None
            individual = space.examine(trees, None if space.guided else genes)
            if not (individual and space.admits(individual)):
                return None
            misfit = np.sum(miss(model, individual.behaviour) ** 2)
            if tolerance < coarse or not space.guided or 1 + misfit < slack * predicted:
                if misfit < math.inf and self.history.is_new(individual):
                    return individual._replace(forms=(individual.forms[0], child.form))
                return None
        return None
