"""Loads the workspace's program, and evaluates each of its nodes on a block of rows."""

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.operations import apply_defined, fill, operate
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import address, either
from dimorph.kernels.workspace import Record


@inlined
def append_karva(work: Record, symbols: Record, constants: Record, start: int) -> int:
    """Adds the expressed part of the Karva string at `start` to the program; returns its root."""
    node = root = work.nodes
    end = root + 1  # the first node that is nobody's argument yet
    while node < end:
        symbol = symbols[start + node - root]
        work.symbol[node] = symbol
        work.constant[node] = constants[start + node - root]
        work.left[node] = end
        end += s.arity(symbol)
        work.right[node] = end - 1
        node += 1
    work.nodes = end
    return root


@helper
def append_gene(work: Record, chromosome: Record, gene: int, rules: Record) -> int:
    """Adds a gene to the program, and returns its root."""
    return append_karva(work, chromosome.symbols, chromosome.constants, gene * rules.length)


@inlined
def load_gene(work: Record, chromosome: Record, gene: int, rules: Record) -> None:
    """Makes a gene the whole program, so that its root is node 0."""
    work.nodes = 0
    append_gene(work, chromosome, gene, rules)


@inlined
def use_inputs(work: Record, inputs: np.ndarray) -> None:
    """Lets programs read their variables from the rows of an array."""
    work.inputs, work.input_stride = address(inputs), inputs.strides[0]
    work.rows = inputs.shape[1]


@inlined
def register(work: Record, node: int) -> int:
    """Returns the address of the room for a block of a node's values."""
    return address(work.registers[node])


@inlined
def variable(work: Record, symbol: int) -> int:
    """Returns the address of a variable's first row."""
    return work.inputs + (symbol - s.VARIABLE) * work.input_stride


@inlined
def execute(work: Record, code: int, node: int, a: int, b: int, c: int, end: int) -> None:
    """Computes `end` bytes of a node's values from those of the nodes a, b and c."""
    at = work.location
    if code == s.CONSTANT:
        fill(at[node], work.constant[node], end)
    elif s.is_defined(min(code, s.CONSTANT)):  # a higher code is a `pair` of built-in ones
        apply_defined(work, 3 * code, at[node], at[a], at[b], end)
    else:
        operate(code, at[node], at[a], at[b], at[c], end)


@helper
def evaluate(work: Record, start: int, rows: int) -> None:
    """Leaves each node's values at `work.location`. Variables are read in place."""
    steps = 0
    for node in range(work.nodes - 1, -1, -1):  # free of branches, which would be unpredictable
        symbol = work.symbol[node]
        in_place = variable(work, symbol) + 8 * start
        work.location[node] = either(symbol > s.CONSTANT, in_place, register(work, node))
        work.steps[steps] = node
        steps += symbol <= s.CONSTANT  # a variable needs no step, so its entry is overwritten
    for step in range(steps):
        node = work.steps[step]
        execute(work, work.symbol[node], node, work.left[node], work.right[node], node, 8 * rows)
