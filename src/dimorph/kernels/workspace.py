"""A thread's scratch memory. It is one record, so a kernel passes it on as one pointer.

Kernels pass doubles around by their address, so `8 * rows` is a length or an offset in bytes.
"""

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
COLUMN_LENGTH = MAX_ROWS + 8  # the odd cache line spreads the columns over the cache
CACHE_SLOTS = 2048
CACHE_DOUBLES = 1 << 18
MEMO_COLUMNS = 64  # of the functions of a bare variable, such as log(x)
MEMO_VARIABLES = 64

MAX_STEPS = 254  # of one program of a user's operator

# The programs of the user's operators. Row 3*op + k holds where program k of `op` starts and ends:
# 0 gives its value, and 1 and 2 its slopes. The later rows are steps. A step is a symbol and two
# operands, or CONSTANT and a value; operands 0 and 1 are the arguments, and 2 + i is step i.
DEFINITIONS = (3 * CONSTANT + 512, 3)

Record: TypeAlias = Any  # one element of a structured array, whose fields are its attributes


def record_type(**fields: Any) -> np.dtype:
    """Returns the type of a record. Each field is a type, or a type and an array's shape."""
    return np.dtype(list(fields.items()), align=True)


WORKSPACE = record_type(
    # Read as vectors. Each is a whole number of cache lines, which keeps the next aligned.
    registers=(float, (MAX_NODES, BLOCK)),
    adjoints=(float, (MAX_NODES, BLOCK)),
    scratch=(float, (MAX_STEPS, BLOCK)),
    columns=(float, (MAX_COLUMNS, COLUMN_LENGTH)),
    residual=(float, MAX_ROWS),
    gram=(float, (MAX_COLUMNS, MAX_COLUMNS)),
    saved_gram=(float, (MAX_COLUMNS, MAX_COLUMNS)),
    cache=(float, CACHE_DOUBLES),
    memo=(float, MEMO_COLUMNS * COLUMN_LENGTH),
    cache_keys=(np.uint64, CACHE_SLOTS),
    # The program: a node's arguments come after it.
    nodes=int,
    symbol=(int, MAX_NODES + 1),  # the plan has a node of its own
    left=(int, MAX_NODES),
    right=(int, MAX_NODES),
    constant=(float, MAX_NODES),
    location=(int, MAX_NODES + 1),  # the address of a node's values
    varies=(int, MAX_NODES),  # whether a constant that is being fitted lies below a node
    bounds=(float, (MAX_NODES, 2)),
    steps=(int, MAX_NODES + 1),  # the nodes that are not variables
    queue=(int, MAX_NODES),
    # Its plan, and the functions of a bare variable that are remembered.
    plan=(int, (MAX_NODES, 5)),  # a step's code, and the nodes of its result and operands
    step_count=int,
    homes=(int, MAX_NODES + 1),  # a node's location for the first block
    moves=(int, MAX_NODES + 1),  # all bits if that moves on with the rows, and else none
    memo_places=(int, (CONSTANT - FIRST_UNARY, MEMO_VARIABLES)),  # by address, or 0
    memo_count=int,
    # The user's operators.
    definitions=(float, DEFINITIONS),
    operands=(int, 2 + MAX_STEPS),  # by address
    operand_bounds=(float, (2 + MAX_STEPS, 2)),
    # The least-squares problem.
    norms=(float, MAX_COLUMNS),  # each column's squared norm, before any sweep
    terms=(int, MAX_GENES),  # the gene behind each column
    roots=(int, MAX_GENES),
    tuned=(int, MAX_COLUMNS),  # the node of each constant
    owners=(int, MAX_COLUMNS),  # and the column of its gene
    shares=(float, MAX_ROWS),  # of a column, along each vector of the basis
    solution=(float, MAX_COLUMNS),
    # The rows in use, by address. Their count is a multiple of the vector width.
    rows=int,
    inputs=int,
    input_stride=int,
    target=int,
    weights=int,
    basis=int,
    images=int,
    basis_count=int,
    section_ends=(int, MAX_SECTIONS),
    # What scoring leaves behind.
    errors=(float, MAX_SECTIONS),
    evaluations=int,
)

_local = threading.local()


def workspace(definitions: np.ndarray | None = None) -> np.ndarray:
    """Returns this thread's workspace as an array of one record, ready to run the definitions."""
    if not hasattr(_local, "workspace"):
        _local.workspace = aligned_zeros(1, WORKSPACE)
    if definitions is not None:
        _local.workspace["definitions"] = definitions
    return _local.workspace
