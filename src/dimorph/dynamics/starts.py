"""Finds a template's constants from no starting values, by many fits from random ones."""

import math

import numpy as np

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
BREADTH = 3.0  # of the prior on that logarithm
NEGATIVE = 0.1  # the odds that a constant starts so


def global_fit(by: KalmanFilter, rng: np.random.Generator) -> SystemFit | None:
    """With a constant for each unknown function."""
    scales, found = Scales(by), dict[SystemFit, float]()
    for turn in range(MOST_FITS):
        # Drift lets a poor start follow the readings. With even noise, all rests on the equations.
        is_even = turn % 2 and not by.space.functions
        variances = by.even_variances if is_even else by.first_variances
        draws = (SystemFit(by, scales.system, scales.drawn(rng), variances) for _ in range(DRAWS))
        start = min(draws, key=lambda fit: fit.misfit)
        bar = min((fit.length for fit in found), default=math.inf) + MARGIN
        if (fit := fitted(by, start.tree, variances, bar, ITERATIONS)).length < math.inf:
            found[fit] = fit.misfit + scales.surprise(fit.values)
            repeats = sum(score < min(found.values()) + SAME for score in found.values())
            if (turn >= LEAST_FITS and repeats >= REPEATS) or not by.has_time():
                break
    return min(found, key=lambda fit: found[fit], default=None)


class Scales:
    """Dimensional analysis, on the logarithms of sizes.

    The terms of a sum are about as large as each other, a function's argument is about 1, and a
    rate is about its state's size over some stretch of time. Each of these is a linear equation.
    """

    def __init__(self, by: KalmanFilter) -> None:
        space, series = by.space, by.series
        self.system = system = EncodedSystem(space.candidate(free(1)), space)
        times = space.as_times(space.equations(system.tree)) or ONE
        sizes = {variable(j): size for j, size in enumerate(np.abs(series.box).max(axis=1))}
        sizes |= {leaf: abs(leaf.value) for leaf in leaves(times) if not leaf.is_free}
        hidden = [variable(j) for j, is_read in enumerate(series.is_read) if not is_read]
        known = {symbol: size for symbol, size in sizes.items() if size and symbol not in hidden}
        time, demands = demands_of(times, [*known, *system.parameters, *hidden])
        matrix = np.nan_to_num([time, *(row for row, _ in demands)])
        self.targets = -matrix[:, : len(known)] @ np.log([*known.values()])
        self.solver = np.linalg.pinv(matrix[:, len(known) :])[: len(system.parameters)]
        longest = max(np.ptp(series.times[run]) for run in series.runs)
        self.log_times = np.log([series.gaps[series.gaps > 0].min(), longest])

    def surprise(self, values: np.ndarray) -> float:
        """Minus the log of a broad prior. It decides between optima that fit alike, as where two
        rates can change places.
        """
        typical = self.solver @ self.targets + self.solver[:, 0] * self.log_times.mean()
        return np.square((np.log(np.abs(values) + TINY) - typical) / BREADTH).sum() / 2

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        targets = rng.normal(self.targets, SCATTER)
        targets[0] += rng.uniform(*self.log_times)
        sizes = np.exp(rng.normal(self.solver @ targets, SCATTER))
        values = np.where(rng.random(len(sizes)) < NEGATIVE, -sizes, sizes)
        return values.clip(*self.system.bounds)
