"""Finds a template's constants from no starting values, by many fits from random ones."""

import math
from itertools import cycle, islice

import numpy as np

from dimorph.dynamics.fitting import SystemFitter
from dimorph.dynamics.space import keyed
from dimorph.formula.tree import Node, columns_in, free, leaves
from dimorph.inference.evidence import Fit
from dimorph.units.dimensions import demands_of

DRAWS = 8  # of which the one with the best likelihood is fitted
LEAST_FITS, MOST_FITS, ITERATIONS = 16, 60, 60
REPEATS = 4  # of the best optimum, which end the search
SAME, MARGIN = 0.5, 5.0  # nats: between equal optima; and behind the best, for a fit to go on
SCATTER = 1.0  # of the logarithm of a term's size, and of a constant's
BREADTH = 3.0  # of the prior on that logarithm
NEGATIVE = 0.1  # the odds that a constant starts so


def global_fit(fitter: SystemFitter, rng: np.random.Generator) -> Fit | None:
    """With a constant for each unknown function."""
    space, scales, found = fitter.space, Scales(fitter), list[tuple[float, Fit]]()
    # Drift lets a poor start follow the readings. With even noise, all rests on the equations.
    noises = [
        fitter.filter.first_variances,
        *([] if space.functions else [fitter.filter.even_variances]),
    ]
    for turn, variances in enumerate(islice(cycle(noises), MOST_FITS)):
        trees = [scales.drawn(rng) for _ in range(DRAWS)]
        passes = [(now.misfit, tree) for tree in trees if (now := fitter.run(tree, variances))]
        bar = min((fit.length for _, fit in found), default=math.inf) + MARGIN
        start = min(passes, key=lambda pair: pair[0])[1] if passes else None
        if fit := start and fitter.fit(start, variances, bar, ITERATIONS):
            found.append(
                (
                    fit.residuals.misfit + fitter.noise_cost(variances) + scales.surprise(fit.tree),
                    fit,
                )
            )
            scores = np.array([score for score, _ in found])
            is_settled = turn >= LEAST_FITS and (scores < scores.min() + SAME).sum() >= REPEATS
            if is_settled or not fitter.has_time():
                break
    return min(found, key=lambda pair: pair[0])[1] if found else None


class Scales:
    """Dimensional analysis, on the logarithms of sizes.

    The terms of a sum are about as large as each other, a function's argument is about 1, and a
    rate is about its state's range over some stretch of time. Each of these is a linear equation.
    """

    def __init__(self, fitter: SystemFitter) -> None:
        self.space, series = space, series = fitter.space, fitter.series
        d, known, regimen = fitter.filter.d, len(series.box), space.regimen
        equations, parameters = space.opened(
            keyed(space.candidate(free(1) for _ in space.functions))
        )
        columns = known + len(parameters) + 1  # the last is that of written numbers
        rows, is_rate = [], []
        for (j, of_rate), equation in zip(regimen.subjects(d), equations, strict=True):
            if columns_in(equation) or leaves(equation)[0].value:
                size, demands = demands_of(equation, columns, sized=True)
                rows += [size - np.eye(columns)[j], *(row for row, _ in demands)]
                is_rate += [of_rate, *(False for _ in demands)]
        matrix, self.is_rate = np.nan_to_num(np.reshape(rows, (-1, columns))), np.array(is_rate)
        logs = np.log(np.abs(series.box).max(axis=1).clip(1e-300))
        self.targets = -matrix[:, :known] @ logs - matrix[:, -1]
        hidden = np.flatnonzero(~series.is_read)  # their sizes are unknown too
        self.solver = np.linalg.pinv(np.c_[matrix[:, known:-1], matrix[:, hidden]])[
            : len(parameters)
        ]
        durations = [np.ptp(series.times[run]) for run in series.runs]
        self.log_times = np.log([series.gaps[series.gaps > 0].min(), max(durations)])

    def surprise(self, tree: Node) -> float:
        """Minus the log of a broad prior. It decides between optima that fit alike, as where two
        rates can change places.
        """
        typical = self.solver @ (self.targets - self.is_rate * self.log_times.mean())
        sizes = np.log(np.abs([leaf.value for leaf in self.space.opened(tree)[1]]) + 1e-300)
        return float(np.square((sizes - typical) / BREADTH).sum() / 2)

    def drawn(self, rng: np.random.Generator) -> Node:
        targets = rng.normal(self.targets, SCATTER) - self.is_rate * rng.uniform(*self.log_times)
        sizes = np.exp(rng.normal(self.solver @ targets, SCATTER))
        values, named = (
            np.where(rng.random(len(sizes)) < NEGATIVE, -sizes, sizes),
            len(self.space.system.constants),
        )
        return keyed(self.space.candidate(map(free, values[named:]), values))
