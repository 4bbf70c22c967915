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


def round_tree(tree: Node, tolerance: float) -> Node:
    """With the fewest digits in each constant that are within a relative tolerance."""

    def rounded(leaf: Node) -> Node:
        close = (v for v in by_digits(leaf.value) if math.isclose(v, leaf.value, rel_tol=tolerance))
        return constant(next(close, leaf.value)) if leaf.is_free else leaf

    return with_leaves(tree, rounded)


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
    def __init__(self, genes: int, head: int, outputs: int, operators: Sequence[str]) -> None:
        self.genes, self.head, self.outputs, self.operators = genes, head, outputs, operators
        self.length = 2 * head + 1
        self.empty = np.zeros(1, CHROMOSOME)
        self.empty["symbols"], self.empty["weights"] = s.VARIABLE, 1.0
        self.empty["cost"] = math.inf

    def read(self, chromosome: np.void) -> list[Node]:
        """The tree of each output."""
        sums: list[list[tuple[Node, float]]] = [[] for _ in range(self.outputs)]
        for gene in range(self.genes):
            if chromosome["active"] >> gene & 1:
                place = slice(gene * self.length, (gene + 1) * self.length)
                symbols, constants = chromosome["symbols"][place], chromosome["constants"][place]
                tree = decode(symbols.tolist(), constants.tolist(), self.operators)
                sums[gene % self.outputs].append((tree, chromosome["weights"][gene]))
        return list(map(_sum, sums))

    def write(self, trees: Sequence[Node]) -> np.ndarray | None:
        """An array of one chromosome, or None if a term is too long for a gene."""
        array = copied(self.empty)
        chromosome, room = array[0], self.genes // self.outputs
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
                chromosome["active"] |= 1 << gene
        return array
