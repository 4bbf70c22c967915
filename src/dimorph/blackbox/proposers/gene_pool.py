"""The living population of a search by ask and tell, with what its runs have shown."""

import math

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, History, Trial
from dimorph.blackbox.space import SearchSpace
from dimorph.blackbox.surrogate import TINY, Quadratic, fit_quadratic
from dimorph.kernels.gep.breeding import FORMS, admit
from dimorph.kernels.gep.ranking import new_ranking

PARSIMONY = 0.05  # the logarithm of the cost that a node must save
PATIENCE = 250  # runs without progress
SHARPEST = 1e18  # a surrogate this narrow holds only behaviours that count as the same
MOST_SECTIONS = 6
NEW_RECORD = 0.9  # of a form's least cost, below which its new constants have paid
PROGRESS = 0.8  # of the cost at the last progress


class GenePool:
    """A restart begins a new one."""

    def __init__(self, space: SearchSpace, history: History) -> None:
        rules, empty, width = space.rules, space.genome.empty, space.width
        self.rules, self.guided, self.history = rules.copy(), space.guided, history
        self.population = int(rules["population"][0])
        self.gendered = rules["genders"][0] > 1
        self.most_sections = max(1, min(MOST_SECTIONS, (self.population // 3).bit_length() - 1))
        self.rules["sections"] = self.rules["genders"] = 1  # until a run has a bias
        self.ranking = new_ranking(self.population, 1, 2**self.most_sections, self.most_sections)
        self.chromosomes = np.repeat(empty, self.population + 1)
        self.behaviours = np.zeros((self.population + 1, width))
        self.costs = np.full(self.population + 1, math.inf)
        self.sizes = np.zeros(self.population + 1)
        self.fatigue = np.zeros(FORMS)
        self.records = np.full(FORMS, math.inf)  # the least cost of each form
        self.first_costs: list[float] = []
        self.least = self.milestone = math.inf
        self.zero = 0.0  # what a perfect formula is taken to cost
        self.runs = self._fitted = self._improved = 0
        self._model: Quadratic | None = None

    @property
    def stalled(self) -> bool:
        sharp = self._model and self._model.model.target @ self._model.model.target > SHARPEST
        exact = sharp or self.least == self.zero
        return self.runs - self._improved > (FIRST_RUNS if exact else max(PATIENCE, self._improved))

    def surrogate(self) -> Quadratic | None:
        """It is fitted anew every few runs, and most often early, when it changes most."""
        if self.guided and self.runs - self._fitted >= min(3 + self.runs // 200, 6):
            self._model = fit_quadratic(*self.history.arrays(), self.zero)
            self._fitted = self.runs
        return self._model

    def learn(self, trial: Trial, rng: np.ndarray) -> None:
        individual, cost, bias = trial.individual, trial.cost, trial.bias
        assert individual
        self.runs += 1
        if cost == math.inf:
            if not self.first_costs:  # there is nothing yet to restart from
                self._improved += 1
            return
        self._estimate_zero(cost)
        form, bred = (form % FORMS for form in individual.forms)
        if cost - self.zero < NEW_RECORD * (self.records[form] - self.zero):
            if self.records[form] < math.inf:  # new constants paid, so more may
                self.fatigue[form] = self.fatigue[bred] = 0.0
            self.records[form] = cost

        ranking, slot = self.ranking, self.ranking.order[-1]
        self.chromosomes.view(np.uint8).reshape(len(self.costs), -1)[slot] = (
            individual.chromosome.view(np.uint8)  # NumPy copies bytes much faster than records
        )
        self.costs[slot], self.behaviours[slot] = cost, individual.behaviour
        self.sizes[slot], ranking.kin[slot] = individual.size, individual.forms[0]
        ranking.errors[slot] = 0.0
        if bias is not None and self.gendered:
            if len(bias) > self.most_sections:
                bias = np.array([part.sum() for part in np.array_split(bias, self.most_sections)])
            self.rules["sections"], self.rules["genders"] = len(bias), 2 ** len(bias)
            ranking.errors[slot, : len(bias)] = bias
        price = PARSIMONY if self.guided else 0.0
        ranking.costs[:] = np.log(self.costs - self.zero + TINY) + price * self.sizes
        admit(ranking, self.rules, rng)
        self.costs[ranking.costs == math.inf] = math.inf

    def _estimate_zero(self, cost: float) -> None:
        """A cost may be negative or mostly a constant, so `zero` follows the gain so far."""
        self.least = min(self.least, cost)
        if len(self.first_costs) < FIRST_RUNS:
            self.first_costs = sorted([*self.first_costs, cost])
        gain = self.first_costs[len(self.first_costs) // 2] - self.least
        to_come = gain * max(0.5 / (1 + (self.runs / 80) ** 2), 0.005)
        self.zero = self.least - (to_come or abs(self.least))
        if self.least >= 0:
            self.zero = max(self.zero, 0.0)
        if cost - self.zero < PROGRESS * (self.milestone - self.zero):
            self.milestone, self._improved = cost, self.runs
