"""Formulas to and from a chromosome: each output is a sum of genes with weights."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    ZERO,
    Node,
    call,
    chained,
    constant,
    terms,
    with_leaves,
)
from dimorph.inference.fitting.rounding import by_digits
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import decode, encode
from dimorph.kernels.genome import CHROMOSOME


def copied(*arrays: np.ndarray) -> np.ndarray:
    """These chromosomes as one new array. NumPy copies bytes much faster than records."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(CHROMOSOME)


def rounded(value: float, tolerance: float) -> float:
    """The number with the fewest digits that is within a relative tolerance."""
    close = (short for short in by_digits(value) if abs(short - value) <= tolerance * abs(value))
    return next(close, value) if value and tolerance else value


def round_tree(tree: Node, tolerance: float) -> Node:
    return with_leaves(
        tree, lambda leaf: constant(rounded(leaf.value, tolerance)) if leaf.is_free else leaf
    )


def _unweighted(node: Node) -> tuple[float, Node]:
    """A term's leading number, and the term without it."""
    if node.op == CONSTANT:
        return node.value, ONE
    if node.op not in ("neg", "*", "/"):
        return 1.0, node
    weight, rest = _unweighted(node.args[0])
    if node.op == "neg":
        return -weight, rest
    if rest is ONE and node.op == "*":
        return weight, node.args[1]
    return weight, call(node.op, rest, node.args[1])


def _sum(genes: Sequence[tuple[Node, float]]) -> Node:
    weighted = [gene if w == 1 else call("*", constant(w), gene) for gene, w in genes]
    return chained("+", weighted or [ZERO])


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
        sums: list[list[tuple[Node, float]]] = [[] for _ in range(self.outputs)]
        for gene in range(self.genes):
            if active >> gene & 1:
                place = slice(gene * self.length, gene * self.length + sizes[gene])
                numbers = [rounded(c, tolerance) for c in constants[place].tolist()]
                tree = decode(symbols[place].tolist(), numbers, self.operators)
                sums[gene % self.outputs].append((tree, rounded(weights[gene], tolerance)))
        return list(map(_sum, sums))

    def write(self, trees: Sequence[Node]) -> np.ndarray | None:
        """An array of one chromosome, or None if a term is too long for a gene."""
        array = copied(self.empty)
        chromosome, room, active = array[0], self.genes // self.outputs, 0
        for output, tree in enumerate(trees):
            signed = terms(tree)
            if len(signed) > room:
                signed[room - 1 :] = [(_sum(signed[room - 1 :]), 1.0)]
            for k, (whole, sign) in enumerate(signed):
                weight, term = _unweighted(whole)
                symbols, constants = encode(term, self.operators)
                if len(symbols) > self.head and symbols[self.head :].min() < s.CONSTANT:
                    return None
                gene = output + k * self.outputs
                place = slice(gene * self.length, gene * self.length + len(symbols))
                chromosome["symbols"][place], chromosome["constants"][place] = symbols, constants
                chromosome["weights"][gene] = sign * weight
                active |= 1 << gene
        chromosome["active"] = active
        return array
