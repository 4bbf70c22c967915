"""A fitted system as it is shown: its digits, its standard errors and its noise."""

import math
from dataclasses import replace

import numpy as np

from dimorph.dynamics.fitting import intervals
from dimorph.dynamics.likelihood import DRIFT, READING, SystemFit
from dimorph.dynamics.space import unrounded
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.text import to_text
from dimorph.formula.tree import Node, leaves, opened
from dimorph.inference.fitting.errors import from_information
from dimorph.inference.fitting.rounding import by_digits, shortenings
from dimorph.model.derived import unused_names
from dimorph.model.model import root_mean_square
from dimorph.model.noise import Kind, Noise
from dimorph.model.system import Estimate, RivalSystem

FAR = 5.0  # standard deviations, for an outlier
UNSEEN = 0.05  # the χ² that dropping a constant's digits may add
SHORT = 0.02  # the prior odds that a constant has so few digits, over √(2π)
NAMED = 0.03  # times the slack, for a template's constant: users compare it with other programs'
UNDETERMINED = 0.5  # of its prior's width: an error that only this prior keeps finite
NARROW = 1.5  # the ratio of a state's sizes, below which a relative noise looks absolute
SKEWED = 0.02  # of a constant: with a larger error, its interval is profiled
NUDGE = 0.1  # of a mode, for the starts' slopes along it
NEGLIGIBLE = 0.01  # the probability of a rival whose constants a band takes as exact


class PrintedSystem:
    """Factored, and without the digits that the data do not support.

    Its rounded constants count as fitted, so they have standard errors too.
    """

    def __init__(self, fit: SystemFit) -> None:
        self.space = space = fit.space
        fit = _rewritten(fit, space.factored(fit.tree))
        shares = fit.widths * np.sqrt(fit.inflation / fit.precision.diagonal())
        shares[[bool(leaf.name) for leaf in fit.system.owners]] *= NAMED
        short = fit.system.with_values(np.array([*map(_shortest, fit.values, shares)]))
        self.fit = fit = _rewritten(fit, unrounded(min(short, fit.tree, key=space.breaches)))

        found = from_information(fit.precision)
        units = fit.widths * np.abs(fit.values) * math.sqrt(fit.inflation)
        is_known = (found.standard[0] < UNDETERMINED) & ~found.blind.any(axis=0)
        self.modes = found.modes[:, 0] * units
        self.errors = np.where(is_known, found.standard[0] * units, np.nan)

    def rival(self, probability: float, firsts: list[int], is_chosen: bool) -> RivalSystem:
        """`firsts` are the rows of the fitted starts."""
        space, system, variables = self.space, self.fit.system, self.space.names.variables
        equations = system.equations
        if space.sums:  # a rate that follows from the others gets its terms collected
            collected = [simplify(rate, space.alphabet) for rate in space.equations(system.tree)]
            equations = opened([*system.parameters, *collected], len(variables))[0][
                -len(collected) :
            ]
        made, values = unused_names(variables + space.system.constants), {}
        for leaf, places in zip(system.parameters, system.places.T, strict=True):
            values[leaf.name or next(made)] = system.values[np.unique(places)].tolist()
        texts = tuple(to_text(equation, (*variables, *values)) for equation in equations)
        modes = self._modes_with_starts(firsts) if is_chosen or probability > NEGLIGIBLE else []
        return RivalSystem(probability, texts, values, modes)

    def _modes_with_starts(self, firsts: list[int]) -> list[list[float]]:
        """Each mode moves the fitted starts too, and they have some doubt beside that."""
        fit, modes = self.fit, []
        for mode in self.modes:
            moved = fit.at(fit.values + NUDGE * mode, fit.variances)
            path = moved.path if moved.misfit < math.inf else fit.path
            modes.append([*mode, *(path - fit.path)[firsts].ravel() / NUDGE])
        doubts = np.sqrt(fit.doubts[firsts].clip(0))
        for state in np.eye(doubts.shape[1]):
            modes.append([*np.zeros(len(fit.values)), *(state * doubts).ravel()])
        return modes

    def estimates(self) -> list[Estimate]:
        """The named constants, and then the others with the first equation that has each."""
        space, fit, found = self.space, self.fit, []
        ends = intervals(fit, self.modes, self.errors > SKEWED * np.abs(fit.values))
        figures, units = (
            iter(np.c_[fit.values, self.errors, ends.T].tolist()),
            space.units_in(fit.tree),
        )
        rates = [*zip(space.names.rates, space.equations(fit.system.tree), strict=False)]
        for leaf in fit.system.parameters:
            rate = "" if leaf.name else next(rate for rate, tree in rates if leaf in leaves(tree))
            for run in space.series.groups.names if leaf.differs else [None]:
                value, error, low, high = next(figures)
                interval = None if math.isnan(error) else (low, high)
                unit = units.get(leaf.key, "")
                found.append(Estimate(value, error, leaf.name, rate, unit, run, interval))
        return found

    def noise(self, j: int) -> Noise:
        """The scatter of the jth state's readings."""
        fit, series = self.fit, self.fit.series
        path, readings = fit.path[:, j], series.states[:, j]
        floor = fit.filter.least[j]  # the filter's least variance, which is no noise of the data
        absolute, relative = fit.variances[j][READING]
        is_real = series.is_read[j] & np.array([absolute > 2 * floor, relative > 0])
        noise = self._noise(j, READING, is_real)
        far = np.abs(readings - path) > FAR * (noise.at(path) + math.sqrt(floor))
        are_few = 2 * far.sum() < np.isfinite(readings).sum()
        return replace(noise, outliers=series.rows[far].tolist()) if are_few else noise

    def drift(self, j: int) -> Noise:
        return self._noise(j, DRIFT, self.fit.drifts[j])

    def _noise(self, j: int, pair: tuple, is_real: np.ndarray) -> Noise:
        """Without a part that hardly counts, or that the path cannot tell from the other."""
        fit, sizes = self.fit, np.abs(self.fit.path[:, j])
        freedom = fit.freedom[j][pair]
        counts = is_real & (freedom >= min(2, freedom.max()))
        absolute, relative = np.sqrt(fit.variances[j][pair] * fit.inflation * counts).tolist()
        if sizes.max() < NARROW * sizes.min():
            return Noise(math.hypot(absolute, relative * root_mean_square(sizes)))
        kind: Kind = "mixed" if absolute and relative else "relative" if relative else "absolute"
        return Noise(absolute, relative, kind=kind)


def _rewritten(fit: SystemFit, tree: Node) -> SystemFit:
    """Unless the filter fails on that."""
    other = fit.filter.filtered(tree, fit.variances)
    return other if other.misfit < math.inf else fit


def _shortest(value: float, share: float) -> float:
    """For a constant that is known to this share of itself, while the others are held."""
    for digits, short in enumerate(by_digits(value) if value else ()):
        # Zeros that run on for several digits before the error begins are no coincidence.
        last_place = 10.0 ** (math.floor(math.log10(abs(value))) - digits)
        odds = max(SHORT * last_place / abs(value * share), 1)
        if short in shortenings(value, share * math.sqrt(UNSEEN + 2 * math.log(odds))):
            return short
    return value
