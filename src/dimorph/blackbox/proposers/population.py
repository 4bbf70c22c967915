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
    def __init__(self, space: SearchSpace, history: History) -> None:
        super().__init__(space, history)
        self.size = space.given.settings.population
        most_genders = max(self.size // LEAST_OF_A_GENDER, 2)
        # A gender has a bit for the sign of each section of the errors, so there are 2**sections.
        self.sections = min(MOST_SECTIONS, int(np.log2(most_genders)))
        self.ranking = new_ranking(self.size, 1, 2**self.sections, self.sections)
        self.chromosomes = np.repeat(space.genome.empty, self.size + 1)  # and a slot for a child

    def learn(self, trial: Trial, individual: Individual) -> None:
        """Lets a child that has run compete for a place. The signs of its bias are its gender."""
        ranking, given = self.ranking, self.space.given
        slot = ranking.order[-1]  # the one slot that no living individual has
        self.chromosomes[slot] = individual.chromosome[0]
        ranking.kin[slot] = individual.form
        ranking.costs[slot] = trial.cost
        ranking.errors[slot] = 0.0
        if trial.bias and given.settings.gender != "none":
            count = min(trial.bias.length, self.sections)
            self.rules["sections"], self.rules["genders"] = count, 2**count
            sections = np.array_split(trial.bias.summary, count)
            ranking.errors[slot, :count] = list(map(np.sum, sections))
        admit(ranking, self.rules, new_state(given.random_state, trial.id))

    def attempt(self, number: int) -> Individual | None:
        """Returns the child of one mating, or a random one until the population is full."""
        is_random = self.history.runs < self.size or (number + 1) % IMMIGRANTS_TURN == 0
        # Nodes have no price, and the share of immigrants is all or none.
        return self.child(NO_MODEL, 0.0, float(is_random), number)

    def rounded(self, genes: np.ndarray, model: Surrogate, attempt: int) -> Individual | None:
        """Returns the individual with every digit, since the papers round nothing."""
        return self.space.expressed(genes, 0.0)
