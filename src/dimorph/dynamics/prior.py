"""The prior over systems, as a cost in nats. Each function is a sum of terms."""

import math
from functools import lru_cache
from typing import NamedTuple

from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import (
    CONSTANT,
    VARIABLE,
    Node,
    call,
    columns_in,
    constant,
    free,
    with_leaves,
)
from dimorph.inference.prior.forms import coincidences, prior
from dimorph.inference.prior.grammar import unsigned_factors

TERM = 0.7  # for each term
DEGREES = (1.9, 0.9, 1.4, 2.3, 4.5, 4.5)  # for a monomial of degree 0, 1 and so on
OTHER_FACTOR = -0.8  # for any other factor, beyond what the prior of formulas asks for it alone
ROUND_FACTOR = 3.0  # for a term's factor that is a round number
ROUND_WITHIN = 1.0  # for each constant inside a term that is round only in these units
TIE = 1.0  # for a factor that equals an earlier one
SHARED_TERM = 0.3  # for a term of an earlier function: what leaves one state often enters another
NOT_QUADRATIC = 2.5  # once for a system, since many end at that degree

CACHED = 4096  # terms
ANY_CONSTANT = free(1.5)


class TermCost(NamedTuple):
    nats: float
    form: str  # the same for terms that differ only in their fitted constants
    degree: float  # infinite unless it is a monomial


def term_cost(term: Node, arity: int) -> TermCost:
    """Returns the cost of a term, without its factor, in a function of so many arguments.

    All fitted constants get one value first, so that terms of one form share a cached cost.
    """
    return _form_cost(with_leaves(term, lambda c: ANY_CONSTANT if c.is_free else c), arity)


@lru_cache(CACHED)
def _form_cost(term: Node, arity: int) -> TermCost:
    """Adds the cost of a term's monomial to what the prior of formulas asks for the rest."""
    degree = 0
    nats = 0.0
    for base, exponent in unsigned_factors(term):
        # A whole power of a variable joins the monomial, as long as DEGREES has a price for that.
        if base.op == VARIABLE and exponent % 1 == 0 and 0 < exponent < len(DEGREES) - degree:
            degree += int(exponent)
        elif base.op != CONSTANT:
            alone = call("*", ANY_CONSTANT, call("pow", base, constant(exponent)))
            variables = len(columns_in(base))
            nats += prior(alone, variables, True)[0] + OTHER_FACTOR + variables * math.log(arity)
            nats += ROUND_WITHIN * coincidences(alone)
    monomials = math.comb(arity + degree - 1, degree)  # the monomials of this degree
    # A lone other factor is as usual as a lone variable.
    monomial = DEGREES[degree or bool(nats)] + math.log(monomials)
    return TermCost(nats + monomial, repr(term), math.inf if nats else degree)


def system_prior(sums: list[dict[Node, Node]], arities: list[int]) -> tuple[float, list]:
    """Returns the cost of functions with these terms and factors, and a list that names the form.

    What a free factor costs is no part of it, but of the evidence.
    """
    cost = 0.0
    form = []
    earlier: list[TermCost] = []
    keys: list[object] = []  # of the earlier factors
    for k, terms in enumerate(sums):
        # A flux is a nonlinear term of an earlier function. Picking one of them may be cheaper than
        # spelling the term out.
        fluxes = {other.form for other in earlier if other.degree > 1}
        cost += TERM * len(terms) - math.lgamma(len(terms) + 1)  # in any order
        for term, factor in terms.items():
            priced = term_cost(term, arities[k])
            as_flux = SHARED_TERM + math.log(len(fluxes)) if priced.form in fluxes else math.inf
            cost += min(priced.nats, as_flux)
            kind = "free"
            if not factor.is_free:
                kind = str(factor.value)
                cost += ROUND_FACTOR + ROUND.get(factor.value, 0.0)
            elif factor.key and factor.key in keys:
                kind = "tied"
                cost += TIE + math.log(len(keys))
            form.append((k, priced.form, kind))
            earlier.append(priced)
            keys.append(factor.key)
    if any(term.degree > 2 for term in earlier):
        cost += NOT_QUADRATIC
    return cost, sorted(form)
