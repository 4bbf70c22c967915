"""An elemental function in a module, in free-form Fortran 2008."""

from __future__ import annotations

import math
import re
import struct
import sys
from collections.abc import Collection, Sequence

from dimorph.errors import InputError
from dimorph.formula.export.code import FunctionCode, Lookup, Names, Spelling, wrap, write_code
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
    "cbrt": ("cube_root", "c = sign(abs(a)**(1d0/3d0), a)"),
    "sign": ("signum", "c = merge(sign(1d0, a), abs(a), abs(a) > 0)"),
    "min": ("smaller", "c = merge(a, b, a < b .or. .not. a >= a)"),
    "max": ("larger", "c = merge(a, b, a > b .or. .not. a >= a)"),
    "floor": ("rounded_down", "c = aint(a)\nif (c > a) c = c - 1"),
    "round": ("rounded", "c = anint(a)\nif (abs(c - a) >= 0.5d0) c = 2*anint(a/2)"),
    "mod": ("wrapped", "c = modulo(a, b)"),
    "pow": (
        "real_power",
        """\
if (a < 0 .and. abs(b - aint(b)) <= 0) then
  c = (1 - 2*abs(mod(b, 2d0)))*abs(a)**b
else
  c = a**b
end if""",
    ),
}
_NAMES = {op: name for op, (name, _) in _HELPERS.items()}
_HIGHEST_POWER = 64  # that is written with an integer, which a compiler multiplies out


class FortranSource:
    """A module with one public procedure, and the helpers that its statements turn out to need."""

    def __init__(self, name: str, reserved: Collection[str] = ()) -> None:
        if FORTRAN_INTRINSICS.fullmatch(name.lower()):
            raise InputError(
                f"{name!r} cannot name a function: Fortran has an intrinsic of that name"
            )
        taken = {MODULE, "transfer", "merge", "int64", "iso_fortran_env", *OPERATORS, *reserved}
        self.name, self.names = name, Names(name, {*taken, *_NAMES.values()}, ignore_case=True)
        where = f"merge({{1}}, merge({{3}}, {_double(math.nan)}, {{2}}), {{0}})"
        self.spelling = Spelling(_double, _NAMES | {"where": where})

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
        return self.spelling(node, args)

    def file(self, comments: list[str], kind: str, signature: str, statements: list[str]) -> str:
        lines = [f"module {MODULE}"]
        if any("transfer(" in statement for statement in statements):
            lines.append("  use, intrinsic :: iso_fortran_env, only: int64")
        lines += ["  implicit none", "  private", f"  public :: {self.name}", "contains", *comments]
        if any(statement.startswith("if (.false.)") for statement in statements):
            lines.append("  ! The lines with .false. keep compilers quiet about unused arguments.")
        lines += _procedure(kind, self.name, signature, statements)
        for op, (helper, code) in _HELPERS.items():
            if op in self.spelling.called:
                dummies = ", ".join("ab"[: OPERATORS[op].arity])
                declarations = f"double precision, intent(in) :: {dummies}\ndouble precision :: c"
                body = f"{declarations}\n{code}".splitlines()
                lines += ["", *_procedure(_ELEMENTAL, helper, f"({dummies}) result(c)", body)]
        return "\n".join([*lines, f"end module {MODULE}", ""])


def to_fortran(tree: Node, variables: Sequence[str], name: str, lookup: Lookup) -> str:
    source = FortranSource(name, ["char"] if lookup.columns else ())
    code = write_code(tree, variables, lookup, source.names, source.spell, "  !")
    statements = [
        *declare("double precision, intent(in)", code.numbers),
        *declare("character(len=*), intent(in)", code.labels),
        *declare("double precision", [name, *code.looked_up, *dict(code.body.steps)]),
        *(f"if (.false.) {name} = {unused}" for unused in code.unused),
        *(_looking_up(name, code, lookup) if code.labels else ()),
        *code.body.assignments(),
        f"{name} = {code.body.result}",
    ]
    return source.file(code.legend, _ELEMENTAL, f"({', '.join(code.arguments)})", statements)


def _looking_up(name: str, code: FunctionCode, lookup: Lookup) -> list[str]:
    statements: list[str] = []
    for labels, *values in zip(lookup.labels, *lookup.values, strict=True):
        tests = (f"({a} == {_text(label)})" for a, label in zip(code.labels, labels, strict=True))
        statements.append(f"{'else if' if statements else 'if'} ({' .and. '.join(tests)}) then")
        statements += (f"  {c} = {_double(v)}" for c, v in zip(code.looked_up, values, strict=True))
    return [*statements, "else", f"  {name} = {_double(math.nan)}", "  return", "end if"]


def _text(label: str) -> str:
    """In UTF-8, and in short pieces with nothing in them at which a line could be broken."""
    pieces = re.findall(rb"([\w.:%-]{1,30})|(.)", label.encode(), re.DOTALL)
    return " // ".join(f"'{p.decode()}'" if p else f"char({b[0]})" for p, b in pieces) or "''"


def declare(kind: str, names: Sequence[str]) -> list[str]:
    return [f"{kind} :: {', '.join(names[i : i + 50])}" for i in range(0, len(names), 50)]


def _procedure(kind: str, name: str, signature: str, statements: list[str]) -> list[str]:
    return [
        *wrap(f"{kind} {name}{signature}", "  ", " &"),
        *(line for statement in statements for line in wrap(statement, "    ", " &")),
        f"  end {kind.split()[-1]} {name}",
    ]


def _double(value: float) -> str:
    if not math.isfinite(value) or 0 < abs(value) < sys.float_info.min:  # these have no literal
        return f"transfer({struct.unpack('q', struct.pack('d', value))[0]}_int64, 1d0)"
    text = number(value)
    return text.replace("e", "d") if "e" in text else text + "d0"
