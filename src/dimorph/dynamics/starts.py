"""Finds a template's constants from no starting values, by many fits from random ones."""

import math

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.fitting import fitted
from dimorph.dynamics.likelihood import EncodedSystem, KalmanFilter, SystemFit
from dimorph.formula.tree import ONE, free, leaves, variable
from dimorph.inference.linear_algebra import TINY
from dimorph.units.dimensions import demands_of

DRAWS = 8  # of which the one with the best likelihood is fitted
LEAST_FITS, MOST_FITS, ITERATIONS = 16, 60, 60
REPEATS = 4  # of the best optimum, which end the search
SAME, MARGIN = 0.5, 5.0  # nats: between equal optima; and behind the best, for a fit to go on
SCATTER = 1.0  # of the logarithm of a term's size, and of a constant's
PRIOR_WIDTH = 3.0  # of that logarithm
NEGATIVE = 0.1  # the share of the constants that start below 0


def global_fit(kalman: KalmanFilter, rng: np.random.Generator) -> SystemFit:
    """Returns the best fit with a constant for each unknown function. It may have failed."""
    scales = ConstantScales(kalman)
    scores: dict[SystemFit, float] = {}
    for turn in range(MOST_FITS):
        # Drift lets a poor start follow the readings. With even noise, all rests on the equations.
        is_even = turn % 2 and not kalman.space.functions
        variances = kalman.even_variances if is_even else kalman.first_variances
        draws = (
            SystemFit(kalman, scales.system, scales.drawn(rng), variances) for _ in range(DRAWS)
        )
        start = min(draws, key=lambda fit: fit.misfit)
        cutoff = min((fit.length for fit in scores), default=math.inf) + MARGIN
        fit = fitted(kalman, start.tree, variances, cutoff, ITERATIONS)
        if fit.length < math.inf:
            scores[fit] = fit.misfit + scales.prior_cost(fit.values)
            repeats = sum(score < min(scores.values()) + SAME for score in scores.values())
            if (turn >= LEAST_FITS and repeats >= REPEATS) or not kalman.has_time():
                break
    return min(scores, key=lambda fit: scores[fit], default=fit)


class ConstantScales:
    """The likely sizes of the constants, by dimensional analysis.

    The terms of a sum are about as large as each other, a function's argument is about 1, and a
    rate is about its state's size over some stretch of time. Each of these is a linear equation in
    the logarithms of the sizes. The first is the one that holds the time.
    """

    def __init__(self, kalman: KalmanFilter) -> None:
        space = kalman.space
        series = kalman.series
        self.system = system = EncodedSystem(space.candidate(free(1)), space)
        times = space.as_times(space.equations(system.tree)) or ONE
        sizes = {variable(j): size for j, size in enumerate(np.abs(series.box).max(axis=1))}
        sizes |= {leaf: abs(leaf.value) for leaf in leaves(times) if not leaf.is_free}
        hidden = [*map(variable, np.flatnonzero(~series.is_read).tolist())]
        known = {symbol: size for symbol, size in sizes.items() if size and symbol not in hidden}

        time, demands = demands_of(times, [*known, *system.parameters, *hidden])
        exponents = np.nan_to_num([time, *(row for row, _ in demands)])
        self.right_sides = -exponents[:, : len(known)] @ np.log([*known.values()])
        self.inverse = np.linalg.pinv(exponents[:, len(known) :])[: len(system.parameters)]
        longest = max(np.ptp(series.times[run]) for run in series.runs)
        self.log_times = np.log([series.gaps[series.gaps > 0].min(), longest])

    def prior_cost(self, values: NDArray) -> float:
        """Returns minus the log of a broad prior about these sizes.

        It decides between optima that fit alike, as where two rates can change places.
        """
        typical = self.inverse @ self.right_sides + self.inverse[:, 0] * self.log_times.mean()
        return np.square((np.log(np.abs(values) + TINY) - typical) / PRIOR_WIDTH).sum() / 2

    def drawn(self, rng: np.random.Generator) -> NDArray:
        """Returns random starting values, for a stretch of time between a gap and a whole run."""
        right_sides = rng.normal(self.right_sides, SCATTER)
        right_sides[0] += rng.uniform(*self.log_times)
        values = rng.lognormal(self.inverse @ right_sides, SCATTER)
        values[rng.random(len(values)) < NEGATIVE] *= -1
        return values.clip(*self.system.bounds)
