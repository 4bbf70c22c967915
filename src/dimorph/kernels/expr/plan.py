"""Evaluates a program for its root alone, by a plan that is made once for all blocks of rows.

Two arithmetic operators in a row share one loop, and a result overwrites an argument, which keeps
the values in the first cache. A function of a bare variable, such as log(x), may be remembered
from an earlier program, and is then read in place like a variable.
"""

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import execute, register, variable
from dimorph.kernels.expr.operations import apply, fill, pair
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import address, either
from dimorph.kernels.workspace import MAX_NODES, MEMO_COLUMNS, MEMO_VARIABLES, Record

_NOTHING = MAX_NODES  # stands for an operand that a step does not have


@helper
def forget(work: Record) -> None:
    """Empties the memo, for other inputs. These must have at most `MAX_ROWS` rows."""
    if work.memo_count:
        fill(address(work.memo_places), 0.0, work.memo_places.nbytes)
    work.memo_count = 0


@helper
def _recall(work: Record, op: int, symbol: int) -> int:
    """Returns the address of a function of a variable on all rows, or 0 if the memo is full."""
    if symbol - s.VARIABLE >= MEMO_VARIABLES or s.is_defined(op):
        return 0
    key = op - s.FIRST_UNARY, symbol - s.VARIABLE
    if not work.memo_places[key] and work.memo_count < MEMO_COLUMNS:
        # A column has 8 bytes for each row, and a spare cache line as in `COLUMN_LENGTH`.
        out = address(work.memo) + 8 * (work.rows + 8) * work.memo_count
        apply(op, out, variable(work, symbol), 0, 8 * work.rows)
        work.memo_places[key] = out
        work.memo_count += 1
    return work.memo_places[key]


@inlined
def _enqueue(work: Record, node: int, spare: int, count: int) -> tuple[int, int]:
    """Gives an operand its home, which is the `spare` register if there is one, and queues it.

    Returns the register that is still spare, and the queue's length.
    """
    is_variable = work.symbol[node] > s.CONSTANT
    home = either(spare != 0, spare, register(work, node))  # a home is an address; 0 is none
    work.homes[node] = either(is_variable, variable(work, work.symbol[node]), home)
    work.moves[node] = either(is_variable, -1, 0)  # -1 has all bits set: see `run`
    work.steps[count] = node  # a variable needs no step, so the next node overwrites it
    return either(is_variable, spare, 0), count + (not is_variable)


@helper
def plan(work: Record) -> None:
    """Lists the steps from the root down. It has few branches, which would be unpredictable."""
    work.symbol[_NOTHING] = s.VARIABLE  # so that a missing operand is never queued
    _, count = _enqueue(work, 0, 0, 0)
    at = steps = 0
    while at < count:
        node = work.steps[at]
        at += 1
        op = work.symbol[node]
        a = either(op < s.CONSTANT, work.left[node], _NOTHING)
        b = either(op < s.FIRST_UNARY, work.right[node], _NOTHING)

        # An arithmetic operator takes an arithmetic argument into its own step.
        is_second = work.symbol[a] > s.DIVIDE
        inner, other = either(is_second, b, a), either(is_second, a, b)
        paired = (op <= s.DIVIDE) & (work.symbol[inner] <= s.DIVIDE)
        inner = either(paired, inner, node)
        a = either(paired, work.left[inner], a)
        b = either(paired, work.right[inner], b)
        c = either(paired, other, _NOTHING)

        # An operand may use the result's register, but a function at the root keeps its argument.
        spare = either((node > 0) | (op <= s.DIVIDE), work.homes[node], 0)
        spare, count = _enqueue(work, a, spare, count)
        spare, count = _enqueue(work, b, spare, count)
        spare, count = _enqueue(work, c, spare, count)

        is_of_a_variable = (s.arity(op) == 1) & (work.symbol[a] > s.CONSTANT)
        remembered = _recall(work, op, work.symbol[a]) if is_of_a_variable else 0
        if remembered:
            work.homes[node], work.moves[node] = remembered, -1
            continue
        step = work.plan[steps]  # its code, its result's node, and three operands
        step[0] = either(paired, pair(work.symbol[inner], op, is_second), op)
        step[1], step[2], step[3], step[4] = node, a, b, c
        steps += 1
    work.step_count = steps


@helper
def run(work: Record, start: int, rows: int) -> None:
    """Leaves at `work.location` the root's values and, if that is a function, its argument's."""
    for node in range(work.nodes):
        # The mask adds the block's offset to a whole column's address, and nothing to a register's.
        work.location[node] = work.homes[node] + (work.moves[node] & 8 * start)
    for k in range(work.step_count - 1, -1, -1):
        step = work.plan[k]
        execute(work, step[0], step[1], step[2], step[3], step[4], 8 * rows)
