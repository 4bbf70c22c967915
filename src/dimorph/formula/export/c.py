"""A C99 function, which is also valid C++."""

import re

from dimorph.formula.export.code import Source, wrap
from dimorph.formula.export.reserved import C_KEYWORDS, C_LIBRARY, C_MACROS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

_HELPERS = {
    "min": """\
// Unlike fmin, this passes a NaN on.
static double NAME(double a, double b)
{
    return (a < b || isnan(a)) ? a : b;
}
""",
    "max": """\
// Unlike fmax, this passes a NaN on.
static double NAME(double a, double b)
{
    return (a > b || isnan(a)) ? a : b;
}
""",
    "sign": """\
static double NAME(double a)
{
    return a > 0.0 ? 1.0 : a < 0.0 ? -1.0 : a + 0.0;
}
""",
    "mod": """\
// Unlike that of fmod, the result has the sign of b.
static double NAME(double a, double b)
{
    const double c = fmod(a, b);
    return c*copysign(1.0, b) < 0.0 ? c + b : copysign(c, b);
}
""",
}
_FORMS = {
    "abs": "fabs",
    "round": "rint",
    "square": "pow({}, 2.0)",
    "cube": "pow({}, 3.0)",
    "where": "({} ? {} : {} ? {} : NAN)",
    "min": "{name}_min({}, {})",
    "max": "{name}_max({}, {})",
    "sign": "{name}_sign({})",
    "mod": "{name}_mod({}, {})",
}


class C(Source):
    reserved = (*C_KEYWORDS.split(), *OPERATORS, "rint")
    library = re.compile(f"{C_LIBRARY.pattern}|{C_MACROS.pattern}")
    suffixes = (*_HELPERS, "same", "group", "values")
    forms = _FORMS
    infinity, nan, comment = "INFINITY", "NAN", "//"

    def wanted(self, column: str) -> str:
        return f"v_{column}" if C_MACROS.fullmatch(column) else column

    def write(self, tree: Node) -> str:
        name, group, result = self.name, self.group, self.expression(tree)
        before, statements = self.legend, [f"(void){unused};" for unused in self.unused]
        if self.labels:
            before = [self._tables(), *before]
            statements.append(f"const int {group} = {name}_group({', '.join(self.labels)});")
            statements.append(f"if ({group} < 0) return NAN;")
        for k, constant in enumerate(self.looked_up):
            statements.append(f"const double {constant} = {name}_values[{group}][{k}];")
        statements += [*self.assignments("const double {} = {};"), f"return {result};"]
        typed = [f"double {a}" for a in self.numbers] + [f"const char *{a}" for a in self.labels]
        return self.file(before, f"double {name}({', '.join(typed) or 'void'})", statements)

    def file(self, before: list[str], signature: str, statements: list[str]) -> str:
        """With one public function, and the helpers that its statements need."""
        lines = ["#include <math.h>\n"]
        for op, helper in _HELPERS.items():
            if op in self.called:
                lines.append(helper.replace("NAME", f"{self.name}_{op}"))
        lines += [*before, *wrap([signature], ""), "{", *wrap(statements, "    ")]
        return "\n".join([*lines, "}\n"])

    def _tables(self) -> str:
        name, lookup = self.name, self.lookup
        values = "".join(
            f"    {{{self.listed(row)}}},\n" for row in zip(*lookup.values, strict=True)
        )
        labels = "".join(f"        {{{', '.join(map(_text, row))}}},\n" for row in lookup.labels)
        columns = range(len(lookup.columns))
        same = " && ".join(f"{name}_same(a{j}, labels[k][{j}])" for j in columns)
        return f"""static const double {name}_values[][{len(lookup.names)}] = {{\n{values}}};

static int {name}_same(const char *a, const char *b)
{{
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}}

static int {name}_group({", ".join(f"const char *a{j}" for j in columns)})
{{
    static const char *const labels[][{len(columns)}] = {{\n{labels}    }};
    for (int k = 0; k < {len(lookup.labels)}; k++)
        if ({same}) return k;
    return -1;
}}
"""


def _text(label: str) -> str:
    """In UTF-8, and with no trigraph."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"?\\' else f"\\{b:03o}" for b in label.encode())
    return f'"{"".join(plain)}"'
