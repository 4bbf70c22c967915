"""Simple formulas for some of a table's rows: a polynomial, a power law or an exponential."""

import math

import numpy as np

from dimorph.formula.algebra.regimes import regimes
from dimorph.formula.tree import Node, call, chained, constant, variable
from dimorph.inference.proposals.sparse_sums import FACTOR_PRICE, polynomials
from dimorph.inference.proposals.stepwise import Stepwise
from dimorph.inference.proposals.table import WeightedTable

MAX_COLUMNS = 12
SECTIONS = 8  # of a column, whose targets are compared
FLAT = 1e-13  # of its mean: the range of a target that is constant
EXPONENT_PLACES = 11  # which drops the rounding of a whole one


def part_of(
    table: WeightedTable, rows: np.ndarray, x: np.ndarray | None = None, y: np.ndarray | None = None
) -> WeightedTable:
    """Returns a table of these rows, with other inputs or another target if they are given."""
    x = table.x if x is None else x
    y = table.y if y is None else y
    part = table.with_rows(x[:, rows], y[rows], table.weights[rows])
    part.varying = [j for j in part.varying if j in table.varying]
    part.positive = table.positive
    return part


def likely_columns(table: WeightedTable) -> list[int]:
    """Returns all varying columns or, of many, those along which the mean target changes most."""
    if len(table.varying) <= MAX_COLUMNS:
        return table.varying
    # A row has the target in the order of one column. Its score is the sum of the squared totals of
    # its sections.
    along = table.deviations[np.argsort(table.x[table.varying], kind="stable")]
    scores = sum(part.sum(axis=1) ** 2 for part in np.array_split(along, SECTIONS, axis=1))
    return sorted(table.varying[k] for k in np.argsort(-scores, kind="stable")[:MAX_COLUMNS])


def logarithms(table: WeightedTable, columns: list[int]) -> np.ndarray:
    """Returns these columns, each as its logarithm if it is positive."""
    return np.array([np.log(x) if x.min() > 0 else x for x in table.x[columns]])


def has_one_sign(table: WeightedTable) -> bool:
    return bool(table.y.min() > 0 or table.y.max() < 0)


def simplest(table: WeightedTable, columns: list[int], parent: Node) -> Node:
    """Returns the best of a constant, a polynomial, a product and the parent, in these columns."""
    table.varying = [j for j in table.varying if j in columns]
    level = constant(table.mean)
    if not table.varying or np.ptp(table.y) <= FLAT * abs(table.mean):
        return level
    trees = [level, *polynomials(table, parent)]
    trees += [part.tree for part in regimes(parent, table.x, table.operators, table.positive)[:1]]
    if has_one_sign(table) and table.count > len(table.varying) + 2:
        trees += [product(table, logged) for logged in (True, False)]
    room = table.max_size // 2 - 2  # for another side, and a switch
    return next((fit.tree for fit in table.fits(trees) if fit.size <= room), level)


def product(table: WeightedTable, logged: bool) -> Node:
    """Fits a power law if `logged`, and else an exponential, without its idle variables."""
    x = logarithms(table, table.varying) if logged else table.x[table.varying]
    target = np.log(np.abs(table.y))
    weights = np.abs(table.y) * table.weights  # an error in log y is one in y, over |y|
    design = np.vstack([np.ones(table.count), x])
    prices = np.full(len(design), FACTOR_PRICE)
    regression = Stepwise(design * weights, target * weights, prices)
    kept = regression.pruned([*range(len(design))])
    factors = [constant(math.copysign(1.0, table.mean))]
    for k, weight in zip(kept, regression.weights(kept), strict=True):
        column = variable(table.varying[k - 1])
        if k == 0:  # the intercept
            factors.append(constant(np.exp(weight)))
        elif logged and table.x[column.column].min() > 0:
            factors.append(call("pow", column, constant(round(weight, EXPONENT_PLACES))))
        else:
            factors.append(call("exp", call("*", constant(weight), column)))
    return chained("*", factors)
