"""Fits a system's constants and noise, and gives the one number that ranks it."""

import itertools
import math

import numpy as np

from dimorph.dynamics.likelihood import (
    ROUGH,
    VARIANCE_COSTS,
    WIDEST,
    EncodedSystem,
    KalmanFilter,
    SystemFit,
    is_even,
)
from dimorph.dynamics.prior import ROUND_FACTOR, TIE
from dimorph.dynamics.space import MOST_RUNS, UNKNOWNS
from dimorph.formula.tree import Node, call, exact, leaves, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.profile import profile_ends
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values
from dimorph.inference.linear_algebra import TINY, basis_of, beyond, regress
from dimorph.kernels.kalman import STARTS_FREELY
from dimorph.model.derived import PROFILE_LEVEL, student
from dimorph.parameters.by_group import identity

ITERATIONS, PROFILE_ITERATIONS = 30, 12
SETTLED = 0.05  # nats: a step that changes the misfit by less is small, at the rough tolerance
SHORTEST = 0.02  # of a full step
HOPE = 12  # times its last gain, which is all that a fit is expected to gain yet
SPEEDUP, MOST_SPEEDUP = 1.6, 4  # of a variance that keeps moving one way
LONGEST_VARIANCE_STEP = 5  # in its logarithm
LEAST_FREEDOM = 0.01  # that a variance keeps, so that it can grow back
TOWARD_BOUND = 0.99
LEAST_GAIN = 1.5  # nats, for which a constant is rounded
DROPPED_TERM = -3.0  # what the prior is likely to say of a factor that is rounded to 0
IS_IRRATIONAL = 12 * VALUES % 1 != 0
CHANCE = 3.0  # times the root of the count of runs, by which a score must pass that count
MOST_PROFILES = 40


def fitted(
    by: KalmanFilter,
    tree: Node,
    variances: np.ndarray,
    bar: float = math.inf,
    iterations: int = ITERATIONS,
    hold: bool = False,
) -> SystemFit:
    """It gives up early on a length that will stay above `bar`. `hold` keeps the constants."""
    fit, readings = by.filtered(tree, variances), by.readings
    count, starts = len(fit.values), (by.data.breaks == STARTS_FREELY).sum()
    if fit.misfit == math.inf or count >= readings - max(starts, by.series.is_read.sum()):
        return fit
    costs, form = by.space.prior(tree)
    costs += TUNED.constant_cost * len(fit.system.parameters)
    # The constants use up some of the readings, so the noise is larger than it looks.
    costs -= count / 2 + readings / 2 * math.log(1 - count / readings)
    fit = _descended(fit, np.full(count, hold), iterations, bar - costs)
    idle = itertools.compress(fit.system.owners, fit.widths >= WIDEST)
    if all(leaf.name for leaf in idle):  # a searched constant must do something
        fit.length, fit.form = fit.misfit + fit.occam_cost + costs, form
    return fit


def _descended(
    fit: SystemFit, held: np.ndarray, iterations: int, bar: float = math.inf
) -> SystemFit:
    """By Gauss-Newton steps in the constants, each with a step in the variances.

    A named constant steps in its logarithm, and so does the A of A*exp(-E/T), whose valley is
    then straight. After a step that fails, it tries the other kind.
    """
    system, settled = fit.system, SETTLED * math.sqrt(fit.filter.data.tolerance / ROUGH)
    is_factor = _are_factors(system)
    share, small_steps, by_logarithm = 1.0, 0, True
    speeds = last_change = np.zeros_like(fit.variances)
    for turn in range(iterations):
        if small_steps > 1 or share < SHORTEST or not fit.filter.has_time():
            break
        step = share * _bounded_step(fit, held)
        values = fit.values * np.where(by_logarithm & is_factor, np.exp(step), 1 + step)

        change = _variance_step(fit)
        speeds = np.where(change * last_change > 0, (SPEEDUP * speeds).clip(1, MOST_SPEEDUP), 1)
        variances = _moved(fit, share * speeds * change)

        trial = fit.at(values.clip(*system.bounds), variances)
        gain = fit.misfit - trial.misfit
        small_steps = small_steps + 1 if abs(gain) < settled else 0
        if gain > 0:
            if turn > 1 and bar < math.inf and bar < fit.misfit + fit.occam_cost - HOPE * gain:
                return trial
            fit, share, last_change = trial, min(1.0, 2 * share), change
        else:
            share, last_change, by_logarithm = share / 3, 0 * change, not by_logarithm
    return fit


def _are_factors(system: EncodedSystem) -> np.ndarray:
    """Whether each value is named, or stands outside the functions while others stand within."""
    functions = (n for n in walk(system.tree) if n.args and n.op not in (UNKNOWNS, *"+-*/", "neg"))
    inner = {leaf for node in functions for leaf in leaves(node) if leaf.is_free}
    return np.fromiter((c.name or (inner and c not in inner) for c in system.owners), bool)


def _moved(fit: SystemFit, step: np.ndarray) -> np.ndarray:
    """The variances, after this step in their logarithms."""
    variances = fit.variances * np.exp(step.clip(-LONGEST_VARIANCE_STEP, LONGEST_VARIANCE_STEP))
    if is_even(variances):
        return np.maximum(variances, [fit.filter.least[fit.series.is_read].max(), 0, 0, 0])
    variances = np.maximum(variances, LEAST_FREEDOM / fit.scores[1])
    variances = np.where(fit.freedom > 0, variances, fit.variances)
    variances[:, 0] = np.maximum(variances[:, 0], fit.filter.least)
    return variances


def by_run(fit: SystemFit) -> list[Node]:
    """With one more constant that differs by run, for each that Rao's score test favours."""
    if not 1 < (runs := fit.series.count) <= MOST_RUNS:
        return []
    basis, scores = basis_of(fit.jacobian.T), {}
    in_run = np.eye(runs)[:, fit.series.codes.repeat(fit.filter.d)]
    for leaf, slopes in zip(fit.system.parameters, fit.slopes.T, strict=True):
        if not leaf.differs and identity(leaf).prescribed is None:
            columns = beyond(basis, in_run * slopes)
            scores[leaf.key] = np.square(regress(columns, fit.errors) @ columns).sum()
    keys = [key for key, score in scores.items() if score > runs + CHANCE * math.sqrt(runs)]
    keys.sort(key=lambda key: -scores[key])
    return [fit.space.by_run(fit.tree, [key]) for key in keys]


def intervals(fit: SystemFit, modes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The values' profile intervals. Those that are not `wanted` are symmetric."""
    bounds, freedom = fit.system.bounds, fit.filter.readings - len(fit.values)

    def refit(k: int, values: np.ndarray) -> tuple[float, np.ndarray]:
        other = fit.at(values.clip(*bounds), fit.variances)
        if other.misfit < math.inf:
            other = _descended(other, np.arange(len(values)) == k, PROFILE_ITERATIONS)
        # The noise was fitted too, so this is the square of Student's t.
        return freedom * np.expm1(2 * (other.misfit - fit.misfit) / freedom), other.values

    places = np.flatnonzero(wanted)[:MOST_PROFILES]
    in_time = itertools.takewhile(lambda _: fit.filter.has_time(), places)
    critical = student(freedom, PROFILE_LEVEL)
    return profile_ends(fit.values, modes.T @ modes, bounds, refit, critical, in_time)


def rounded(fit: SystemFit) -> tuple[Node, float]:
    """With the constants that seem to be round or equal made so; and the likely gain."""
    system, owners = fit.system, fit.system.owners
    exponents = [node.args[1] for node in walk(system.tree) if node.op == "pow"]
    surcharges = np.c_[[0 if leaf in exponents else ROUND_FACTOR for leaf in owners]]
    prices = np.where(IS_ZERO, DROPPED_TERM, COSTS + surcharges)
    prices[:, IS_IRRATIONAL] = prices[[leaf.differs or bool(leaf.name) for leaf in owners]] = np.inf
    covariance = np.linalg.inv(fit.precision) * np.outer(fit.widths, fit.widths) * fit.inflation
    given = fit.values, covariance, fit.widths, prices, fit.filter.readings
    tie_price = TIE + math.log(len(system.parameters))
    found = round_values(*given, tie_price=tie_price, least_gain=LEAST_GAIN)

    others: dict[object, Node] = {owners[k].key: exact(found.values[k]) for k in found.pure}
    for k, leader in reversed(found.ties):
        same = others.get(owners[leader].key, owners[leader])
        is_opposite = found.values[k] != found.values[leader]
        others[owners[k].key] = call("neg", same) if is_opposite else same
    return system.with_values(found.values, others), found.gain


def _bounded_step(fit: SystemFit, held: np.ndarray) -> np.ndarray:
    """As relative changes. One that would pass a bound goes most of the way, and the rest adapt."""
    widths, precision = fit.widths, fit.precision
    pull, step = widths * (fit.errors @ fit.jacobian), np.zeros(len(held))
    while not held.all():
        rest = pull - precision @ (step * held / widths)
        step[~held] = widths[~held] * np.linalg.solve(precision[~held][:, ~held], rest[~held])
        reached = fit.values * (1 + step)
        allowed = reached.clip(*fit.system.bounds)
        if not (passes := (np.abs(reached - allowed) > 0) & ~held).any():
            break
        step[passes], held = TOWARD_BOUND * (allowed / fit.values - 1)[passes], held | passes
    return step


def _variance_step(fit: SystemFit) -> np.ndarray:
    """Towards the most probable variances, in their logarithms (MacKay 1992)."""
    seen, expected = fit.scores
    expected = expected * (1 + 2 * VARIANCE_COSTS / (1 + fit.freedom))
    if is_even(fit.variances):
        seen, expected = seen.sum(axis=0), expected.sum(axis=0)
    return np.log((seen + TINY) / (expected + TINY))
