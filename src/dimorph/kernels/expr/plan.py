"""Evaluates a program for its root alone, by a plan that is made once for all blocks of rows.

Two arithmetic operators in a row share one loop, and a result overwrites an argument, which keeps
the values in the first cache. A function of a bare variable, such as log(x), may be remembered
from an earlier program, and is then read in place like a variable.
"""

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.operations import apply, apply_defined, copy, fill, operate, pair
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import address, either
from dimorph.kernels.workspace import BLOCK, MAX_NODES, MEMO_COLUMNS, MEMO_VARIABLES, Record

_NOTHING = MAX_NODES  # stands for an operand that a step does not have


@inlined
def register(work: Record, node: int) -> int:
    return address(work.registers) + node * (8 * BLOCK)


@inlined
def variable(work: Record, symbol: int) -> int:
    """The address of its first row."""
    return work.inputs + (symbol - s.VARIABLE) * work.input_stride


@helper
def forget(work: Record) -> None:
    """Empties the memo, for other inputs. These must have at most `MAX_ROWS` rows."""
    if work.memo_count:
        fill(address(work.memo_places), 0.0, work.memo_places.nbytes)
    work.memo_count = 0


@helper
def _recall(work: Record, op: int, symbol: int) -> int:
    """The address of a function of a variable on all rows, or 0 if the memo has no room for it."""
    if symbol - s.VARIABLE >= MEMO_VARIABLES or s.is_defined(op):
        return 0
    key = op - s.FIRST_UNARY, symbol - s.VARIABLE
    if not work.memo_places[key] and work.memo_count < MEMO_COLUMNS:
        out = address(work.memo) + 8 * (work.rows + 8) * work.memo_count
        apply(op, out, variable(work, symbol), 0, 8 * work.rows)
        work.memo_places[key] = out
        work.memo_count += 1
    return work.memo_places[key]


@inlined
def _enlist(work: Record, node: int, spare: int, count: int) -> tuple[int, int]:
    """Gives an operand its home, which is the `spare` register if there is one, and queues it.

    Returns the register that is still spare, and the queue's length.
    """
    is_variable = work.symbol[node] > s.CONSTANT
    home = either(spare != 0, spare, register(work, node))
    work.homes[node] = either(is_variable, variable(work, work.symbol[node]), home)
    work.moves[node], work.steps[count] = -is_variable, node
    return spare * is_variable, count + (not is_variable)


@helper
def plan(work: Record, remember: bool) -> None:
    """Lists the steps from the root down. It has few branches, which would be unpredictable."""
    work.symbol[_NOTHING] = s.VARIABLE
    at, steps, count = 0, 0, _enlist(work, 0, 0, 0)[1]
    while at < count:
        node, at = work.steps[at], at + 1
        op, left, right = work.symbol[node], work.left[node], work.right[node]
        a = either(op < s.CONSTANT, left, _NOTHING)
        b = either(op < s.FIRST_UNARY, right, _NOTHING)
        second = work.symbol[a] > s.DIVIDE
        inner, other = either(second, b, a), either(second, a, b)
        paired = (op <= s.DIVIDE) & (work.symbol[inner] <= s.DIVIDE)
        inner = either(paired, inner, node)
        a, b = either(paired, work.left[inner], a), either(paired, work.right[inner], b)
        c = either(paired, other, _NOTHING)

        spare = work.homes[node] * ((node > 0) | (op <= s.DIVIDE))
        spare, count = _enlist(work, a, spare, count)
        spare, count = _enlist(work, b, spare, count)
        spare, count = _enlist(work, c, spare, count)
        bare = remember & (s.arity(op) == 1) & (work.symbol[a] > s.CONSTANT)
        known = _recall(work, op, work.symbol[a]) if bare else 0
        if known:
            work.homes[node], work.moves[node] = known, -1
            continue
        step = work.plan[steps]
        step[0] = either(paired, pair(work.symbol[inner], op, second), op)
        step[1], step[2], step[3], step[4] = node, a, b, c
        steps += 1
    work.step_count = steps


@helper
def run(work: Record, start: int, rows: int) -> None:
    """Leaves at `work.location` the root's values and, if that is a function, its argument's."""
    at, end = work.location, 8 * rows
    for node in range(work.nodes):
        at[node] = work.homes[node] + (work.moves[node] & 8 * start)
    for k in range(work.step_count - 1, -1, -1):
        step = work.plan[k]
        code, out, a, b = step[0], at[step[1]], at[step[2]], at[step[3]]
        if code == s.CONSTANT:
            fill(out, work.constant[step[1]], end)
        elif s.is_defined(min(code, s.CONSTANT)):
            apply_defined(work, 3 * code, out, a, b, end)
        else:
            operate(code, out, a, b, at[step[4]], end)


@helper
def write_root(work: Record, out: int, remember: bool) -> None:
    """The root's values on all rows."""
    plan(work, remember)
    if not work.step_count:
        copy(out, work.homes[0], 8 * work.rows)
        return
    work.homes[0], work.moves[0] = out, -1
    for start in range(0, work.rows, BLOCK):
        run(work, start, min(BLOCK, work.rows - start))
