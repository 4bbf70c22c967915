"""Sums of terms for one function of a system, chosen by least squares on the weak form."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.prior import TERM, term_cost
from dimorph.dynamics.space import BY_RUN, sum_of
from dimorph.dynamics.terms import SLIGHT, bent, nudged, products, shaped
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node, call, free, leaves
from dimorph.hyperparameters import TUNED
from dimorph.inference.linear_algebra import TINY, beyond, regress
from dimorph.inference.proposals.stepwise import LEAST_PIVOT, forward_selection
from dimorph.parameters.by_group import identity

BEAM, BEST_OF_SIZE, MOST_TERMS, MOST_ADDED = 60, 3, 7, 2
MOST_LEADS, BEST_LEADS = 150, 8  # terms with inner constants: those tried, and those proposed
MOST_INNER, MOST_BESIDE, POOL = 2, 3, 30  # of such a term: constants, other terms, and their choice
LEAST_SHARE = 0.01  # of the squared errors; a linear prediction is not trusted further
INNER_CONSTANT = 2.5  # nats, as a guess before it is fitted
DISTINCT = 1e-6  # the least share of a constant's effect that the others must leave


class ProposedSum(NamedTuple):
    change: float  # that is likely in the system's length
    part: Node


class Effects(NamedTuple):
    """What terms do to the predictions, one in each row. All is 0 for one that is not finite."""

    directions: np.ndarray
    norms: np.ndarray
    variances: np.ndarray  # of the priors on the directions' weights


class Regression:
    """Of the kth function on its present terms, on products of its arguments and on `further` ones.

    A sum is either the function `anew`, or is added to it.
    """

    def __init__(self, weak: WeakForm, k: int, further: Sequence[Node] = ()) -> None:
        self.weak, self.calls, self.part = weak, [*weak.calls(k)], weak.tree.args[k]
        self.args, errors = self.calls[0][0], weak.now.errors
        self.factors = weak.space.terms(self.part, k)
        self.terms = [*dict.fromkeys([*self.factors, *products(len(self.args)), *further])]
        self.present = range(len(self.factors))  # these three are places among the terms
        self.absent = range(len(self.factors), len(self.terms))
        self.products = [*map(self.terms.index, products(len(self.args)))]
        self.prices, self.columns = (
            np.array([*map(self._price, self.terms)]),
            self._columns(self.terms),
        )

        weights = [leaf.value for leaf in self.factors.values()] * self.columns.norms[self.present]
        self.whole = errors + weights @ self.columns.directions[self.present]  # to be explained
        moved = np.any([slopes.any(axis=0) for _, slopes in self.calls], axis=0)  # of the states
        moved |= not weak.series.is_read.all()  # a hidden one moves the others
        self.rows = np.isfinite(weak.series.states[:, moved]).sum()
        self.squares = np.square(errors.reshape(-1, len(moved))[:, moved]).sum() + DISTINCT
        self.other_squares = errors @ errors - self.squares

    def _price(self, term: Node) -> float:
        inner = sum(leaf.is_free for leaf in leaves(term))
        nats = term_cost(term, len(self.args)).nats
        return nats + TERM + TUNED.constant_cost + INNER_CONSTANT * inner

    def _columns(self, terms: Sequence[Node]) -> Effects:
        each = [(slopes, _values(terms, args)) for args, slopes in self.calls]
        columns = np.sum([self.weak.integrals(*pair) for pair in each], axis=0)
        norms = np.linalg.norm(columns, axis=0)
        # A factor's prior is as wide as what would double a rate.
        slopes, values = each[0]
        effects = np.square(slopes / self.weak.speeds).max(axis=1) @ values**2 / len(values)
        usable = (norms > 0) & (norms < 1e150) & (effects > 0)
        found = columns / norms, norms, norms**2 / effects
        return Effects(*(np.where(usable, array, 0.0).T for array in found))

    def _left(self, columns: np.ndarray, anew: bool) -> np.ndarray:
        """The columns and lastly their target, less what the constants that stay can do."""
        now, replaced = self.weak.now, {leaf.key for leaf in leaves(self.part) if anew}
        stays = [leaf.key not in replaced for leaf in self.weak.parameters]
        staying = now.jacobian[:, np.unique(now.program.places[:, stays])]
        basis, strengths, _ = np.linalg.svd(staying / (np.hypot.reduce(staying) + TINY), False)
        both = np.vstack([columns, self.whole if anew else now.errors])
        return beyond(basis.T[strengths > DISTINCT], both)

    def _misfit(self, squares: np.ndarray, count: int) -> np.ndarray:
        """With the noise of the states that the function moves fitted anew; terms have no order."""
        share = (squares - self.other_squares) / self.squares
        logarithm = np.log(share.clip(LEAST_SHARE)) + (share - LEAST_SHARE).clip(max=0)
        return self.rows / 2 * logarithm - math.lgamma(count + 1)

    def _level(self, anew: bool) -> float:
        """The score to beat."""
        terms, errors = self.present if anew else range(0), self.weak.now.errors
        triangle = np.linalg.qr(self.columns.directions[terms].T, "r")
        pivots = np.resize(np.diagonal(triangle) ** 2, len(terms))
        occam = np.log1p(self.columns.variances[terms] * pivots) / 2
        return float(self._misfit(errors @ errors, len(terms)) + (self.prices[terms] + occam).sum())

    def _best(
        self, columns: Effects, prices: np.ndarray, most: int, anew: bool
    ) -> Iterator[tuple[float, list[int], np.ndarray]]:
        """The best few subsets of each size: each one's change in length, columns and factors."""
        left, level = self._left(columns.directions, anew), self._level(anew)
        beams = forward_selection(
            left[:-1], left[-1], self._misfit, prices, columns.variances, BEAM
        )
        for beam in islice(beams, most):
            for score, picks in beam[:BEST_OF_SIZE]:
                yield score - level, picks, regress(left[picks], left[-1]) / columns.norms[picks]

    def _sum(self, terms: list[Node], factors: np.ndarray) -> Node:
        pairs = zip(terms, factors, strict=True)
        return sum_of({term: _anew(self.factors.get(term, ONE), c) for term, c in pairs})

    def sums(self, pool: Sequence[int], anew: bool = True) -> list[ProposedSum]:
        """Of these terms. One that is only added starts small, since the rest must make room."""
        found, most = [], max(MOST_TERMS, len(self.present)) if anew else MOST_ADDED
        columns = Effects(*(array[pool] for array in self.columns))
        for change, picks, factors in self._best(columns, self.prices[pool], most, anew):
            terms = [self.terms[pool[i]] for i in picks]
            part = self._sum(terms, factors if anew else SLIGHT * factors)
            found.append(ProposedSum(change, part if anew else call("+", self.part, part)))
        return sorted(found, key=lambda proposal: proposal.change)

    def bends(self) -> list[ProposedSum]:
        """The function with one term bent."""
        operators = self.weak.space.operators
        pairs = [(old, new) for old in self.factors for new in bent(old, self.args, operators)]
        if not pairs:
            return []
        found, columns = [], self._columns([call("-", new, old) for old, new in pairs])
        for change, (i,), _ in self._best(columns, np.full(len(pairs), INNER_CONSTANT), 1, False):
            old, new = pairs[i]
            factors = {new if term == old else term: c for term, c in self.factors.items()}
            found.append(
                ProposedSum(
                    change, sum_of({term: _anew(c, c.value) for term, c in factors.items()})
                )
            )
        return found

    def around(self, leads: list[int], pool: list[int]) -> list[ProposedSum]:
        """Each leading term with its inner constants free to move, and a few from the pool.

        Such a term seldom wins by its first constants alone. This is stepwise regression for all
        the leads at once, on each one's Gram matrix of the pool and lastly the target.
        """
        if not leads:
            return []
        grams, paid = self._after_leads(leads, pool)
        each, picks, found = np.arange(len(leads)), np.c_[leads], []
        for count in range(1, MOST_BESIDE + 2):
            scores = np.nan_to_num(paid + self._misfit(grams[:, -1, -1], count), nan=np.inf)
            found += [(scores[i], picks[i].tolist()) for i in np.argsort(scores)[:BEST_LEADS]]

            pivots = np.einsum("gii->gi", grams)[:, :-1]
            pivots = np.where(pivots > LEAST_PIVOT, pivots, np.nan)
            prices = self.prices[pool] + np.log1p(self.columns.variances[pool] * pivots) / 2
            squares = grams[:, -1:, -1] - grams[:, -1, :-1] ** 2 / pivots
            new = np.nan_to_num(prices + self._misfit(squares, count), nan=np.inf).argmin(axis=1)
            row = grams[each, new] / np.sqrt(pivots[each, new])[:, None]  # of the Cholesky factor
            grams, paid = grams - row[:, :, None] * row[:, None], paid + prices[each, new]
            picks = np.c_[picks, np.take(pool, new)]
        proposals, level = [], self._level(anew=True)
        for score, terms in sorted(found)[:BEST_LEADS]:
            if score < math.inf:
                factors = (
                    regress(self.columns.directions[terms], self.whole) / self.columns.norms[terms]
                )
                part = self._sum([self.terms[i] for i in terms], factors)
                proposals.append(ProposedSum(score - level, part))
        return proposals

    def _after_leads(self, leads: list[int], pool: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """For each lead, the Gram matrix of what it and its slopes leave; and what they cost."""
        moved = [term for i in leads for term in nudged(self.terms[i], MOST_INNER)]
        near = self._columns(moved).directions.reshape(len(leads), MOST_INNER, -1)
        first = self.columns.directions[leads, None]
        blocks = np.concatenate([first, (near - first) * (near != 0) / SLIGHT], axis=1)
        left = self._left(np.vstack([*blocks, self.columns.directions[pool]]), anew=True)
        blocks, others = left[: -len(pool) - 1].reshape(blocks.shape), left[-len(pool) - 1 :]

        unit = np.eye(MOST_INNER + 1)
        inner, across = blocks @ blocks.mT + LEAST_PIVOT * unit, blocks @ others.T
        grams = others @ others.T - across.mT @ np.linalg.solve(inner, across)
        occam = np.linalg.slogdet(unit + self.columns.variances[leads, None, None] * inner)[1] / 2
        return grams, self.prices[leads] + occam


def polynomials(weak: WeakForm, k: int) -> list[list[ProposedSum]]:
    """Lists of proposals, each best first: up to degree 2, of any degree, and with terms added."""
    regression = Regression(weak, k)
    quadratics = regression.products[: math.comb(len(regression.args) + 2, 2)]
    added = regression.sums(regression.absent, anew=False)
    return [regression.sums(quadratics), regression.sums(regression.products), added]


def any_sums(
    weak: WeakForm, k: int, known: Sequence[Node], rng: np.random.Generator
) -> list[list[ProposedSum]]:
    """Likewise, with `known` terms and drawn ones."""
    args, present = next(weak.calls(k))[0], [*weak.space.terms(weak.tree.args[k], k)]
    regression = Regression(weak, k, [*known, *shaped(args, present, weak.space.operators, rng)])
    terms = regression.terms
    curved = [i for i, term in enumerate(terms) if any(leaf.is_free for leaf in leaves(term))]
    simple = sorted({*regression.present, *regression.products[:POOL]})
    return [
        *map(regression.sums, (range(len(terms)), regression.present, regression.products)),
        regression.sums(regression.absent, anew=False),
        regression.around(rng.permutation(curved)[:MOST_LEADS].tolist(), simple),
        regression.bends(),
    ]


def _anew(old: Node, value: float) -> Node:
    """A factor to fit. If the old one differed by run, so does this."""
    values = np.array(identity(old).values) * value / old.value
    return free(value, partition=BY_RUN, values=(*values.tolist(),)) if old.differs else free(value)


def _values(terms: Sequence[Node], args: np.ndarray) -> np.ndarray:
    """A column for each. Many terms share a factor, which is evaluated once."""

    @cache
    def value(node: Node) -> np.ndarray:
        return value(node.args[0]) * value(node.args[1]) if node.op == "*" else evaluate(node, args)

    return np.array([*map(value, terms)]).T
