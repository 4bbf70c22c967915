"""What the proposers share: breeding against a model of the cost, with no run of the solver."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from dimorph.blackbox.genes import copied
from dimorph.blackbox.history import History, Trial
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import squares
from dimorph.kernels.gep.breeding import CHOSEN, FORMS, Breeders, breed
from dimorph.kernels.gep.ranking import new_ranking
from dimorph.kernels.lsq.surrogate import Surrogate

MAX_ATTEMPTS = 2000  # at something new, after which nothing is taken to be left
IMMIGRANTS_TURN = 4  # of so many attempts, the last starts from no parent
MATES = 32  # winners of tournaments, for each proposal
CHILDREN = 4  # that the kernel works on
ROUNDING, COARSEST = 0.3, 0.1  # of a number: as a share of its uncertainty, and of itself
RETREAT = 0.3  # the factor on roundings, mutations and prices, for each further attempt
MOST_RETREATS = 8

# Of the screening for likely failures
TRIES = 8  # proposals, of which one is run
FEWEST_SUCCESSES = 3  # beside the best run
BANDWIDTH = 0.4  # in the logarithm of the distance
UNTRIED = 0.5  # the weight of a failure that is presumed beyond the furthest success
EXTRA_RISK = 0.15  # that is accepted, over the share of failures among the nearer half of the runs


class Proposer:
    """A proposal depends only on the seed and the history, so loading need not repeat it."""

    stream = 1  # of random numbers
    matings = 1
    lineage = 0.0  # the share of matings that start from the best child yet

    def __init__(self, space: SearchSpace, history: History) -> None:
        self.space, self.history = space, history
        self.penalties = np.zeros(FORMS)  # of each form, as a logarithm of the cost
        self.rules = space.rules.copy()
        self.rules["genders"] = self.rules["sections"] = 1

    @np.errstate(all="ignore")
    def propose(self) -> Individual | None:
        """Returns the next individual to run, or None if this proposer has none."""
        seed = self.space.given.random_state
        self.rng = np.random.default_rng([seed, self.stream, len(self.history.trials)])
        if self.space.guided:
            return screened(self.proposals(), self.history)
        return next(self.proposals(), None)  # the papers' algorithms learn nothing from a failure

    def proposals(self) -> Iterator[Individual]:
        """Returns the individuals of those attempts that succeed, one at a time."""
        return filter(None, map(self.attempt, range(MAX_ATTEMPTS)))

    def attempt(self, number: int) -> Individual | None:
        """Returns a new individual, or None. `number` counts the attempts before this one."""
        raise NotImplementedError

    def draw(self, ends: tuple[float, float]) -> float:
        """Returns a random number between the ends, drawn evenly in the logarithm."""
        return math.exp(self.rng.uniform(*np.log(ends)))

    def best_of_each_form(self, ranked: Iterable[Trial]) -> list[Individual]:
        """Returns the first individual of each form among these recent trials."""
        forms: dict[int, Individual] = {}
        for trial in ranked:
            individual = self.history.recent[trial]
            forms.setdefault(individual.form, individual)
        return list(forms.values())

    def set_parents(self, chromosomes: list[np.ndarray]) -> None:
        """Makes the chromosomes, which come best first, the population that `child` breeds from."""
        self.chromosomes = copied(*chromosomes or [self.space.genome.empty])
        count = len(self.chromosomes)
        self.ranking = new_ranking(count, 0, 1, 1)  # no children, one gender and one section
        self.ranking.costs[:] = range(count)  # a tournament needs only their order
        self.rules["population"], self.rules["tournament"] = count, 2

    def child(
        self, model: Surrogate, price: float, immigrants: float, attempt: int
    ) -> Individual | None:
        """Returns the child that promises most at `price` for each node, if that one is allowed.

        The share `immigrants` of the matings start from no parent.
        """
        space = self.space
        # The kernel allocates nothing, so it is given room for the children and their parents.
        children = copied(*[space.genome.empty] * CHILDREN)
        mates = np.zeros(MATES, np.int64)
        # For each part, its first variable and its count of them
        scopes = np.array([(scope.start, len(scope)) for scope in space.scopes])
        state = self.rng.integers(2**64, size=1, dtype="u8")  # of the kernel's random numbers
        breeders = Breeders(
            self.chromosomes,
            children,
            mates,
            self.penalties,
            space.probes,
            space.box,
            scopes,
            state,
        )
        sample = model.as_sample(space.probes, space.box)
        mating = self.matings, price, immigrants, self.lineage
        form = breed(space.workspace(), breeders, self.ranking, sample, self.rules, *mating)
        if form < 0:  # no child was finite and small enough
            return None
        child = self.rounded(children[CHOSEN : CHOSEN + 1], model, attempt)
        return child if self.is_allowed(child) else None

    def rounded(self, genes: np.ndarray, model: Surrogate, attempt: int) -> Individual | None:
        """Returns the individual of these genes, with no more digits than the model needs."""
        # A number's relative uncertainty is the root of this child's cost over that of all zeros.
        uncertainty = math.sqrt((1 + genes["error"][0]) / (1 + squares(model.target)))
        tolerance = min(ROUNDING * uncertainty, COARSEST) * RETREAT ** min(attempt, MOST_RETREATS)
        return self.space.expressed(genes, tolerance)

    def is_allowed(self, child: Individual | None) -> bool:
        """Says whether there is a child that is new and keeps to all limits."""
        return child is not None and self.history.is_new(child) and self.space.admits(child)


def screened(proposals: Iterator[Individual], history: History) -> Individual | None:
    """Returns the first proposal that is not likely to fail, or else the safest.

    The risk is a kernel regression (Nadaraya 1964) of failure on the distance from the best run.
    """
    behaviours, costs = history.arrays()
    failed = costs[1:] == np.inf
    if not failed.any() or np.sum(~failed) < FEWEST_SUCCESSES:
        return next(proposals, None)
    best, others = behaviours[0], behaviours[1:]
    # Each part is measured by how far the runs that succeeded have moved it.
    usual_moves = squares(others[~failed] - best).mean(axis=0)

    def log_distance(behaviour: np.ndarray) -> np.ndarray:
        return np.log(np.nansum(squares(behaviour - best) / usual_moves, axis=-1)) / 2

    run_distances = log_distance(others)
    accepted_risk = failed[run_distances <= np.median(run_distances)].mean() + EXTRA_RISK
    by_risk = {}
    for individual in islice(proposals, TRIES):
        distance = log_distance(individual.behaviour)
        # The risk is the share of failures among the runs, weighted by a Gaussian in the distance.
        weights = np.nan_to_num(np.exp(-(((run_distances - distance) / BANDWIDTH) ** 2) / 2))
        presumed = UNTRIED if distance > run_distances[~failed].max() else 0.0
        risk = (weights @ failed + presumed) / (weights.sum() + UNTRIED)
        if risk <= accepted_risk:
            return individual
        by_risk[risk] = individual
    return by_risk[min(by_risk)] if by_risk else None
