"""The study's grid. A cell of it is a problem, a method and a population."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.evolution.kernel_settings import make_rules
from dimorph.evolution.minibatch import Configuration, Minibatch, most_rows
from dimorph.inference.dataset import Dataset
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.links import Link
from dimorph.inference.space import Space
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.gep.population import Population, new_population
from dimorph.kernels.lsq.columns import Sample
from dimorph.kernels.rng import new_state
from dimorph.kernels.workspace import workspace
from dimorph.settings import Settings, whole_number
from dimorph.structure.part import Part
from dimorph.studies.gender.problems import LARGE, StudyProblem
from dimorph.studies.jobs import stop_if_cancelled

# Each method is the GGEP preset with one change.
MAIN: dict[str, dict] = {"gep": {"gender": "none"}, "ggep": {}, "random": {"gender": "random"}}
PARTS: dict[str, dict] = {
    "shared-tournaments": {"separate_tournaments": False},
    "any-mate": {"cross_mating": False},
    "unbalanced-start": {"balance_first": False},
    "unbalanced-replacement": {"balance_replacement": False},
    "no-rounding-sign": {"sign_threshold": 1e-12},
}
OUTLOOK: dict[str, dict] = {
    "mate-choice": {"mate_choice": 100_000},  # among all the winners
    "genders-4": {"sections": 2},
    "genders-8": {"sections": 3},
    "genders-16": {"sections": 4},
    "mild-females": {"female_tournament_share": 0.02},
    "harsh-females": {"female_tournament_share": 0.5},
}
METHODS = MAIN | PARTS | OUTLOOK

COUNTS = (30, 50, 75, 100, 150, 200, 250, 300)  # the generations at which a run is read
LEAST_POPULATION = 10
LARGEST_POPULATION = 10_000
MOST_GENERATIONS = 100_000
_NO_TRACE = np.zeros(0)


@dataclass(frozen=True)
class Cell:
    """A problem, a method and a population, on which runs are repeated."""

    problem: StudyProblem
    method: str
    population: int
    generations: int = 300

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}: use {', '.join(METHODS)}")
        whole_number("the population", self.population, LEAST_POPULATION, LARGEST_POPULATION)
        whole_number("the number of generations", self.generations, 1, MOST_GENERATIONS)

    @cached_property
    def settings(self) -> Settings:
        """The settings of the GGEP preset, with the problem's and the method's changes."""
        changes = self.problem.changes | METHODS[self.method]
        return Settings.preset("ggep", population=self.population, **changes)

    @cached_property
    def rules(self) -> np.ndarray:
        """The settings as the kernel takes them."""
        rules = make_rules(self.settings, tuple("+-*/"), len(self.sample.inputs), max_size=1)
        rules["tolerance"] = self.problem.tolerance or -np.inf  # with none, no run ends early
        return rules

    @cached_property
    def sample(self) -> Sample:
        """The problem's rows as the kernel takes them."""
        data, sections = Dataset(self.problem.X, self.problem.y), self.settings.sections
        data.seen, data.unseen = data.count, 0  # the paper holds no rows back
        plain = Configuration("plain", Link(), 0, most_rows(sections))
        space = Space(data, ())
        return Minibatch(Part(space), Likelihood(space), plain, sections).sample

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that name the cell in a table, with their values."""
        return {"problem": self.problem.name, "method": self.method, "population": self.population}

    def start(self, seed: int, run: int) -> Population:
        """Returns a run's empty population. Every method gets the same random numbers."""
        return new_population(self.rules[0], new_state(seed, self.population, run))

    def evolve(self, island: Population, evaluations: int, trace: np.ndarray = _NO_TRACE) -> int:
        """Runs whole generations up to the evaluations, and returns how many it spent."""
        stop_if_cancelled()
        # `trace` gets each generation's best fitness.
        return evolve(workspace(), island, self.sample, self.rules, evaluations, trace)

    def is_solved(self, island: Population) -> bool:
        """Tells whether the best individual is within the problem's tolerance."""
        return island.ranking.costs[island.ranking.order[0]] <= self.rules["tolerance"][0]

    def budgets(self) -> dict[int, int]:
        """Returns the evaluations that every method gets, by the count of generations.

        Balancing and floods are paid out of them.
        """
        # The usual counts are cut to the cell's own, and the dict drops the repeats.
        counts = np.minimum([*COUNTS, self.generations], self.generations).tolist()
        return {count: self.population + count * self.settings.children for count in counts}


def plan(
    problems: Sequence[StudyProblem],
    methods: Sequence[str] = (),
    populations: Sequence[int] = (),
    generations: int = 300,
    extended: bool = False,
) -> list[Cell]:
    """Lists the cells: by default the three main methods, at each problem's own populations."""
    cells = []
    for problem in problems:
        for population in sorted(set(populations)) or problem.populations:
            names = list(methods or MAIN)
            # The further methods run only on problems with an exact answer, and by default only in
            # large populations.
            if extended and problem.tolerance and population in (populations or LARGE):
                names += PARTS | OUTLOOK
            cells += [Cell(problem, name, population, generations) for name in dict.fromkeys(names)]
    return cells
