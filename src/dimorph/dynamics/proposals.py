"""Sums of terms for one function of a system, chosen by sparse regression on the weak form."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement, islice

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.likelihood import SystemFit
from dimorph.dynamics.prior import SHARED_TERM, TERM, term_cost
from dimorph.dynamics.space import rescaled, sum_of
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Writer, simplify, usable
from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    ONE,
    Node,
    call,
    chained,
    columns_in,
    exact,
    free,
    leaves,
    operators_in,
    substituted,
    variable,
)
from dimorph.hyperparameters import TUNED
from dimorph.inference.linear_algebra import beyond, regress
from dimorph.inference.prior.grammar import unsigned_factors
from dimorph.inference.proposals.stepwise import forward_selection, orthonormal, unit

BEAM_WIDTH = 60
BEST_OF_SIZE = 3  # sums that are proposed for each count of terms
MOST_TERMS, MOST_ADDED = 7, 2  # in a new sum, and in one that is added to the function
LEAST_SHARE = 0.01  # of the squared errors; a linear prediction is not trusted further
LEAST_SQUARES = 1e-6  # keeps that share finite for an exact fit
INNER_CONSTANT = 2.5  # nats, as a guess for a constant within a term before it is fitted

# What may multiply a monomial. u and v are variables, c is near a value of u, w is a part of its
# range, and p is a power. The search for formulas brings all else.
SHAPES = """
    sin(u); cos(u); sin(u - v); sin(u/w); cos(u/w); sqrt(u**2); sqrt(u); log(u); 1/u; 1/u**2; u**p;
    1/(u + c); 1/(u + w); 1/(1 + (u/c)**2); 1/(1 + (u/c)**(1 + p)); exp(-u/w); exp(-c*p**2/u);
    1/(1 + exp((u - c)/w)); 1/(1 + exp((c - u)/w)); tanh(u/w); sin(u)*cos(v)
"""
CORRECTIONS = "exp(c*u/w); exp(c*w/u); 1/(1 + c*u/w)"  # of a power law; each is 1 for c = 0
LOG_SCATTER, LOG_WIDTHS, POWERS = 0.5, (-3, 0.5), (0.2, 4)  # from which c, w and p are drawn
# Up to degree 1, 2 and so on. A degree that has more is left out.
MOST_MONOMIALS = math.inf, math.inf, 160, 6, 6
MOST_DRAWN, SHAPES_PER_VARIABLE = 320, 40  # terms and shapes, at a time
SLIGHT = 1e-3  # the start of a constant that should hardly change the function at first


class TermRegression(WeakForm):
    """The regression of the kth function on its present terms and on monomials.

    This is SINDy's regression (Brunton, Proctor and Kutz 2016), with the description length to
    choose the terms. Given an `rng`, it also tries the other functions' terms and random ones.
    """

    def __init__(self, fit: SystemFit, k: int, rng: np.random.Generator | None = None) -> None:
        super().__init__(fit, k)
        space = fit.space
        arity = len(self.args)
        self.factors = space.terms(self.part, k)  # of its terms
        others: list[Node] = []  # the terms of the other functions with as many arguments
        for j, count in enumerate(space.arities):
            if j != k and count == arity:
                others += space.terms(fit.tree.args[j], j)
        further = [*others, *self._random_terms(rng)] if rng else []
        self.terms = [*dict.fromkeys([*self.factors, *monomials(arity), *further])]

        # What adding each term does to the predictions.
        each = []  # for each call of the function, a row for each term
        for args, slopes in self.calls:
            columns = np.column_stack([evaluate(term, args) for term in self.terms])
            each.append(self.integrals(slopes, columns))
        self.effects = np.sum(each, axis=0)
        costs = [term_cost(term, arity) for term in self.terms]
        self.degrees = np.array([cost.degree for cost in costs])

        # Each term's price, as the prior will see it. One that another function has is cheap.
        shared = {term_cost(term, arity).form for term in others}
        self.prices = np.full(len(costs), TERM + TUNED.constant_cost)
        for j, (term, cost) in enumerate(zip(self.terms, costs, strict=True)):
            if cost.form in shared and cost.degree > 1:
                self.prices[j] += SHARED_TERM + math.log(len(shared))
            else:
                self.prices[j] += cost.nats + INNER_CONSTANT * sum(c.is_free for c in leaves(term))

        # What the whole function has to explain. A factor's prior is as wide as that.
        values = [factor.value for factor in self.factors.values()]
        # The present terms come first, so this adds their share back to the errors.
        self.whole = fit.errors + values @ self.effects[: len(values)]
        self.variance = self.whole @ self.whole
        self.squares = fit.errors @ fit.errors

    def sums(self, degree: float = math.inf, anew: bool = True) -> list[tuple[float, Node]]:
        """Returns new functions, the best first, each after its likely change in length.

        Each is a sum of terms up to this degree. Unless `anew`, that is added to the function.
        """
        fit = self.fit
        pool = np.flatnonzero(self.degrees <= degree)
        replaced = len(self.factors) if anew else 0  # the count of terms that go
        # The constants that stay may move too, so what they can do is projected out.
        gone = {leaf.key for leaf in leaves(self.part) if anew}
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
                    part = call("+", self.part, self._sum(pool[picks], SLIGHT * values))
                proposals.append((score - to_beat, part))
        return sorted(proposals, key=lambda proposal: proposal[0])

    def _misfit(self, squares: NDArray, count: int) -> NDArray:
        """Returns n/2 log(share of the squares that is left), as the noise would be fitted anew.

        The `count` terms may stand in any order, which makes their sum more probable.
        """
        share = 1 - (self.squares - squares) / (self.squares + LEAST_SQUARES)
        # Below LEAST_SHARE the logarithm goes on as a gentle line, which still ranks the sums.
        logarithm = np.log(share.clip(LEAST_SHARE)) + (share - LEAST_SHARE).clip(max=0)
        return self.fit.filter.readings / 2 * logarithm - math.lgamma(count + 1)

    def _present_score(self, count: int) -> NDArray:
        """Returns the score that forward selection would give the function's first terms."""
        columns = unit(self.effects[:count])
        # Laplace's method, with a normal prior of that variance on each factor.
        precision = np.eye(count) + self.variance * columns @ columns.T
        occam_cost = np.linalg.slogdet(precision)[1] / 2
        return self._misfit(self.squares, count) + occam_cost + self.prices[:count].sum()

    def _sum(self, places: NDArray, values: NDArray) -> Node:
        """Returns the sum of the terms in these places. A factor by run stays so."""
        factors = {}
        for place, value in zip(places, values, strict=True):
            term = self.terms[place]
            old = self.factors.get(term, free(value))
            factors[term] = (
                rescaled(old, value).with_identity(tie=0) if old.differs else free(value)
            )
        return sum_of(factors)

    def _random_terms(self, rng: np.random.Generator) -> Iterator[Node]:
        """Yields terms that hold one of the SHAPES, with constants drawn to suit the arguments.

        A shape stands alone, beside a variable or two, or beside those factors of a present term
        that lack its variable.
        """
        count = len(self.args)
        shapes = _allowed(SHAPES, self.fit.space.operators)
        # Each shape yields count + 3 terms.
        draws = min(MOST_DRAWN // (count + 3), SHAPES_PER_VARIABLE * count) if shapes else 0
        variables = [*map(variable, range(count))]
        present = [*self.factors] or [ONE]
        for _ in range(draws):
            # u and v are the shape's variables, and u times z may stand beside it.
            u, v, z = rng.integers(count, size=3)
            c = rng.choice(self.args[u]) * rng.lognormal(0, LOG_SCATTER)
            w = np.ptp(self.args[u]) * math.exp(rng.uniform(*LOG_WIDTHS))
            p = rng.uniform(*POWERS)
            symbols = variables[u], variables[v], free(c), free(w), free(p)
            shape = substituted(shapes[rng.integers(len(shapes))], symbols)

            powers = unsigned_factors(present[rng.integers(len(present))])
            rest = [Writer().power(f, e) for f, e in powers if u not in columns_in(f)]
            pair = call("*", variables[u], variables[z])
            for factor in (ONE, *variables, pair, chained("*", rest or [ONE])):
                yield call("*", factor, shape)

    def corrections(self) -> Iterator[Node]:
        """Yields factors in one argument each, whose constant as yet keeps them close to 1."""
        for u, values in enumerate(self.args):
            # These stand for u, v, c and w.
            symbols = variable(u), ONE, free(SLIGHT), exact(np.abs(values).mean())
            for correction in _allowed(CORRECTIONS, self.fit.space.operators):
                yield substituted(correction, symbols)


@cache
def monomials(count: int) -> list[Node]:
    """Returns the products of so many variables. Fewer variables reach a higher degree."""
    found = [ONE]
    for degree, most in enumerate(MOST_MONOMIALS, 1):
        if math.comb(count + degree, degree) <= most:
            for factors in combinations_with_replacement(map(variable, range(count)), degree):
                found.append(simplify(chained("*", factors)))
    return found


@cache
def _allowed(texts: str, operators: tuple[str, ...]) -> list[Node]:
    """Returns those of the formulas that these operators can write.

    Their columns are u, v, c, w and p, in that order.
    """
    trees = (parse(text.strip(), "uvcwp")[0] for text in texts.split(";"))
    return [tree for tree in trees if operators_in(tree) <= usable([*operators, "square"])]
