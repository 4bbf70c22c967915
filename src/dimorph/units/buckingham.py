"""Chooses the dimensionless groups of Buckingham's theorem, and a scale for the target.

A few repeating columns make each other column, and the target, dimensionless. The law in these
groups is the law in the columns with the repeating ones set to 1, so it is never longer.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Writer
from dimorph.formula.tree import Node, call, chained, constant, variable
from dimorph.units.dimensions import is_pure
from dimorph.units.reading import Units

MAX_CHOICES = 300  # of the repeating columns
MAX_SEPARATED = 12  # groups; a quadratic in more needs too many rows
SPREAD_PRICE = 4  # nodes that a scale is worth which leaves the target's logarithm 1/e the spread
FAULT_PRICE = 100  # for a group that is infinite or not real on some row
VANISHING_PRICE = 20  # for a scale that is zero on some row
LEAST_SPREAD = 0.05  # of that logarithm: a scale gains little by leaving less
MOST_DRAWN = 3000  # choices times columns, where the choices are drawn at random
ROWS_PER_WEIGHT = 8  # that it takes to tell whether a group is a mere factor
STEADY = 0.15  # the most that such a factor's exponent may stray from a whole number
MAX_DEGREE = 5  # of the polynomial that stands for the unknown function of a group
NEAR = 4  # standard errors, within which an exponent is rounded
DENOMINATORS = math.factorial(7)  # a multiple of all that exponents have: it makes them exact
_power = Writer().power


class PiGroups(NamedTuple):
    """The target is `scale` times a function of `trees`."""

    trees: tuple[Node, ...]
    scale: Node
    carried: bool  # whether a constant must carry a part of the target's unit
    columns: tuple[Node, ...]  # each in terms of the groups, where the repeating ones are 1


class _RepeatingSet(NamedTuple):
    repeating: list[int]
    groups: dict[int, np.ndarray]  # by each other column, the exponents of its group
    scale: np.ndarray | None


def choose_groups(inputs: np.ndarray, y: np.ndarray, box: np.ndarray, units: Units) -> PiGroups:
    """From a sample, with a variable in each row of `inputs`, and all rows' `box`."""
    with np.errstate(all="ignore"):
        logs, log_y = np.log(np.abs(inputs)), np.log(np.abs(y))
    logs, vanishes = np.nan_to_num(logs, neginf=0), (box[:, 0] <= 0) & (box[:, 1] >= 0)

    def price(exponents: np.ndarray) -> float:
        """A group should be short, finite and real."""
        faults = (vanishes & (exponents < 0)) | ((box[:, 0] < 0) & (exponents % 1 != 0))
        used = np.abs(exponents[exponents != 0])
        length = len(used) + np.abs(np.log2(used)).sum() / 2
        return float(length + FAULT_PRICE * faults.sum())

    def cost(choice: _RepeatingSet) -> float:
        """The scale should explain much of the target, and vanish nowhere."""
        total = sum(map(price, choice.groups.values()))
        if choice.scale is None:
            return total + VANISHING_PRICE * vanishes[choice.repeating].sum()
        rest = (log_y - choice.scale @ logs)[y != 0]
        spread = np.ptp(np.quantile(rest, [0.2, 0.8])) if len(rest) else 0.0
        total += price(choice.scale) / 2 + VANISHING_PRICE * vanishes[choice.scale != 0].sum()
        return total + SPREAD_PRICE * math.log(spread + LEAST_SPREAD)

    best = min(_choices(units.dimensions), key=cost)
    groups = list(best.groups.values())
    columns = [constant(1)] * len(inputs)
    for k, (column, group) in enumerate(best.groups.items()):
        pure = call("/", variable(k), constant(_factor(group, units)))
        columns[column] = _power(pure, 1 / group[column])
    trees = tuple(_monomial(group, _factor(group, units), box) for group in groups)
    if best.scale is None:
        exponents = _fitted_scale(inputs, logs, y, best, box)
        return PiGroups(trees, _monomial(exponents, 1.0, box), True, tuple(columns))
    plain = [group for group in groups if not vanishes[group != 0].any()]
    exponents = best.scale + _separable(plain, logs, y, best.scale)
    scale = _monomial(exponents, _factor(np.r_[exponents, -1], units), box)
    return PiGroups(trees, scale, False, tuple(columns))


def _choices(dimensions: np.ndarray) -> Iterator[_RepeatingSet]:
    """Every way to pick the repeating columns or, if there are many, some ways."""
    matrix, count = dimensions[:, :-1], dimensions.shape[1] - 1
    rank, measured = int(np.linalg.matrix_rank(matrix)), np.flatnonzero(matrix.any(axis=0))
    picks: list[list[int]] = []
    if math.comb(len(measured), rank) <= MAX_CHOICES:
        picks = [*map(list, combinations(measured.tolist(), rank))]
    else:
        rng = np.random.default_rng(0)
        for _ in range(max(1, min(MAX_CHOICES, MOST_DRAWN // count))):
            picks.append([])
            for column in rng.permutation(measured).tolist():
                if np.linalg.matrix_rank(matrix[:, [*picks[-1], column]]) > len(picks[-1]):
                    picks[-1].append(column)
    for repeating in picks:
        powers, _, found, _ = np.linalg.lstsq(matrix[:, repeating], dimensions, 1e-9)
        if found < rank:
            continue
        solved = np.zeros((count + 1, count))
        solved[:, repeating] = np.round(powers.T * DENOMINATORS, 6) / DENOMINATORS
        groups = {
            column: _whole(np.eye(1, count, column)[0] - solved[column])
            for column in range(count)
            if column not in repeating
        }
        formed = is_pure(np.r_[solved[-1], -1], dimensions)
        yield _RepeatingSet(repeating, groups, solved[-1] if formed else None)


def _whole(exponents: np.ndarray) -> np.ndarray:
    fractions = exponents[exponents % 1 != 0].tolist()
    multiple = math.lcm(*(Fraction(e).limit_denominator(12).denominator for e in fractions))
    return np.round(exponents * multiple, 10)


def _separable(
    groups: list[np.ndarray], logs: np.ndarray, y: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The product of those groups that the target has as a mere factor, at a whole power."""
    i, j = np.triu_indices(len(groups))
    logs, y = logs[:, y != 0], np.abs(y[y != 0])
    if not 0 < len(groups) <= MAX_SEPARATED or len(y) < ROWS_PER_WEIGHT * len(i):
        return 0 * scale
    centred = np.array([group @ logs - np.mean(group @ logs) for group in groups])
    weights = y / (y + np.median(y))  # noise swamps the smallest values
    design = np.vstack([centred, centred[i] * centred[j], np.ones(len(y))]) * weights
    fitted = np.linalg.lstsq(design.T, (np.log(y) - scale @ logs) * weights)[0]
    bends = np.zeros((len(groups),) * 2)
    bends[i, j] = fitted[len(groups) : -1]
    powers, drifts = fitted[: len(groups)], ((bends + bends.T) @ centred).std(axis=1)
    steady = np.abs(powers - powers.round()) + drifts < STEADY
    return (steady * powers.round()) @ np.array(groups)


def _fitted_scale(
    inputs: np.ndarray, logs: np.ndarray, y: np.ndarray, choice: _RepeatingSet, box: np.ndarray
) -> np.ndarray:
    """Where the units leave the repeating columns' exponents open, the data decide."""
    exponents, repeating = np.zeros(len(inputs)), choice.repeating
    rows = (y != 0) & inputs.all(axis=0)
    if not rows.any():
        return exponents
    y, logs = np.abs(y[rows]), logs[:, rows]
    degree = min(MAX_DEGREE, len(y) // (4 * len(choice.groups) + 1))
    others = [np.ones(len(y))]
    for group in choice.groups.values():
        centred = group @ logs - np.mean(group @ logs)
        others += [(centred / (centred.std() or 1)) ** k for k in range(1, degree + 1)]
    weights = y / (y + np.median(y))  # noise swamps the smallest values
    design = np.array([*(logs - logs.mean(axis=1)[:, None])[repeating], *others]) * weights
    inverse = np.linalg.pinv(design.T, 1e-10)
    fitted = inverse @ (np.log(y) * weights)
    errors = np.linalg.norm(inverse, axis=1) * np.std(np.log(y) * weights - fitted @ design)
    for column, value, error in zip(repeating, fitted, errors, strict=False):
        rounder = (round(value * bottom) / bottom for bottom in (1, 2, 3, 4))
        near = next((v for v in rounder if abs(v - value) < NEAR * error + 1e-9), value)
        exponents[column] = round(value) if box[column, 0] < 0 else near
    return exponents


def _factor(exponents: np.ndarray, units: Units) -> float:
    """What turns a product of the columns' numbers into a pure number, such as 0.001 for mm/m."""
    factor = float(np.prod(units.factors[: len(exponents)] ** exponents))
    short = float(f"{factor:.11g}")
    return short if math.isclose(short, factor, rel_tol=1e-14) else factor


def _monomial(exponents: np.ndarray, factor: float, box: np.ndarray) -> Node:
    def base(column: int) -> Node:
        signed = exponents[column] % 1 and box[column, 0] < 0
        return call("abs", variable(column)) if signed else variable(column)

    above, below = (
        [_power(base(j), sign * e) for j, e in enumerate(exponents.tolist()) if sign * e > 0]
        for sign in (1, -1)
    )
    if factor != 1 or not above:
        above.insert(0, constant(factor))
    return chained("/", [chained("*", above), *below])
