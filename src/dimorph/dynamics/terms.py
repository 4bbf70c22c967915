"""The terms that the weak form tries in a function, and the ways in which it bends one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from dimorph.dynamics.space import DEGREES
from dimorph.formula.algebra.simplify import Inexpressible, Writer, simplify
from dimorph.formula.parameter import ROUND
from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    ONE,
    VARIABLE,
    Node,
    call,
    chained,
    columns_in,
    constant,
    constants_in,
    replaced,
    substituted,
    variable,
)
from dimorph.inference.prior.grammar import unsigned_factors as factors

# What may multiply a product of variables. u and v are variables, c is near a value of u, w is a
# part of its range, and p is a power. The search for formulas brings all else.
_SHAPES = """
    sin(u); cos(u); sin(u - v); sin(u/w); cos(u/w); sqrt(u**2); sqrt(u); log(u); 1/u; 1/u**2; u**p;
    1/(u + c); 1/(u + w); 1/(1 + (u/c)**2); 1/(1 + (u/c)**(1 + p)); exp(-u/w); exp(-c*p**2/u);
    1/(1 + exp((u - c)/w)); 1/(1 + exp((c - u)/w)); tanh(u/w)
"""
_BENDS = "u**c; exp(c*u/w); exp(c*w/u); 1/(1 + c*u/w)"  # each is 1 for c = 0
MOST_CUBICS, MOST_SHAPED = 160, 320
SLIGHT = 1e-3


@cache
def products(count: int) -> list[Node]:
    """Of so many variables. The fewer they are, the higher the degree."""
    found = [ONE]
    for degree in range(1, len(DEGREES)):
        if degree < 3 or math.comb(count + degree, degree) <= (MOST_CUBICS if degree == 3 else 6):
            found += map(_product, combinations_with_replacement(range(count), degree))
    return found


def _product(columns: tuple[int, ...]) -> Node:
    return chained("*", [Writer().power(variable(j), columns.count(j)) for j in sorted({*columns})])


@cache
def _writable(texts: str, operators: tuple[str, ...]) -> list[Node]:
    trees = []
    for text in texts.split(";"):
        with suppress(Inexpressible):
            tree = parse(text.strip(), "uvcwp")[0]
            simplify(substituted(tree, _typical(0, 1)), operators)
            trees.append(tree)
    return trees


def _typical(u: int, v: int) -> list[Node]:
    return [variable(u), variable(v), constant(1.0123), constant(1.234), constant(1.345)]


def shaped(
    args: np.ndarray, own: Sequence[Node], operators: tuple[str, ...], rng: np.random.Generator
) -> Iterator[tuple[Node, Node]]:
    """Terms with constants drawn to suit these arguments, each also with typical constants.

    Some are one of the function's `own` terms, with a new shape for one of its variables.
    """
    count, shapes = len(args), _writable(_SHAPES, operators)
    for _ in range(min(MOST_SHAPED // (count + 3), 40 * count) if shapes else 0):
        shape, (u, v, z) = shapes[rng.integers(len(shapes))], rng.integers(count, size=3).tolist()
        c = args[u, rng.integers(args.shape[1])] * math.exp(rng.normal(0, 0.5))
        w, p = np.ptp(args[u]) * math.exp(rng.uniform(-3, 0.5)), rng.uniform(0.2, 4)
        drawn = substituted(shape, [variable(u), variable(v), *map(constant, (c, w, p))])
        typical = substituted(shape, _typical(u, v))
        kept = [
            pair
            for pair in factors(own[int(rng.integers(len(own)))] if own else ONE)
            if u not in columns_in(pair[0])
        ]
        rest = chained("*", [ONE, *(Writer().power(base, e) for base, e in kept)])
        for other in (ONE, *map(variable, range(count)), _product((u, z)), *[rest] * bool(kept)):
            yield call("*", other, drawn), call("*", other, typical)


def renamed(term: Node, count: int, rng: np.random.Generator) -> Iterator[Node]:
    """In other variables, as the equations of like states have it."""
    for order in (*(np.roll(range(count), k) for k in range(count)), rng.permutation(count)):
        yield substituted(term, [*map(variable, order.tolist())])


def nudged(term: Node, count: int) -> list[Node]:
    """So many copies, each with another of its fitted constants moved slightly, if any is left."""
    values = [*dict.fromkeys(value for value in constants_in(term) if value not in ROUND)][:count]
    moved = [replaced(term, constant(value), constant(value * (1 + SLIGHT))) for value in values]
    return moved + [term] * (count - len(values))


def bent(term: Node, args: np.ndarray, operators: tuple[str, ...]) -> Iterator[Node]:
    """With one more constant, which as yet changes it only slightly."""
    for u, values in enumerate(args):
        leaves = [variable(u), ONE, constant(SLIGHT), constant(np.abs(values).mean())]
        for bend in _writable(_BENDS, operators):
            yield call("*", term, substituted(bend, leaves))
    yield from _bent_within(term, np.ptp(args, axis=1), False)


def _bent_within(node: Node, ranges: np.ndarray, inside: bool) -> Iterator[Node]:
    if node.op == VARIABLE:
        yield call("+", node, constant(SLIGHT * ranges[node.column]))
        if inside:
            yield call("*", constant(1 + SLIGHT), node)
            yield call("pow", node, constant(1 + SLIGHT))
    elif node.op in ("+", "-"):
        yield call("pow", node, constant(1 + SLIGHT))
    inside |= node.op not in ("*", "/", "square", "cube")
    for i, arg in enumerate(node.args):
        for own in _bent_within(arg, ranges, inside):
            yield node._replace(args=(*node.args[:i], own, *node.args[i + 1 :]))
