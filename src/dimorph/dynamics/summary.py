"""From the best fits to the result: the printed systems, their standard errors and the noise."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.conservation import text_of
from dimorph.dynamics.fitting import SystemFitter, values_of, with_values
from dimorph.dynamics.likelihood import DRIFT, READING, Pass
from dimorph.dynamics.prior import system_prior, term_cost
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import SystemSpace, keyed, released, untied, with_parts
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.formula import Formula
from dimorph.formula.text import to_text
from dimorph.formula.tree import Node, leaves, opened
from dimorph.inference.evidence import Fit
from dimorph.inference.fitting.errors import from_information
from dimorph.inference.fitting.rounding import by_digits, shortenings
from dimorph.inference.rivals import LEAST_ODDS, MOST_LISTED, probabilities
from dimorph.model.model import Entry, Model, Rival, Run, Training, root_mean_square
from dimorph.model.noise import Kind, Noise
from dimorph.model.result import Result
from dimorph.model.system import Dynamics, Estimate, Jump, RivalSystem

FAR = 5.0  # standard deviations, for an outlier
UNSEEN = 0.05  # the χ² that dropping a constant's digits may add
SHORT = 0.02  # the prior odds that a constant has so few digits, over √(2π)
UNDETERMINED = 0.5  # of its prior's width: an error that only this prior keeps finite
NARROW = 1.5  # the ratio of a state's sizes, below which a relative noise looks absolute
LEAST_R2 = 0.5  # of a system that fits, for each state whose error is more than its noise
NEAR_NOISE = 1.5
DEPARTURE = 0.3  # of a state's spread, by which a free path leaves the smoothed one in chaos
SKEWED = 0.02  # of a constant: with a larger error, its interval is profiled
NUDGE, LEAST_SHARE = (
    0.1,
    0.01,
)  # of a mode, for a slope; a rival's probability, for which it is taken
# Log-odds of the systems that were not met: see `unmet_log_odds`, and for one that does not fit.
SMOOTH_ODDS, UNMET_BASE, UNMET_GROWTH, POOR_FIT = 0.0, -6.0, 0.3, 3.0
TEMPER = 0.7


class Printed(NamedTuple):
    """A system as it is shown. Its rounded constants count as fitted."""

    fit: Fit
    tree: Node
    now: Pass
    modes: np.ndarray  # independent changes of the constants, of one standard deviation each
    errors: np.ndarray  # NaN for one that the data do not determine


def summary(fits: list[Fit], fitter: SystemFitter, run: Run) -> Result:
    """The fits are in order of merit. One that drifts may blow up when it runs free, and loses."""
    space, series, whole = fitter.space, fitter.series, fitter.space.series

    def runs_free(fit: Fit) -> bool:
        drifts = fit.residuals.variances.drifts.any()
        return not drifts or bool(np.isfinite(fitter.filter.simulated(fitter.at(fit))).all())

    first = next((k for k, fit in enumerate(fits[:MOST_LISTED]) if runs_free(fit)), 0)
    printed = [_printed(fit, fitter) for fit in distinct(fits[first:], space)]
    chosen, now, pieces = printed[0], printed[0].now, _pieces(printed[0].now, series)
    noises, drifts = zip(*(_noises(now, fitter, j) for j in range(fitter.filter.d)), strict=True)
    readings = series.states.copy()
    for column, noise in zip(readings.T, noises, strict=True):
        column[np.isin(series.rows, noise.outliers)] = np.nan
    spreads = _errors(np.nansum(readings, axis=0) / np.isfinite(readings).sum(axis=0), readings)

    # Without drift the smoothed path solves the equations too, and chaos does not part them.
    errors, smoothed = _errors(fitter.filter.simulated(now), readings), _errors(now.path, readings)
    is_sensitive = not now.variances.drifts.any() and bool(
        (errors > smoothed + DEPARTURE * spreads).any()
    )
    errors = smoothed if is_sensitive else errors
    explained = errors**2 < (1 - LEAST_R2) * spreads**2
    is_noise = (errors <= NEAR_NOISE * smoothed) & ~now.variances.drifts
    fits_well = bool(explained.any() and (explained | is_noise | ~series.is_read).all())

    unmet = unmet_log_odds(chosen.fit, fitter) if space.functions else -math.inf
    shares = probabilities(
        [one.fit for one in printed], unmet if fits_well else max(unmet, POOR_FIT), TEMPER
    )
    firsts = [first for first, _ in pieces]
    system = Dynamics(
        names=space.names,
        rivals=[_rival(one, p, fitter, firsts) for one, p in zip(printed, shares, strict=True)],
        parts={
            name: Formula(part, space.system.parameters(name))
            for name, part in zip(space.functions, chosen.tree.args, strict=False)
            if name not in space.names.rates and space.options.template
        },
        constants=_estimates(chosen, fitter),
        noise=[*noises],
        drift=[*drifts],
        starts=np.maximum(
            now.path[firsts], np.where(series.is_read, fitter.filter.data.floors, -np.inf)
        ).tolist(),
        pieces=[
            (int(series.rows[a]), int(series.rows[b]), int(series.codes[a])) for a, b in pieces
        ],
        regimen=space.regimen,
        run_columns=series.groups.columns,
        run_labels=series.groups.labels,
        freedom=chosen.fit.residuals.rows - chosen.fit.parameters,
        jumps=tuple(
            Jump(
                space.names.states[j],
                float(series.times[k]),
                int(series.codes[k]),
                float(now.trace.jumps[k, j]),
            )
            for k, j in np.argwhere(now.trace.jumps)
        ),
        conserved=tuple(text_of(weights, space.names.states) for weights in space.sums),
        is_sensitive=is_sensitive,
        fits=fits_well,
    )
    for start, first in zip(system.starts, firsts, strict=True) if space.regimen.doses else ():
        row = slice(first, first + 1)  # a start comes before its row's dose
        inputs = series.values[row, len(start) : len(series.box)]
        start[:] = (
            2 * np.array(start)
            - system.simulate(np.array(start), series.times[row], inputs, series.codes[first])[0]
        )

    box = whole.box.copy()
    box[np.flatnonzero(~series.is_read)] = np.c_[now.path.min(axis=0), now.path.max(axis=0)][
        ~series.is_read
    ]
    facts = (
        space.names.variables,
        whole.named,
        (*map(tuple, box.tolist()),),
        int(whole.rows[-1]) + 1,
    )
    options, each = (
        space.options.to_json(),
        [rival.printed(facts[0], system.runs) for rival in system.rivals],
    )
    models = []
    for j, rate in enumerate(space.names.rates):
        rivals = []
        for rival, one, (formula, slopes) in zip(
            system.rivals, printed, (e[j] for e in each), strict=True
        ):
            modes = (one.modes @ slopes).tolist()
            rivals.append(
                Rival(formula, rival.probability, formula, modes, system.freedom, Noise())
            )
        formula, slopes = each[0][j]
        doubts = tuple(float(chosen.errors[column != 0].sum()) for column in slopes.T)
        entry = Entry((formula,), float(errors[j] ** 2), doubts, rms=float(errors[j]))
        training = Training(
            rate,
            *facts,
            float(spreads[j]) if series.is_read[j] else math.nan,
            {},
            groups=series.groups.columns,
        )
        models.append(Model(training, (entry,), 0, options, run, rivals=(*rivals,)))
    return Result(space.names.rates, (*models,), options, system=system)


def _pieces(now: Pass, series: Series) -> list[tuple[int, int]]:
    """The first given row and the last of each run, and then of what follows each jump."""
    given = np.flatnonzero(np.diff(series.rows, append=math.inf))  # not those that a regimen added
    jumps = np.flatnonzero(now.trace.jumps.any(axis=1))
    firsts = [*given[np.searchsorted(given, np.flatnonzero(series.starts))], *jumps]
    ends = np.sort([*np.flatnonzero(series.starts), *jumps, len(series.times)])
    return [(int(first), int(ends[np.searchsorted(ends, first, "right")]) - 1) for first in firsts]


def _errors(path: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """The root mean square of each state's."""
    misses = np.nan_to_num(path - readings, nan=np.inf)
    each = (miss[np.isfinite(column)] for miss, column in zip(misses.T, readings.T, strict=True))
    return np.array([root_mean_square(miss) if miss.size else 0.0 for miss in each])


def unmet_log_odds(fit: Fit, fitter: SystemFitter) -> float:
    """That the truth is a system which the search did not meet, against this one.

    It may have a further smooth term, which the data can hide or even ask for. Or it is another
    form altogether, since a search meets few of those that are as involved as this one.
    """
    weak, rng = WeakForm(fitter, fit), np.random.default_rng(0)
    smooth = np.logaddexp.reduce(
        [weak.smooth_log_odds(k, rng) for k in range(len(fitter.space.functions))]
    )
    price = system_prior(fit.tree, fitter.space)[0] / len(fitter.space.functions)
    return float(
        np.logaddexp(np.nan_to_num(smooth) + SMOOTH_ODDS, UNMET_BASE + UNMET_GROWTH * price)
    )


def distinct(fits: list[Fit], space: SystemSpace) -> list[Fit]:
    """Those that are likely enough. Brackets and round factors make no other system."""
    rivals: dict[object, Fit] = {}
    for fit in (fit for fit in fits if fit.length <= fits[0].length - math.log(LEAST_ODDS)):
        key: object = fit.form
        with suppress(Inexpressible):
            parts = enumerate(space.parts(untied(fit.tree)))
            terms = [(k, term) for k, part in parts for term in space.terms(part, k, True)]
            key = frozenset((k, term_cost(term, space.arities[k]).form) for k, term in terms)
            key = key, *(leaf.name for leaf in leaves(fit.tree) if leaf.differs)
        rivals.setdefault(key, fit)
    return [*rivals.values()][:MOST_LISTED]


def _printed(fit: Fit, fitter: SystemFitter) -> Printed:
    """Factored, and without the digits that the data do not support."""
    space, now = fitter.space, fitter.at(fit)
    short = np.array([*map(_shortest, now.constants, fit.information.diagonal() ** -0.5)])
    tree = with_values(fit.tree, space.opened(fit.tree)[1], short[now.program.places])
    shown = space.obeying(tree) or space.obeying(fit.tree) or fit.tree
    tree = keyed(with_parts(shown, dict(enumerate(map(released, space.parts(shown))))))
    tree, now = (tree, new) if (new := fitter.run(tree, now.variances.values)) else (fit.tree, now)
    widths, precision = fitter.posterior(now)
    found = from_information(precision)
    units = widths * np.abs(now.constants)
    known = (found.standard[0] < UNDETERMINED) & ~found.blind.any(axis=0)
    units *= math.sqrt(_inflation(now))
    return Printed(
        fit,
        tree,
        now,
        found.modes[:, 0] * units,
        np.where(known, found.standard[0] * units, np.nan),
    )


def _inflation(now: Pass) -> float:
    """Of the variances, in which the filter allows for the starts but not for the constants."""
    freedom = now.variances.freedom.sum()
    return max(freedom / max(freedom - len(now.constants), 1), 1.0)


def _shortest(value: float, share: float) -> float:
    """For a constant that is known to this share of itself, while the others are held."""
    for digits, short in enumerate(by_digits(value) if value else ()):
        # Zeros that run on for several digits before the error begins are no coincidence.
        last_place = 10.0 ** (math.floor(math.log10(abs(value))) - digits)
        odds = max(SHORT * last_place / abs(value * share), 1)
        if short in shortenings(value, share * math.sqrt(UNSEEN + 2 * math.log(odds))):
            return short
    return value


def _rival(
    system: Printed, probability: float, fitter: SystemFitter, firsts: list[int]
) -> RivalSystem:
    space, now = fitter.space, system.now
    equations, parameters = map(list, space.opened(system.tree))
    for j in (
        j
        for j, equation in enumerate(space.system.equations)
        if len(space.sums) and equation.op != space.names.rates[j]
    ):
        # A rate that follows from the others reads better with its terms collected.
        whole = simplify(space.equations(system.tree)[j], space.alphabet)
        equations[j] = opened([*parameters, whole], len(space.names.variables))[0][-1]
    taken = {*space.names.variables, *space.system.constants}
    made = (name for k in count(1) if (name := f"c{k}") not in taken)
    named = {leaf.name or next(made): values_of([leaf]).tolist() for leaf in parameters}

    # Each mode moves the fitted starts too, and they have some doubt beside that.
    d, shifts = fitter.filter.d, []
    for mode in system.modes:
        moved = probability > LEAST_SHARE and fitter.filter.run(
            now.program, now.constants + NUDGE * mode, now.variances.values
        )
        shifts.append(((moved or now).path - now.path)[firsts].ravel() / NUDGE)
    doubts = np.tile(np.eye(d), len(firsts)) * np.sqrt(now.doubts[firsts].clip(0)).ravel()
    modes = np.block(
        [
            [system.modes, np.reshape(shifts, (-1, doubts.shape[1]))],
            [np.zeros((d, len(now.constants))), doubts],
        ]
    )
    texts = (to_text(equation, (*space.names.variables, *named)) for equation in equations)
    return RivalSystem(probability, (*texts,), named, modes.tolist())


def _estimates(system: Printed, fitter: SystemFitter) -> list[Estimate]:
    """The named constants, and then the others with the first equation that has each."""
    space, values, runs = fitter.space, system.now.constants, fitter.series.groups.names
    equations = zip(space.names.rates, space.equations(system.tree), strict=False)
    rates = {leaf.key: rate for rate, tree in reversed([*equations]) for leaf in leaves(tree)}
    rows = [
        (leaf.name, "" if leaf.name else rates[leaf.key], unit, run)
        for leaf, unit in zip(
            space.opened(system.tree)[1], space.units_in(system.tree), strict=True
        )
        for run in (runs if leaf.differs else [None])
    ]
    ends = fitter.intervals(
        system.tree, system.now, system.modes, system.errors > SKEWED * np.abs(values)
    )
    return [
        Estimate(value, error, name, rate, unit, run, (low, high) if error >= 0 else None)
        for value, error, (name, rate, unit, run), low, high in zip(
            values.tolist(), system.errors.tolist(), rows, *ends.tolist(), strict=True
        )
    ]


def _noises(now: Pass, fitter: SystemFitter, j: int) -> tuple[Noise, Noise]:
    """The scatter of the jth state's readings, and its drift."""
    path, readings, least = now.path[:, j], fitter.series.states[:, j], fitter.filter.least[j]
    variances, freedom = now.variances.values[j].copy(), now.variances.freedom[j]
    variances[0] *= variances[0] > 2 * least
    variances *= _inflation(now)
    noise = _noise(variances[READING] * fitter.series.is_read[j], freedom[READING], path)
    far = np.abs(readings - path) > FAR * (noise.at(path) + math.sqrt(least))
    if 2 * far.sum() < np.isfinite(readings).sum():
        noise = replace(noise, outliers=fitter.series.rows[far].tolist())
    drifts = now.variances.drifts[j]
    return noise, _noise(variances[DRIFT], freedom[DRIFT], path) if drifts else Noise()


def _noise(variances: np.ndarray, freedom: np.ndarray, values: np.ndarray) -> Noise:
    """Without a part that hardly counts, or that these values cannot tell from the other."""
    absolute, relative = np.sqrt(variances * (freedom >= min(2, freedom.max()))).tolist()
    if np.abs(values).max() < NARROW * np.abs(values).min():
        return Noise(math.hypot(absolute, relative * root_mean_square(values)))
    kind: Kind = "mixed" if absolute and relative else "relative" if relative else "absolute"
    return Noise(absolute, relative, kind=kind)
