"""A Python function on NumPy, for numbers or arrays."""

import keyword
from collections.abc import Collection

from dimorph.formula.export.code import Source, indented
from dimorph.formula.operators import OPERATORS
from dimorph.formula.text import EXPONENTS, INFIX
from dimorph.formula.tree import Node

_ERF = "import math  # NumPy has no erf\nreturn np.vectorize(math.erf, otypes=[np.float64])(a)"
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
    """Returns each operator's spelling in NumPy, or in a library that has its names."""
    forms = {name: f"{module}.{op.function.__name__}" for name, op in OPERATORS.items()}
    forms |= {op: op for op in (*INFIX, *EXPONENTS, "neg")}
    # Its parts are a test, its branch, the opposite test and its branch. A NaN fails both tests.
    where = f"{module}.where({{}}, {{}}, {module}.where({{}}, {{}}, {module}.nan))"
    return forms | {"pow": "**", "where": where}


class Python(Source):
    reserved: Collection[str] = (*keyword.kwlist, "np")
    library = "float|int|isinstance|map|object|str|tuple"  # which finding a group needs
    infinity = "np.inf"
    nan = "np.nan"
    point = ""
    forms = forms_in("np")
    helpers = {"erf": _ERF}  # noqa: RUF012
    helper = "def {name}({parameters}):\n    {body}\n"
    helper_prefix = ""
    # Python's own numbers would raise on 1/0, turn complex on (-1)**0.5, or stay integers.
    cast = "{0} = np.asarray({0}, dtype=np.float64)"
    full = "np.full(np.shape({}), {}, dtype=np.float64)[()]"
    find_group = "{group} = {name}_group({labels})"
    look_up = "{0} = np.array([{2}], dtype=np.float64)[{group}]"
    group_row = "        ({1},): {0},\n"
    group_function = _GROUP_FUNCTION

    def number(self, value: float) -> str:
        """Returns a literal. Zero needs a point to keep its sign."""
        text = super().number(value)
        return "-0.0" if text == "-0" else text

    def write(self, tree: Node) -> str:
        """Writes the file for a formula."""
        return self.file(self.arguments, self.legend + self.statements(tree)) + self.groups()

    def file(self, arguments: list[str], lines: list[str]) -> str:
        """Writes a file with one function, and the helpers that its lines need."""
        function = f"def {self.name}({', '.join(arguments)}):\n{indented(lines)}\n"
        return "\n\n".join(["import numpy as np\n", *self.needed_helpers(), function])
