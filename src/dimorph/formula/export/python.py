"""A Python function on NumPy, for numbers or arrays."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Mapping, Sequence

from dimorph.formula.export.code import (
    FunctionCode,
    Lookup,
    Names,
    Spelling,
    indented,
    spelled,
    write_code,
)
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

RESERVED = frozenset([*keyword.kwlist, "np", "math", "erf"])

_GROUP_FUNCTION = '''

def {name}_group(*columns):
    """Each row's group, from its labels. An unknown one raises a KeyError."""
    groups = {{
{groups}
    }}

    def label(a):
        return str(int(a) if isinstance(a, float) and a.is_integer() else a)

    find = np.vectorize(lambda *row: groups[tuple(map(label, row))], otypes=[int])
    return find(*(np.asarray(column, dtype=object) for column in columns))
'''


def spelling(module: str, forms: Mapping[str, str]) -> Spelling:
    """For NumPy, or a library that differs from it in these forms."""

    def number(value: float) -> str:
        return re.sub("^-0$", "-0.0", spelled(value, f"{module}.inf", f"{module}.nan"))

    usual = {op.name: f"{module}.{op.function.__name__}" for op in OPERATORS.values()}
    usual |= {"square": "square", "cube": "cube", "pow": "**"}
    usual["where"] = f"{module}.where({{}}, {{}}, {module}.where({{}}, {{}}, {module}.nan))"
    return Spelling(number, {**usual, **forms})


spell = spelling("np", {"erf": "erf"})  # NumPy has none


def to_python(tree: Node, variables: Sequence[str], name: str, lookup: Lookup) -> str:
    code = write_code(tree, variables, lookup, names_for(name, RESERVED, lookup), spell)
    tables = [
        f"np.array([{', '.join(map(spell.number, row))}], dtype=np.float64)"
        for row in lookup.values
    ]
    # Python's own numbers would raise on 1/0, turn complex on (-1)**0.5, or stay integers.
    cast, full = (
        "np.asarray({}, dtype=np.float64)",
        "np.full(np.shape({}), {}, dtype=np.float64)[()]",
    )
    lines = statements(name, code, cast, full, tables)
    return python_file(name, code.arguments, lines) + group_function(name, lookup)


def names_for(name: str, reserved: Collection[str], lookup: Lookup) -> Names:
    """A column may hide a built-in that `group_function` needs, but the function may not."""
    hidden = {name} & {"float", "int", "isinstance", "map", "object", "str", "tuple"}
    return Names(name, {*reserved, "np", f"{name}_group", *hidden} if lookup.columns else reserved)


def statements(
    name: str, code: FunctionCode, cast: str, full: str, tables: Sequence[str]
) -> list[str]:
    """The format `cast` makes an array of an argument, and `full` gives a constant its shape."""
    lines = code.legend + [f"{used} = {cast.format(used)}" for used in code.used]
    if code.labels:
        lines.append(f"{code.group} = {name}_group({', '.join(code.labels)})")
    lines += [
        f"{c} = {table}[{code.group}]" for c, table in zip(code.looked_up, tables, strict=True)
    ]
    result = code.body.result
    if code.is_constant:
        result = full.format([*code.numbers, 1][0], result)
    return [*lines, *code.body.assignments(), f"return {result}"]


def group_function(name: str, lookup: Lookup) -> str:
    groups = indented((f"{(*labels,)!r}: {k}," for k, labels in enumerate(lookup.labels)), 2)
    return groups and _GROUP_FUNCTION.format(name=name, groups=groups)


def python_file(name: str, arguments: Sequence[str], lines: list[str]) -> str:
    head = "import numpy as np\n"
    if any(re.search(r"\berf\(", line) for line in lines if not line.startswith("#")):
        head = f"import math\n\n{head}\nerf = np.vectorize(math.erf, otypes=[np.float64])\n"
    return f"{head}\n\ndef {name}({', '.join(arguments)}):\n{indented(lines)}\n"
