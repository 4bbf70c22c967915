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
_LABEL = "a -> string(a isa AbstractFloat && isinteger(a) ? BigInt(a) : a)"


class Julia(Source):
    reserved = (*JULIA_WORDS.split(), *OPERATORS, *_FORMS.values())
    suffixes, forms = ("groups",), _FORMS

    def write(self, tree: Node) -> str:
        result, table = self.expression(tree), f"{self.name}_groups"
        lines = self.legend + [_FORMS[op] + _HELPERS[op] for op in _HELPERS if op in self.called]
        # This widens integers and Float32, and lets the numbers of automatic differentiation pass.
        lines += [f"{used} = 1.0*{used}" for used in self.used]
        if self.labels:
            constants, labels = ", ".join(self.looked_up), ", ".join(self.labels)
            lines.append(f"{constants}, = {table}[map({_LABEL}, ({labels},))]")
        lines += [line.replace("**", "^") for line in [*self.assignments(), f"return {result}"]]
        source = f"function {self.name}({', '.join(self.arguments)})\n{indented(lines)}\nend\n"
        rows = "".join(
            f"    ({', '.join(map(_text, labels))},) => [{self.listed(values)}],\n"
            for labels, *values in zip(self.lookup.labels, *self.lookup.values, strict=True)
        )
        return f"{source}\nconst {table} = Dict([\n{rows}])\n" if rows else source


def _text(label: str) -> str:
    plain = (c if c.isprintable() and c not in '"$\\' else f"\\U{ord(c):08x}" for c in label)
    return f'"{"".join(plain)}"'
