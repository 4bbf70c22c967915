"""Exact laws in which a power of the target is a short sum of monomials, perhaps under a link.

Without noise, any terms that include the right ones fit exactly, and pruning then leaves just
those. So this search can be far more generous than one that must stay short on its way.
"""

from collections.abc import Iterator

import numpy as np

from dimorph.formula.tree import ONE, Node, call, constant, size, variable, walk, with_leaves
from dimorph.inference.linear_algebra import basis_of, beyond, regress
from dimorph.inference.links import Link, fixed_links
from dimorph.inference.proposals.equations import (
    Monomials,
    Polynomial,
    may_be_an_angle,
    may_have_a_law,
)
from dimorph.inference.proposals.stepwise import Stepwise, best_columns, unit
from dimorph.inference.proposals.table import WeightedTable

ROWS = 144
OTHER_POWERS = (-1, 2, -2)  # of the target
MAX_DEGREE = 6
MAX_TERMS, FEW_TERMS, TERMS_PER_STEP = 48, 12, 6  # in a pursuit; few under an outer function
KEPT_TERMS, SHORT = 8, 10  # from one round to the next, and in a law
ROUNDS = 3
# A first round earns a second with this error, and with at most so many times the search's least.
PROMISING, BEHIND = 1e-3, 30
GAIN = 10  # by which a later round must lower the error, to earn another
JITTER = 0.25  # of the first exponents, before they are rounded
BRANCHES = ("+", "-", "exp", "log", "sin", "cos", "tanh")  # of a formula, that serve as bases
MAX_BRANCHES, BRANCH_SIZE = 2, 6
# What each turn allows beyond plain monomials. It is one thing only, since idle terms mislead.
TURNS = ("outer", "log", "target", "cos", "target", "pow", "target")
FACTOR_PRICE = 2  # nats, for each power of a base
ROWS_PER_TERM = 3
SMALL_TARGET = 1 / 4  # of the median: below it, errors count as absolute and not as relative
EXPONENT_STEPS = 6  # in a whole power, so that halves and thirds add up exactly
LARGE_CONSTANT = 10  # beyond which one keeps two digits in a branch, and is not made whole
FRACTIONS = (1 / 2, -1 / 2, 1 / 3, -1 / 3)  # further exponents


def sums_of_monomials(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes the exact formulas in which y, 1/y, y² or 1/y² is a short sum of monomials."""
    if not may_have_a_law(table):
        return
    allowed = TURNS[(table.turn - 1) % len(TURNS)]
    plain = [*map(variable, table.varying)]
    bases = plain + _branches(table, parent)
    extras = []
    if allowed == "outer":
        for link in fixed_links("outer", table.y, table.operators):
            is_exp = link.outer.op == "*"  # ±exp(u) is common, and the other links are rare
            logarithms = _logarithms(table, plain) if link.product or is_exp else []
            most = MAX_TERMS if is_exp else FEW_TERMS
            yield from Pursuit(table, bases, logarithms, link).laws(1, most=most)
    elif allowed == "log":
        extras = _logarithms(table, plain)
    elif allowed == "cos" and "cos" in table.operators:
        extras = [call("cos", x) for x in plain if may_be_an_angle(table, x)]

    pursuit = Pursuit(table, bases, [x for x in extras if x not in bases], Link(), allowed == "pow")
    yield from pursuit.laws(1)
    leading = table.rng.permutation(pursuit.kept)
    for power in OTHER_POWERS:
        yield from pursuit.laws(power)
    if allowed == "target":  # one more term is y times a monomial m
        # Each row of the identity is the monomial of one variable.
        variables = table.rng.permutation(np.eye(len(plain), len(pursuit.units)))
        for monomial in leading[: table.turn]:
            yield from pursuit.laws(2, monomial)  # y = m + sqrt(sum)
        for monomial in variables[: table.turn]:
            yield from pursuit.laws(1, monomial)  # y = sum/(1 + m)


def _branches(table: WeightedTable, parent: Node) -> list[Node]:
    """Draws a few short brackets and functions from the parent and the best formula.

    Their constants are rounded: no weight outside a branch can mend one that is nearly right.
    """

    def rounded(leaf: Node) -> Node:
        is_large = abs(leaf.value) > LARGE_CONSTANT
        short = float(f"{leaf.value:.2g}") if is_large else round(leaf.value)
        return constant(short) if leaf.is_free else leaf

    nodes = (node for tree in (parent, table.best.tree) for node in walk(tree))
    short = (node for node in nodes if node.op in BRANCHES and size(node) < 2 * BRANCH_SIZE)
    found = dict.fromkeys(table.simplified(with_leaves(node, rounded)) for node in short)
    branches = [
        node for node in found if node and node.op in BRANCHES and size(node) <= BRANCH_SIZE
    ]
    branches = [node for node in branches if 0 < np.ptp(table.values(node)) < np.inf]
    table.rng.shuffle(branches)
    branches.sort(key=lambda node: node.op not in ("sin", "cos"))  # no sum of powers imitates these
    least = 1 if branches and branches[0].op in ("sin", "cos") else 0
    return branches[: table.rng.integers(least, MAX_BRANCHES + 1)]


def _logarithms(table: WeightedTable, plain: list[Node]) -> list[Node]:
    """Returns log(x) and log(1 ± x) where they exist. In log y, an exponent multiplies these."""
    positive = [x for x in plain if table.box[x.column, 0] > 0]
    shares = [x for x in plain if np.abs(table.box[x.column]).max() < 1]
    bases = positive + [call(op, ONE, x) for x in shares for op in "+-"]
    return [call("log", base) for base in bases if "log" in table.operators]


class Pursuit(Monomials):
    """Forward selection among monomials. Each has powers of the bases, and one extra at most.

    With `roots`, an exponent may also be a multiple of a half or a third.
    """

    def __init__(
        self,
        table: WeightedTable,
        bases: list[Node],
        extras: list[Node],
        link: Link,
        roots: bool = False,
    ) -> None:
        super().__init__(table, bases + extras, link, ROWS)
        count = len(self.units)
        self.kept = np.zeros((0, count))  # the terms that the last round kept
        self._is_extra = np.arange(count) >= len(bases)
        self._is_extra[-1] = False  # the last column is the target
        # Whether each may have a negative exponent: it is never 0, and is no extra.
        self._divides = self.columns.all(axis=1) & ~self._is_extra
        whole = np.eye(count)[:-1]
        rooted = [k for k, base in enumerate(bases) if not base.args and self.columns[k].min() > 0]
        fractions = FRACTIONS if roots and "pow" in table.operators else ()
        # The changes of a monomial's exponents: none, or one of them by ±1 or by a fraction.
        self._steps = np.vstack(
            [0 * whole[:1], whole, -whole, *(whole[rooted] * e for e in fractions)]
        )

    def laws(
        self, power: int, times_y: np.ndarray | None = None, most: int = MAX_TERMS
    ) -> Iterator[Node]:
        """Yields the formulas for which this power of the target is exactly a sum of monomials.

        Each round grows up to `most` terms, from 1 and from the best power law, and keeps a few.
        `times_y` is a monomial whose product with y is one more term.
        """
        if self.table.late or not self.is_usable:
            return
        y = np.eye(len(self.units))[-1:]  # the target, as a monomial
        target = self.values(power * y)[0]
        weights = 1 / (np.abs(target) + SMALL_TARGET * np.median(np.abs(target)))
        weights /= np.linalg.norm(weights * target)
        goal = target * weights
        starts = np.vstack([0 * y, self._power_law(power)])
        # It starts with no terms, or for the monomial m with y·m and m**power.
        terms = y[:0] if times_y is None else np.vstack([y + times_y, power * times_y])
        most = min(most, len(goal) // ROWS_PER_TERM)
        bar = min(PROMISING, BEHIND * self.table.best.error)
        for _ in range(ROUNDS if most > FEW_TERMS else 1):
            terms, error = self._grown(terms, starts, goal, weights, most)
            if not len(terms) or not error < 1:
                return
            is_plain = power == 1 and times_y is None  # then later calls want its kept terms
            if error > max(bar, self.solved) and not is_plain:
                return
            prices = FACTOR_PRICE * abs(terms).sum(axis=1)
            regression = Stepwise(self.values(terms) * weights, goal, prices)
            kept = regression.pruned([*range(len(terms))], SHORT)
            if regression.error(kept) <= self.solved:
                # The equation is that the sum, less the target's power, is 0.
                exponents = np.vstack([terms[kept], power * y])
                yield from self.solutions(
                    Polynomial(exponents, np.r_[regression.weights(kept), -1])
                )
                return
            self.kept = terms = terms[regression.pruned(kept, KEPT_TERMS)]
            if error > bar:
                return
            bar = error / GAIN

    def _power_law(self, power: int) -> np.ndarray:
        """Returns the exponents of the best power law for this power of the target, made whole."""
        logs = self.logs * self._divides[:, None]
        logs[-1] = 1  # the target's row becomes the intercept
        slopes = regress(logs, power * self.logs[-1])[:-1]
        return np.r_[np.round(slopes + self.table.rng.uniform(-JITTER, JITTER, len(slopes))), 0]

    def _neighbours(self, exponents: np.ndarray) -> np.ndarray:
        """Returns the monomials without y that are one step in one exponent from one of these."""
        near = (exponents[exponents[:, -1] == 0, None] + self._steps).reshape(-1, len(self.units))
        near = np.round(EXPONENT_STEPS * near) / EXPONENT_STEPS + 0.0  # + 0.0 turns -0.0 into 0.0
        allowed = ((near >= 0) | self._divides) & (np.abs(near) <= MAX_DEGREE)
        return near[allowed.all(axis=1) & (near @ self._is_extra < 2)]

    def _grown(
        self,
        terms: np.ndarray,
        starts: np.ndarray,
        goal: np.ndarray,
        weights: np.ndarray,
        most: int,
    ) -> tuple[np.ndarray, float]:
        """Adds the best neighbouring terms, a few at a time. Returns all terms and the error."""
        new = np.vstack([starts, terms])
        pool: dict[bytes, np.ndarray] = {}  # the candidates, each once, in the order of `columns`
        columns = np.zeros((0, len(goal)))  # what the terms leave of each in the pool
        while True:
            basis = basis_of(self.values(terms) * weights)
            left = beyond(basis, goal)
            if not left @ left > self.solved or not len(new) or len(terms) >= most:
                return terms, float(left @ left)
            pool |= {row.tobytes(): row for row in self._neighbours(new)}
            rows = np.array([*pool.values()])
            fresh = unit(self.values(rows[len(columns) :]) * weights)
            # The old candidates need only lose their parts along the newest terms.
            columns = np.vstack([beyond(basis[-len(new) :], columns), beyond(basis, fresh)])
            new = rows[best_columns(columns, left, TERMS_PER_STEP)]
            terms = np.vstack([terms, new])
