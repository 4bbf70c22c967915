"""A C99 function, which is also valid C++."""

import re

from dimorph.formula.export.code import Source, wrap
from dimorph.formula.export.reserved import C_KEYWORDS, C_LIBRARY, C_MACROS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

_HELPERS = {
    "min": "return (a < b || isnan(a)) ? a : b;  // Unlike fmin, this passes a NaN on.",
    "max": "return (a > b || isnan(a)) ? a : b;  // Unlike fmax, this passes a NaN on.",
    "sign": "return a > 0.0 ? 1.0 : a < 0.0 ? -1.0 : a + 0.0;",
    "mod": """\
// Unlike that of fmod, the result has the sign of b.
const double c = fmod(a, b);
return c*copysign(1.0, b) < 0.0 ? c + b : copysign(c, b);""",
}
_FORMS = {
    "abs": "fabs",
    "round": "rint",
    "square": "pow({}, 2.0)",
    "cube": "pow({}, 3.0)",
    "where": "({} ? {} : {} ? {} : NAN)",
}
_GROUPS = """\
static int {name}_same(const char *a, const char *b)
{{
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}}

// A group's constants, or none if its labels are unknown.
static const double *{name}_group(const char *const given[])
{{
    static const struct {{
        const char *labels[{columns}];
        double values[{constants}];
    }} groups[] = {{
{rows}    }};
    for (unsigned k = 0; k < sizeof groups/sizeof *groups; k++) {{
        int j = 0;
        while (j < {columns} && {name}_same(given[j], groups[k].labels[j])) j++;
        if (j == {columns}) return groups[k].values;
    }}
    return 0;
}}
"""


class C(Source):
    reserved = (*C_KEYWORDS.split(), *OPERATORS, "rint")
    library = f"{C_LIBRARY}|{C_MACROS}"
    comment = "//"
    infinity = "INFINITY"
    nan = "NAN"
    forms = _FORMS
    helpers = _HELPERS
    helper = "static double {name}({parameters})\n{{\n    {body}\n}}\n"
    helper_prefix = "{}_"
    helper_parameters = ("double a", "double a, double b")
    ignore = "(void){};"
    assign = "const double {} = {};"
    returns = "return {};"
    group_function = _GROUPS
    find_group = """const char *const {name}_labels[] = {{{labels}}};
const double *{group} = {name}_group({name}_labels);
if (!{group}) return NAN;"""
    look_up = "const double {0} = {group}[{1}];"
    group_row = "        {{{{{1}}}, {{{2}}}}},\n"

    def wanted(self, column: str) -> str:
        """Puts a prefix before a macro's name, since a suffix may make another macro of it."""
        return f"v_{column}" if re.fullmatch(C_MACROS, column) else column

    def quoted(self, label: str) -> str:
        """Returns the label in UTF-8, and with no trigraph."""
        # Any byte that is not printable ASCII, and each of " ? and \, becomes an octal escape.
        plain = re.sub(rb'[^ -~]|["?\\]', lambda byte: b"\\%03o" % byte[0][0], label.encode())
        return f'"{plain.decode()}"'

    def write(self, tree: Node) -> str:
        """Writes the file for a formula."""
        typed = [f"double {a}" for a in self.numbers] + [f"const char *{a}" for a in self.labels]
        signature = f"double {self.name}({', '.join(typed) or 'void'})"
        groups = self.groups(columns=len(self.labels), constants=len(self.looked_up))
        return self.file([groups, *self.legend], signature, self.statements(tree))

    def file(self, before: list[str], signature: str, statements: list[str]) -> str:
        """Writes a file with one public function, and the helpers that its statements need."""
        function = [wrap([signature], ""), "{", wrap(statements, "    "), "}\n"]
        parts = ["#include <math.h>\n", *self.needed_helpers(), *before, *function]
        return "\n".join(filter(None, parts))
