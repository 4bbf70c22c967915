"""Blending through a template, whose named constants may stand anywhere.

A solver's errors are near to linear in the outputs' values, and seldom in such constants. So these
blends mix the outputs, and all numbers in the parts are then fitted to the mix.
"""

import numpy as np
from scipy.optimize import least_squares

from dimorph.blackbox.genes import round_tree
from dimorph.blackbox.history import History
from dimorph.blackbox.proposers.blending import SLACK, TRIES, Blending, Mutation, Trees
from dimorph.blackbox.response import Response
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import miss
from dimorph.formula.system import EQUATIONS
from dimorph.formula.tree import call, constants_in, free, with_each_leaf
from dimorph.kernels.lsq.surrogate import Surrogate

STEPS = 12  # of each fit
NUDGE = 0.01  # of a number, in a mutation
HUGE = 1e50  # stands for a miss that is not finite


class Calibration(Blending):
    def __init__(self, space: SearchSpace, history: History, seed: int) -> None:
        super().__init__(space, history, seed)
        self.fields, self.of_parts = len(space.constraints), Blending(space, history, seed)

    def values(self, individual: Individual) -> np.ndarray:
        return individual.values

    def bounded(self, target: np.ndarray) -> np.ndarray:
        return target

    def propose(self, attempt: int = 0) -> Individual | None:
        """Only a blend of the parts can change a function's form, so the two take turns."""
        turn = len(self.history.trials) % 2 == 0 or not any(self.space.parts.scopes)
        return (super().propose(attempt) if turn else None) or self.of_parts.propose(attempt)

    def mutations(
        self, response: Response, best: Trees, rng: np.random.Generator
    ) -> list[Mutation]:
        start = _numbers(best)
        sizes = np.where(start == 0, 1, np.abs(start))
        nudges = NUDGE * sizes * rng.standard_normal((TRIES, len(start))) ** 3
        return [Mutation(self._at(best, start + nudge) - response.centre) for nudge in nudges]

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        """The nearest fit may lie beyond a pole, so other runs' numbers and signs are tried too."""
        rng = np.random.default_rng([self.seed, 5, len(self.history.trials)])
        others = [t.individual.trees for t in self.history.recent if t.individual]
        tries = [starts[0], *(others[k] for k in rng.integers(len(others), size=2))]
        for least, trees in sorted((self._fit(t, model) for t in tries), key=lambda fit: fit[0]):
            for tolerance in 0.1 ** np.arange(1, 10):
                found = self.space.examine([round_tree(tree, tolerance) for tree in trees])
                near = found and 1 + np.sum(miss(model, found.values) ** 2) < SLACK * (1 + least)
                if found and near and self.history.is_new(found) and self.space.admits(found):
                    return found
        return None

    def _fit(self, trees: Trees, model: Surrogate) -> tuple[float, Trees]:
        def misses(numbers: np.ndarray) -> np.ndarray:
            return np.nan_to_num(miss(model, self._at(trees, numbers)), nan=HUGE).clip(-HUGE, HUGE)

        if not len(start := _numbers(trees)):
            return np.inf, trees
        fit = least_squares(misses, start, x_scale="jac", ftol=1e-3, max_nfev=STEPS)
        return 2 * fit.cost, _with_numbers(trees, fit.x)

    def _at(self, trees: Trees, numbers: np.ndarray) -> np.ndarray:
        parts = self.space.parts
        return parts.values(parts.assemble(_with_numbers(trees, numbers)), np.zeros(0))


def _numbers(trees: Trees) -> np.ndarray:
    return np.array(constants_in(call(EQUATIONS, *trees)))


def _with_numbers(trees: Trees, numbers: np.ndarray) -> Trees:
    return with_each_leaf(call(EQUATIONS, *trees), dict(enumerate(map(free, numbers)))).args
