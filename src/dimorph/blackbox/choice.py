"""The shortest formula of the front that the noise cannot tell from the longer ones."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, Candidate, Trial
from dimorph.blackbox.surrogate import squares

FEWEST_ERRORS = 16  # that show how noisy the reference is
ROUNDING = 1e-16  # of a typical cost
MARGIN = 4  # variances that a longer formula must gain, beside one for each node
LAGS = range(1, 7)
NEAREST = 8  # runs, whose costs show the solver's own scatter


@np.errstate(all="ignore")
def choose(front: Sequence[Candidate], trials: Sequence[Trial]) -> Candidate:
    """The front runs from the smallest formula to the best."""
    best, told = trials[front[-1].id], [trial for trial in trials if trial.cost < math.inf]
    typical = np.median([trial.cost for trial in told[:FIRST_RUNS]]) - best.cost
    margin = ROUNDING * typical + 2 * _solver_scatter(best, told)

    def ties(short: Candidate, long: Candidate) -> bool:
        gain = trials[short.id].cost - trials[long.id].cost
        return gain <= margin or gain <= _noise_share(long, short) * abs(trials[long.id].cost)

    return next(
        short for k, short in enumerate(front) if all(ties(short, b) for b in front[k + 1 :])
    )


def _noise_share(long: Candidate, short: Candidate) -> float:
    """Of its cost, that it could gain from the reference's noise: a variance for each further node.

    Noise is what differs between neighbouring errors (von Neumann 1941), or between those of
    interleaved fields. The share is 0 if the squared errors gain more than that.
    """
    if not (long.bias and short.bias) or len(long.bias) < FEWEST_ERRORS:
        return 0.0
    errors, others = np.array([long.bias, short.bias]) / np.abs(long.bias).max()
    variance = min(np.mean((errors[lag:] - errors[:-lag]) ** 2) / 2 for lag in LAGS)
    share = (MARGIN + long.size - short.size) * min(variance / (errors @ errors), 1 / len(errors))
    return share if others @ others <= (1 + share) * (errors @ errors) else 0.0


def _solver_scatter(best: Trial, told: Sequence[Trial]) -> float:
    """How much more the runs that behave like the best one cost than their distance explains."""
    others = [t for t in told if t is not best and len(t.behaviour) == len(best.behaviour) > 0]
    if len(others) < 3 * NEAREST:
        return 0.0
    distances = squares(np.array([trial.behaviour for trial in others]) - best.behaviour)
    rises = np.array([trial.cost for trial in others]) - best.cost
    order = np.argsort(distances, kind="stable")
    far, near = order[len(order) // 2 :], order[:NEAREST]
    curvature = np.quantile(rises[far] / distances[far], 0.9)
    excess = np.median(rises[near] - 4 * curvature * distances[near])
    # Costs that fall by decades toward zero are a law being found, and no scatter.
    return min(float(excess), abs(best.cost)) if excess > 0 else 0.0
