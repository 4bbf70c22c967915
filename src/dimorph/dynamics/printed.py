"""A fitted system as it is shown: its digits, its standard errors and its noise."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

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

OUTLIER_DISTANCE = 5.0  # standard deviations
DIGITS_ALLOWANCE = 0.05  # the χ² that dropping a constant's digits may add
SHORT_ODDS = 0.02  # the prior odds that a constant has so few digits, over √(2π)
NAMED_SLACK = 0.03  # of the usual, for a template's constant: users compare it with other programs'
UNDETERMINED = 0.5  # of its prior's width: an error that only this prior keeps finite
LEAST_FREEDOM = 2  # the degrees that a part of the noise needs, to be named beside the other
NARROW = 1.5  # the ratio of a state's sizes, below which a relative noise looks absolute
SKEWED = 0.02  # of a constant: with a larger error, its interval is profiled
NUDGE = 0.1  # of a mode, for the starts' slopes along it
NEGLIGIBLE = 0.01  # the probability of a rival whose constants a band takes as exact


class PrintedSystem:
    """A fit that is factored, and has no digits that the data do not support.

    Its rounded constants count as fitted, so they have standard errors too.
    """

    def __init__(self, fit: SystemFit) -> None:
        self.space = space = fit.space
        fit = _rewritten(fit, space.factored(fit.tree))
        # Each value's relative error with the others held says which of its digits may go.
        slacks = fit.widths * np.sqrt(fit.inflation / fit.precision.diagonal())
        slacks[[bool(leaf.name) for leaf in fit.system.owners]] *= NAMED_SLACK
        short = fit.system.with_values(np.array([*map(_shortest, fit.values, slacks)]))
        tree = min(short, fit.tree, key=space.breaches)  # short, unless that breaks a limit
        self.fit = fit = _rewritten(fit, unrounded(tree))

        # The modes are independent changes of the values, of one standard deviation each.
        found = from_information(fit.precision)
        units = fit.widths * np.abs(fit.values) * math.sqrt(fit.inflation)
        is_known = (found.standard[0] < UNDETERMINED) & ~found.blind.any(axis=0)
        self.modes = found.modes[:, 0] * units
        self.errors = np.where(is_known, found.standard[0] * units, np.nan)

    def rival(self, probability: float, start_rows: NDArray, is_chosen: bool) -> RivalSystem:
        """Returns the system as it is saved, with a name for each constant."""
        space = self.space
        system = self.fit.system
        variables = space.names.variables
        equations = system.equations
        if space.conserved:  # a rate that follows from the others gets its terms collected
            collected = [simplify(rate, space.alphabet) for rate in space.equations(system.tree)]
            trees, _ = opened([*system.parameters, *collected], len(variables))
            equations = trees[len(system.parameters) :]
        new_names = unused_names(variables + space.system.constants)
        values = {}
        for leaf, places in zip(system.parameters, system.places.T, strict=True):
            values[leaf.name or next(new_names)] = system.values[np.unique(places)].tolist()
        texts = tuple(to_text(equation, (*variables, *values)) for equation in equations)
        modes = self._modes_with_starts(start_rows) if is_chosen or probability > NEGLIGIBLE else []
        return RivalSystem(probability, texts, values, modes)

    def _modes_with_starts(self, rows: NDArray) -> list[list[float]]:
        """Returns the modes with their changes of the fitted starts, and a mode for each state."""
        fit = self.fit
        modes = []
        for mode in self.modes:
            moved = fit.at(fit.values + NUDGE * mode, fit.variances)
            path = moved.path if moved.misfit < math.inf else fit.path
            modes.append([*mode, *(path - fit.path)[rows].ravel() / NUDGE])
        # Even with the constants known, the readings leave the starts in some doubt.
        deviations = np.sqrt(fit.path_variances[rows].clip(0))
        for state in np.eye(fit.series.dimension):
            modes.append([*np.zeros(len(fit.values)), *(state * deviations).ravel()])
        return modes

    def estimates(self) -> list[Estimate]:
        """Returns the named constants, and then each other one with its first equation."""
        space = self.space
        fit = self.fit
        ends = intervals(fit, self.modes, self.errors > SKEWED * np.abs(fit.values))
        figures = iter(np.c_[fit.values, self.errors, ends.T].tolist())
        units = space.units_in(fit.tree)
        rates = [*zip(space.names.rates, space.equations(fit.system.tree), strict=False)]
        estimates = []
        for leaf in fit.system.parameters:
            rate = "" if leaf.name else next(rate for rate, tree in rates if leaf in leaves(tree))
            unit = units.get(leaf.key, "")
            for run in space.series.groups.names if leaf.differs else [None]:
                value, error, low, high = next(figures)
                interval = None if math.isnan(error) else (low, high)
                estimates.append(Estimate(value, error, leaf.name, rate, unit, run, interval))
        return estimates

    def noise(self, j: int) -> Noise:
        """Returns the scatter of the jth state's readings, with its outliers."""
        fit = self.fit
        least = fit.filter.least_variances[j]  # which is no noise of the data
        absolute, relative = fit.variances[j][READING]
        is_real = fit.series.is_read[j] & np.array([absolute > 2 * least, relative > 0])
        noise = self._noise(j, READING, is_real)
        errors = np.abs(fit.series.states - fit.path)[:, j]
        is_far = errors > OUTLIER_DISTANCE * (noise.at(fit.path[:, j]) + math.sqrt(least))
        # If half of the readings are far off, the fault is the system's.
        are_few = 2 * is_far.sum() < np.isfinite(errors).sum()
        return replace(noise, outliers=fit.series.rows[is_far].tolist()) if are_few else noise

    def drift(self, j: int) -> Noise:
        """Returns how far the jth state strays from its equation in one unit of time."""
        return self._noise(j, DRIFT, self.fit.drifts[j])

    def _noise(self, j: int, pair: tuple, is_real: NDArray) -> Noise:
        """Turns a pair of variances into a Noise, without a part that hardly counts.

        Along a path that hardly changes its size, the relative part is absolute too.
        """
        fit = self.fit
        freedom = fit.freedom[j][pair]
        counts = is_real & (freedom >= min(LEAST_FREEDOM, freedom.max()))
        absolute, relative = np.sqrt(fit.variances[j][pair] * fit.inflation * counts).tolist()
        sizes = np.abs(fit.path[:, j])
        if sizes.max() < NARROW * sizes.min():
            return Noise(math.hypot(absolute, relative * root_mean_square(sizes)))
        kind: Kind = "mixed" if absolute and relative else "relative" if relative else "absolute"
        return Noise(absolute, relative, kind=kind)


def _rewritten(fit: SystemFit, tree: Node) -> SystemFit:
    """Returns a pass of the filter for this tree, or the old fit if that pass fails."""
    other = fit.filter.filtered(tree, fit.variances)
    return other if other.misfit < math.inf else fit


def _shortest(value: float, slack: float) -> float:
    """Drops the digits of a value that is known to this share of itself, with the others held."""
    for digits, short in enumerate(by_digits(value) if value else ()):
        # Zeros that run on for several digits before the error begins are no coincidence.
        last_place = 10.0 ** (math.floor(math.log10(abs(value))) - digits)
        odds = max(SHORT_ODDS * last_place / abs(value * slack), 1)
        # Those odds pay for twice their logarithm in χ².
        if short in shortenings(value, slack * math.sqrt(DIGITS_ALLOWANCE + 2 * math.log(odds))):
            return short
    return value
