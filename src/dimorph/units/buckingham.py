"""Chooses the dimensionless groups of Buckingham's theorem, and a scale for the target.

A few repeating columns make each other column, and the target, dimensionless. The law in these
groups is the law in the columns with the repeating ones set to 1, so it is never longer.
"""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Writer
from dimorph.formula.tree import ONE, Node, call, chained, constant, variable
from dimorph.units.dimensions import ROUNDING, is_pure
from dimorph.units.reading import Units

MAX_CHOICES = 300  # of the repeating columns
SPREAD_PRICE = 4  # nodes, for each factor of e in the spread that a scale leaves of log(target)
FAULT_PRICE = 100  # for a group that is infinite or not real on some row
VANISHING_PRICE = 20  # for a scale that is zero on some row
LEAST_SPREAD = 0.05  # of that logarithm: a scale gains little by leaving less
MOST_DRAWN = 3000  # choices times columns, where the choices are drawn at random
MAX_DEGREE = 5  # of the polynomial that stands for the unknown function of a group
ROWS_PER_TERM = 4  # of that polynomial
NEAR = 1e-3  # within which an exponent is rounded at once. The search fits any other.
LARGEST_DENOMINATOR = 12  # of an exponent that is made whole
DENOMINATORS = math.factorial(7)  # a multiple of all that exponents have: it makes them exact
_power = Writer().power


class PiGroups(NamedTuple):
    """The target is `scale` times a function of `trees`."""

    trees: list[Node]
    scale: Node
    carried: bool  # whether a constant must carry a part of the target's unit
    columns: list[Node]  # each in terms of the groups, where the repeating ones are 1


class _RepeatingSet(NamedTuple):
    repeating: list[int]  # columns
    groups: dict[int, np.ndarray]  # by each other column, the exponents of its group
    scale: np.ndarray | None  # the exponents that give the target's dimension, if any do


@np.errstate(all="ignore")
def choose_groups(inputs: np.ndarray, y: np.ndarray, box: np.ndarray, units: Units) -> PiGroups:
    """Chooses the groups from a sample, with a variable in each row of `inputs`.

    `box` has each variable's least and greatest value in all rows.
    """
    logs, log_y = np.log(np.abs(inputs)), np.log(np.abs(y))
    least, greatest = box.T
    is_signed = least < 0
    vanishes = (least <= 0) & (greatest >= 0)

    def price(exponents: np.ndarray) -> float:
        """Prices a group, which should be short, finite and real."""
        faults = (vanishes & (exponents < 0)) | (is_signed & (exponents % 1 != 0))
        used = np.abs(exponents[exponents != 0])
        # A column counts 1, and a square or a root of it a half more.
        length = len(used) + np.abs(np.log2(used)).sum() / 2
        return length + FAULT_PRICE * faults.sum()

    def cost(choice: _RepeatingSet) -> float:
        """Prices a choice, whose scale should explain much of the target and vanish nowhere."""
        total = sum(map(price, choice.groups.values()))
        if choice.scale is None:
            return total + VANISHING_PRICE * vanishes[choice.repeating].sum()
        # The logarithm of what the scale leaves of the target, and its spread over the rows.
        rest = (log_y - choice.scale @ np.nan_to_num(logs, neginf=0))[y != 0]
        # The range of the middle 60% is proof against rows near a zero.
        spread = np.ptp(np.quantile(rest, [0.2, 0.8])) if len(rest) else 0.0
        total += price(choice.scale) / 2 + VANISHING_PRICE * vanishes[choice.scale != 0].sum()
        return total + SPREAD_PRICE * math.log(spread + LEAST_SPREAD)

    best = min(_choices(units.dimensions), key=cost)
    columns = [ONE] * len(inputs)
    trees: list[Node] = []
    for column, group in best.groups.items():
        factor = _factor(group, units)
        # With the repeating columns at 1, the group is the factor times a power of this column.
        pure = call("/", variable(len(trees)), constant(factor))
        columns[column] = _power(pure, 1 / group[column])
        trees.append(_monomial(group, factor, is_signed))
    if best.scale is None:
        scale = _monomial(_fitted_scale(logs, y, best, is_signed), 1.0, is_signed)
    else:
        scale = _monomial(best.scale, _factor(np.r_[best.scale, -1], units), is_signed)
    return PiGroups(trees, scale, best.scale is None, columns)


def _choices(dimensions: np.ndarray) -> Iterator[_RepeatingSet]:
    """Yields every way to pick the repeating columns or, if there are many, some ways."""
    matrix = dimensions[:, :-1]  # without the target
    count = matrix.shape[1]
    rank = np.linalg.matrix_rank(matrix)
    measured = np.flatnonzero(matrix.any(axis=0))  # the columns that have a dimension
    picks: Iterable = combinations(measured, rank)
    if math.comb(len(measured), rank) > MAX_CHOICES:
        from scipy.linalg import qr

        # Pivoting takes the longest columns that are independent.
        lengths = np.random.default_rng(0).lognormal(size=(1 + MOST_DRAWN // count, count))
        # So random lengths give random picks. The third result of `qr` is the columns' order.
        picks = (qr(matrix * row, pivoting=True)[2][:rank] for row in lengths)
    for repeating in map(list, picks):
        powers, _, found_rank, _ = np.linalg.lstsq(matrix[:, repeating], dimensions, ROUNDING)
        if found_rank < rank:
            continue
        # Each column's dimension, and last the target's, as powers of the repeating columns.
        solved = np.zeros((count + 1, count))
        solved[:, repeating] = np.round(powers.T * DENOMINATORS, 6) / DENOMINATORS
        # A group is one column over the powers of the repeating ones that have its dimension.
        groups = {
            column: _whole(np.eye(1, count, column)[0] - solved[column])
            for column in range(count)
            if column not in repeating
        }
        has_scale = is_pure(np.r_[solved[-1], -1], dimensions)
        yield _RepeatingSet(repeating, groups, solved[-1] if has_scale else None)


def _whole(exponents: np.ndarray) -> np.ndarray:
    """Raises a group to the least power that makes its exponents whole."""
    fractions = (Fraction(e).limit_denominator(LARGEST_DENOMINATOR) for e in exponents if e % 1)
    multiple = math.lcm(*(fraction.denominator for fraction in fractions))
    return np.round(exponents * multiple, 10)


def _fitted_scale(
    logs: np.ndarray, y: np.ndarray, choice: _RepeatingSet, is_signed: np.ndarray
) -> np.ndarray:
    """Fits the scale's exponents, where the units leave them open.

    The logarithm of the target is linear in theirs, plus a polynomial in each group's.
    """
    exponents = np.zeros(len(logs))
    rows = np.isfinite(logs).all(axis=0) & (y != 0)
    if not rows.any():
        return exponents
    y, logs = np.abs(y[rows]), logs[:, rows]
    logs -= logs.mean(axis=1, keepdims=True)
    # The degree is as high as the count of rows allows.
    degrees = range(1, 1 + min(MAX_DEGREE, len(y) // (ROWS_PER_TERM * len(choice.groups) + 1)))
    powers = [(group @ logs) ** k for group in choice.groups.values() for k in degrees]
    weights = y / (y + np.median(y))  # noise swamps the smallest values
    design = np.array([*logs[choice.repeating], *powers, np.ones(len(y))]) * weights
    fitted = np.linalg.lstsq(design.T, np.log(y) * weights)[0]
    exponents[choice.repeating] = fitted[: len(choice.repeating)]
    halves = np.round(2 * exponents) / 2
    exponents = np.where(np.abs(exponents - halves) < NEAR, halves, exponents)
    return np.where(is_signed, exponents.round(), exponents)


def _factor(exponents: np.ndarray, units: Units) -> float:
    """Returns what makes a product of the columns a pure number, such as 0.001 for mm/m."""
    factor = float(np.prod(units.factors[: len(exponents)] ** exponents))
    # A short number is taken if only rounding errors part the two.
    short = float(f"{factor:.11g}")
    return short if math.isclose(short, factor, rel_tol=1e-14) else factor


def _monomial(exponents: np.ndarray, factor: float, is_signed: np.ndarray) -> Node:
    """Writes the factor times a power of each column. A root of a signed one takes its abs."""
    above, below = [], []
    for column, e in enumerate(exponents.tolist()):
        base = call("abs", variable(column)) if e % 1 and is_signed[column] else variable(column)
        if e > 0:
            above.append(_power(base, e))
        elif e < 0:
            below.append(_power(base, -e))
    if factor != 1 or not above:
        above.insert(0, constant(factor))
    return chained("/", [chained("*", above), *below])
