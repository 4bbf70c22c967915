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

TERM = 0.7
DEGREES = (1.9, 0.9, 1.4, 2.3, 4.5, 4.5)  # of a term's product of variables
OTHER_FACTOR = -0.8  # beyond what the prior of formulas asks for it alone
ROUND_FACTOR = 3.0
ROUND_WITHIN = 1.0  # for each constant inside a term that is round only in these units
TIE = 1.0  # two factors are one
SHARED_TERM = 0.3  # what leaves one state often enters another
NOT_QUADRATIC = 2.5  # once for a system, since many end at that degree

CACHED = 4096
_ANY = free(1.5)  # stands for a fitted constant


class TermCost(NamedTuple):
    nats: float
    form: str  # the same for terms that differ only in their fitted constants
    degree: float  # infinite unless it is a product of variables


def term_cost(term: Node, arguments: int) -> TermCost:
    """That of its product of variables, and what the prior of formulas asks for the rest."""
    return _form_cost(with_leaves(term, lambda leaf: _ANY if leaf.is_free else leaf), arguments)


@lru_cache(CACHED)
def _form_cost(term: Node, arguments: int) -> TermCost:
    degree, nats = 0, 0.0
    for base, e in unsigned_factors(term):
        if base.op == VARIABLE and e % 1 == 0 and 0 < e < len(DEGREES) - degree:
            degree += int(e)
        elif base.op != CONSTANT:
            alone, count = call("*", _ANY, call("pow", base, constant(e))), len(columns_in(base))
            nats += prior(alone, count, True)[0] + OTHER_FACTOR + count * math.log(arguments)
            nats += ROUND_WITHIN * coincidences(alone)
    products = math.comb(arguments + degree - 1, degree)  # of this degree
    product = DEGREES[degree or bool(nats)] + math.log(products)
    return TermCost(nats + product, repr(term), math.inf if nats else degree)


def system_prior(sums: list[dict[Node, Node]], arities: list[int]) -> tuple[float, list]:
    """From each function's terms, with their factors: the cost, and what tells the form."""
    cost, forms, earlier, factors = 0.0, [], list[TermCost](), list[Node]()
    for k, terms in enumerate(sums):
        fluxes = {term.form for term in earlier if term.degree > 1}
        cost += TERM * len(terms) - math.lgamma(len(terms) + 1)  # in any order
        for term, factor in terms.items():
            priced = term_cost(term, arities[k])
            as_flux = SHARED_TERM + math.log(len(fluxes)) if priced.form in fluxes else math.inf
            price, kind = _factor_cost(factor, factors)
            cost += min(priced.nats, as_flux) + price
            forms.append((k, priced.form, kind))
            earlier.append(priced)
            factors.append(factor)
    is_quadratic = all(term.degree <= 2 for term in earlier)
    return cost + (0 if is_quadratic else NOT_QUADRATIC), sorted(forms)


def _factor_cost(factor: Node, earlier: list[Node]) -> tuple[float, str]:
    """And its kind. What a free one costs is a part of the evidence."""
    if not factor.is_free:
        return ROUND_FACTOR + ROUND.get(factor.value, 0.0), str(factor.value)
    if factor.key and any(other.key == factor.key for other in earlier):
        return TIE + math.log(len(earlier)), "tied"
    return 0.0, "free"
