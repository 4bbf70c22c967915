"""The library of terms that the weak form tries in an unknown function."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.algebra.simplify import Writer, simplify, usable
from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    ONE,
    Node,
    call,
    chained,
    columns_in,
    exact,
    free,
    operators_in,
    substituted,
    variable,
)
from dimorph.inference.prior.grammar import unsigned_factors

# What may multiply a monomial. u and v are variables, c is near a value of u, w is a part of its
# range, and p is a power. The search for formulas brings all else.
SHAPES = """
    sin(u); cos(u); sin(u - v); sin(u/w); cos(u/w); sqrt(u**2); sqrt(u); log(u); 1/u; 1/u**2; u**p;
    1/(u + c); 1/(u + w); 1/(1 + (u/c)**2); 1/(1 + (u/c)**(1 + p)); exp(-u/w); exp(-c*p**2/u);
    1/(1 + exp((u - c)/w)); 1/(1 + exp((c - u)/w)); tanh(u/w); sin(u)*cos(v)
"""
CORRECTIONS = "exp(c*u/w); exp(c*w/u); 1/(1 + c*u/w)"  # of a power law; each is 1 for c = 0
LOG_SCATTER, LOG_WIDTHS, POWERS = 0.5, (-3, 0.5), (0.2, 4)  # from which c, w and p are drawn
MOST_MONOMIALS = (
    math.inf,
    math.inf,
    160,
    6,
    6,
)  # up to degree 1, 2 and so on, or that one is left out
MOST_TERMS, SHAPES_PER_VARIABLE = 320, 40  # that are drawn at a time
SLIGHT = 1e-3  # the start of a constant that should hardly change the function at first


@cache
def monomials(count: int) -> list[Node]:
    """Returns the products of so many variables. Fewer variables reach a higher degree."""
    found = [ONE]
    for degree, most in enumerate(MOST_MONOMIALS, 1):
        if math.comb(count + degree, degree) <= most:
            for factors in combinations_with_replacement(map(variable, range(count)), degree):
                found.append(simplify(chained("*", factors)))
    return found


def random_terms(
    args: NDArray, present: list[Node], operators: tuple[str, ...], rng: np.random.Generator
) -> Iterator[Node]:
    """Yields terms that hold one of the SHAPES, with constants drawn to suit these arguments.

    A shape stands alone, beside a variable or two, or beside the factors of one of the `present`
    terms that lack its variable.
    """
    count = len(args)
    shapes = _allowed(SHAPES, operators)
    draws = min(MOST_TERMS // (count + 3), SHAPES_PER_VARIABLE * count) if shapes else 0
    variables = [*map(variable, range(count))]
    for _ in range(draws):
        u, v, z = rng.integers(count, size=3)
        c = rng.choice(args[u]) * rng.lognormal(0, LOG_SCATTER)
        w = np.ptp(args[u]) * math.exp(rng.uniform(*LOG_WIDTHS))
        p = rng.uniform(*POWERS)
        symbols = variables[u], variables[v], free(c), free(w), free(p)
        shape = substituted(shapes[rng.integers(len(shapes))], symbols)

        term = present[rng.integers(len(present))] if present else ONE
        rest = [Writer().power(f, e) for f, e in unsigned_factors(term) if u not in columns_in(f)]
        pair = call("*", variables[u], variables[z])
        for factor in (ONE, *variables, pair, chained("*", rest or [ONE])):
            yield call("*", factor, shape)


def corrections(args: NDArray, operators: tuple[str, ...]) -> Iterator[Node]:
    """Yields factors in one argument each, whose constant as yet keeps them close to 1."""
    for u, values in enumerate(args):
        symbols = variable(u), ONE, free(SLIGHT), exact(np.abs(values).mean())
        for correction in _allowed(CORRECTIONS, operators):
            yield substituted(correction, symbols)


@cache
def _allowed(texts: str, operators: tuple[str, ...]) -> list[Node]:
    """Returns those of the formulas that these operators can write."""
    trees = (parse(text.strip(), "uvcwp")[0] for text in texts.split(";"))
    return [tree for tree in trees if operators_in(tree) <= usable([*operators, "square"])]
