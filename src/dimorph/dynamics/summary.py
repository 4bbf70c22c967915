"""From the best fits to the result: the digits, errors and probability of each, and the noise."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.conservation import text_of
from dimorph.dynamics.fitting import intervals
from dimorph.dynamics.likelihood import DRIFT, READING, SystemFit
from dimorph.dynamics.prior import term_cost
from dimorph.dynamics.space import unrounded, untied
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.formula import Formula
from dimorph.formula.text import to_text
from dimorph.formula.tree import Node, leaves, opened
from dimorph.inference.finalists import LEAST_ODDS, MOST_LISTED, posterior
from dimorph.inference.fitting.errors import from_information
from dimorph.inference.fitting.rounding import by_digits, shortenings
from dimorph.model.derived import unused_names
from dimorph.model.model import Entry, Model, Rival, Run, Training, root_mean_square
from dimorph.model.noise import Kind, Noise
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Dynamics, Estimate, Jump, RivalSystem
from dimorph.parameters.by_group import differing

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

LEAST_R2 = 0.5  # of a system that fits, for each state whose error is more than its noise
NEAR_NOISE = 1.5  # times the smoothed path's error: a simulation with less is as good as the noise
DEPARTURE = 0.3  # of a state's spread, by which a free path leaves the smoothed one in chaos
UNMET_BASE, UNMET_GROWTH = -5.5, 0.3  # log-odds of another form; and more for each nat of its prior
POOR_FIT = 3.0  # the least of those log-odds, against a system that does not fit
TEMPER = 0.7  # of the evidence, since no prior is quite right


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
        # `found` is in units of the priors' widths, and has a single group, at index 0.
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
        """Returns the modes with their changes of the fitted starts, and a mode for each state.

        Each lists the changes of the values, and then those of the states in each of the `rows`.
        """
        fit = self.fit
        modes = []
        for mode in self.modes:
            moved = fit.at(fit.values + NUDGE * mode, fit.variances)
            path = moved.path if moved.misfit < math.inf else fit.path
            modes.append([*mode, *(path - fit.path)[rows].ravel() / NUDGE])
        # Even with the constants known, the readings leave the starts in some doubt.
        deviations = np.sqrt(fit.path_variances[rows].clip(0))  # of each state at each start
        for state in np.eye(fit.series.dimension):
            modes.append([*np.zeros(len(fit.values)), *(state * deviations).ravel()])
        return modes

    def estimates(self) -> list[Estimate]:
        """Returns the named constants, and then each other one with its first equation."""
        space = self.space
        fit = self.fit
        ends = intervals(fit, self.modes, self.errors > SKEWED * np.abs(fit.values))
        # A row for each value, in the order in which the loop below meets them.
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

    def named_parts(self) -> dict[str, Formula]:
        """Returns the unknown functions that the user's template names."""
        space = self.space
        return {
            name: Formula(part, space.system.parameters(name))
            for name, part in space.parts(self.fit.tree).items()
            if space.options.template and name not in space.names.rates
        }

    def jumps(self) -> Iterator[Jump]:
        """Yields the changes of states that the filter took for jumps."""
        series = self.fit.series
        sizes = self.fit.trace.jumps
        for k, j in np.argwhere(sizes):
            yield Jump(
                series.names.states[j], series.times.item(k), series.codes.item(k), sizes.item(k, j)
            )

    def noise(self, j: int) -> Noise:
        """Returns the scatter of the jth state's readings, with its outliers."""
        fit = self.fit
        least = fit.filter.least_variances[j]  # which is no noise of the data
        absolute, relative = fit.variances[j][READING]
        is_real = fit.series.is_read[j] & np.array([absolute > 2 * least, relative > 0])
        noise = self.scatter(j, READING, is_real)
        errors = np.abs(fit.series.states - fit.path)[:, j]
        is_far = errors > OUTLIER_DISTANCE * (noise.at(fit.path[:, j]) + math.sqrt(least))
        # If half of the readings are far off, the fault is the system's.
        are_few = 2 * is_far.sum() < np.isfinite(errors).sum()
        return replace(noise, outliers=fit.series.rows[is_far].tolist()) if are_few else noise

    def scatter(self, j: int, pair: tuple, is_real: NDArray) -> Noise:
        """Turns a pair of variances into a Noise, without a part that hardly counts.

        `pair` is READING or DRIFT, and `is_real` says whether each part may count at all. Along a
        path that hardly changes its size, the relative part is absolute too.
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


class Agreement:
    """How a fit's paths agree with the readings that are no outliers.

    `errors` and `spreads` are root mean squares, and NaN for a state that is not read.
    """

    def __init__(self, printed: PrintedSystem) -> None:
        fit = printed.fit
        series = fit.series
        self.noises = [*map(printed.noise, range(series.dimension))]
        is_outlier = np.column_stack([np.isin(series.rows, n.outliers) for n in self.noises])
        counted = np.isfinite(series.states) & ~is_outlier

        def mean(values: NDArray) -> NDArray:
            return values.sum(axis=0, where=counted) / counted.sum(axis=0)

        def error(path: NDArray) -> NDArray:
            return np.sqrt(mean(np.nan_to_num(path - series.states, nan=np.inf) ** 2))

        self.spreads = error(mean(series.states))  # the error of each state's mean
        smoothed = error(fit.path)
        simulated = error(fit.simulated)
        # Without drift the smoothed path solves the equations too, and only chaos parts the two.
        departs = simulated > smoothed + DEPARTURE * self.spreads
        self.is_sensitive = any(departs) and not any(fit.drifts)
        self.errors = smoothed if self.is_sensitive else simulated
        is_explained = self.errors**2 < (1 - LEAST_R2) * self.spreads**2
        is_noise = (self.errors <= NEAR_NOISE * smoothed) & ~fit.drifts
        self.fits = any(is_explained) and all((is_explained | is_noise)[series.is_read])


def summary(fits: list[SystemFit], run: Run, state: dict) -> Result:
    """Returns the result of a search whose fits are these, in order of merit."""
    # One that drifts may blow up when it runs free of the readings, and then loses its place.
    stable = (f for f in fits[:MOST_LISTED] if not any(f.drifts) or np.isfinite(f.simulated).all())
    best = next(stable, fits[0])
    fits = distinct(fits[fits.index(best) :])
    printed = [*map(PrintedSystem, fits)]
    agreement = Agreement(printed[0])
    system = _dynamics(fits, printed, agreement)

    # Each rate also gets a model like a table's. The first one holds the state of the search.
    fit = printed[0].fit
    whole = fit.space.series  # before thinning
    options = fit.space.options.to_json()
    box = whole.box.copy()  # in which a hidden state gets the range of its path
    hidden = np.flatnonzero(~whole.is_read)
    box[hidden] = np.c_[fit.path.min(axis=0), fit.path.max(axis=0)][hidden]
    ranges = tuple(map(tuple, box.tolist()))
    rows = whole.rows.item(-1) + 1
    models = []
    for j, rate in enumerate(whole.names.rates):
        spread = agreement.spreads.item(j)
        training = Training(
            rate,
            whole.names.variables,
            whole.named,
            ranges,
            rows,
            spread,
            {},
            groups=whole.groups.columns,
        )
        entry, rivals = _as_in_a_table(j, system, printed, agreement.errors.item(j))
        models.append(
            Model(training, (entry,), 0, options, run, None if j else state, rivals=rivals)
        )
    return Result(whole.names.rates, tuple(models), options, system=system)


def _dynamics(
    fits: list[SystemFit], printed: list[PrintedSystem], agreement: Agreement
) -> Dynamics:
    """Returns the record of the rivals, of which the first is chosen."""
    chosen = printed[0]
    fit = chosen.fit
    series = fit.series
    firsts, pieces = _pieces(fit)
    shares = zip(printed, _probabilities(fits, agreement), strict=True)
    # Noise may put the fitted start of a positive state below 0.
    floors = np.where(series.is_read, fit.filter.data.floors, -np.inf)
    system = Dynamics(
        names=series.names,
        rivals=[one.rival(share, firsts, one is chosen) for one, share in shares],
        parts=chosen.named_parts(),
        constants=chosen.estimates(),
        noise=agreement.noises,
        drift=[chosen.scatter(j, DRIFT, drifts) for j, drifts in enumerate(fit.drifts)],
        starts=np.maximum(fit.path[firsts], floors).tolist(),
        pieces=pieces,
        sizes=np.abs(fit.path).max(axis=0).tolist(),
        regimen=series.regimen,
        run_columns=series.groups.columns,
        run_labels=series.groups.labels,
        freedom=fit.filter.readings - len(fits[0].values),
        jumps=tuple(chosen.jumps()),
        conserved=tuple(text_of(weights, series.names.states) for weights in fit.space.conserved),
        is_sensitive=agreement.is_sensitive,
        fits=agreement.fits,
    )
    if series.regimen.doses:  # a start comes before the dose of its row, so that is taken off
        for start, k in zip(system.starts, firsts, strict=True):
            inputs = series.values[[k], len(start) : len(series.names.variables)]
            given = Conditions(np.array(start), series.times[[k]], inputs, series.codes[k])
            # Simulating adds the dose d to the start s, and 2s - (s + d) is s - d.
            start[:] = 2 * given.start - system.simulate(given)[0]
    return system


def _as_in_a_table(
    j: int, system: Dynamics, printed: list[PrintedSystem], rms: float
) -> tuple[Entry, tuple[Rival, ...]]:
    """Returns the jth equation and its rivals, as a table's model holds them."""
    rivals = []
    for rival, formulas, one in zip(system.rivals, system.formulas, printed, strict=True):
        formula = formulas[j]
        modes = (one.modes @ rival.slopes(formula)).tolist()
        rivals.append(Rival(formula, rival.probability, formula, modes, system.freedom, Noise()))
    formula = rivals[0].formula
    slopes = system.rivals[0].slopes(formula)
    # Each column marks the value that a printed constant stands for, if there is one.
    errors = tuple(printed[0].errors[column != 0].sum().item() for column in slopes.T)
    rms = 0.0 if math.isnan(rms) else rms
    return Entry((formula,), rms * rms, errors, rms=rms), tuple(rivals)


def _pieces(fit: SystemFit) -> tuple[NDArray, list[tuple[int, int, int]]]:
    """Returns where the unbroken paths begin, and each as `Dynamics.pieces` holds it.

    There is one for each run, and then one after each jump.
    """
    series = fit.series
    given = np.flatnonzero(np.diff(series.rows, append=math.inf))  # not those that a regimen added
    starts = np.flatnonzero(series.starts)
    jumps = np.flatnonzero(fit.trace.jumps.any(axis=1))
    # A path begins at its run's first given row, and ends before the next start or jump.
    firsts = np.r_[given[np.searchsorted(given, starts)], jumps]
    ends = np.sort(np.r_[starts, jumps, len(series.times)])
    lasts = ends[np.searchsorted(ends, firsts, "right")] - 1
    pieces = np.c_[series.rows[firsts], series.rows[lasts], series.codes[firsts]]
    return firsts, [*map(tuple, pieces.tolist())]


def _probabilities(fits: list[SystemFit], agreement: Agreement) -> list[float]:
    """Returns each rival's probability. The rest belongs to systems that the search did not meet.

    The truth may have a further smooth term, which the data can hide or even ask for. Or it is
    another form altogether, since a search meets few of those that are as involved as the best.
    """
    best = fits[0]
    unmet = -math.inf if agreement.fits else POOR_FIT  # the log-odds of such a system
    if count := len(best.space.functions):
        rng = np.random.default_rng(0)
        smooth = np.nan_to_num([WeakForm(best, k).smooth_log_odds(rng) for k in range(count)])
        other_form = UNMET_BASE + UNMET_GROWTH * best.space.prior(best.tree)[0] / count
        unmet = max(np.logaddexp.reduce([*smooth, other_form]), unmet)
    return posterior([fit.length for fit in fits], unmet, TEMPER)


def distinct(fits: list[SystemFit]) -> list[SystemFit]:
    """Returns the best fit of each system that is likely enough. The fits are in order of merit."""
    rivals: dict[object, SystemFit] = {}
    for fit in fits:
        if fit.length <= fits[0].length - math.log(LEAST_ODDS):
            rivals.setdefault(_expanded_form(fit), fit)
    return [*rivals.values()][:MOST_LISTED]


def _expanded_form(fit: SystemFit) -> object:
    """Returns a key that is the same for systems that differ only in brackets and round factors."""
    space = fit.space
    with suppress(Inexpressible):
        forms = set()
        for k, part in enumerate(space.parts(untied(fit.tree)).values()):
            terms = space.terms(part, k, expand=True)
            forms |= {(k, term_cost(term, space.arities[k]).form) for term in terms}
        return frozenset(forms), *(leaf.name for leaf in differing(fit.tree))
    return fit.form
