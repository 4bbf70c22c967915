"""The terms that the weak form tries in a function, and the ways in which it bends one."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from dimorph.dynamics.prior import DEGREES
from dimorph.formula.algebra.simplify import Writer, usable
from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    ONE,
    Node,
    call,
    chained,
    columns_in,
    free,
    operators_in,
    substituted,
    variable,
)
from dimorph.inference.prior.grammar import unsigned_factors

# What may multiply a product of variables. u and v are variables, c is near a value of u, w is a
# part of its range, and p is a power. The search for formulas brings all else.
_SHAPES = """
    sin(u); cos(u); sin(u - v); sin(u/w); cos(u/w); sqrt(u**2); sqrt(u); log(u); 1/u; 1/u**2; u**p;
    1/(u + c); 1/(u + w); 1/(1 + (u/c)**2); 1/(1 + (u/c)**(1 + p)); exp(-u/w); exp(-c*p**2/u);
    1/(1 + exp((u - c)/w)); 1/(1 + exp((c - u)/w)); tanh(u/w); sin(u)*cos(v)
"""
_BENDS = "u**c; exp(c*u/w); exp(c*w/u); 1/(1 + c*u/w)"  # each is 1 for c = 0
NEAR, LOG_WIDTHS, POWERS = 0.5, (-3, 0.5), (0.2, 4)  # from which c, w and p are drawn
MOST_CUBICS, MOST_HIGHER = 160, 6  # products up to that degree
MOST_SHAPED, SHAPES_FOR_EACH = 320, 40  # terms; and shapes for each variable
SLIGHT = 1e-3


@cache
def products(count: int) -> list[Node]:
    """Of so many variables. The fewer they are, the higher the degree."""
    found = [ONE]
    for degree in range(1, len(DEGREES)):
        most = math.inf if degree < 3 else MOST_CUBICS if degree == 3 else MOST_HIGHER
        if math.comb(count + degree, degree) <= most:
            found += map(_product, combinations_with_replacement(range(count), degree))
    return found


def _product(columns: tuple[int, ...]) -> Node:
    return chained("*", [Writer().power(variable(j), columns.count(j)) for j in sorted({*columns})])


@cache
def _writable(texts: str, operators: tuple[str, ...]) -> list[Node]:
    trees = (parse(text.strip(), "uvcwp")[0] for text in texts.split(";"))
    allowed = usable([*operators, "square"])
    return [tree for tree in trees if operators_in(tree) <= allowed]


def shaped(
    args: np.ndarray, present: Sequence[Node], operators: tuple[str, ...], rng: np.random.Generator
) -> Iterator[Node]:
    """Terms with constants drawn to suit these arguments.

    Some are one of the `present` terms, with a new shape for one of its variables.
    """
    count, shapes = len(args), _writable(_SHAPES, operators)
    for _ in range(min(MOST_SHAPED // (count + 3), SHAPES_FOR_EACH * count) if shapes else 0):
        shape, (u, v, z) = shapes[rng.integers(len(shapes))], rng.integers(count, size=3).tolist()
        c = rng.choice(args[u]) * math.exp(rng.normal(0, NEAR))
        w = np.ptp(args[u]) * math.exp(rng.uniform(*LOG_WIDTHS))
        p = rng.uniform(*POWERS)
        drawn = substituted(shape, [variable(u), variable(v), free(c), free(w), free(p)])
        term = present[int(rng.integers(len(present)))] if present else ONE
        rest = [Writer().power(f, e) for f, e in unsigned_factors(term) if u not in columns_in(f)]
        for other in (
            ONE,
            *map(variable, range(count)),
            _product((u, z)),
            chained("*", rest or [ONE]),
        ):
            yield call("*", other, drawn)


def renamed(term: Node, count: int, rng: np.random.Generator) -> Iterator[Node]:
    """In other variables, as the equations of like states have it."""
    for order in (*(np.roll(range(count), k) for k in range(count)), rng.permutation(count)):
        yield substituted(term, [*map(variable, order.tolist())])


def bent(term: Node, args: np.ndarray, operators: tuple[str, ...]) -> Iterator[Node]:
    """With one more constant, which as yet changes it only slightly."""
    for u, values in enumerate(args):
        given = [variable(u), ONE, free(SLIGHT), free(np.abs(values).mean())]
        for bend in _writable(_BENDS, operators):
            yield call("*", term, substituted(bend, given))
