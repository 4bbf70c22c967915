"""Blending through a template, whose named constants may stand anywhere.

A solver's errors are near to linear in the outputs' values, and seldom in such constants. So these
blends mix the outputs, and all numbers in the parts are then fitted to the mix.
"""

import numpy as np
from scipy.optimize import least_squares

from dimorph.blackbox.genes import round_tree
from dimorph.blackbox.proposers.blending import Blending, Mutation
from dimorph.blackbox.space import Individual, Trees
from dimorph.blackbox.surrogate import miss
from dimorph.formula.system import EQUATIONS
from dimorph.formula.tree import call, constants_in, free, with_each_leaf
from dimorph.kernels.lsq.surrogate import Surrogate

STEPS = 12  # of each fit
NUDGE = 0.01  # of a number, in a mutation
HUGE = 1e50  # stands for a miss that is not finite
TOLERANCES = 0.1 ** np.arange(1, 10)  # of the rounding


class Calibration(Blending):
    def values(self, individual: Individual) -> np.ndarray:
        return individual.values

    def propose(self) -> Individual | None:
        """Only a blend of the parts can change a function's form, so the two take turns."""
        is_turn = len(self.history.trials) % 2 == 0 or not any(self.space.scopes)
        calibrated = super().propose() if is_turn else None
        return calibrated or Blending(self.space, self.history).propose()

    def mutation(self, best: Trees) -> Mutation:
        start = _numbers(best)
        nudge = NUDGE * np.where(start, start, 1) * self.rng.standard_normal(len(start)) ** 3
        return Mutation(self._at(best, start + nudge) - self._at(best, start), 1.0, best)

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        """The nearest fit may lie beyond a pole, so other runs' numbers and signs are tried too."""
        others = [individual.parts for individual in self.history.recent.values()]
        tries = [starts[0], *(others[k] for k in self.rng.integers(len(others), size=2))]
        fits = [self._fit(parts, model) for parts in tries if len(_numbers(parts))]
        for least, parts in sorted(fits, key=lambda fit: fit[0]):
            for tolerance in TOLERANCES:
                found = self.space.examine([round_tree(tree, tolerance) for tree in parts])
                near = found and 1 + np.sum(miss(model, found.values) ** 2) < self.slack * least
                if near and self.is_allowed(found):
                    return found
        return None

    def _fit(self, parts: Trees, model: Surrogate) -> tuple[float, Trees]:
        def misses(numbers: np.ndarray) -> np.ndarray:
            return np.nan_to_num(miss(model, self._at(parts, numbers)), nan=HUGE).clip(-HUGE, HUGE)

        fit = least_squares(misses, _numbers(parts), x_scale="jac", ftol=1e-3, max_nfev=STEPS)
        return 1 + 2 * fit.cost, _with_numbers(parts, fit.x)

    def _at(self, parts: Trees, numbers: np.ndarray) -> np.ndarray:
        return self.space.values(self.space.assemble(_with_numbers(parts, numbers)))


def _numbers(parts: Trees) -> np.ndarray:
    return np.array(constants_in(call(EQUATIONS, *parts)))


def _with_numbers(parts: Trees, numbers: np.ndarray) -> Trees:
    return with_each_leaf(call(EQUATIONS, *parts), dict(enumerate(map(free, numbers)))).args
