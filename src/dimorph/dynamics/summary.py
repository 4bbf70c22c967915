"""From the best fits to the result: how well the chosen system fits, and how probable it is."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from dimorph.dynamics.conservation import text_of
from dimorph.dynamics.likelihood import SystemFit
from dimorph.dynamics.printed import PrintedSystem
from dimorph.dynamics.prior import term_cost
from dimorph.dynamics.space import untied
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.formula import Formula
from dimorph.inference.rivals import LEAST_ODDS, MOST_LISTED, posterior
from dimorph.model.model import Entry, Model, Rival, Run, Training
from dimorph.model.noise import Noise
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Dynamics, Jump
from dimorph.parameters.by_group import differing

LEAST_R2 = 0.5  # of a system that fits, for each state whose error is more than its noise
NEAR_NOISE = 1.5
DEPARTURE = 0.3  # of a state's spread, by which a free path leaves the smoothed one in chaos
UNMET_BASE, UNMET_GROWTH = -5.5, 0.3  # log-odds of another form; and more for each nat of its prior
POOR_FIT = 3.0  # the least of those log-odds, against a system that does not fit
TEMPER = 0.7  # of the evidence, since no prior is quite right


class Agreement:
    """Of the paths with the readings, but for outliers. NaN for a state that is not read."""

    def __init__(self, fit: SystemFit, noises: list[Noise]) -> None:
        series = fit.series
        outliers = np.column_stack([np.isin(series.rows, noise.outliers) for noise in noises])
        counted = np.isfinite(series.states) & ~outliers

        def mean(values: np.ndarray) -> np.ndarray:
            return values.sum(axis=0, where=counted) / counted.sum(axis=0)

        spreads, smoothed, errors = (
            np.sqrt(mean(np.nan_to_num(path - series.states, nan=np.inf) ** 2))
            for path in (mean(series.states), fit.path, fit.simulated)
        )
        # Without drift the smoothed path solves the equations too, and only chaos parts the two.
        self.is_sensitive = not any(fit.drifts) and any(errors > smoothed + DEPARTURE * spreads)
        self.errors, self.spreads = smoothed if self.is_sensitive else errors, spreads
        is_explained = self.errors**2 < (1 - LEAST_R2) * spreads**2
        is_noise = (self.errors <= NEAR_NOISE * smoothed) & ~fit.drifts
        self.fits = any(is_explained) and all((is_explained | is_noise)[series.is_read])


def summary(fits: list[SystemFit], run: Run, state: dict[str, Any]) -> Result:
    """The fits are in order of merit. One that drifts may blow up when it runs free, and loses."""
    run_free = (
        f for f in fits[:MOST_LISTED] if not any(f.drifts) or np.isfinite(f.simulated).all()
    )
    fits = distinct(fits[fits.index(next(run_free, fits[0])) :])
    chosen, *_ = printed = [*map(PrintedSystem, fits)]
    fit, space, series = chosen.fit, chosen.space, chosen.fit.series
    names, states, jumps = space.names, range(fit.filter.d), fit.trace.jumps
    noises = [*map(chosen.noise, states)]
    agreement = Agreement(fit, noises)
    unmet = max(_unmet_log_odds(fits[0]), -math.inf if agreement.fits else POOR_FIT)
    shares = posterior([rival.length for rival in fits], unmet, TEMPER)

    firsts, lasts = _pieces(fit)
    rows = np.c_[series.rows[firsts], series.rows[lasts], series.codes[firsts]]
    floors = np.where(series.is_read, fit.filter.data.floors, -np.inf)
    parts = space.parts(fit.tree).items() if space.options.template else ()
    system = Dynamics(
        names=names,
        rivals=[
            one.rival(p, firsts, one is chosen) for one, p in zip(printed, shares, strict=True)
        ],
        parts={f: Formula(p, space.system.parameters(f)) for f, p in parts if f not in names.rates},
        constants=chosen.estimates(),
        noise=noises,
        drift=[*map(chosen.drift, states)],
        starts=np.maximum(fit.path[firsts], floors).tolist(),
        pieces=[*map(tuple, rows.tolist())],
        sizes=np.abs(fit.path).max(axis=0).tolist(),
        regimen=series.regimen,
        run_columns=series.groups.columns,
        run_labels=series.groups.labels,
        freedom=fit.filter.readings - len(fits[0].values),
        jumps=tuple(
            Jump(names.states[j], series.times.item(k), series.codes.item(k), jumps.item(k, j))
            for k, j in np.argwhere(jumps)
        ),
        conserved=tuple(text_of(weights, names.states) for weights in space.sums),
        is_sensitive=agreement.is_sensitive,
        fits=agreement.fits,
    )
    for start, k in zip(system.starts, firsts, strict=True) if series.regimen.doses else ():
        inputs = series.values[[k], len(start) : len(names.variables)]
        given = Conditions(np.array(start), series.times[[k]], inputs, series.codes[k])
        start[:] = 2 * given.start - system.simulate(given)[0]  # it comes before its row's dose

    whole, options, models = space.series, space.options.to_json(), []
    box, hidden = whole.box.copy(), np.flatnonzero(~whole.is_read)
    box[hidden] = np.c_[fit.path.min(axis=0), fit.path.max(axis=0)][hidden]
    about = names.variables, whole.named, tuple(map(tuple, box.tolist())), whole.rows.item(-1) + 1
    for j, rate in enumerate(names.rates):
        training = Training(
            rate, *about, agreement.spreads.item(j), {}, groups=whole.groups.columns
        )
        entry, rivals = _as_in_a_table(j, system, printed, agreement.errors.item(j))
        models.append(
            Model(training, (entry,), 0, options, run, None if j else state, rivals=rivals)
        )
    return Result(names.rates, (*models,), options, system=system)


def _as_in_a_table(
    j: int, system: Dynamics, printed: list[PrintedSystem], rms: float
) -> tuple[Entry, tuple[Rival, ...]]:
    """The jth equation and its rivals, as a table's model holds them."""
    rivals, errors = [], []
    for rival, formulas, one in zip(system.rivals, system.formulas, printed, strict=True):
        formula, slopes = formulas[j], rival.slopes(formulas[j])
        modes = (one.modes @ slopes).tolist()
        rivals.append(Rival(formula, rival.probability, formula, modes, system.freedom, Noise()))
        errors.append(tuple(one.errors[column != 0].sum().item() for column in slopes.T))
    rms = 0.0 if math.isnan(rms) else rms
    return Entry((rivals[0].formula,), rms * rms, errors[0], rms=rms), (*rivals,)


def _pieces(fit: SystemFit) -> tuple[list[int], np.ndarray]:
    """The first given row of each run, and then the rows after the jumps; and each one's last."""
    series = fit.series
    given = np.flatnonzero(np.diff(series.rows, append=math.inf))  # not those that a regimen added
    starts, jumps = np.flatnonzero(series.starts), np.flatnonzero(fit.trace.jumps.any(axis=1))
    firsts = np.r_[given[np.searchsorted(given, starts)], jumps]
    ends = np.sort(np.r_[starts, jumps, len(series.times)])
    return firsts.tolist(), ends[np.searchsorted(ends, firsts, "right")] - 1


def _unmet_log_odds(fit: SystemFit) -> float:
    """That the truth is a system which the search did not meet, against this one.

    It may have a further smooth term, which the data can hide or even ask for. Or it is another
    form altogether, since a search meets few of those that are as involved as this one.
    """
    if not (count := len(fit.space.functions)):
        return -math.inf
    rng, price = np.random.default_rng(0), fit.space.prior(fit.tree)[0] / count
    smooth = np.nan_to_num([WeakForm(fit, k).smooth_log_odds(rng) for k in range(count)])
    return np.logaddexp.reduce([*smooth, UNMET_BASE + UNMET_GROWTH * price])


def distinct(fits: list[SystemFit]) -> list[SystemFit]:
    """Those that are likely enough. Brackets and round factors make no other system."""
    rivals: dict[object, SystemFit] = {}
    for fit in (fit for fit in fits if fit.length <= fits[0].length - math.log(LEAST_ODDS)):
        space, parts = fit.space, enumerate(fit.space.parts(untied(fit.tree)).values())
        key: object = fit.form
        with suppress(Inexpressible):
            terms = [(k, term) for k, part in parts for term in space.terms(part, k, True)]
            forms = frozenset((k, term_cost(term, space.arities[k]).form) for k, term in terms)
            key = forms, *(leaf.name for leaf in differing(fit.tree))
        rivals.setdefault(key, fit)
    return [*rivals.values()][:MOST_LISTED]
