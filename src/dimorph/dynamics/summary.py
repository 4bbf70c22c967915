"""From the best fits to the result: how well the chosen system fits, and how probable it is."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.conservation import text_of
from dimorph.dynamics.fitting import SystemFitter
from dimorph.dynamics.likelihood import Pass
from dimorph.dynamics.printed import PrintedSystem
from dimorph.dynamics.prior import system_prior, term_cost
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import SystemSpace, untied
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.formula import Formula
from dimorph.formula.tree import leaves
from dimorph.inference.evidence import Fit
from dimorph.inference.rivals import LEAST_ODDS, MOST_LISTED, probabilities
from dimorph.model.model import Entry, Model, Rival, Run, Training
from dimorph.model.noise import Noise
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Dynamics, Jump

LEAST_R2 = 0.5  # of a system that fits, for each state whose error is more than its noise
NEAR_NOISE = 1.5
DEPARTURE = 0.3  # of a state's spread, by which a free path leaves the smoothed one in chaos
UNMET_BASE, UNMET_GROWTH = -5.5, 0.3  # log-odds of another form; and more for each nat of its prior
POOR_FIT = 3.0  # the least of those log-odds, against a system that does not fit
TEMPER = 0.7  # of the evidence, since no prior is quite right


class Agreement(NamedTuple):
    """Of the paths with the readings, but for outliers. NaN for a state that is not read."""

    errors: np.ndarray  # the root mean square of each state's
    spreads: np.ndarray
    is_sensitive: bool
    fits: bool


def summary(fits: list[Fit], fitter: SystemFitter, run: Run) -> Result:
    """The fits are in order of merit. One that drifts may blow up when it runs free, and loses."""
    space, series, names = fitter.space, fitter.series, fitter.space.names

    def runs_free(fit: Fit) -> bool:
        drifts = fit.residuals.variances.drifts.any()
        return not drifts or bool(np.isfinite(fitter.filter.simulated(fitter.at(fit))).all())

    best = next((k for k, fit in enumerate(fits[:MOST_LISTED]) if runs_free(fit)), 0)
    fits = distinct(fits[best:], space)
    chosen, *_ = printed = [PrintedSystem(fit, fitter) for fit in fits]
    noises = [*map(chosen.noise, range(len(names.states)))]
    agreement = _agreement(chosen.now, noises, fitter)
    unmet = unmet_log_odds(fits[0], fitter) if space.functions else -math.inf
    shares = probabilities(fits, unmet if agreement.fits else max(unmet, POOR_FIT), TEMPER)

    firsts, lasts = _pieces(chosen.now, series)
    floors = np.where(series.is_read, fitter.filter.data.floors, -np.inf)
    jumps = chosen.now.trace.jumps
    parts = zip(space.functions if space.options.template else (), chosen.tree.args, strict=False)
    system = Dynamics(
        names=names,
        rivals=[
            one.rival(p, firsts, one is chosen) for one, p in zip(printed, shares, strict=True)
        ],
        parts={
            f: Formula(part, space.system.parameters(f))
            for f, part in parts
            if f not in names.rates
        },
        constants=chosen.estimates(),
        noise=noises,
        drift=[*map(chosen.drift, range(len(names.states)))],
        starts=np.maximum(chosen.now.path[firsts], floors).tolist(),
        pieces=[
            *map(
                tuple, np.c_[series.rows[firsts], series.rows[lasts], series.codes[firsts]].tolist()
            )
        ],
        sizes=np.abs(chosen.now.path).max(axis=0).tolist(),
        regimen=space.regimen,
        run_columns=series.groups.columns,
        run_labels=series.groups.labels,
        freedom=fits[0].residuals.rows - fits[0].parameters,
        jumps=tuple(
            Jump(
                names.states[j], series.times[k].item(), series.codes[k].item(), jumps[k, j].item()
            )
            for k, j in np.argwhere(jumps)
        ),
        conserved=tuple(text_of(weights, names.states) for weights in space.sums),
        is_sensitive=agreement.is_sensitive,
        fits=agreement.fits,
    )
    for start, k in zip(system.starts, firsts, strict=True) if space.regimen.doses else ():
        inputs = series.values[[k], len(start) : len(names.variables)]
        (dosed,) = system.simulate(
            Conditions(np.array(start), series.times[[k]], inputs, series.codes[k])
        )
        start[:] = start - (dosed - start)  # a start comes before its row's dose
    models = tuple(_model(j, system, printed, agreement, run) for j in range(len(names.states)))
    return Result(names.rates, models, space.options.to_json(), system=system)


def _model(
    j: int, system: Dynamics, printed: list[PrintedSystem], agreement: Agreement, run: Run
) -> Model:
    """The jth equation, as a table's model would hold it."""
    chosen, names, rivals, errors = printed[0], system.names, [], []
    for rival, one in zip(system.rivals, printed, strict=True):
        formula, slopes = rival.printed(names.variables, system.runs)[j]
        modes = (one.modes @ slopes).tolist()
        rivals.append(Rival(formula, rival.probability, formula, modes, system.freedom, Noise()))
        errors.append(tuple(one.errors[column != 0].sum().item() for column in slopes.T))
    rms = np.nan_to_num(agreement.errors[j], posinf=np.inf).item()
    entry = Entry((rivals[0].formula,), rms * rms, errors[0], rms=rms)

    whole, path = chosen.space.series, chosen.now.path
    box, hidden = whole.box.copy(), np.flatnonzero(~whole.is_read)
    box[hidden] = np.c_[path.min(axis=0), path.max(axis=0)][hidden]
    training = Training(
        target=names.rates[j],
        variables=names.variables,
        named=whole.named,
        ranges=tuple(map(tuple, box.tolist())),
        rows=whole.rows[-1].item() + 1,
        spread=agreement.spreads[j].item(),
        source={},
        groups=whole.groups.columns,
    )
    return Model(training, (entry,), 0, chosen.space.options.to_json(), run, rivals=(*rivals,))


def _agreement(now: Pass, noises: list[Noise], fitter: SystemFitter) -> Agreement:
    series = fitter.series
    outliers = np.column_stack([np.isin(series.rows, noise.outliers) for noise in noises])
    counted = np.isfinite(series.states) & ~outliers

    def mean(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=0, where=counted) / counted.sum(axis=0)

    def error_of(path: np.ndarray) -> np.ndarray:
        return np.sqrt(mean(np.nan_to_num(path - series.states, nan=np.inf) ** 2))

    spreads, smoothed = error_of(mean(series.states)), error_of(now.path)
    errors, drifts = error_of(fitter.filter.simulated(now)), now.variances.drifts
    # Without drift the smoothed path solves the equations too, and only chaos parts the two.
    if is_sensitive := not drifts.any() and bool((errors > smoothed + DEPARTURE * spreads).any()):
        errors = smoothed
    is_explained = errors**2 < (1 - LEAST_R2) * spreads**2
    is_noise = (errors <= NEAR_NOISE * smoothed) & ~drifts
    fits = is_explained.any() and (is_explained | is_noise)[series.is_read].all()
    return Agreement(errors, spreads, is_sensitive, bool(fits))


def _pieces(now: Pass, series: Series) -> tuple[list[int], np.ndarray]:
    """The first given row of each run, and then the rows after the jumps; and each one's last."""
    given = np.flatnonzero(np.diff(series.rows, append=math.inf))  # not those that a regimen added
    starts, jumps = np.flatnonzero(series.starts), np.flatnonzero(now.trace.jumps.any(axis=1))
    firsts = np.r_[given[np.searchsorted(given, starts)], jumps]
    ends = np.sort(np.r_[starts, jumps, len(series.times)])
    return firsts.tolist(), ends[np.searchsorted(ends, firsts, "right")] - 1


def unmet_log_odds(fit: Fit, fitter: SystemFitter) -> float:
    """That the truth is a system which the search did not meet, against this one.

    It may have a further smooth term, which the data can hide or even ask for. Or it is another
    form altogether, since a search meets few of those that are as involved as this one.
    """
    weak, rng, count = WeakForm(fitter, fit), np.random.default_rng(0), len(fitter.space.functions)
    smooth = np.logaddexp.reduce([weak.smooth_log_odds(k, rng) for k in range(count)])
    price = system_prior(fit.tree, fitter.space)[0] / count
    return float(np.logaddexp(np.nan_to_num(smooth), UNMET_BASE + UNMET_GROWTH * price))


def distinct(fits: list[Fit], space: SystemSpace) -> list[Fit]:
    """Those that are likely enough. Brackets and round factors make no other system."""
    rivals: dict[object, Fit] = {}
    for fit in (fit for fit in fits if fit.length <= fits[0].length - math.log(LEAST_ODDS)):
        key: object = fit.form
        with suppress(Inexpressible):
            parts = enumerate(space.parts(untied(fit.tree)))
            terms = [(k, term) for k, part in parts for term in space.terms(part, k, True)]
            forms = frozenset((k, term_cost(term, space.arities[k]).form) for k, term in terms)
            key = forms, *(leaf.name for leaf in leaves(fit.tree) if leaf.differs)
        rivals.setdefault(key, fit)
    return [*rivals.values()][:MOST_LISTED]
