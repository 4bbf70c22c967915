"""Fits a system's constants and noise, and gives the one number that ranks it."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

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
from dimorph.dynamics.space import MOST_RUNS, UNKNOWNS, with_parameters
from dimorph.formula.tree import ONE, Node, call, exact, free, leaves, variable, walk, with_value
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.profile import profile_ends
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values
from dimorph.inference.linear_algebra import TINY, basis_of, beyond, regress
from dimorph.kernels.integration import ABSOLUTE
from dimorph.kernels.kalman import STARTS_FREELY
from dimorph.model.derived import PROFILE_LEVEL, student
from dimorph.units.dimensions import demands_of

ITERATIONS, PROFILE_ITERATIONS = 30, 12
SETTLED = 0.05  # nats: a step that changes the misfit by less is small, at the rough tolerance
SHORTEST = 0.02  # of a full step
GAIN_LEFT = 12  # times its last gain, which is all that a fit is expected to gain yet
MOST_CHANGE = 150  # the factor on a variance in one step
LEAST_FREEDOM = 0.01  # that a variance keeps, so that it can grow back
TOWARD_BOUND = 0.99  # of the way, for a step that would pass a bound
LEAST_GAIN = 1.5  # nats, for which a constant is rounded
DROPPED_TERM = -3.0  # what the prior is likely to say of a factor that is rounded to 0
IS_IRRATIONAL = 12 * VALUES % 1 != 0  # true of each round value that is no whole count of twelfths
CHANCE = 3.0  # times the root of the count of runs, by which a score must pass that count
MOST_PROFILES = 40

# Of the fits from random starts, which find a template's constants from no starting values.
DRAWS = 8  # of which the one with the best likelihood is fitted
LEAST_FITS, MOST_FITS, LONG_FIT = 16, 60, 60  # the last counts iterations
REPEATS = 4  # of the best optimum, which end the search
SAME, MARGIN = 0.5, 5.0  # nats: between equal optima; and behind the best, for a fit to go on
SCATTER = 1.0  # of the logarithm of a term's size, and of a constant's
PRIOR_WIDTH = 3.0  # of that logarithm
NEGATIVE = 0.1  # the share of the constants that start below 0


def fitted(
    kalman: KalmanFilter,
    tree: Node,
    variances: NDArray,
    cutoff: float = math.inf,
    iterations: int = ITERATIONS,
    hold: bool = False,
) -> SystemFit:
    """Returns the fit with its length, which is infinite if the system is of no use.

    It gives up early on a length that will stay above the `cutoff`. `hold` keeps the constants.
    """
    fit = kalman.filtered(tree, variances)
    count = len(fit.values)
    # The readings must outnumber the constants and the fitted starts.
    starts = max((kalman.data.breaks == STARTS_FREELY).sum(), kalman.series.is_read.sum())
    if fit.misfit == math.inf or count + starts >= kalman.readings:
        return fit
    costs, form = kalman.space.prior(tree)
    costs += TUNED.constant_cost * len(fit.system.parameters)
    # The constants use up some of the readings, so the noise is larger than it looks.
    # For k constants and n readings, this adds -(n/2) log(1 - k/n) - k/2, which is 0 for large n.
    costs -= count / 2 + kalman.readings / 2 * math.log(1 - count / kalman.readings)
    fit = _descended(fit, np.full(count, hold), iterations, cutoff - costs)
    # A constant that has no effect has the widest prior. Only a template may have one.
    idle = itertools.compress(fit.system.owners, fit.widths >= WIDEST)
    if all(leaf.name for leaf in idle):
        fit.length = fit.misfit + fit.occam_cost + costs
        fit.form = form
    return fit


def _descended(
    fit: SystemFit, held: NDArray, iterations: int, cutoff: float = math.inf
) -> SystemFit:
    """Takes damped Gauss-Newton steps in the constants, each with a step in the variances.

    A named constant steps in its logarithm, and so does the A of A*exp(-E/T), whose valley is
    then straight. After a step that fails, it tries the other kind.
    """
    settled = SETTLED * math.sqrt(fit.filter.data.tolerance / ROUGH)
    is_factor = _are_factors(fit.system)
    by_logarithm = True
    share = 1.0  # of a full step
    small_steps = 0
    for turn in range(iterations):
        if small_steps > 1 or share < SHORTEST or not fit.filter.has_time():
            break
        step = share * _gauss_newton_step(fit, held)
        values = fit.values * np.where(by_logarithm & is_factor, np.exp(step), 1 + step)
        trial = fit.at(values.clip(*fit.system.bounds), _stepped_variances(fit, share))
        gain = fit.misfit - trial.misfit
        small_steps = small_steps + 1 if abs(gain) < settled else 0
        if gain > 0:
            may_give_up = turn > 1 and cutoff < math.inf
            if may_give_up and fit.misfit + fit.occam_cost - GAIN_LEFT * gain > cutoff:
                return trial
            fit = trial
            share = min(1.0, 2 * share)
        else:
            share /= 3
            by_logarithm = not by_logarithm
    return fit


def _are_factors(system: EncodedSystem) -> NDArray:
    """Returns which values step in their logarithm.

    Those are the named ones and, if some function holds a constant, all that stand in none.
    """
    inner = set()
    for node in walk(system.tree):
        if node.args and node.op not in (UNKNOWNS, "+", "-", "*", "/", "neg"):
            inner |= {leaf for leaf in leaves(node) if leaf.is_free}
    return np.fromiter((c.name or (inner and c not in inner) for c in system.owners), bool)


def _gauss_newton_step(fit: SystemFit, held: NDArray) -> NDArray:
    """Returns the relative change of each value that is not `held`.

    One that would pass a bound goes most of the way there, and the others are solved for again.
    """
    # With x the step in units of the priors' widths W, this solves (I + WJ'JW) x = WJ' errors.
    gradient = fit.widths * (fit.errors @ fit.jacobian)
    step = np.zeros(len(held))
    while (moving := ~held).any():
        # The normal equations, less what the steps of the held values already do.
        rest = gradient - fit.precision @ (step * held / fit.widths)
        solved = np.linalg.solve(fit.precision[moving][:, moving], rest[moving])
        step[moving] = fit.widths[moving] * solved
        reached = fit.values * (1 + step)
        allowed = reached.clip(*fit.system.bounds)
        passes = moving & (np.abs(reached - allowed) > 0)
        if not passes.any():
            break
        step[passes] = TOWARD_BOUND * (allowed / fit.values - 1)[passes]
        held = held | passes
    return step


def _stepped_variances(fit: SystemFit, share: float) -> NDArray:
    """Returns the variances after this share of a step toward the most probable ones.

    A full step multiplies each by the squares that it sees over those it expects (MacKay 1992).
    """
    seen, expected = fit.scores
    # The slope of a variance's own cost counts as if more were expected of it.
    expected = expected * (1 + 2 * VARIANCE_COSTS / (1 + fit.freedom))
    least = fit.filter.least_variances
    if is_even(fit.variances):  # the states have one variance between them
        seen = seen.sum(axis=0)
        expected = expected.sum(axis=0)
    factors = ((seen + TINY) / (expected + TINY)) ** share
    variances = fit.variances * factors.clip(1 / MOST_CHANGE, MOST_CHANGE)
    if is_even(variances):
        # Only the first of a state's four variances is in use, and has a floor.
        return variances.clip([least[fit.series.is_read].max(), 0, 0, 0])
    # None falls so low that it cannot grow back, and one that has no effect stays as it is.
    variances = variances.clip(LEAST_FREEDOM / fit.scores[1])
    variances = np.where(fit.freedom > 0, variances, fit.variances)
    variances[:, ABSOLUTE] = variances[:, ABSOLUTE].clip(least)
    return variances


def variants_by_run(fit: SystemFit) -> list[Node]:
    """Returns the system with one more constant by run, in each way that Rao's score test favours.

    The score is the χ² that the constant's slopes within each run would explain. The best is first.
    """
    runs = fit.series.count
    if not 1 < runs <= MOST_RUNS:
        return []
    # What the present constants can already explain is projected out.
    basis = basis_of(fit.jacobian.T)
    in_run = np.eye(runs)[:, fit.runs]  # for each run, 1 at its own errors and else 0
    scores = {}
    for leaf, slopes in zip(fit.system.parameters, fit.slopes.T, strict=True):
        if not leaf.differs and leaf.identity.prescribed is None:
            columns = beyond(basis, in_run * slopes)
            scores[leaf.key] = np.square(regress(columns, fit.errors) @ columns).sum()
    ranked = sorted(scores, key=lambda key: -scores[key])
    # By chance alone, a score is about as large as the count of runs.
    critical = runs + CHANCE * math.sqrt(runs)
    return [fit.space.by_run(fit.tree, [key]) for key in ranked if scores[key] > critical]


def intervals(fit: SystemFit, modes: NDArray, wanted: NDArray) -> NDArray:
    """Returns the ends of the values' profile intervals. Those not `wanted` are symmetric."""
    bounds = fit.system.bounds
    freedom = fit.filter.readings - len(fit.values)

    def refit(k: int, values: NDArray) -> tuple[float, NDArray]:
        """Fits the others with value k held, and returns the deviance and the new values."""
        other = fit.at(values.clip(*bounds), fit.variances)
        if other.misfit < math.inf:
            other = _descended(other, np.arange(len(values)) == k, PROFILE_ITERATIONS)
        # The noise was fitted too, so this is the square of Student's t.
        # That is about freedom × (the ratio of the two sums of squares - 1).
        return freedom * np.expm1(2 * (other.misfit - fit.misfit) / freedom), other.values

    # This is lazy, so the clock is read before each profile.
    in_time = (k for k in np.flatnonzero(wanted)[:MOST_PROFILES] if fit.filter.has_time())
    critical = student(freedom, PROFILE_LEVEL)
    return profile_ends(fit.values, modes.T @ modes, bounds, refit, critical, in_time)


def rounded(fit: SystemFit) -> tuple[Node, float]:
    """Returns the system with constants that seem round or equal made so, and the likely gain."""
    owners = fit.system.owners
    exponents = [node.args[1] for node in walk(fit.system.tree) if node.op == "pow"]
    # A round factor costs more than a round exponent.
    surcharges = np.c_[[0 if leaf in exponents else ROUND_FACTOR for leaf in owners]]
    # The price of making each value each round number. Named ones and those by run are kept.
    prices = np.where(IS_ZERO, DROPPED_TERM, COSTS + surcharges)
    prices[:, IS_IRRATIONAL] = np.inf
    prices[[leaf.differs or bool(leaf.name) for leaf in owners]] = np.inf
    covariance = np.linalg.inv(fit.precision) * np.outer(fit.widths, fit.widths) * fit.inflation
    found = round_values(
        fit.values,
        covariance,
        fit.widths,
        prices,
        fit.filter.readings,
        tie_price=TIE + math.log(len(fit.system.parameters)),
        least_gain=LEAST_GAIN,
    )

    # A round one becomes a pure number, and a tied one its leader or minus that.
    new = {owners[k].key: exact(found.values[k]) for k in found.pure}
    for k, leader in reversed(found.ties):
        same = new.get(owners[leader].key, with_value(owners[leader], found.values[leader]))
        is_opposite = found.values[k] != found.values[leader]
        new[owners[k].key] = call("neg", same) if is_opposite else same
    return with_parameters(fit.system.with_values(found.values), new), found.gain


def global_fit(kalman: KalmanFilter, rng: np.random.Generator) -> SystemFit:
    """Returns the best fit with a constant for each unknown function. It may have failed."""
    scales = ConstantScales(kalman)
    scores: dict[SystemFit, float] = {}
    for turn in range(MOST_FITS):
        # Drift lets a poor start follow the readings. With even noise, all rests on the equations.
        # Without unknown functions, the two take turns.
        is_even = turn % 2 and not kalman.space.functions
        variances = kalman.even_variances if is_even else kalman.first_variances
        draws = (
            SystemFit(kalman, scales.system, scales.drawn(rng), variances) for _ in range(DRAWS)
        )
        start = min(draws, key=lambda fit: fit.misfit)
        cutoff = min((fit.length for fit in scores), default=math.inf) + MARGIN
        fit = fitted(kalman, start.tree, variances, cutoff, LONG_FIT)
        if fit.length < math.inf:
            scores[fit] = fit.misfit + scales.prior_cost(fit.values)
            repeats = sum(score < min(scores.values()) + SAME for score in scores.values())
            if (turn >= LEAST_FITS and repeats >= REPEATS) or not kalman.has_time():
                break
    return min(scores, key=lambda fit: scores[fit], default=fit)


class ConstantScales:
    """The likely sizes of the constants, by dimensional analysis.

    The terms of a sum are about as large as each other, a function's argument is about 1, and a
    rate is about its state's size over some stretch of time. Each of these is a linear equation in
    the logarithms of the sizes. The first is the one that holds the time.
    """

    def __init__(self, kalman: KalmanFilter) -> None:
        space = kalman.space
        series = kalman.series
        self.system = system = EncodedSystem(space.candidate(free(1)), space)
        # Below, a size plays the part of a unit: `times` is a sum whose terms must all be times.
        times = space.as_times(space.equations(system.tree)) or ONE
        sizes = {variable(j): size for j, size in enumerate(np.abs(series.box).max(axis=1))}
        sizes |= {leaf: abs(leaf.value) for leaf in leaves(times) if not leaf.is_free}
        hidden = [*map(variable, np.flatnonzero(~series.is_read).tolist())]
        known = {symbol: size for symbol, size in sizes.items() if size and symbol not in hidden}

        # Each equation is a row of exponents, with a column for each symbol. The known sizes go to
        # the right side, and least squares gives the logarithms of the rest.
        time, demands = demands_of(times, [*known, *system.parameters, *hidden])
        exponents = np.nan_to_num([time, *(row for row, _ in demands)])
        self.right_sides = -exponents[:, : len(known)] @ np.log([*known.values()])
        self.inverse = np.linalg.pinv(exponents[:, len(known) :])[: len(system.parameters)]
        longest = max(np.ptp(series.times[run]) for run in series.runs)
        self.log_times = np.log([series.gaps[series.gaps > 0].min(), longest])

    def prior_cost(self, values: NDArray) -> float:
        """Returns minus the log of a broad prior about these sizes.

        It decides between optima that fit alike, as where two rates can change places.
        """
        typical = self.inverse @ self.right_sides + self.inverse[:, 0] * self.log_times.mean()
        return np.square((np.log(np.abs(values) + TINY) - typical) / PRIOR_WIDTH).sum() / 2

    def drawn(self, rng: np.random.Generator) -> NDArray:
        """Returns random starting values, for a stretch of time between a gap and a whole run."""
        right_sides = rng.normal(self.right_sides, SCATTER)
        right_sides[0] += rng.uniform(*self.log_times)
        values = rng.lognormal(self.inverse @ right_sides, SCATTER)
        values[rng.random(len(values)) < NEGATIVE] *= -1
        return values.clip(*self.system.bounds)
