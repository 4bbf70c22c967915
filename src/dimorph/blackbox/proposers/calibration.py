"""Blending through a template, whose named constants may stand anywhere.

A solver's errors are near to linear in the outputs' values, and seldom in such constants. So these
blends mix the outputs, and all numbers in the parts are then fitted to the mix.
"""

from operator import itemgetter

import numpy as np
from scipy.optimize import least_squares

from dimorph.blackbox.genes import round_tree
from dimorph.blackbox.history import Trial
from dimorph.blackbox.proposers.blending import Blending
from dimorph.blackbox.space import Individual, Trees
from dimorph.blackbox.surrogate import miss, squares
from dimorph.formula.system import EQUATIONS
from dimorph.formula.tree import call, constants_in, free, with_each_leaf
from dimorph.kernels.lsq.surrogate import Surrogate

OTHER_STARTS = 2
STEPS, CONVERGED = 12, 1e-3  # of each fit: the most steps, and the gain at which it ends
NUDGE = 0.01  # of a number, in a mutation
HUGE = 1e50  # stands for a miss that is not finite
SLACK = 1.5  # the factor that rounding may put on the predicted cost
TOLERANCES = 0.1 ** np.arange(1, 10)  # of the rounding


class Calibration(Blending):
    def values(self, trial: Trial) -> np.ndarray:
        """Returns the values of a recent run's outputs."""
        return self.history.recent[trial].values

    def propose(self) -> Individual | None:
        """Returns by turns a calibration and a blend of the parts, which alone can change forms."""
        # If no part takes a variable, all are named constants, and there is no form to change.
        is_turn = len(self.history.trials) % 2 == 0 or not any(self.space.scopes)
        calibrated = super().propose() if is_turn else None
        return calibrated or Blending(self.space, self.history).propose()

    def mutation(self, best: Trees) -> tuple[np.ndarray, Trees]:
        """Returns the change of the values by a nudge of the numbers, and the same parts."""
        start = _numbers(best)
        # It is relative, but for a number that is 0. The cube lets a few numbers lead.
        nudge = NUDGE * np.where(start, start, 1) * self.rng.standard_normal(len(start)) ** 3
        return self._at(best, start + nudge) - self._at(best, start), best

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        """Returns the best fit of the numbers to the model, with as few digits as will do."""
        # The nearest fit may lie beyond a pole, so other runs' numbers and signs are tried too.
        others = list(self.history.recent.values())
        drawn = [others[k].parts for k in self.rng.integers(len(others), size=OTHER_STARTS)]
        fits = [self._fit(parts, model) for parts in (starts[0], *drawn) if _numbers(parts).size]
        for cost, parts in sorted(fits, key=itemgetter(0)):
            for tolerance in TOLERANCES:
                found = self.space.examine([round_tree(tree, tolerance) for tree in parts])
                # The model's cost is 1 + |miss|². `found` is None if no chromosome holds it.
                is_near = found and 1 + squares(miss(model, found.values)) < SLACK * cost
                if is_near and self.is_allowed(found):
                    return found
        return None

    def _fit(self, parts: Trees, model: Surrogate) -> tuple[float, Trees]:
        """Returns the least predicted cost of this form, and the parts that have it."""

        def misses(numbers: np.ndarray) -> np.ndarray:
            return np.nan_to_num(miss(model, self._at(parts, numbers)), nan=HUGE).clip(-HUGE, HUGE)

        fit = least_squares(misses, _numbers(parts), x_scale="jac", ftol=CONVERGED, max_nfev=STEPS)
        return 1 + 2 * fit.cost, _with_numbers(parts, fit.x)  # SciPy's cost is half of |miss|²

    def _at(self, parts: Trees, numbers: np.ndarray) -> np.ndarray:
        """Returns the outputs' values, end to end, if the parts had these numbers."""
        return self.space.values(self.space.assemble(_with_numbers(parts, numbers))).ravel()


def _numbers(parts: Trees) -> np.ndarray:
    """Returns the constants of all parts in printed order."""
    return np.array(constants_in(call(EQUATIONS, *parts)))


def _with_numbers(parts: Trees, numbers: np.ndarray) -> Trees:
    """Returns the parts with these constants in printed order."""
    return with_each_leaf(call(EQUATIONS, *parts), dict(enumerate(map(free, numbers)))).args
