"""A Julia function of numbers, which needs no package."""

from dimorph.formula.export.code import Source, indented
from dimorph.formula.export.reserved import JULIA_WORDS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

# Julia throws a DomainError where NumPy gives NaN.
_HELPERS = {
    "sqrt": "a < 0 ? NaN : sqrt(a)",
    "log": "a < 0 ? NaN : log(a)",
    "asin": "abs(a) > 1 ? NaN : asin(a)",
    "acos": "abs(a) > 1 ? NaN : acos(a)",
    "sin": "isinf(a) ? NaN : sin(a)",
    "cos": "isinf(a) ? NaN : cos(a)",
    "tan": "isinf(a) ? NaN : tan(a)",
    "pow": "a >= 0 || isinteger(b) ? a^b : isinf(a) || isinf(b) ? abs(a)^b : NaN",
    "sign": "sign(a) + 0.0",
    "erf": "ccall((:erf, Base.libm_name), Float64, (Float64,), a)",
}


class Julia(Source):
    reserved = (*JULIA_WORDS.split(), *OPERATORS)
    forms = {"where": "({} ? {} : {} ? {} : NaN)"}  # noqa: RUF012
    respelled = {"**": "^"}  # noqa: RUF012
    helpers = _HELPERS
    helper = "{name}({parameters}) = {body}"
    # This widens integers and Float32, and lets the numbers of automatic differentiation pass.
    cast = "{0} = 1.0*{0}"
    find_group = (
        "{looked_up}, = {name}_groups["
        "map(a -> string(a isa AbstractFloat && isinteger(a) ? BigInt(a) : a), ({labels},))]"
    )
    group_row = "    ({1},) => [{2}],\n"
    group_function = "\nconst {name}_groups = Dict([\n{rows}])\n"

    def quoted(self, label: str) -> str:
        """Returns the label as a string in which nothing is interpolated."""
        # A quote, a dollar, a backslash and what cannot be printed become Unicode escapes.
        plain = (c if c.isprintable() and c not in '"$\\' else f"\\U{ord(c):08x}" for c in label)
        return f'"{"".join(plain)}"'

    def write(self, tree: Node) -> str:
        """Writes the function for a formula, with its helpers inside it."""
        statements = self.statements(tree)
        body = indented(self.legend + self.needed_helpers() + statements)
        return self.filled("function {name}({arguments})\n{}\nend\n", body) + self.groups()
