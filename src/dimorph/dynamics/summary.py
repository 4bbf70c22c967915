"""From the best fits to the model: standard errors, rivals and the noise."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.fitting import Fit, Fitter
from dimorph.dynamics.rounding import shortened
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import Candidate, Space, form_of, loosened
from dimorph.formula.algebra.factoring import without_double_signs
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.formula import Formula
from dimorph.formula.tree import constants_in
from dimorph.inference.rivals import LEAST_ODDS, MOST_LISTED
from dimorph.model.model import Entry, Model, Run, Training, root_mean_square, spread
from dimorph.model.noise import Kind, Noise
from dimorph.model.result import Result
from dimorph.model.system import Course, Dynamics

FAR = 5.0  # standard deviations, for an outlier


class Outcome(NamedTuple):
    model: Result
    courses: list[Course]  # on the rows of the last fit

    def after(self, run: Run) -> Outcome:
        models = tuple(replace(model, run=run) for model in self.model.models)
        return self._replace(model=replace(self.model, models=models))


def formulas_of(candidate: Candidate, space: Space) -> tuple[Formula, ...]:
    parts = tuple(map(without_double_signs, candidate.parts))
    equations = space.equations(candidate._replace(parts=parts))
    return tuple(Formula(equation, space.names.variables) for equation in equations)


def summary(fits: list[Fit], fitter: Fitter, whole: Series) -> Outcome:
    """Of the most probable fit. One that drifts may blow up when it runs free, and then loses."""
    space, series, tried = fitter.space, fitter.series, []
    for k, fit in enumerate(fits[:MOST_LISTED]):
        printed, smoothed = shortened(fit, space), fitter.at(fit).path
        paths = fitter.simulated(space.equations(printed), smoothed[series.starts])
        tried.append((k, fit, printed, smoothed, paths))
        if np.isfinite(paths).all() or not fit.drifts.any():
            break
    else:
        k, fit, printed, smoothed, paths = tried[0]

    errors, rivals = _standard_errors(printed, fit, fitter), distinct(fits[k:], space)
    odds = np.exp([fit.length - rival.length for rival in rivals])
    formulas = [formulas_of(shortened(rival, space), space) for rival in rivals]
    noise, drift, models, options = [], [], [], space.options.to_json()
    facts = space.names.variables, whole.named, (*map(tuple, whole.box.tolist()),), len(whole.times)
    for j, (formula, state) in enumerate(zip(formulas[0], series.states.T, strict=True)):
        variances = fit.noise[j] * (fit.noise[j] > [2 * fitter.least[j], 0, 0, 0])
        own = _noise(variances[:2], fit.freedom[j, :2], smoothed[:, j])
        far = np.abs(state - smoothed[:, j]) > FAR * (
            own.at(smoothed[:, j]) + fitter.least[j] ** 0.5
        )
        far &= 2 * far.sum() < np.isfinite(state).sum()
        noise.append(replace(own, outliers=series.rows[far].tolist()))
        drift.append(_noise(variances[2:] * fit.drifts[j], fit.freedom[j, 2:], smoothed[:, j]))
        read = np.isfinite(state) & ~far
        rms = root_mean_square(np.nan_to_num(paths[:, j] - state, nan=np.inf)[read])
        doubts = tuple(errors.get(abs(value), 0.0) for value in formula.constants)
        entry = Entry((formula,), rms * rms, doubts, None, rms=rms)
        training = Training(
            space.names.rates[j], *facts, spread(state[read], None), {}, groups=whole.groups
        )
        models.append(Model(training, (entry,), 0, options, Run(0, 0.0, "", 0, ()), None))
    parts = {
        name: Formula(without_double_signs(part), space.template.parameters(name))
        for name, part in zip(space.calls, printed.parts, strict=True)
        if name not in space.names.rates
    }
    named = zip(space.template.constants, printed.named, strict=True)
    constants = {name: (value, errors.get(abs(value), math.nan)) for name, value in named}
    listed = [*zip((odds / odds.sum()).tolist(), formulas, strict=True)]
    starts = smoothed[series.starts].tolist()
    system = Dynamics(space.names, listed, parts, constants, noise, drift, starts)
    courses = [Course(series.times[run], series.values[run], paths[run]) for run in series.runs]
    return Outcome(Result(space.names.rates, (*models,), options, (), system), courses)


def distinct(fits: list[Fit], space: Space) -> list[Fit]:
    """Those that are likely enough. Brackets and round factors make no other system."""
    rivals: dict[tuple, Fit] = {}
    for fit in (own for own in fits if own.length < fits[0].length - math.log(LEAST_ODDS)):
        key = fit.key
        with suppress(Inexpressible):
            each = (space.terms(part, k, True) for k, part in enumerate(fit.candidate.parts))
            key = tuple(frozenset(map(form_of, terms)) for terms in each)
        rivals.setdefault(key, fit)
    return [*rivals.values()][:MOST_LISTED]


def _standard_errors(printed: Candidate, fit: Fit, fitter: Fitter) -> dict[float, float]:
    """By the size of each constant. Those that were rounded count as fitted."""
    loose = printed._replace(parts=tuple(loosened(part, lambda: 0.5) for part in printed.parts))
    own = fitter.fit(loose, fit.noise, iterations=0) or fit
    shares, sizes = np.sqrt(np.abs(own.covariance.diagonal())), np.abs(own.constants)
    # Where the data say nothing, only the prior keeps an error finite.
    errors = np.where(shares < 0.5 * own.widths, shares * sizes, np.nan).tolist()
    shown = [*printed.named, *(value for part in printed.parts for value in constants_in(part))]
    return {
        abs(value): error
        for size, error in zip(sizes, errors, strict=True)
        for value in shown
        if abs(abs(value) - size) <= 1e-8 * size
    }


def _noise(variances: np.ndarray, freedom: np.ndarray, values: np.ndarray) -> Noise:
    """Without a part that hardly counts, or that these values cannot tell from the other."""
    absolute, relative = np.sqrt(variances * (freedom >= min(2, freedom.max()))).tolist()
    if np.abs(values).max() < 1.5 * np.abs(values).min():
        return Noise(math.hypot(absolute, relative * root_mean_square(values)))
    kind: Kind = "mixed" if absolute and relative else "relative" if relative else "absolute"
    return Noise(absolute, relative, kind=kind)
