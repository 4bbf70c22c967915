"""A fitted system as it is shown: its digits, its standard errors and its noise."""

import math
from dataclasses import replace

import numpy as np

from dimorph.dynamics.fitting import SystemFitter, values_of, with_values
from dimorph.dynamics.likelihood import DRIFT, READING
from dimorph.dynamics.space import keyed, released, with_parts
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.text import to_text
from dimorph.formula.tree import leaves, opened
from dimorph.inference.evidence import Fit
from dimorph.inference.fitting.errors import from_information
from dimorph.inference.fitting.rounding import by_digits, shortenings
from dimorph.model.derived import unused_names
from dimorph.model.model import root_mean_square
from dimorph.model.noise import Kind, Noise
from dimorph.model.system import Estimate, RivalSystem

FAR = 5.0  # standard deviations, for an outlier
UNSEEN = 0.05  # the χ² that dropping a constant's digits may add
SHORT = 0.02  # the prior odds that a constant has so few digits, over √(2π)
UNDETERMINED = 0.5  # of its prior's width: an error that only this prior keeps finite
NARROW = 1.5  # the ratio of a state's sizes, below which a relative noise looks absolute
SKEWED = 0.02  # of a constant: with a larger error, its interval is profiled
NUDGE = 0.1  # of a mode, for the starts' slopes along it
NEGLIGIBLE = 0.01  # the probability of a rival whose constants a band takes as exact


class PrintedSystem:
    """Factored, and without the digits that the data do not support.

    Its rounded constants count as fitted, so they have standard errors too.
    """

    def __init__(self, fit: Fit, fitter: SystemFitter) -> None:
        self.fitter, self.space = fitter, fitter.space
        self.tree, self.now = fit.tree, fitter.at(fit)
        short = np.array([*map(_shortest, self.now.constants, fit.information.diagonal() ** -0.5)])
        tree = with_values(fit.tree, self.space.opened(fit.tree)[1], short[self.now.program.places])
        tree = self.space.obeying(tree) or self.space.obeying(fit.tree) or fit.tree
        tree = keyed(with_parts(tree, dict(enumerate(map(released, self.space.parts(tree))))))
        if now := fitter.run(tree, self.now.variances.values):
            self.tree, self.now = tree, now
        self.equations, self.parameters = self.space.opened(self.tree)

        # The filter's variances allow for the fitted starts, but not for the constants.
        freedom = self.now.variances.freedom.sum()
        self.inflation = max(freedom / max(freedom - len(self.now.constants), 1), 1.0)
        widths, precision = fitter.posterior(self.now)
        found = from_information(precision)
        units = widths * np.abs(self.now.constants) * math.sqrt(self.inflation)
        is_known = (found.standard[0] < UNDETERMINED) & ~found.blind.any(axis=0)
        self.modes = found.modes[:, 0] * units
        self.errors = np.where(is_known, found.standard[0] * units, np.nan)

    def rival(self, probability: float, firsts: list[int], is_chosen: bool) -> RivalSystem:
        """`firsts` are the rows of the fitted starts."""
        space, variables = self.space, self.space.names.variables
        equations = self.equations
        if len(space.sums):  # a rate that follows from the others gets its terms collected
            collected = [simplify(rate, space.alphabet) for rate in space.equations(self.tree)]
            equations = opened([*self.parameters, *collected], len(variables))[0][-len(collected) :]
        made = unused_names(variables + space.system.constants)
        values = {leaf.name or next(made): values_of([leaf]).tolist() for leaf in self.parameters}
        texts = tuple(to_text(equation, (*variables, *values)) for equation in equations)
        modes = self._modes_with_starts(firsts) if is_chosen or probability > NEGLIGIBLE else []
        return RivalSystem(probability, texts, values, modes)

    def _modes_with_starts(self, firsts: list[int]) -> list[list[float]]:
        """Each mode moves the fitted starts too, and they have some doubt beside that."""
        now, modes = self.now, []
        for mode in self.modes:
            nudged = now.constants + NUDGE * mode
            moved = self.fitter.filter.run(now.program, nudged, now.variances.values) or now
            modes.append([*mode, *(moved.path - now.path)[firsts].ravel() / NUDGE])
        doubts = np.sqrt(now.doubts[firsts].clip(0))
        for state in np.eye(doubts.shape[1]):
            modes.append([*np.zeros(len(now.constants)), *(state * doubts).ravel()])
        return modes

    def estimates(self) -> list[Estimate]:
        """The named constants, and then the others with the first equation that has each."""
        space, values, rates = self.space, self.now.constants, dict[str | int, str]()
        for rate, equation in zip(space.names.rates, space.equations(self.tree), strict=False):
            rates = dict.fromkeys((leaf.key for leaf in leaves(equation)), rate) | rates
        is_skewed = self.errors > SKEWED * np.abs(values)
        ends = self.fitter.intervals(self.tree, self.now, self.modes, is_skewed)
        figures, found = iter(np.c_[values, self.errors, ends.T].tolist()), []
        for leaf, unit in zip(self.parameters, space.units_in(self.tree), strict=True):
            rate = "" if leaf.name else rates[leaf.key]
            for run in space.series.groups.names if leaf.differs else [None]:
                value, error, low, high = next(figures)
                interval = None if math.isnan(error) else (low, high)
                found.append(Estimate(value, error, leaf.name, rate, unit, run, interval))
        return found

    def noise(self, j: int) -> Noise:
        """The scatter of the jth state's readings."""
        series, path, least = self.fitter.series, self.now.path[:, j], self.fitter.filter.least[j]
        variances, freedom = (array[j][READING] for array in self.now.variances)
        is_real = series.is_read[j] & (variances > [2 * least, 0])
        noise = _noise(variances * is_real * self.inflation, freedom, path)
        far = np.abs(series.states[:, j] - path) > FAR * (noise.at(path) + math.sqrt(least))
        are_few = 2 * far.sum() < np.isfinite(series.states[:, j]).sum()
        return replace(noise, outliers=series.rows[far].tolist()) if are_few else noise

    def drift(self, j: int) -> Noise:
        if not self.now.variances.drifts[j]:
            return Noise()
        variances, freedom = (array[j][DRIFT] for array in self.now.variances)
        return _noise(variances * self.inflation, freedom, self.now.path[:, j])


def _shortest(value: float, share: float) -> float:
    """For a constant that is known to this share of itself, while the others are held."""
    for digits, short in enumerate(by_digits(value) if value else ()):
        # Zeros that run on for several digits before the error begins are no coincidence.
        last_place = 10.0 ** (math.floor(math.log10(abs(value))) - digits)
        odds = max(SHORT * last_place / abs(value * share), 1)
        if short in shortenings(value, share * math.sqrt(UNSEEN + 2 * math.log(odds))):
            return short
    return value


def _noise(variances: np.ndarray, freedom: np.ndarray, values: np.ndarray) -> Noise:
    """Without a part that hardly counts, or that these values cannot tell from the other."""
    absolute, relative = np.sqrt(variances * (freedom >= min(2, freedom.max()))).tolist()
    if np.abs(values).max() < NARROW * np.abs(values).min():
        return Noise(math.hypot(absolute, relative * root_mean_square(values)))
    kind: Kind = "mixed" if absolute and relative else "relative" if relative else "absolute"
    return Noise(absolute, relative, kind=kind)
