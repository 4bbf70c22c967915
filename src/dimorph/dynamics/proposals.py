"""Sums of terms for one function of a system, chosen by sparse regression on the weak form."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.prior import SHARED_TERM, TERM, term_cost
from dimorph.dynamics.space import rescaled, sum_of
from dimorph.dynamics.terms import SLIGHT, monomials
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.tree import Node, call, free, leaves
from dimorph.hyperparameters import TUNED
from dimorph.inference.linear_algebra import beyond, regress
from dimorph.inference.proposals.stepwise import forward_selection, orthonormal, unit

BEAM_WIDTH = 60
BEST_OF_SIZE = 3  # sums that are proposed for each count of terms
MOST_TERMS, MOST_ADDED = 7, 2  # in a new sum, and in one that is added to the function
LEAST_SHARE = 0.01  # of the squared errors; a linear prediction is not trusted further
LEAST_SQUARES = 1e-6  # keeps that share finite for an exact fit
INNER_CONSTANT = 2.5  # nats, as a guess for a constant within a term before it is fitted


class TermRegression:
    """The regression of a function on its present terms, on monomials and on `further` terms.

    This is SINDy's regression (Brunton, Proctor and Kutz 2016), with the description length to
    choose the terms.
    """

    def __init__(self, weak: WeakForm, further: Iterable[Node] = ()) -> None:
        self.weak = weak
        self.fit = fit = weak.fit
        self.terms = [*dict.fromkeys([*weak.factors, *monomials(len(weak.args)), *further])]
        self.effects = weak.effects(self.terms)
        costs = [term_cost(term, len(weak.args)) for term in self.terms]
        self.degrees = np.array([cost.degree for cost in costs])

        # Each term's price, as the prior will see it. One that another function has is cheap.
        shared = {term_cost(term, len(weak.args)).form for term in weak.others}
        self.prices = np.full(len(costs), TERM + TUNED.constant_cost)
        for k, (term, cost) in enumerate(zip(self.terms, costs, strict=True)):
            if cost.form in shared and cost.degree > 1:
                self.prices[k] += SHARED_TERM + math.log(len(shared))
            else:
                self.prices[k] += cost.nats + INNER_CONSTANT * sum(c.is_free for c in leaves(term))

        # What the whole function has to explain. A factor's prior is as wide as that.
        values = [factor.value for factor in weak.factors.values()]
        self.whole = fit.errors + values @ self.effects[: len(values)]
        self.variance = self.whole @ self.whole
        self.squares = fit.errors @ fit.errors

    def sums(self, degree: float = math.inf, anew: bool = True) -> list[tuple[float, Node]]:
        """Returns new functions, the best first, each after its likely change in length.

        Each is a sum of terms up to this degree. Unless `anew`, that is added to the function.
        """
        fit = self.fit
        pool = np.flatnonzero(self.degrees <= degree)
        replaced = len(self.weak.factors) if anew else 0  # the count of terms that go
        # The constants that stay may move too, so what they can do is projected out.
        gone = {leaf.key for leaf in leaves(self.weak.part) if anew}
        staying = orthonormal(fit.jacobian.T[[leaf.key not in gone for leaf in fit.system.owners]])
        columns = beyond(staying, unit(self.effects[pool]))
        target = beyond(staying, self.whole if anew else fit.errors)
        norms = np.linalg.norm(self.effects[pool], axis=1)

        proposals = []
        to_beat = self._present_score(replaced)
        beams = forward_selection(
            columns, target, self._misfit, self.prices[pool], self.variance, BEAM_WIDTH
        )
        for beam in islice(beams, max(MOST_TERMS, replaced) if anew else MOST_ADDED):
            for score, picks in beam[:BEST_OF_SIZE]:
                values = regress(columns[picks], target) / norms[picks]
                if anew:
                    part = self._sum(pool[picks], values)
                else:  # it starts small, since the other terms must make room
                    part = call("+", self.weak.part, self._sum(pool[picks], SLIGHT * values))
                proposals.append((score - to_beat, part))
        return sorted(proposals, key=lambda proposal: proposal[0])

    def _misfit(self, squares: NDArray, count: int) -> NDArray:
        """Returns n/2 log(share of the squares that is left), as the noise would be fitted anew.

        The `count` terms may stand in any order, which makes their sum more probable.
        """
        share = 1 - (self.squares - squares) / (self.squares + LEAST_SQUARES)
        logarithm = np.log(share.clip(LEAST_SHARE)) + (share - LEAST_SHARE).clip(max=0)
        return self.fit.filter.readings / 2 * logarithm - math.lgamma(count + 1)

    def _present_score(self, count: int) -> NDArray:
        """Returns the score that forward selection would give the function's first terms."""
        columns = unit(self.effects[:count])
        precision = np.eye(count) + self.variance * columns @ columns.T
        occam_cost = np.linalg.slogdet(precision)[1] / 2
        return self._misfit(self.squares, count) + occam_cost + self.prices[:count].sum()

    def _sum(self, places: NDArray, values: NDArray) -> Node:
        """Returns the sum of the terms in these places. A factor by run stays so."""
        factors = {}
        for place, value in zip(places, values, strict=True):
            term = self.terms[place]
            old = self.weak.factors.get(term, free(value))
            factors[term] = (
                rescaled(old, value).with_identity(tie=0) if old.differs else free(value)
            )
        return sum_of(factors)
