"""Formulas to and from a chromosome: each output is a sum of genes with weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from dimorph.formula.tree import CONSTANT, Node, call, constant
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import decode, encode
from dimorph.kernels.genome import CHROMOSOME

_ONE = constant(1)


def rounded(value: float, tolerance: float) -> float:
    """The number with the fewest digits that is within a relative tolerance."""
    slack = tolerance * abs(value)
    if not 0 < slack < 1e300:
        return value
    places = -math.floor(math.log10(2 * slack))
    short = round(value, places - 1)
    return short if abs(short - value) <= slack else round(value, places)


def round_tree(node: Node, tolerance: float) -> Node:
    if node.args:
        args = tuple([round_tree(arg, tolerance) for arg in node.args])
        return node if args == node.args else Node(node.op, args)
    return constant(rounded(node.value, tolerance)) if node.op == CONSTANT else node


def _terms(node: Node, sign: float = 1.0) -> list[tuple[float, Node]]:
    if node.op in ("+", "-"):
        return _terms(node.args[0], sign) + _terms(node.args[1], sign if node.op == "+" else -sign)
    weight, rest = _unweighted(node)
    return [(sign * weight, rest)]


def _unweighted(node: Node) -> tuple[float, Node]:
    """A term's leading number, and the term without it."""
    if node.op == CONSTANT:
        return node.value, _ONE
    if node.op not in ("neg", "*", "/"):
        return 1.0, node
    weight, rest = _unweighted(node.args[0])
    if node.op == "neg":
        return -weight, rest
    if rest is _ONE and node.op == "*":
        return weight, node.args[1]
    return weight, call(node.op, rest, node.args[1])


def _sum(terms: Sequence[tuple[float, Node]]) -> Node:
    weighted = [gene if w == 1 else call("*", constant(w), gene) for w, gene in terms]
    return reduce(lambda a, b: call("+", a, b), weighted) if terms else constant(0)


class Genome:
    def __init__(self, rules: np.ndarray, operators: Sequence[str]) -> None:
        self.operators = operators
        self.genes, self.head, self.length, self.outputs = (
            int(rules[name][0]) for name in ("genes", "head", "length", "outputs")
        )
        self.empty = np.zeros(1, CHROMOSOME)
        self.empty["symbols"], self.empty["weights"] = s.VARIABLE, 1.0
        self.empty["cost"] = math.inf

    def read(self, chromosome: np.void, tolerance: float) -> list[Node]:
        """The tree of each output."""
        active, weights = int(chromosome["active"]), chromosome["weights"].tolist()
        symbols, constants, sizes = (chromosome[key] for key in ("symbols", "constants", "sizes"))
        terms: list[list[tuple[float, Node]]] = [[] for _ in range(self.outputs)]
        for gene in range(self.genes):
            if active >> gene & 1:
                place = slice(gene * self.length, gene * self.length + sizes[gene])
                numbers = [c and rounded(c, tolerance) for c in constants[place].tolist()]
                tree = decode(symbols[place].tolist(), numbers, self.operators)
                terms[gene % self.outputs].append((rounded(weights[gene], tolerance), tree))
        return list(map(_sum, terms))

    def write(self, trees: Sequence[Node]) -> np.ndarray | None:
        """An array of one chromosome, or None if a term is too long for a gene."""
        array = self.empty.view(np.uint8).copy().view(self.empty.dtype)
        chromosome, room, active = array[0], self.genes // self.outputs, 0
        for output, tree in enumerate(trees):
            terms = _terms(tree)
            if len(terms) > room:
                terms[room - 1 :] = [(1.0, _sum(terms[room - 1 :]))]
            for k, (weight, term) in enumerate(terms):
                symbols, constants = encode(term, self.operators)
                if len(symbols) > self.head and symbols[self.head :].min() < s.CONSTANT:
                    return None
                gene = output + k * self.outputs
                place = slice(gene * self.length, gene * self.length + len(symbols))
                chromosome["symbols"][place], chromosome["constants"][place] = symbols, constants
                chromosome["weights"][gene] = weight
                active |= 1 << gene
        chromosome["active"] = active
        return array
