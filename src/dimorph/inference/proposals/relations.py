"""Exact laws that are linear in their constants, once a link is taken off the target.

Without noise, any terms that include the right ones fit exactly, and pruning then leaves just
those. So these searches can be far more generous than one that must stay short on its way.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import (
    ONE,
    Node,
    call,
    chained,
    constant,
    size,
    variable,
    walk,
    with_leaves,
)
from dimorph.inference.linear_algebra import TINY, basis_of, beyond, regress
from dimorph.inference.links import HOLE, OUTERS, Link, fixed_links
from dimorph.inference.proposals.stepwise import Stepwise, best_columns
from dimorph.inference.proposals.table import WeightedTable

LEAST_ROWS, ROWS = 40, 400
MAX_VARIABLES = 10
ROUGH = 0.03  # an error that is likelier to be noise than a law that is yet to be found
LEAST_ERROR = 1e-20
ITERATIONS = 20  # of a law's fit
AMPLIFIED = 100  # times the rounding of the target, for that of the inputs

# A ratio of polynomials.
MAX_DEGREE, MAX_DENSE = 6, 130  # the latter counts the monomials of a numerator
DEPENDENT = 1e-11  # the most that other columns leave of one that they explain
NEGLIGIBLE = 1e-7  # a weight on a column of length 1
MAX_RATIO_TERMS = 24

# A sum of monomials.
MAX_TERMS, FEW_TERMS, TERMS_PER_STEP = 48, 12, 6  # in a pursuit; few under a rare link
KEPT_TERMS, SHORT = 8, 10  # from one round to the next, and in a law
ROUNDS = 3
# A first round earns a second with this error, and with at most so many times the search's least.
PROMISING, BEHIND = 1e-3, 30
JITTER = 0.25  # of the first exponents, before they are rounded
BRANCHES = ("+", "-", "exp", "log", "sin", "cos", "tanh")  # of the parent, that serve as bases
MAX_BRANCHES, BRANCH_SIZE = 3, 6
MAX_ROOTED = 4  # variables, each of which may get these exponents too:
FRACTIONS = (1 / 2, -1 / 2, 1 / 3, -1 / 3)


def relations(table: WeightedTable, parent: Node) -> Iterator[Node]:
    if len(table.varying) > MAX_VARIABLES or table.count < LEAST_ROWS or table.least_error > ROUGH:
        return
    plain = list(map(variable, table.varying))
    # In log y, the exponent of (1 - x)**n is a factor of the logarithm of its base.
    bases = plain + [call(op, ONE, x) for x in plain for op in "+-" if table.box[x.column, 1] < 1]
    logs = [call("log", base) for base in bases if "log" in table.operators]
    extended = _Monomials(table, plain + _branches(table, parent), logs, ROWS // 2)
    dense = _Monomials(table, plain, [], ROWS)
    for link, most_terms in _links(table):
        target, slope = link.inverted(table.x[:, :ROWS], table.y[:ROWS])
        target = np.log(target) if link.product else target  # a product is exp of a sum
        if table.late or not (dense.bases and slope.all() and np.isfinite(target).all()):
            continue
        trees = [_pursuit(extended, target[: extended.rows], most_terms)]
        if table.turn == 1 and "/" in table.operators and not link.product:
            trees.insert(0, _ratio(dense, target))
        for tree in filter(None, trees):
            fit = table.fit(link.around(call("exp", tree) if link.product else tree), ITERATIONS)
            if fit.error <= dense.solved and (simple := table.simplified(fit.tree)):
                yield simple


def _links(table: WeightedTable) -> list[tuple[Link, int]]:
    """Those of the islands and the root of an inverse, each with the terms that it may try."""
    sums, inverses, roots, outers = (
        fixed_links(kind, table.y, table.operators) for kind in ("sum", "inverse", "root", "outer")
    )
    both = [Link(root.around(call("/", ONE, HOLE))) for root in roots if inverses]
    usual = [
        *sums,
        *inverses,
        *roots,
        *both,
        *(link for link in outers if link.outer not in OUTERS),
    ]
    rare = [(link, FEW_TERMS) for link in outers if link not in usual]
    return rare + [(link, MAX_TERMS) for link in usual]


def _branches(table: WeightedTable, parent: Node) -> list[Node]:
    """Some of its short brackets and functions, with whole or short constants.

    No weight outside a branch could make up for a constant that is only nearly right.
    """

    def rounded(leaf: Node) -> Node:
        short = float(f"{leaf.value:.2g}") if abs(leaf.value) > 10 else round(leaf.value)
        return constant(short) if leaf.is_free else leaf

    short = (node for node in walk(parent) if node.op in BRANCHES and size(node) < 2 * BRANCH_SIZE)
    found = dict.fromkeys(table.simplified(with_leaves(node, rounded)) for node in short)
    branches = [
        node for node in found if node and node.op in BRANCHES and size(node) <= BRANCH_SIZE
    ]
    return [branches[k] for k in table.rng.permutation(len(branches))[:MAX_BRANCHES]]


class _Monomials:
    """Products of powers of some bases, and of at most one of the `extras`.

    A monomial is a row of exponents. Each base is scaled to a typical size of 1.
    """

    def __init__(
        self, table: WeightedTable, bases: list[Node], extras: list[Node], rows: int
    ) -> None:
        self.table, self.rows = table, min(rows, table.count)
        self.solved = max(LEAST_ERROR, AMPLIFIED * table.rounding)
        values = {tree: evaluate(tree, table.x[:, :rows]) for tree in (*bases, *extras)}
        self.bases = [tree for tree, value in values.items() if 0 < np.ptp(value) < np.inf]
        self.is_extra = np.array([tree in extras for tree in self.bases], bool)
        usable = np.reshape([values[tree] for tree in self.bases], (-1, self.rows))
        self.units = np.array([np.median(np.abs(value[value != 0])) for value in usable])
        self.logs = np.log(np.abs(usable) / self.units[:, None] + TINY)
        self.negative = (usable < 0).astype(float)
        self.divides = usable.all(axis=1) & ~self.is_extra & ("/" in table.operators)
        rooted = np.array(["pow" in table.operators and not tree.args for tree in self.bases], bool)
        self.has_roots = (usable > 0).all(axis=1) & rooted

    def values(self, exponents: np.ndarray) -> np.ndarray:
        sizes = np.exp(exponents @ self.logs)
        return sizes * (1 - 2 * (exponents @ self.negative % 2)) if self.negative.any() else sizes

    def neighbours(self, exponents: np.ndarray) -> np.ndarray:
        """The monomials that differ from one of these in one exponent, by a small step."""
        whole = np.eye(len(self.bases))
        fractions = FRACTIONS if self.has_roots.sum() <= MAX_ROOTED else ()
        steps = np.vstack([whole, -whole, *(whole[self.has_roots] * e for e in fractions)])
        near = (exponents[:, None] + steps).reshape(-1, len(whole))
        near = np.round(6 * np.vstack([exponents, near])) / 6  # so that thirds add up exactly
        allowed = ((near >= 0) | self.divides) & (np.abs(near) <= MAX_DEGREE)
        return near[allowed.all(axis=1) & (near @ self.is_extra < 2)]

    def sum(self, exponents: np.ndarray, weights: np.ndarray) -> Node:
        terms = []
        for row, weight in zip(exponents, weights, strict=True):
            powers = [call("pow", self.bases[k], constant(row[k])) for k in np.flatnonzero(row)]
            terms.append(chained("*", [constant(weight / np.prod(self.units**row)), *powers]))
        return chained("+", terms)


def _relative(target: np.ndarray) -> np.ndarray:
    """Weights under which errors are relative, but near 0, and the target has length 1."""
    weights = 1 / (np.abs(target) + np.median(np.abs(target)) / 4)
    return weights / np.linalg.norm(weights * target)


def _unit(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the lengths that they had. One that is not finite becomes 0."""
    norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    return np.where(((norms > 0) & (norms < np.inf))[:, None], columns / norms[:, None], 0), norms


def _ratio(monomials: _Monomials, target: np.ndarray) -> Node | None:
    """y = P/Q makes P - y*Q vanish. So among the columns m and y*m, for monomials m of rising
    degree, the first that those before it explain gives the simplest P and Q.
    """
    count, room = len(monomials.bases), min(MAX_DENSE, len(target) // 3)
    degree = max(d for d in range(MAX_DEGREE + 1) if math.comb(count + d, d) <= room)
    picks = combinations_with_replacement(range(count + 1), degree)  # of 1 and the bases
    exponents = np.array([np.bincount(np.array(m, int), minlength=count + 1)[1:] for m in picks])
    exponents = np.repeat(exponents[np.argsort(exponents.sum(axis=1), kind="stable")], 2, axis=0)
    is_below = np.arange(len(exponents)) % 2 == 1
    columns = monomials.values(exponents) * _relative(target)
    columns[is_below] *= -target
    columns, norms = _unit(columns)
    dependent = np.abs(np.asarray(np.linalg.qr(columns.T, "r")).diagonal()) < DEPENDENT
    for last in np.flatnonzero(dependent)[:MAX_RATIO_TERMS]:
        before, weights = np.flatnonzero(~dependent[:last]), np.zeros(len(columns))
        weights[before], weights[last] = regress(columns[before], columns[last]), -1
        used = np.abs(weights) > NEGLIGIBLE
        if used.sum() > MAX_RATIO_TERMS:
            return None
        top, bottom = used & ~is_below, used & is_below
        if top.any() and bottom.any():
            weights /= norms * (weights / norms)[bottom][0]
            return call("/", *(monomials.sum(exponents[k], weights[k]) for k in (top, bottom)))
    return None


def _pursuit(monomials: _Monomials, target: np.ndarray, most: int) -> Node | None:
    """A sum of monomials with round exponents. Each round grows many terms, and keeps a few.

    It starts from 1 and from the power law that fits best.
    """
    weights, rng = _relative(target), monomials.table.rng
    goal = target * weights
    design = np.vstack([monomials.logs * ~monomials.is_extra[:, None], np.ones(len(goal))])
    slopes = regress(design, np.log(np.abs(target) + TINY))[:-1]
    power_law = np.round(slopes + rng.uniform(-JITTER, JITTER, len(slopes)))
    starts = np.array([0 * power_law, power_law])
    terms, bar = starts[:0], min(PROMISING, BEHIND * monomials.table.least_error)
    for _ in range(ROUNDS if most > FEW_TERMS else 1):
        terms, error = _grown(monomials, terms, starts, target, min(most, len(goal) / 3))
        if not len(terms) or error > max(bar, monomials.solved) or monomials.table.late:
            return None
        regression = Stepwise(monomials.values(terms) * weights, goal, 2 * abs(terms).sum(axis=1))
        kept = regression.pruned([*range(len(terms))], SHORT)
        if regression.error(kept) <= monomials.solved:
            return monomials.sum(terms[kept], regression.weights(kept))
        terms, bar = terms[regression.pruned(kept, KEPT_TERMS)], error / 2
    return None


def _grown(
    monomials: _Monomials, terms: np.ndarray, starts: np.ndarray, target: np.ndarray, most: float
) -> tuple[np.ndarray, float]:
    """Forward selection among the neighbours of the terms so far. Also gives the error."""
    weights, new = _relative(target), np.vstack([starts, terms])
    pool: dict[bytes, np.ndarray] = {}
    columns = np.zeros((0, len(target)))  # what the terms leave of each in the pool
    while True:
        basis = basis_of(monomials.values(terms) * weights)
        left = beyond(basis, target * weights)
        if left @ left <= monomials.solved or not len(new) or len(terms) >= most:
            return terms, float(left @ left)
        pool |= {row.tobytes(): row for row in monomials.neighbours(new) + 0.0}
        rows = np.array([*pool.values()])
        fresh = _unit(monomials.values(rows[len(columns) :]) * weights)[0]
        columns = np.vstack([beyond(basis[-len(new) :], columns), beyond(basis, fresh)])
        new = rows[best_columns(columns, left, TERMS_PER_STEP)]
        terms = np.vstack([terms, new])
