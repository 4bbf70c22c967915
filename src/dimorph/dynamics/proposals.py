"""Sums of terms for one function of a system, chosen by least squares on the weak form."""

import math
from collections.abc import Iterator, Sequence
from itertools import filterfalse, islice

import numpy as np

from dimorph.dynamics.prior import SHARED_TERM, TERM, term_cost
from dimorph.dynamics.space import rescaled, sum_of
from dimorph.dynamics.terms import SLIGHT, bent, products, renamed, shaped
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.factoring import is_polynomial
from dimorph.formula.tree import Node, call, free, leaves
from dimorph.hyperparameters import TUNED
from dimorph.inference.linear_algebra import TINY, beyond, regress
from dimorph.inference.proposals.stepwise import forward_selection

BEAM, BEST_OF_SIZE, MOST_TERMS, MOST_ADDED = 60, 3, 7, 2
LEAST_SHARE = 0.01  # of the squared errors; a linear prediction is not trusted further
INNER_CONSTANT = 2.5  # nats, as a guess before it is fitted
DISTINCT = 1e-6  # the least share of a constant's effect that the others must leave

ProposedSums = list[tuple[float, Node]]  # the best first, each with its likely change in length


class Regression:
    """Of a function on its present terms, on products of its arguments and on `further` ones.

    A sum is either the function `anew`, or is added to it.
    """

    def __init__(self, weak: WeakForm, further: Sequence[Node] = ()) -> None:
        self.weak, self.fit, self.factors = weak, weak.fit, weak.factors
        self.products, errors = products(len(weak.args)), weak.fit.errors
        terms = [*dict.fromkeys([*self.factors, *self.products, *further])]
        self.effects = dict(zip(terms, weak.effects(terms), strict=True))
        self.shared = {term_cost(term, len(weak.args)).form for term in weak.others}
        self.prices = {term: self._price(term) for term in terms}
        self.absent = terms[len(self.factors) :]
        # What the function has to explain. A term's prior is as wide as that.
        self.whole = errors + sum(c.value * self.effects[term] for term, c in self.factors.items())
        self.variance = self.whole @ self.whole

        series = weak.fit.series
        moved = np.any([slopes.any(axis=0) for _, slopes in weak.calls], axis=0)  # of the states
        moved |= not series.is_read.all()  # a hidden one moves the others
        self.rows = np.isfinite(series.states[:, moved]).sum()
        self.squares = np.square(errors.reshape(-1, len(moved))[:, moved]).sum() + DISTINCT
        self.other_squares = errors @ errors - self.squares

    def _price(self, term: Node) -> float:
        """As the prior will see it, if another function has the term too."""
        priced = term_cost(term, len(self.weak.args))
        nats = priced.nats + INNER_CONSTANT * sum(leaf.is_free for leaf in leaves(term))
        if priced.form in self.shared and priced.degree > 1:
            nats = SHARED_TERM + math.log(len(self.shared))
        return TERM + TUNED.constant_cost + nats

    def _misfit(self, squares: np.ndarray, count: int) -> np.ndarray:
        """With the noise of the states that the function moves fitted anew; terms have no order."""
        share = (squares - self.other_squares) / self.squares
        logarithm = np.log(share.clip(LEAST_SHARE)) + (share - LEAST_SHARE).clip(max=0)
        return self.rows / 2 * logarithm - math.lgamma(count + 1)

    def _score_to_beat(self, anew: bool) -> float:
        terms, errors = [*self.factors] if anew else [], self.fit.errors
        effects = np.reshape([self.effects[term] for term in terms], (-1, len(errors)))
        directions = _directions(effects)
        precision = np.eye(len(terms)) + self.variance * directions @ directions.T
        cost = np.linalg.slogdet(precision)[1] / 2 + sum(self.prices[term] for term in terms)
        return self._misfit(errors @ errors, len(terms)) + cost

    def _best(
        self, effects: np.ndarray, prices: np.ndarray, most: int, anew: bool
    ) -> Iterator[tuple[float, list[int], np.ndarray]]:
        """The best few subsets of each size: each one's change in length, places and factors."""
        # The constants that stay may move too, so what they can do is taken out.
        replaced = {leaf.key for leaf in leaves(self.weak.part) if anew}
        staying = self.fit.jacobian.T[[leaf.key not in replaced for leaf in self.fit.system.owners]]
        _, strengths, basis = np.linalg.svd(_directions(staying), full_matrices=False)
        both = np.vstack([_directions(effects), self.whole if anew else self.fit.errors])
        left = beyond(basis[strengths > DISTINCT], both)

        level, norms = self._score_to_beat(anew), np.linalg.norm(effects, axis=1)
        beams = forward_selection(left[:-1], left[-1], self._misfit, prices, self.variance, BEAM)
        for beam in islice(beams, most):
            for score, picks in beam[:BEST_OF_SIZE]:
                yield score - level, picks, regress(left[picks], left[-1]) / norms[picks]

    def _sum(self, factors: dict[Node, float]) -> Node:
        """To be fitted. A factor that differed by run does so still."""
        new = {term: free(value) for term, value in factors.items()}
        for term, old in self.factors.items():
            if old.differs and term in new:
                new[term] = rescaled(old, factors[term]).with_identity(tie=0)
        return sum_of(new)

    def sums(self, pool: Sequence[Node], anew: bool = True) -> ProposedSums:
        """Of these terms. One that is only added starts small, since the rest must make room."""
        found, most = [], max(MOST_TERMS, len(self.factors)) if anew else MOST_ADDED
        effects = np.reshape([self.effects[term] for term in pool], (-1, len(self.whole)))
        prices = np.array([self.prices[term] for term in pool])
        for change, picks, values in self._best(effects, prices, most, anew):
            factors = values if anew else SLIGHT * values
            part = self._sum({pool[k]: factor for k, factor in zip(picks, factors, strict=True)})
            found.append((change, part if anew else call("+", self.weak.part, part)))
        return sorted(found, key=lambda proposal: proposal[0])

    def bends(self) -> ProposedSums:
        """The function with one term bent."""
        args, operators = self.weak.args, self.fit.space.operators
        pairs = [(old, new) for old in self.factors for new in bent(old, args, operators)]
        if not pairs:
            return []
        found, effects = [], self.weak.effects([call("-", new, old) for old, new in pairs])
        for change, (k,), _ in self._best(effects, np.full(len(pairs), INNER_CONSTANT), 1, False):
            old, new = pairs[k]
            factors = {new if term == old else term: c.value for term, c in self.factors.items()}
            found.append((change, self._sum(factors)))
        return found


def polynomials(weak: WeakForm) -> list[ProposedSums]:
    """Up to degree 2, of any degree, and with terms added."""
    regression = Regression(weak)
    quadratics = regression.products[: math.comb(len(weak.args) + 2, 2)]
    added = regression.sums(regression.absent, anew=False)
    return [regression.sums(quadratics), regression.sums(regression.products), added]


def any_sums(weak: WeakForm, known: Sequence[Node], rng: np.random.Generator) -> list[ProposedSums]:
    """Likewise, with `known` terms, drawn ones, and the system's own in other variables."""
    present = filterfalse(is_polynomial, [*weak.factors, *weak.others])
    copies = [copy for term in present for copy in renamed(term, len(weak.args), rng)]
    drawn = shaped(weak.args, [*weak.factors], weak.fit.space.operators, rng)
    regression = Regression(weak, [*known, *copies, *drawn])
    pools = [*regression.effects], [*weak.factors], regression.products
    added = regression.sums(regression.absent, anew=False)
    return [*map(regression.sums, pools), added, regression.bends()]


def _directions(effects: np.ndarray) -> np.ndarray:
    return effects / (np.linalg.norm(effects, axis=1, keepdims=True) + TINY)
