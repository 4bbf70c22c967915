"""From the best fits to the result: how well the chosen system fits, and how probable it is."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.conservation import text_of
from dimorph.dynamics.likelihood import SystemFit
from dimorph.dynamics.printed import PrintedSystem
from dimorph.dynamics.prior import term_cost
from dimorph.dynamics.space import untied
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.formula import Formula
from dimorph.inference.finalists import LEAST_ODDS, MOST_LISTED, posterior
from dimorph.model.model import Entry, Model, Rival, Run, Training
from dimorph.model.noise import Noise
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Dynamics, Jump
from dimorph.parameters.by_group import differing

LEAST_R2 = 0.5  # of a system that fits, for each state whose error is more than its noise
NEAR_NOISE = 1.5  # times the smoothed path's error: a simulation with less is as good as the noise
DEPARTURE = 0.3  # of a state's spread, by which a free path leaves the smoothed one in chaos
UNMET_BASE, UNMET_GROWTH = -5.5, 0.3  # log-odds of another form; and more for each nat of its prior
POOR_FIT = 3.0  # the least of those log-odds, against a system that does not fit
TEMPER = 0.7  # of the evidence, since no prior is quite right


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

        self.spreads = error(mean(series.states))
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
    space = fit.space
    series = fit.series
    unmet = max(_unmet_log_odds(fits[0]), -math.inf if agreement.fits else POOR_FIT)
    shares = posterior([rival.length for rival in fits], unmet, TEMPER)
    firsts, lasts = _pieces(fit)
    pieces = np.c_[series.rows[firsts], series.rows[lasts], series.codes[firsts]]
    # Noise may put the fitted start of a positive state below 0.
    floors = np.where(series.is_read, fit.filter.data.floors, -np.inf)
    names = space.names
    parts = {}  # the functions that the user's template names
    for name, part in space.parts(fit.tree).items():
        if space.options.template and name not in names.rates:
            parts[name] = Formula(part, space.system.parameters(name))
    jumps = fit.trace.jumps
    system = Dynamics(
        names=names,
        rivals=[
            one.rival(p, firsts, one is chosen) for one, p in zip(printed, shares, strict=True)
        ],
        parts=parts,
        constants=chosen.estimates(),
        noise=agreement.noises,
        drift=[*map(chosen.drift, range(series.dimension))],
        starts=np.maximum(fit.path[firsts], floors).tolist(),
        pieces=[*map(tuple, pieces.tolist())],
        sizes=np.abs(fit.path).max(axis=0).tolist(),
        regimen=series.regimen,
        run_columns=series.groups.columns,
        run_labels=series.groups.labels,
        freedom=fit.filter.readings - len(fits[0].values),
        jumps=tuple(
            Jump(names.states[j], series.times.item(k), series.codes.item(k), jumps.item(k, j))
            for k, j in np.argwhere(jumps)
        ),
        conserved=tuple(text_of(weights, names.states) for weights in space.conserved),
        is_sensitive=agreement.is_sensitive,
        fits=agreement.fits,
    )
    if series.regimen.doses:  # a start comes before the dose of its row, so that is taken off
        for start, k in zip(system.starts, firsts, strict=True):
            inputs = series.values[[k], len(start) : len(names.variables)]
            given = Conditions(np.array(start), series.times[[k]], inputs, series.codes[k])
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
    errors = tuple(printed[0].errors[column != 0].sum().item() for column in slopes.T)
    rms = 0.0 if math.isnan(rms) else rms
    return Entry((formula,), rms * rms, errors, rms=rms), tuple(rivals)


def _pieces(fit: SystemFit) -> tuple[NDArray, NDArray]:
    """Returns the first and last rows of the unbroken paths: of each run, and after each jump."""
    series = fit.series
    given = np.flatnonzero(np.diff(series.rows, append=math.inf))  # not those that a regimen added
    starts = np.flatnonzero(series.starts)
    jumps = np.flatnonzero(fit.trace.jumps.any(axis=1))
    firsts = np.r_[given[np.searchsorted(given, starts)], jumps]
    ends = np.sort(np.r_[starts, jumps, len(series.times)])
    return firsts, ends[np.searchsorted(ends, firsts, "right")] - 1


def _unmet_log_odds(fit: SystemFit) -> float:
    """Returns the log-odds that the truth is a system which the search did not meet.

    It may have a further smooth term, which the data can hide or even ask for. Or it is another
    form altogether, since a search meets few of those that are as involved as this one.
    """
    count = len(fit.space.functions)
    if not count:
        return -math.inf
    rng = np.random.default_rng(0)
    smooth = np.nan_to_num([WeakForm(fit, k).smooth_log_odds(rng) for k in range(count)])
    other_form = UNMET_BASE + UNMET_GROWTH * fit.space.prior(fit.tree)[0] / count
    return np.logaddexp.reduce([*smooth, other_form])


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
