"""Finds a template's constants from no starting values, by many fits from random ones."""

from __future__ import annotations

import math

import numpy as np

from dimorph.dynamics.fitting import SystemFitter, with_values
from dimorph.formula.tree import Node, free
from dimorph.inference.evidence import Fit
from dimorph.units.dimensions import demands_of

DRAWS = 8  # of which the one with the best likelihood is fitted
MOST_FITS = 60
REPEATS = 4  # of the best optimum, which end the search
SAME = 0.5  # nats
SCATTER = 1.0  # of the logarithm of a term's size, and of a constant's
NEGATIVE = 0.1  # the odds that a constant starts so


def global_fit(fitter: SystemFitter, rng: np.random.Generator) -> Fit | None:
    """With a constant for each unknown function."""
    space, variances = fitter.space, fitter.filter.first_variances
    tree = space.simplified(space.candidate(free(1) for _ in space.functions))
    assert tree
    equations, parameters = fitter.opened(tree)
    program, scales = fitter.filter.program(equations), Scales(fitter, tree)
    best, repeats = None, 0
    for _ in range(MOST_FITS):
        passes = (fitter.filter.run(program, scales.drawn(rng), variances) for _ in range(DRAWS))
        start = min(filter(None, passes), key=lambda start: start.misfit, default=None)
        bar = best.length if best else math.inf
        fit = start and fitter.fit(with_values(tree, parameters, start.constants), variances, bar)
        if fit and fit.length < bar + SAME:
            repeats = repeats + 1 if fit.length > bar - SAME else 1
            best = fit if fit.length < bar else best
        if repeats == REPEATS or (best and not fitter.has_time()):
            break
    return best


class Scales:
    """Dimensional analysis, on the logarithms of sizes.

    The terms of a sum are about as large as each other, a function's argument is about 1, and a
    rate is about its state's range over some stretch of time. Each of these is a linear equation.
    """

    def __init__(self, fitter: SystemFitter, tree: Node) -> None:
        (equations, parameters), series = fitter.opened(tree), fitter.series
        known, count = len(series.box), len(parameters)
        found = [demands_of(rate, known + count + 1, sized=True) for rate in equations]
        rows = [size for size, _ in found] + [row for _, demands in found for row, _ in demands]
        matrix = np.nan_to_num(rows)
        logs = np.log(np.abs(series.box).max(axis=1).clip(1e-300))
        self.targets = -matrix[:, :known] @ logs - matrix[:, -1]
        self.targets[: len(equations)] += np.log(fitter.filter.data.spans)
        self.solver, self.rates = np.linalg.pinv(matrix[:, known:-1]), len(equations)
        durations = [np.ptp(series.times[run]) for run in series.runs]
        self.log_times = np.log([series.gaps[series.gaps > 0].min(), max(durations)])

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        targets = rng.normal(self.targets, SCATTER)
        targets[: self.rates] -= rng.uniform(*self.log_times)
        sizes = np.exp(rng.normal(self.solver @ targets, SCATTER))
        return np.where(rng.random(len(sizes)) < NEGATIVE, -sizes, sizes)
