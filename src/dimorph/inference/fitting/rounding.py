"""Which constants to make round or equal, and which digits to print."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import CONSTANT, Node, free
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.population import units_of

VALUES, COSTS = np.array(list(ROUND.items())).T
IS_ZERO = VALUES == 0
MOST_CHANGE = 0.005  # of a constant, by dropping digits


class Rounding(NamedTuple):
    values: np.ndarray
    pure: list[int]  # the constants that became round
    ties: list[tuple[int, int]]  # the first of each pair now has the size of the second
    gain: float  # in nats, as far as a linear prediction can tell


@np.errstate(all="ignore")
def round_values(
    values: np.ndarray,
    covariance: np.ndarray,
    widths: np.ndarray,
    prices: np.ndarray,
    rows: float,
    *,
    tie_price: float = math.inf,
    least_gain: float = 0.0,
    limit: int | None = None,
    error: float = 1.0,
) -> Rounding:
    """Rounds constants one at a time, best first, and moves the others to make up for each.

    A step is taken if its Bayes factor, by the ratio of Savage and Dickey, beats its price.
    The covariance and the priors' `widths` are of relative changes. `prices[k, j]` is what it costs
    to make constant k VALUES[j], and infinite if that is not allowed. `error` is the mean squared
    error over the noise's variance, which is less than 1 only where rounding sets that variance.
    """
    values, units = values.copy(), units_of(values)
    is_free = np.ones(len(values), bool)
    pure, ties, gain = [], [], 0.0

    # Test t is that the contrast values[each[t]] + weights[t]*values[other[t]] has some value.
    # The first tests are of one constant, whose weight is 0, against the round values.
    each = other = np.arange(len(values))
    weights = np.zeros(len(values))
    if tie_price < math.inf:  # then each pair gets a test that the difference of its sizes is 0
        first, second = np.triu_indices(len(values), 1)
        allowed = np.isfinite(prices).any(axis=1)
        tying = IS_ZERO & (allowed[first] & allowed[second])[:, None]
        prices = np.r_[prices, np.where(tying, tie_price, np.inf)]
        weights = np.r_[weights, -np.sign(values[first]) * values[second] / units[second]]
        each, other = np.r_[each, first], np.r_[other, second]
    relative_weights = weights * units[other] / units[each]
    tests = np.arange(len(each))

    for _ in values[:limit]:
        # A row is a test, and a column a value. The pulls are a contrast's covariances.
        pulls = covariance[each] + relative_weights[:, None] * covariance[other]
        variances = np.abs(pulls[tests, each] + relative_weights * pulls[tests, other])[:, None]
        gaps = ((values[each] + weights * values[other])[:, None] - VALUES) / units[each, None]
        # A step gains the Occam factor of one constant, and costs some misfit and its price.
        errors = error + gaps**2 / variances / rows
        misfits = np.log(np.maximum(errors, 1) / max(error, 1)) * (rows - is_free.sum()) / 2
        occam = np.log1p(widths[each, None] ** 2 / variances) / 2 + TUNED.constant_cost
        gains = occam - misfits - prices
        gains[~(is_free[each] & is_free[other])[:, None] | np.isnan(gains)] = -np.inf
        test, choice = divmod(gains.argmax(), len(VALUES))
        if not gains[test, choice] > least_gain:
            break
        # The others move to their means, given that the contrast has this value.
        k, pull = int(each[test]), pulls[test] / variances[test]
        values[is_free] -= (units * pull * gaps[test, choice])[is_free]
        covariance = covariance - np.outer(pull, pulls[test])
        is_free[k], error = False, errors[test, choice]
        gain += gains[test, choice]
        if weights[test]:
            ties.append((k, int(other[test])))
        else:
            values[k] = VALUES[choice]
            pure.append(k)
    for k, leader in reversed(ties):
        values[k] = math.copysign(values[leader], values[k])
    return Rounding(values, pure, ties, gain)


def released(node: Node) -> Node:
    """Sets the pure numbers free. A whole exponent stays, since its base may be negative."""
    if node.op == CONSTANT:
        return node if node.parameter else free(node.value)
    if node.op == "pow" and node.args[1].op == CONSTANT and node.args[1].value % 1 == 0:
        return node.with_arg(0, released(node.args[0]))
    return node._replace(args=tuple(map(released, node.args)))


def by_digits(value: float) -> Iterator[float]:
    """Yields the value with one significant digit, with two, and so on to all."""
    return (float(f"{value:.{digits}e}") for digits in range(17))


def shortenings(value: float, slack: float) -> Iterator[float]:
    """Yields the numbers within this share of the value, those with the fewest digits first."""
    allowed = min(slack, MOST_CHANGE) * abs(value)
    yield from (short for short in by_digits(value) if abs(short - value) <= allowed)
    yield value
