"""A Python function on NumPy, for numbers or arrays."""

import keyword
from collections.abc import Collection, Iterable

from dimorph.errors import InputError
from dimorph.formula.export.code import Source, indented
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

_BUILT_INS = ("float", "int", "isinstance", "map", "object", "str", "tuple")  # that this needs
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


def forms_in(module: str) -> dict[str, str]:
    """For NumPy, or a library that has its names."""
    return {op.name: f"{module}.{op.function.__name__}" for op in OPERATORS.values()} | {
        "square": "square",
        "cube": "cube",
        "pow": "**",
        "where": f"{module}.where({{}}, {{}}, {module}.where({{}}, {{}}, {module}.nan))",
    }


class Python(Source):
    reserved: Collection[str] = (*keyword.kwlist, "np", "math", "erf")
    suffixes = ("group",)
    forms = forms_in("np") | {"erf": "erf"}  # NumPy has none
    infinity, nan, point = "np.inf", "np.nan", ""
    # Python's own numbers would raise on 1/0, turn complex on (-1)**0.5, or stay integers.
    cast = "np.asarray({}, dtype=np.float64)"
    full = "np.full(np.shape({}), {}, dtype=np.float64)[()]"  # gives a constant an argument's shape

    def number(self, value: float) -> str:
        text = super().number(value)
        return "-0.0" if text == "-0" else text

    def write(self, tree: Node) -> str:
        tables = (f"np.array([{self.listed(row)}], dtype=np.float64)" for row in self.lookup.values)
        return self.file(self.arguments, self.statements(tree, tables)) + self.group_function()

    def statements(self, tree: Node, tables: Iterable[str]) -> list[str]:
        result = self.expression(tree)
        lines = self.legend + [f"{used} = {self.cast.format(used)}" for used in self.used]
        if self.labels:
            lines.append(f"{self.group} = {self.name}_group({', '.join(self.labels)})")
            lines += (
                f"{c} = {t}[{self.group}]" for c, t in zip(self.looked_up, tables, strict=True)
            )
        elif not self.used:
            result = self.full.format([*self.numbers, 1][0], result)
        return [*lines, *self.assignments(), f"return {result}"]

    def group_function(self) -> str:
        if self.labels and self.name in _BUILT_INS:
            raise InputError(f"{self.name!r} cannot name a function: the language reserves it")
        groups = indented(
            (f"{(*labels,)!r}: {k}," for k, labels in enumerate(self.lookup.labels)), 2
        )
        return groups and _GROUP_FUNCTION.format(name=self.name, groups=groups)

    def file(self, arguments: list[str], lines: list[str]) -> str:
        head = "import numpy as np\n"
        if "erf" in self.called:
            head = f"import math\n\n{head}\nerf = np.vectorize(math.erf, otypes=[np.float64])\n"
        return f"{head}\n\ndef {self.name}({', '.join(arguments)}):\n{indented(lines)}\n"
