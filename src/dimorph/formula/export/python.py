"""A Python function on NumPy, for numbers or arrays."""

import keyword
from collections.abc import Collection

from dimorph.formula.export.code import Source, indented
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

_GROUP_FUNCTION = '''

def {name}_group(*columns):
    """Each row's group, from its labels. An unknown one raises a KeyError."""
    groups = {{
{rows}    }}

    def label(a):
        return str(int(a) if isinstance(a, float) and a.is_integer() else a)

    find = np.vectorize(lambda *row: groups[tuple(map(label, row))], otypes=[int])
    return find(*(np.asarray(column, dtype=object) for column in columns))
'''


def forms_in(module: str) -> dict[str, str]:
    """For NumPy, or a library that has its names."""
    return {op.name: f"{module}.{op.function.__name__.strip('_')}" for op in OPERATORS.values()} | {
        "square": "square",
        "cube": "cube",
        "pow": "**",
        "where": f"{module}.where({{}}, {{}}, {module}.where({{}}, {{}}, {module}.nan))",
    }


class Python(Source):
    reserved: Collection[str] = (*keyword.kwlist, "np", "math", "erf")
    library = "float|int|isinstance|map|object|str|tuple"  # which finding a group needs
    suffixes = ("group",)
    forms = forms_in("np") | {"erf": "erf"}  # NumPy has none
    infinity, nan, point = "np.inf", "np.nan", ""
    # Python's own numbers would raise on 1/0, turn complex on (-1)**0.5, or stay integers.
    cast = "{0} = np.asarray({0}, dtype=np.float64)"
    full = "np.full(np.shape({}), {}, dtype=np.float64)[()]"
    find_group, group_row = "{group} = {name}_group({labels})", "        ({1},): {0},\n"
    look_up, group_function = "{0} = np.array([{2}], dtype=np.float64)[{group}]", _GROUP_FUNCTION

    def number(self, value: float) -> str:
        text = super().number(value)
        return "-0.0" if text == "-0" else text

    def write(self, tree: Node) -> str:
        return self.file(self.arguments, self.legend + self.statements(tree)) + self.groups()

    def file(self, arguments: list[str], lines: list[str]) -> str:
        head = "import numpy as np\n"
        if "erf" in self.called:
            head = f"import math\n\n{head}\nerf = np.vectorize(math.erf, otypes=[np.float64])\n"
        return f"{head}\n\ndef {self.name}({', '.join(arguments)}):\n{indented(lines)}\n"
