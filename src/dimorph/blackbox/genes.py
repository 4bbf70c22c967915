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
    """Returns these chromosomes as one new array. NumPy copies bytes much faster than records."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(CHROMOSOME)


def round_tree(tree: Node, tolerance: float) -> Node:
    """Returns the tree with the fewest digits in each constant, within a relative tolerance."""

    def rounded(leaf: Node) -> Node:
        # The roundings come shortest first. A leaf that is no free constant has none.
        for value in by_digits(leaf.value) if leaf.is_free else ():
            if math.isclose(value, leaf.value, rel_tol=tolerance):
                return constant(value)
        return leaf

    return with_leaves(tree, rounded)


def _unweighted(node: Node) -> tuple[float, Node]:
    """Returns a term's leading number, and the term without it."""
    if node.op == CONSTANT:
        return node.value, ONE
    if node.op not in ("neg", "*", "/"):
        return 1.0, node
    weight, rest = _unweighted(node.args[0])
    if node.op == "neg":
        return -weight, rest
    if rest is ONE and node.op == "*":
        return weight, node.args[1]
    return weight, node.with_arg(0, rest)


def _sum(genes: Sequence[tuple[Node, float]]) -> Node:
    """Returns the sum of the trees, each times its weight."""
    weighted = [
        gene if weight == 1 else call("*", constant(weight), gene) for gene, weight in genes
    ]
    return chained("+", weighted or [ZERO])


class Genome:
    """The layout of a chromosome. Its genes are dealt to the outputs in turn."""

    def __init__(self, genes: int, head: int, outputs: int, operators: Sequence[str]) -> None:
        self.head, self.operators = head, operators
        self.length = 2 * head + 1  # the head, and a tail of head + 1 symbols
        # For each output, the numbers of its genes
        self.genes = [range(output, genes, outputs) for output in range(outputs)]
        self.empty = np.zeros(1, CHROMOSOME)
        self.empty["symbols"] = s.VARIABLE
        self.empty["weights"] = 1.0
        self.empty["cost"] = math.inf

    def read(self, chromosome: np.void) -> list[Node]:
        """Returns the tree of each output."""
        trees = []
        for genes in self.genes:
            weighted = []
            for gene in genes:
                if chromosome["active"] >> gene & 1:  # `active` has a bit for each gene in use
                    place = slice(gene * self.length, (gene + 1) * self.length)
                    symbols = chromosome["symbols"][place].tolist()
                    term = decode(symbols, chromosome["constants"][place].tolist(), self.operators)
                    weighted.append((term, chromosome["weights"][gene]))
            trees.append(_sum(weighted))
        return trees

    def write(self, trees: Sequence[Node]) -> np.ndarray | None:
        """Returns an array of one chromosome, or None if a term is too long for a gene."""
        array = copied(self.empty)
        chromosome = array[0]
        for tree, genes in zip(trees, self.genes, strict=True):
            signed, last = terms(tree), len(genes) - 1  # pairs of a term and its sign
            if len(signed) > len(genes):  # the last gene takes all terms that are left
                signed[last:] = [(_sum(signed[last:]), 1.0)]
            for gene, (whole, sign) in zip(genes, signed, strict=False):
                weight, term = _unweighted(whole)
                symbols, constants = encode(term, self.operators)
                if any(symbols[self.head :] < s.CONSTANT):  # a tail holds no operator
                    return None
                place = slice(gene * self.length, gene * self.length + len(symbols))
                chromosome["symbols"][place] = symbols
                chromosome["constants"][place] = constants
                chromosome["weights"][gene] = sign * weight
                chromosome["active"] |= 1 << gene  # marks the gene as in use
        return array
