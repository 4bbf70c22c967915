"""A formula's constants: which are round, and the digits to print."""

import math
from itertools import chain

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import POWERS, Node, call, exact, free, leaves, with_each_leaf
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import inverse
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values, shortenings
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arities

TERM_SAVED = 4.0  # nats, when a constant becomes 0 and takes its term with it
POWER_SAVED = 2.0  # and when an exponent becomes 1
REDUNDANT = 1e10  # a constant's variance over what it would be if the others were known
IS_ONE = np.abs(VALUES) == 1

EXCLUDED = 10.8  # twice the gain in log-likelihood that chance gives once in a thousand times
BARTLETT = 2.5  # rows, beside the constants, by which that test is corrected
SMALL = 1e-6  # of the target's spread: where a new offset starts

NOISY_ALLOWANCE = 0.025  # the χ² that dropping one constant's digits may add, on many rows
ROW_ALLOWANCE = 2.5e-4  # and for each of a few rows
EXACT_ALLOWANCE = 2.5e-3  # for each row of an exact fit, whose noise is only rounding
CURVE_FIT = 1e7  # times less: a curve fit's digits must give back its least sum of squares
SNAPPED = 1e-11  # of a constant: so near to nine digits, the others are only rounding
JUMP = 1e-3  # of the target's spread: a row that changes by more has crossed a step


def round_constants(fit: Fit, fitter: Fitter) -> Fit:
    """Returns the fit with each constant made round where that shortens its description.

    The linear prediction may fail for many constants at once, and then it tries fewer.
    """
    limit = len(fit.information)  # how many constants to round at once: at first, all
    while limit and fit.length < math.inf:
        tree, count = _rounded(fit, fitter, limit)
        simple = fitter.space.simplified(tree) if count else None
        trial = fitter.fit(simple, like=fit) if simple else fit
        # Simplifying may bring a rounded constant back, so a step must shed one or some nodes.
        is_simpler = (len(trial.information), trial.size) < (len(fit.information), fit.size)
        if is_simpler and trial.length < fit.length:
            fit, limit = trial, len(trial.information)
        else:
            limit = count // 2
    return fit


def _rounded(fit: Fit, fitter: Fitter, limit: int) -> tuple[Node, int]:
    """Returns the tree with up to `limit` constants made round, and how many those are."""
    problem, covariance = fitter.problem(fit.tree), inverse(fit.information)
    # The prices are what the prior is likely to say of each round value for each constant.
    coincidence = 0.0 if fitter.space.units_known else TUNED.coincidence_cost
    prices = np.tile(np.where(IS_ZERO, -TERM_SAVED, COSTS + coincidence), (len(covariance), 1))
    # In level order, the running sum of the arities is the place of each node's last argument. So
    # these are the parameters that are exponents, with -1 for an exponent that is no parameter.
    exponents = problem.owners[arities(problem.symbols).cumsum()[problem.symbols == s.POW]]
    prices[exponents[exponents >= 0]] = COSTS - TERM_SAVED * IS_ZERO - POWER_SAVED * IS_ONE
    # A factor of 1 that another constant can stand in for is no coincidence.
    prices[covariance.diagonal() * fit.information.diagonal() > REDUNDANT] -= coincidence * IS_ONE
    # A constant that has a name, or differs by group, is never rounded.
    prices[[leaf.differs or bool(leaf.name) for leaf in problem.leaves]] = np.inf

    values = problem.constants[: len(covariance)]
    widths, rows = fitter.prior_widths(fit.information, fit.residuals), fit.residuals.rows
    error = min(fit.error / fitter.data.rounding, 1.0)
    found = round_values(values, covariance, widths, prices, rows, limit=limit, error=error)
    values[:] = found.values
    return problem.tree(found.pure) if found.pure else fit.tree, len(found.pure)


def with_exponents(node: Node, inputs: np.ndarray) -> Node:
    """Writes a product's squares, cubes and roots as powers, whose exponents were rounded."""
    if node.op in ("*", "/"):
        return call(node.op, *(with_exponents(arg, inputs) for arg in node.args))
    if node.op in ("square", "cube", "sqrt") and evaluate(node.args[0], inputs).min() > 0:
        return call("pow", node.args[0], exact(POWERS[node.op]))
    return node


def unrounded(fit: Fit, fitter: Fitter) -> Fit | None:
    """Returns a fit that frees a pure number, or adds a factor or an offset, if the data demand it.

    That is by the likelihood-ratio test with Bartlett's correction, whatever the prior says.
    """
    space, opened = fitter.space, with_exponents(fit.tree, fitter.rows.inputs)
    # Each of these formulas has one more free constant than the given one.
    wider = [
        with_each_leaf(opened, {place: free(leaf.value)})
        for place, leaf in enumerate(leaves(opened))
        if not leaf.parameter
    ]
    wider += call("*", free(1), fit.tree), call("+", fit.tree, free(SMALL * fitter.data.spread))
    trees = [tree for tree in map(space.simplified, wider) if tree and not space.malformed(tree)]
    trials = [fitter.fit(tree, like=fit) for tree in trees if tree != fit.tree]
    best = min(trials, key=lambda trial: trial.misfit, default=fit)
    # Bartlett's factor is 1 - (p + BARTLETT)/n, for p parameters and n rows.
    correction = max(1 - (fit.parameters + BARTLETT) / max(fit.residuals.rows, 1), 0)
    return best if 2 * (fit.misfit - best.misfit) * correction > EXCLUDED else None


def shortened(fit: Fit, fitter: Fitter) -> Node:
    """Returns the tree without the digits that the data do not support."""
    problem, is_given = fitter.problem(fit.tree), fitter.space.is_curve_fit
    constants, sharpness = problem.constants, _sharpness(problem, fit, fitter)
    if fit.error <= fitter.data.rounding:
        _snap(problem, fitter)
        allowance = EXACT_ALLOWANCE * fit.residuals.rows
    else:
        allowance = min(ROW_ALLOWANCE * fit.residuals.rows, NOISY_ALLOWANCE)
        allowance /= CURVE_FIT if is_given else 1
    jump = JUMP * fitter.data.spread
    # A relative change d adds sharpness·d² to χ², so the slack is the d that uses the allowance.
    for k, slack in enumerate(np.sqrt(allowance / sharpness)):
        # In a form that is given, no rounding has made a constant 0.
        zero = [0.0] if is_given and 1 < slack < math.inf else []
        # The slopes say nothing of so large a change, nor of a row that crosses a step.
        before = problem.values() if zero or k in problem.stepped else None
        for short in chain(zero, shortenings(constants[k], slack)):
            constants[k] = short
            if before is None or np.abs(problem.values() - before).max() <= jump:
                break
    return problem.tree()


def _sharpness(problem: LeastSquares, fit: Fit, fitter: Fitter) -> np.ndarray:
    """Returns the information on each of the constants while the others are held."""
    if not (len(fit.information) and problem.differing):
        return fit.information.diagonal()
    variance = fitter.solve(problem, 0).variance
    # The diagonal of each group's Gram matrix, without its last entry, which is the errors'.
    each = np.einsum("gii->gi", problem.grams)[:, :-1] / variance
    each[:, problem.differs] *= len(each)  # the groups share one allowance
    return np.bincount(problem.slots.ravel(), each.ravel())  # sums a shared one's groups


def _snap(problem: LeastSquares, fitter: Fitter) -> None:
    """Drops last digits that can only go together, as of 412.29999999999995 and its phase."""
    before = problem.constants.copy()
    short = [float(f"{value:.8e}") for value in before]  # nine significant digits
    problem.constants[:] = np.where(np.isclose(short, before, SNAPPED, 0), short, before)
    if not fitter.solve(problem, 0).error <= fitter.data.rounding:
        problem.constants[:] = before
