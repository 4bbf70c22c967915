"""From the best fits to the result: the printed systems, their standard errors and the noise."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.fitting import SystemFitter, with_values
from dimorph.dynamics.likelihood import DRIFT, READING, Pass
from dimorph.dynamics.prior import term_cost
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import SystemSpace, keyed, released, untied, with_parts
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.formula import Formula
from dimorph.formula.tree import Node, leaves, with_value
from dimorph.inference.evidence import Fit
from dimorph.inference.fitting.errors import from_information
from dimorph.inference.fitting.rounding import by_digits, shortenings
from dimorph.inference.rivals import LEAST_ODDS, MOST_LISTED, probabilities
from dimorph.model.model import Entry, Model, Rival, Run, Training, root_mean_square, spread
from dimorph.model.noise import Kind, Noise
from dimorph.model.result import Result
from dimorph.model.system import Dynamics, Estimate

FAR = 5.0  # standard deviations, for an outlier
UNSEEN = 0.05  # the χ² that dropping a constant's digits may add
SHORT = 0.02  # the prior odds that a constant has so few digits, over √(2π)
UNDETERMINED = 0.5  # of its prior's width: an error that only this prior keeps finite
NARROW = 1.5  # the ratio of a state's sizes, below which a relative noise looks absolute


class Printed(NamedTuple):
    """A system as it is shown. Its rounded constants count as fitted."""

    fit: Fit
    tree: Node
    now: Pass
    parameters: list[Node]
    modes: np.ndarray  # independent changes of the parameters, of one standard deviation each
    errors: dict[str | int, float]  # by key; NaN for one that the data do not determine

    def modes_in(self, equation: Node) -> np.ndarray:
        """With a column for each of its constants, which may have the opposite sign."""
        pairs = [(leaf, parameter) for leaf in leaves(equation) for parameter in self.parameters]
        signs = [np.sign(a.value * b.value) if a.key == b.key else 0 for a, b in pairs]
        return self.modes @ np.reshape(signs, (len(leaves(equation)), len(self.parameters))).T


def summary(fits: list[Fit], fitter: SystemFitter, whole: Series, run: Run) -> Result:
    """The fits are in order of merit. One that drifts may blow up when it runs free, and loses."""
    space, series, names = fitter.space, fitter.series, fitter.space.names

    def paths(system: Printed) -> np.ndarray:
        return fitter.filter.simulated(space.equations(system.tree), system.now.path[series.starts])

    def runs_free(fit: Fit) -> bool:
        drifts = fit.residuals.variances.drifts.any()
        return not drifts or bool(np.isfinite(paths(_printed(fit, fitter))).all())

    first = next((k for k, fit in enumerate(fits[:MOST_LISTED]) if runs_free(fit)), 0)
    rivals = [_printed(fit, fitter) for fit in distinct(fits[first:], space)]
    chosen, shares = rivals[0], probabilities([rival.fit for rival in rivals])
    noises, drifts = zip(
        *(_noises(chosen.now, fitter, j) for j in range(fitter.filter.d)), strict=True
    )
    misses = np.nan_to_num(paths(chosen) - series.states, nan=np.inf)
    options, ranges, models = space.options.to_json(), (*map(tuple, whole.box.tolist()),), []
    for j, (rate, readings) in enumerate(zip(names.rates, series.states.T, strict=True)):
        read = np.isfinite(readings) & ~np.isin(series.rows, noises[j].outliers)
        listed = tuple(_rival(*pair, space, j) for pair in zip(rivals, shares, strict=True))
        formula, rms = listed[0].formula, root_mean_square(misses[read, j])
        errors = [chosen.errors.get(leaf.key, 0.0) for leaf in leaves(formula.tree)]
        entry = Entry((formula,), rms * rms, (*errors,), rms=rms)
        facts = whole.named, ranges, len(whole.times), spread(readings[read], None)
        training = Training(rate, names.variables, *facts, {}, groups=whole.groups)
        models.append(Model(training, (entry,), 0, options, run, rivals=listed))
    system = Dynamics(
        names=names,
        rivals=[
            (p, tuple(model.rivals[k].formula for model in models)) for k, p in enumerate(shares)
        ],
        parts={
            name: Formula(part, space.system.parameters(name))
            for name, part in zip(space.functions, _signed(chosen.tree).args, strict=False)
            if name not in names.rates
        },
        constants=_estimates(chosen, space),
        noise=[*noises],
        drift=[*drifts],
        starts=chosen.now.path[series.starts].tolist(),
        rows=[series.rows[rows][[0, -1]].tolist() for rows in series.runs],
    )
    return Result(names.rates, (*models,), options, system=system)


def distinct(fits: list[Fit], space: SystemSpace) -> list[Fit]:
    """Those that are likely enough. Brackets and round factors make no other system."""
    rivals: dict[object, Fit] = {}
    for fit in (fit for fit in fits if fit.length <= fits[0].length - math.log(LEAST_ODDS)):
        key: object = fit.form
        with suppress(Inexpressible):
            parts = enumerate(space.parts(untied(fit.tree)))
            terms = [(k, term) for k, part in parts for term in space.terms(part, k, True)]
            key = frozenset((k, term_cost(term, space.arities[k]).form) for k, term in terms)
        rivals.setdefault(key, fit)
    return [*rivals.values()][:MOST_LISTED]


def _printed(fit: Fit, fitter: SystemFitter) -> Printed:
    """Factored, and without the digits that the data do not support."""
    space, parameters = fitter.space, fitter.opened(fit.tree)[1]
    short = map(_shortest, (leaf.value for leaf in parameters), fit.information.diagonal() ** -0.5)
    tree = space.obeying(with_values(fit.tree, parameters, short)) or space.obeying(fit.tree)
    tree = tree and keyed(with_parts(tree, dict(enumerate(map(released, space.parts(tree))))))
    if not (tree and (now := fitter.run(tree, fit.residuals.variances.values))):
        tree, now = fit.tree, fitter.at(fit)
    widths, precision = fitter.posterior(now)
    found = from_information(precision * (1 - fit.parameters / fit.residuals.rows))
    units = widths * np.abs(now.constants)
    known = (found.standard[0] < UNDETERMINED) & ~found.blind.any(axis=0)
    errors = np.where(known, found.standard[0] * units, np.nan)
    parameters = fitter.opened(tree)[1]
    by_key = dict(zip((leaf.key for leaf in parameters), errors.tolist(), strict=True))
    return Printed(fit, tree, now, parameters, found.modes[:, 0] * units, by_key)


def _signed(node: Node) -> Node:
    """With -(0.6)*x as -0.6*x, which a tie kept apart."""
    if node.op == "neg" and node.args[0].is_free:
        return with_value(node.args[0], -node.args[0].value)
    return node._replace(args=tuple(map(_signed, node.args)))


def _shortest(value: float, share: float) -> float:
    """For a constant that is known to this share of itself, while the others are held."""
    for digits, short in enumerate(by_digits(value) if value else ()):
        # Zeros that run on for several digits before the error begins are no coincidence.
        last_place = 10.0 ** (math.floor(math.log10(abs(value))) - digits)
        odds = max(SHORT * last_place / abs(value * share), 1)
        if short in shortenings(value, share * math.sqrt(UNSEEN + 2 * math.log(odds))):
            return short
    return value


def _rival(system: Printed, probability: float, space: SystemSpace, j: int) -> Rival:
    """Its jth equation. The kth mode of every equation is the same change of the parameters."""
    formula = Formula(space.equations(_signed(system.tree))[j], space.names.variables)
    modes = system.modes_in(formula.tree).tolist()
    freedom = system.fit.residuals.rows - system.fit.parameters
    return Rival(formula, probability, formula, modes, freedom, Noise())


def _estimates(system: Printed, space: SystemSpace) -> list[Estimate]:
    """The named constants, and then the others with the first equation that has each."""
    equations = zip(space.names.rates, space.equations(system.tree), strict=True)
    rates = {leaf.key: rate for rate, tree in reversed([*equations]) for leaf in leaves(tree)}
    found = [
        Estimate(
            leaf.value,
            system.errors[leaf.key],
            leaf.name,
            "" if leaf.name else rates[leaf.key],
            unit,
        )
        for leaf, unit in zip(system.parameters, space.units_in(system.tree), strict=True)
    ]
    return sorted(found, key=lambda estimate: not estimate.name)


def _noises(now: Pass, fitter: SystemFitter, j: int) -> tuple[Noise, Noise]:
    """The scatter of the jth state's readings, and its drift."""
    path, readings, least = now.path[:, j], fitter.series.states[:, j], fitter.filter.least[j]
    variances, freedom = now.variances.values[j].copy(), now.variances.freedom[j]
    variances[0] *= variances[0] > 2 * least
    noise = _noise(variances[READING], freedom[READING], path)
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
