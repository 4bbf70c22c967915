"""An elemental function in a module, in free-form Fortran 2008."""

import math
import re
import sys
from collections.abc import Sequence

import numpy as np

from dimorph.formula.export.code import Source, wrap
from dimorph.formula.export.reserved import FORTRAN_INTRINSICS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.text import Piece, literal, number, power
from dimorph.formula.tree import CONSTANT, Node

MODULE = "dimorph_formula"
_ELEMENTAL = "elemental function"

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
_NAMES = {op: f"real_{op}" for op in _HELPERS}
_NAN = "transfer(9221120237041090560_int64, 1d0)"
_HIGHEST_POWER = 64  # that is written with an integer, which a compiler multiplies out


class Fortran(Source):
    reserved = (
        MODULE,
        "transfer",
        "merge",
        "int64",
        "iso_fortran_env",
        *OPERATORS,
        *_NAMES.values(),
    )
    reserved_for_groups = ("char",)
    library, helpers = FORTRAN_INTRINSICS, _HELPERS
    forms = _NAMES | {"where": f"merge({{1}}, merge({{3}}, {_NAN}, {{2}}), {{0}})"}
    comment, ignore_case = "  !", True
    ignore, returns = "if (.false.) {name} = {}", "{name} = {}"

    def number(self, value: float) -> str:
        if not math.isfinite(value) or 0 < abs(value) < sys.float_info.min:  # these have no literal
            return f"transfer({np.float64(value).view(np.int64)}_int64, 1d0)"
        text = number(value)
        return text.replace("e", "d") if "e" in text else text + "d0"

    def spell(self, node: Node, args: list[Piece]) -> Piece:
        if node.op == "pow" and node.args[1].op == CONSTANT:
            exponent = node.args[1].value
            if not exponent.is_integer():
                return power(*args)
            if abs(exponent) <= _HIGHEST_POWER:
                return power(args[0], literal(str(int(exponent))))
        if node.op in ("sin", "cos") and node.args[0].op == "atan":
            # Without the parentheses, gfortran 12 at -O1 rewrites this and turns a NaN into 1.
            args = [Piece(f"({args[0].text})")]
        return super().spell(node, args)

    def write(self, tree: Node) -> str:
        statements = self.statements(tree)
        lines = [
            *declare("double precision, intent(in)", self.numbers),
            *declare("character(len=*), intent(in)", self.labels),
            *declare("double precision", [self.name, *self.looked_up, *self.temporaries.values()]),
        ]
        for k, (labels, *values) in enumerate(
            zip(self.lookup.labels, *self.lookup.values, strict=True)
        ):
            tests = map("({} == {})".format, self.labels, map(_text, labels))
            lines.append(f"{'else if' if k else 'if'} ({' .and. '.join(tests)}) then")
            lines += map("  {} = {}".format, self.looked_up, map(self.number, values))
        if self.labels:
            lines += ["else", f"  {self.name} = {_NAN}", "  return", "end if"]
        return self.file(self.legend, _ELEMENTAL, self.filled("({arguments})"), lines + statements)

    def file(self, comments: list[str], kind: str, signature: str, statements: list[str]) -> str:
        """A module with one public procedure, and the helpers that its statements need."""
        lines, code = [f"module {MODULE}"], "\n".join(statements)
        if "transfer(" in code:
            lines.append("  use, intrinsic :: iso_fortran_env, only: int64")
        lines += ["  implicit none", "  private", f"  public :: {self.name}", "contains", *comments]
        if "if (.false.)" in code:
            lines.append("  ! The lines with .false. keep compilers quiet about unused arguments.")
        lines += _procedure(kind, self.name, signature, statements)
        for op, code in self.needed_helpers().items():
            dummies = ", ".join("ab"[: OPERATORS[op].arity])
            body = f"double precision, intent(in) :: {dummies}\ndouble precision :: c\n{code}"
            signature = f"({dummies}) result(c)"
            lines += ["", *_procedure(_ELEMENTAL, _NAMES[op], signature, body.splitlines())]
        return "\n".join([*lines, f"end module {MODULE}", ""])


def _text(label: str) -> str:
    """In UTF-8, and in short pieces with nothing in them at which a line could be broken."""
    pieces = re.findall(rb"([\w.:%-]{1,30})|(.)", label.encode(), re.DOTALL)
    return " // ".join(f"'{p.decode()}'" if p else f"char({b[0]})" for p, b in pieces) or "''"


def declare(kind: str, names: Sequence[str]) -> list[str]:
    return [f"{kind} :: {', '.join(names[i : i + 50])}" for i in range(0, len(names), 50)]


def _procedure(kind: str, name: str, signature: str, statements: list[str]) -> list[str]:
    first = wrap([f"{kind} {name}{signature}"], "  ", " &")
    return [*first, *wrap(statements, "    ", " &"), f"  end {kind.split()[-1]} {name}"]
