"""The papers' algorithm: a population with genders, whose every new child is run."""

import numpy as np

from dimorph.blackbox.history import History, Trial
from dimorph.blackbox.proposers.proposer import IMMIGRANTS_TURN, Proposer
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.kernels.gep.breeding import admit
from dimorph.kernels.gep.ranking import new_ranking
from dimorph.kernels.lsq.surrogate import Surrogate
from dimorph.kernels.rng import new_state

MOST_SECTIONS = 6
LEAST_OF_A_GENDER = 3  # individuals, on average
NO_MODEL = Surrogate(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))


class GeneticAlgorithm(Proposer):
    matings = 1

    def __init__(self, space: SearchSpace, history: History) -> None:
        super().__init__(space, history)
        self.size, self.rules = space.given.settings.population, space.rules.copy()
        self.sections = min(MOST_SECTIONS, (self.size // LEAST_OF_A_GENDER).bit_length() - 1) or 1
        self.rules["sections"] = self.rules["genders"] = 1  # until a run has a bias
        self.ranking = new_ranking(self.size, 1, 2**self.sections, self.sections)
        self.chromosomes = np.repeat(space.genome.empty, self.size + 1)

    def learn(self, trial: Trial, individual: Individual) -> None:
        """The child competes for a place, with the signs of its bias as its gender."""
        ranking, slot, given = self.ranking, self.ranking.order[-1], self.space.given
        self.chromosomes[slot], ranking.kin[slot] = individual.chromosome[0], individual.form
        ranking.costs[slot], ranking.errors[slot] = trial.cost, 0.0
        if trial.bias and given.settings.gender != "none":
            sections = np.array_split(trial.bias.summary, min(trial.bias.length, self.sections))
            self.rules["sections"], self.rules["genders"] = len(sections), 2 ** len(sections)
            ranking.errors[slot, : len(sections)] = list(map(np.sum, sections))
        admit(ranking, self.rules, new_state(given.random_state, trial.id))

    def attempt(self, number: int) -> Individual | None:
        is_random = self.history.runs < self.size or (number + 1) % IMMIGRANTS_TURN == 0
        parents = self.chromosomes, self.ranking, self.rules
        return self.child(parents, NO_MODEL, 0.0, float(is_random), number)
