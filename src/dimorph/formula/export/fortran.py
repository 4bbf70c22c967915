"""An elemental function in a module, in free-form Fortran 2008."""

import math
import re
import sys
from collections.abc import Sequence

import numpy as np

from dimorph.formula.export.code import Source, wrap
from dimorph.formula.export.reserved import FORTRAN_INTRINSICS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.text import Piece, applied, literal, number
from dimorph.formula.tree import CONSTANT, Node

MODULE = "dimorph_formula"

# Fortran has no cube root and no sign of 0, leaves min and max of a NaN open, and forbids a real
# power of a negative number even where the exponent is whole. Its floor is an integer, its
# halves round away from zero, and a compiler refuses a modulus of 0.
_HELPERS = {
    "cbrt": "c = sign(abs(a)**(1d0/3d0), a)",
    "sign": "c = merge(sign(1d0, a), abs(a), abs(a) > 0)",
    "min": "c = merge(a, b, a < b .or. .not. a >= a)",
    "max": "c = merge(a, b, a > b .or. .not. a >= a)",
    "floor": "c = aint(a)\nif (c > a) c = c - 1",
    "round": "c = anint(a)\nif (abs(c - a) >= 0.5d0) c = 2*anint(a/2)",
    "mod": "c = modulo(a, b)",
    "pow": """\
if (a < 0 .and. abs(b - aint(b)) <= 0) then
  c = (1 - 2*abs(mod(b, 2d0)))*abs(a)**b
else
  c = a**b
end if""",
}
_HELPER = """
  elemental function {name}({parameters}) result(c)
    double precision, intent(in) :: {parameters}
    double precision :: c
    {body}
  end function {name}"""
_NAN = "transfer(9221120237041090560_int64, 1d0)"  # the bits of a quiet NaN
_DECLARED = 50  # names in one statement, which may have only so many lines
_HIGHEST_POWER = 64  # that is written with an integer, which a compiler multiplies out


class Fortran(Source):
    reserved = (MODULE, "transfer", "merge", "char", "int64", "iso_fortran_env", *OPERATORS)
    library = FORTRAN_INTRINSICS
    ignore_case = True
    comment = "  !"
    forms = {"where": f"merge({{1}}, merge({{3}}, {_NAN}, {{2}}), {{0}})"}  # noqa: RUF012
    helpers = _HELPERS
    helper = _HELPER
    ignore = "if (.false.) {name} = {}"
    returns = "{name} = {}"

    def number(self, value: float) -> str:
        """Returns a literal in double precision, or else the number by its bits."""
        if not math.isfinite(value) or 0 < abs(value) < sys.float_info.min:  # these have no literal
            return f"transfer({np.float64(value).view(np.int64)}_int64, 1d0)"
        text = number(value)
        return text.replace("e", "d") if "e" in text else text + "d0"

    def spell(self, node: Node, args: list[Piece]) -> Piece:
        """Prints an operator. A power with a constant exponent mostly needs no helper."""
        if node.op == "pow" and node.args[1].op == CONSTANT:
            exponent = node.args[1].value
            if not exponent.is_integer():
                return applied("**", *args)
            if abs(exponent) <= _HIGHEST_POWER:
                return applied("**", args[0], literal(number(exponent)))
        if node.op in ("sin", "cos") and node.args[0].op == "atan":
            # Without the parentheses, gfortran 12 at -O1 rewrites this and turns a NaN into 1.
            args = [Piece(f"({args[0].text})")]
        return super().spell(node, args)

    def write(self, tree: Node) -> str:
        """Writes the module for a formula, in which a chain of tests finds the group."""
        statements = self.statements(tree)
        lines = [
            *declare("double precision, intent(in)", self.numbers),
            *declare("character(len=*), intent(in)", self.labels),
            *declare("double precision", [self.name, *self.looked_up, *self.temporaries.values()]),
        ]
        for k, (labels, *values) in enumerate(self.lookup.rows):
            tests = map("({} == {})".format, self.labels, map(_text, labels))
            lines.append(f"{'else if' if k else 'if'} ({' .and. '.join(tests)}) then")
            lines += map("  {} = {}".format, self.looked_up, map(self.number, values))
        if self.labels:
            lines += ["else", f"  {self.name} = {_NAN}", "  return", "end if"]
        signature = self.filled("({arguments})")
        return self.file(self.legend, "elemental function", signature, lines + statements)

    def file(self, comments: list[str], kind: str, signature: str, statements: list[str]) -> str:
        """Writes a module with one public procedure, and the helpers that its statements need."""
        body = wrap(statements, "    ", " &")
        lines = [f"module {MODULE}"]
        if "transfer(" in body:
            lines.append("  use, intrinsic :: iso_fortran_env, only: int64")
        lines += [f"  implicit none\n  private\n  public :: {self.name}\ncontains", *comments]
        if "if (.false.)" in body:
            lines.append("  ! The lines with .false. keep compilers quiet about unused arguments.")
        head = wrap([f"{kind} {self.name}{signature}"], "  ", " &")
        lines += [head, body, f"  end {kind.split()[-1]} {self.name}", *self.needed_helpers()]
        return "\n".join([*lines, f"end module {MODULE}\n"])


def _text(label: str) -> str:
    """Returns a label in UTF-8, in short pieces that hold nothing at which a line could break."""
    # A run of harmless bytes stands in quotes, and any other byte by its code.
    pieces = [
        f"'{plain.decode()}'" if plain else f"char({other[0]})"
        for plain, other in re.findall(rb"([\w.:%-]{1,30})|(.)", label.encode(), re.DOTALL)
    ]
    return " // ".join(pieces) or "''"


def declare(kind: str, names: Sequence[str]) -> list[str]:
    """Writes the statements that declare these names."""
    starts = range(0, len(names), _DECLARED)
    return [f"{kind} :: {', '.join(names[start : start + _DECLARED])}" for start in starts]
