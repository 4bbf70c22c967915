"""Gender in DEAP's tree GP, and what it changes there. Only the choice of parents differs.

pip install deap
python examples/deap_gender.py [--runs 50] [--problem 2]
"""

from __future__ import annotations

import argparse
import operator
import random
from collections.abc import Callable
from functools import partial

import numpy as np
from deap import gp
from scipy.stats import quantile_test

from dimorph import pair_by_gender
from dimorph.studies.gender.problems import StudyProblem, named_problem
from dimorph.studies.gender.tables import share_interval

POPULATION, TOURNAMENT, CROSSOVER, MUTATION, MAX_HEIGHT = 100, 7, 0.8, 0.2, 6

Pairing = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def without_gender(costs: np.ndarray, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    members = rng.integers(len(costs), size=(len(costs), TOURNAMENT))
    return members[np.arange(len(costs)), costs[members].argmin(axis=1)].reshape(-1, 2)


def with_gender(costs: np.ndarray, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    pairs = len(costs) // 2
    return pair_by_gender(costs, errors, pairs, tournament_size=TOURNAMENT, random_state=rng)


def random_gender(costs: np.ndarray, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return with_gender(costs, np.zeros(len(costs)), rng)  # an error of zero has no sign


def evolve(problem: StudyProblem, pairing: Pairing, generations: int, seed: int) -> float:
    """The least mean squared error of one run."""
    random.seed(seed)  # DEAP draws from the global generator
    rng = np.random.default_rng(seed)
    primitives = gp.PrimitiveSet("main", problem.X.shape[1])
    for function in (np.add, np.subtract, np.multiply, np.divide):
        primitives.addPrimitive(function, 2)
    primitives.addTerminal(1.0)
    limited = gp.staticLimit(operator.attrgetter("height"), MAX_HEIGHT)
    branch = partial(gp.genFull, min_=0, max_=2)
    mate = limited(gp.cxOnePoint)
    mutate = limited(lambda tree: gp.mutUniform(tree, branch, primitives))

    def score(tree: gp.PrimitiveTree) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            residual = problem.y - gp.compile(tree, primitives)(*problem.X.T)
            cost = np.mean(residual**2)
            return cost if cost < np.inf else np.inf, np.mean(residual)

    trees = [gp.PrimitiveTree(gp.genHalfAndHalf(primitives, 1, 4)) for _ in range(POPULATION)]
    for generation in range(generations + 1):
        costs, errors = np.array([score(tree) for tree in trees]).T
        if generation == generations or costs.min() <= problem.tolerance:
            break
        children = []
        for father, mother in pairing(costs, errors, rng):
            pair = gp.PrimitiveTree(trees[father]), gp.PrimitiveTree(trees[mother])
            for child in mate(*pair) if random.random() < CROSSOVER else pair:
                children.append(mutate(child)[0] if random.random() < MUTATION else child)
        trees = [trees[costs.argmin()], *children[1:]]
    return float(costs.min())


def main() -> None:
    parser = argparse.ArgumentParser(description="Gender in DEAP's tree GP.")
    parser.add_argument("--problem", choices=["1", "2", "3"], default="2")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--generations", type=int, default=50)
    options = parser.parse_args()
    problem, runs = named_problem(options.problem), options.runs
    for pairing in (without_gender, with_gender, random_gender):
        best = np.array([evolve(problem, pairing, options.generations, s) for s in range(runs)])
        successes = int(np.sum(best <= problem.tolerance))
        low, high = share_interval(successes, runs)
        least, most = quantile_test(best).confidence_interval()
        print(
            f"{pairing.__name__:15} solved {successes} of {runs} ({low:.0%} to {high:.0%}), "
            f"median error {np.median(best):.3g} ({least:.3g} to {most:.3g})",
            flush=True,
        )


if __name__ == "__main__":
    main()
