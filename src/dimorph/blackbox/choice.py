"""The shortest formula of the front that the noise cannot tell from the longer ones."""

from collections.abc import Sequence

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, Candidate, Trial
from dimorph.blackbox.surrogate import squares

FEWEST_ERRORS = 16  # that show how noisy the reference is
ROUNDING = 1e-16  # of a typical cost
MARGIN = 4  # variances that a longer formula must gain, beside one for each node
LAGS = range(1, 7)
NEAREST, FEWEST_RUNS = 8, 24  # runs whose costs show the solver's own scatter, and out of how many
STEEP, STEEPER = 0.9, 4  # a quantile of the far runs' curvatures, and a factor on it for safety


@np.errstate(all="ignore")
def choose(front: Sequence[Candidate], trials: Sequence[Trial]) -> Candidate:
    """Returns the first of the front that no later, longer one beats by more than the noise."""
    best = trials[front[-1].id]
    succeeded = [trial for trial in trials if trial.cost < np.inf]
    typical_gain = np.median([trial.cost for trial in succeeded[:FIRST_RUNS]]) - best.cost
    margin = ROUNDING * typical_gain + 2 * _solver_scatter(best, succeeded)

    def beats(long: Candidate, short: Candidate) -> bool:
        cost = trials[long.id].cost
        return trials[short.id].cost - cost > max(margin, _noise_share(long, short) * abs(cost))

    # Counted from 1, front[k:] holds the longer ones. The last has none, so it ends the loop.
    for k, short in enumerate(front, 1):
        if not any(beats(long, short) for long in front[k:]):
            break
    return short


def _noise_share(long: Candidate, short: Candidate) -> float:
    """Returns the share of its cost that the longer formula could gain from the reference's noise.

    Noise is what differs between neighbouring errors (von Neumann 1941), or between those of
    interleaved fields. The share is 0 if the squared errors gain more than that.
    """
    if not (long.bias and short.bias) or len(long.bias) < FEWEST_ERRORS:
        return 0.0
    errors, short_errors = np.array([long.bias, short.bias]) / np.abs(long.bias).max()
    # For independent noise, half the mean square of a difference is the variance.
    variance = min(np.mean((errors[lag:] - errors[:-lag]) ** 2) / 2 for lag in LAGS)
    # One variance, as a share of the sum of squares, is at most that of an average error.
    share = (MARGIN + long.size - short.size) * min(variance / squares(errors), 1 / len(errors))
    return share if squares(short_errors) <= (1 + share) * squares(errors) else 0.0


def _solver_scatter(best: Trial, trials: Sequence[Trial]) -> float:
    """Returns what the runs that behave like the best cost beyond what their distance explains."""
    others = [trial for trial in trials if trial is not best and trial.behaviour.size]
    if len(others) < FEWEST_RUNS or not best.behaviour.size:
        return 0.0
    moves = np.array([trial.behaviour for trial in others]) - best.behaviour
    distances = squares(moves).sum(axis=1)
    rises = np.array([trial.cost for trial in others]) - best.cost
    order = np.argsort(distances, kind="stable")
    near, far = order[:NEAREST], order[len(order) // 2 :]
    # A smooth cost rises by about curvature × squared distance, which the far runs show. What the
    # near runs cost beyond that is scatter.
    curvature = STEEPER * np.quantile(rises[far] / distances[far], STEEP)
    excess = np.median(rises[near] - curvature * distances[near])
    # Costs that fall by decades toward zero are a law being found, and no scatter.
    return min(excess, abs(best.cost)) if excess > 0 else 0.0
