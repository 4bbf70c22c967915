"""A Julia function of numbers, which needs no package."""

from dimorph.formula.export.code import Source, indented
from dimorph.formula.export.reserved import JULIA_WORDS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

# Julia throws a DomainError where NumPy gives NaN.
_HELPERS = {
    "sqrt": "(a) = a < 0 ? NaN : sqrt(a)",
    "log": "(a) = a < 0 ? NaN : log(a)",
    "asin": "(a) = abs(a) > 1 ? NaN : asin(a)",
    "acos": "(a) = abs(a) > 1 ? NaN : acos(a)",
    "sin": "(a) = isinf(a) ? NaN : sin(a)",
    "cos": "(a) = isinf(a) ? NaN : cos(a)",
    "tan": "(a) = isinf(a) ? NaN : tan(a)",
    "pow": "(a, b) = a >= 0 || isinteger(b) ? a^b : isinf(a) || isinf(b) ? abs(a)^b : NaN",
    "sign": "(a) = sign(a) + 0.0",
    "erf": "(a) = ccall((:erf, Base.libm_name), Float64, (Float64,), a)",
}
_FORMS = {op: f"real_{op}" for op in _HELPERS} | {"where": "({} ? {} : {} ? {} : NaN)"}


class Julia(Source):
    reserved = (*JULIA_WORDS.split(), *OPERATORS, *_FORMS.values())
    suffixes, forms, helpers, respelled = ("groups",), _FORMS, _HELPERS, {"**": "^"}
    # This widens integers and Float32, and lets the numbers of automatic differentiation pass.
    cast = "{0} = 1.0*{0}"
    find_group = (
        "{looked_up}, = {name}_groups["
        "map(a -> string(a isa AbstractFloat && isinteger(a) ? BigInt(a) : a), ({labels},))]"
    )
    group_row, group_function = (
        "    ({1},) => [{2}],\n",
        "\nconst {name}_groups = Dict([\n{rows}])\n",
    )

    def quoted(self, label: str) -> str:
        plain = (c if c.isprintable() and c not in '"$\\' else f"\\U{ord(c):08x}" for c in label)
        return f'"{"".join(plain)}"'

    def write(self, tree: Node) -> str:
        statements = self.statements(tree)
        helpers = [_FORMS[op] + source for op, source in self.needed_helpers().items()]
        body = indented(self.legend + helpers + statements)
        return self.filled("function {name}({arguments})\n{}\nend\n", body) + self.groups()
