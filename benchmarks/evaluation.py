"""Evaluates the same random expressions in dimorph (float64) and pyoperon (float32), one core.

As in a search, dimorph computes a function of a bare variable, such as log(x), once for all the
expressions. Each timing starts with none of them known, and the last line does without.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
import pyoperon as operon

from dimorph.formula.tree import Node, call, variable
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import append_karva, use_inputs
from dimorph.kernels.expr.karva import encode
from dimorph.kernels.expr.plan import forget, plan, run
from dimorph.kernels.jit import kernel
from dimorph.kernels.simd.lanes import address, aligned_copy, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MEMO_VARIABLES, workspace

EXPRESSIONS, NODES, ROWS, VARIABLES, ROUNDS = 1000, 31, 1024, 5, 15
ARITHMETIC = ["+", "-", "*", "/"]
OPERON_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


@kernel
def values(space, symbols, constants, inputs, out):
    """Evaluates each row of `symbols` in turn, as an island does, into the rows of `out`."""
    work = space[0]
    forget(work)
    use_inputs(work, inputs)
    for k in range(len(symbols)):
        work.nodes = 0
        append_karva(work, symbols[k], constants[k], 0)
        plan(work)
        work.homes[0], work.moves[0] = address(out[k]), -1
        for start in range(0, ROWS, BLOCK):
            run(work, start, BLOCK)


def random_tree(size: int, operators: list[str], rng: np.random.Generator) -> Node:
    if size == 1:
        return variable(int(rng.integers(VARIABLES)))
    op = str(rng.choice([op for op in operators if size > 2 or op not in ARITHMETIC]))
    if op not in ARITHMETIC:
        return call(op, random_tree(size - 1, operators, rng))
    left = int(rng.choice(range(1, size - 1, 2 if operators == ARITHMETIC else 1)))
    return call(op, random_tree(left, operators, rng), random_tree(size - 1 - left, operators, rng))


def operon_nodes(node: Node, hashes: list[int]) -> list[operon.Node]:
    """Postfix, with the first argument last."""
    if not node.args:
        leaf = operon.Node.Variable(1.0)
        leaf.HashValue = hashes[node.column]
        return [leaf]
    below = [item for arg in node.args[::-1] for item in operon_nodes(arg, hashes)]
    return [*below, getattr(operon.Node, OPERON_NODES.get(node.op, node.op.title()))()]


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(operators: list[str], memo: bool = True) -> None:
    rng = np.random.default_rng(0)
    trees = [random_tree(NODES, operators, rng) for _ in range(EXPRESSIONS)]
    inputs, ours = aligned_zeros((VARIABLES, ROWS)), aligned_zeros((EXPRESSIONS, ROWS))
    inputs[:] = rng.uniform(1, 5, inputs.shape)
    symbols, constants = map(np.array, zip(*map(encode, trees), strict=True))

    singles = np.asfortranarray(inputs.T, np.float32)  # the Dataset only borrows it
    data = operon.Dataset(singles)
    hashes = [v.Hash for v in sorted(data.Variables, key=lambda v: v.Index)]
    peers = [operon.Tree(operon_nodes(tree, hashes)).UpdateNodes() for tree in trees]
    theirs, rows = np.zeros(EXPRESSIONS * ROWS, np.float32), operon.Range(0, ROWS)
    if not memo:  # which only knows the first variables
        symbols[symbols >= s.VARIABLE] += MEMO_VARIABLES
        inputs = aligned_copy(np.r_[np.zeros((MEMO_VARIABLES, ROWS)), inputs])

    def run_ours() -> None:
        values(workspace(), symbols, constants, inputs, ours)

    def run_theirs() -> None:
        operon.EvaluateTrees(peers, data, rows, theirs, 1)

    times = np.array([(seconds(run_ours), seconds(run_theirs)) for _ in range(ROUNDS + 1)])[1:]
    agree = np.isclose(ours.ravel(), theirs, rtol=1e-3, equal_nan=True).mean()
    rate, peer_rate = EXPRESSIONS * NODES * ROWS / np.median(times, axis=0) / 1e9
    name = " ".join(operators) + ("" if memo else ", no memo")
    print(
        f"{name:30} dimorph {rate:5.1f}, pyoperon {peer_rate:4.1f} billion nodes/s:"
        f" {np.median(times[:, 1] / times[:, 0]):.1f}x ({agree:.0%} of the values agree)"
    )


if __name__ == "__main__":
    compare(ARITHMETIC)
    compare([*ARITHMETIC, "exp", "log", "sin"])
    compare([*ARITHMETIC, "exp", "log", "sin"], memo=False)
