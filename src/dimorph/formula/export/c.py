"""A C99 function, which is also valid C++."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from dimorph.errors import InputError
from dimorph.formula.export.code import Lookup, Names, Spelling, spelled, wrap, write_code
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
}
_double = partial(spelled, infinity="INFINITY", nan="NAN", point=".0")


class _NamesInC(Names):
    def arguments(self, columns: Sequence[str]) -> list[str]:
        return super().arguments([f"v_{c}" if C_MACROS.fullmatch(c) else c for c in columns])


class CSource:
    """A file with one public function, and the helpers that its statements turn out to need."""

    def __init__(self, name: str, reserved: Collection[str] = ()) -> None:
        if C_LIBRARY.fullmatch(name) or C_MACROS.fullmatch(name):
            raise InputError(f"{name!r} cannot name a function: the C or C++ library has that name")
        self.helpers = {op: f"{name}_{op}" for op in _HELPERS}
        taken = {*C_KEYWORDS.split(), *OPERATORS, "rint", *self.helpers.values(), *reserved}
        self.names, self.spell = _NamesInC(name, taken), Spelling(_double, _FORMS | self.helpers)
        self.arguments = self.names.arguments

    def file(self, before: list[str], signature: str, statements: list[str]) -> str:
        lines = ["#include <math.h>\n"]
        for op, helper in self.helpers.items():
            if op in self.spell.called:
                lines.append(_HELPERS[op].replace("NAME", helper))
        lines += [*before, *wrap(signature, ""), "{"]
        lines += [line for statement in statements for line in wrap(statement, "    ")]
        return "\n".join([*lines, "}\n"])


def to_c(tree: Node, variables: Sequence[str], name: str, lookup: Lookup) -> str:
    source = CSource(name, [f"{name}_same", f"{name}_group", f"{name}_values"])
    code = write_code(tree, variables, lookup, source.names, source.spell, "//")
    before, statements = code.legend, [f"(void){unused};" for unused in code.unused]
    if code.labels:
        before = [_tables(name, lookup), *before]
        statements.append(f"const int {code.group} = {name}_group({', '.join(code.labels)});")
        statements.append(f"if ({code.group} < 0) return NAN;")
    for k, constant in enumerate(code.looked_up):
        statements.append(f"const double {constant} = {name}_values[{code.group}][{k}];")
    statements += [*code.body.assignments("const double {} = {};"), f"return {code.body.result};"]
    typed = [f"double {a}" for a in code.numbers] + [f"const char *{a}" for a in code.labels]
    return source.file(before, f"double {name}({', '.join(typed) or 'void'})", statements)


def _tables(name: str, lookup: Lookup) -> str:
    values = "".join(
        f"    {{{', '.join(map(_double, row))}}},\n" for row in zip(*lookup.values, strict=True)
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
