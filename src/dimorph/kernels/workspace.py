"""A thread's scratch memory. It is one record, so a kernel passes it on as one pointer."""

import threading
from typing import Any, TypeAlias

import numpy as np

from dimorph.kernels.simd.lanes import aligned_zeros
from dimorph.kernels.symbols import CONSTANT, FIRST_UNARY

MAX_NODES = 640  # of a program: all genes of a chromosome and an edit, or one whole formula
MAX_ROWS = 1024  # of an island's sample
MAX_COLUMNS = 64  # of a least-squares problem, with its target
MAX_GENES = 16
MAX_SECTIONS = 16
BLOCK = 256  # rows evaluated at a time, so that the registers stay in the first cache
CACHE_SLOTS = 2048
CACHE_DOUBLES = 1 << 18
MEMO_COLUMNS = 64  # of the functions of a bare variable, such as log(x)
MEMO_VARIABLES = 64

MAX_STEPS = 254  # of one program of a user's operator

# The programs of the user's operators. Row 3*op + k holds where program k of `op` starts and ends:
# 0 gives its value, and 1 and 2 its slopes. The later rows are steps. A step is a symbol and two
# operands, or CONSTANT and a value; operands 0 and 1 are the arguments, and 2 + i is step i.
DEFINITIONS = (3 * CONSTANT + 512, 3)

Record: TypeAlias = Any

WORKSPACE = np.dtype(
    [
        # Read as vectors. Each is a whole number of cache lines, which keeps the next aligned.
        ("registers", "f8", (MAX_NODES, BLOCK)),
        ("adjoints", "f8", (MAX_NODES, BLOCK)),
        ("scratch", "f8", (MAX_STEPS, BLOCK)),
        ("columns", "f8", (MAX_COLUMNS, MAX_ROWS + 8)),  # the odd line spreads them over the cache
        ("residual", "f8", MAX_ROWS),
        ("gram", "f8", (MAX_COLUMNS, MAX_COLUMNS)),
        ("best_gram", "f8", (MAX_COLUMNS, MAX_COLUMNS)),
        ("cache", "f8", CACHE_DOUBLES),
        ("memo", "f8", MEMO_COLUMNS * (MAX_ROWS + 8)),
        ("cache_keys", "u8", CACHE_SLOTS),
        # The program: a node's arguments come after it.
        ("symbol", "i8", MAX_NODES + 1),  # the plan has a node of its own
        ("left", "i8", MAX_NODES),
        ("right", "i8", MAX_NODES),
        ("constant", "f8", MAX_NODES),
        ("location", "i8", MAX_NODES + 1),  # the address of a node's values
        ("varies", "i8", MAX_NODES),  # whether a constant that is being tuned lies below a node
        ("low", "f8", MAX_NODES),
        ("high", "f8", MAX_NODES),
        ("steps", "i8", MAX_NODES + 1),  # the nodes that are not variables
        ("queue", "i8", MAX_NODES),
        ("nodes", "i8"),
        # Its plan, and the functions of a bare variable that are remembered.
        (
            "plan",
            "i8",
            (MAX_NODES, 5),
        ),  # a step's code, and the nodes of its result and operands
        ("step_count", "i8"),
        ("homes", "i8", MAX_NODES + 1),  # a node's location for the first block
        ("moves", "i8", MAX_NODES + 1),  # all bits if that moves on with the rows, and else none
        ("memo_places", "i8", (CONSTANT - FIRST_UNARY, MEMO_VARIABLES)),  # by address, or 0
        ("memo_count", "i8"),
        # The user's operators.
        ("definitions", "f8", DEFINITIONS),
        ("operands", "i8", 2 + MAX_STEPS),  # by address
        ("spans", "f8", (2 + MAX_STEPS, 2)),  # each operand's bounds
        # The least-squares problem.
        ("norms", "f8", MAX_COLUMNS),
        ("terms", "i8", MAX_GENES),  # the gene behind each column
        ("roots", "i8", MAX_GENES),
        ("tuned", "i8", MAX_COLUMNS),  # the node of each constant
        ("owners", "i8", MAX_COLUMNS),  # and the column of its gene
        ("best_constants", "f8", MAX_COLUMNS),
        # The rows in use, by address. Their count is a multiple of the vector width.
        ("rows", "i8"),
        ("inputs", "i8"),
        ("input_stride", "i8"),
        ("target", "i8"),
        ("weights", "i8"),
        ("basis", "i8"),
        ("basis_count", "i8"),
        ("section_ends", "i8", MAX_SECTIONS),
        # What scoring leaves behind.
        ("errors", "f8", MAX_SECTIONS),
        ("evaluations", "i8"),
    ],
    align=True,
)

_local = threading.local()


def workspace(definitions: np.ndarray | None = None) -> np.ndarray:
    """This thread's workspace, as an array of one record, ready to run these `definitions`."""
    if not hasattr(_local, "workspace"):
        _local.workspace = aligned_zeros(1, WORKSPACE)
    if definitions is not None:
        _local.workspace["definitions"] = definitions
    return _local.workspace
