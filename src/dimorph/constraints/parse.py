"""Reads the `constraints` that users write. Importing this does not import Numba."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import combinations_with_replacement

import numpy as np

from dimorph.constraints.constants import Point, Rule
from dimorph.constraints.shape import Shape, sample_checks
from dimorph.constraints.structural import Columns, Constraints
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import SPELLINGS
from dimorph.formula.operators import OPERATORS, arity, name_of
from dimorph.formula.parser import parse

MAX_CONSTRAINTS, MAX_LENGTH = 100, 1000
MOST_NAMED = 12  # columns in a message
EXAMPLES = (
    "'size <= 20', 'constants <= 2', 'sin costs 3', 'no sin in sin', 'no x in log', "
    "'use every variable', 'size in exp <= 5', '0 < y <= 1', 'rises with x', "
    "'falls with x for 0 <= x <= 10', 'y = 0 at x = 0' or, for a template's constants, "
    "'0 < K < 5', 'K shared' and 'K by batch'"
)
_COMPARES = re.compile("[<>≤≥]")
_AND = re.compile(r",? and |, ?")
_NESTING = re.compile(r"(?i)no (.+?) (?:in|inside|within) (.+)")
_USE = re.compile(r"(?i)(?:(?:the )?formula )?(?:must )?uses? (.+)")
_EVERY = re.compile(r"(?i)(every|each|all)( the)? (variable|column|input|feature)s?")
_COST = re.compile(r"(?i)(.+?) costs? (\S+)")
_SLOPE = re.compile(
    r"(?i)(?:(.+?) )??(?:is )?(?:(ris|increas)|fall|decreas)(?:es?|s|ing)? (?:with|in) (.+)"
)
_POSITIVE = re.compile(r"(?i)(?:(.+?) )??(?:is )?positive")
_POINT = re.compile(r"(?i)(.+?) ?= ?(.+?) (?:at|when|where) (.+=.+)")
_SHARING = re.compile(r"(?i)(.+?) (?:(?:is |are )?shared|(?:differs? )?by (.+))")
_COUNT = re.compile(r"(?i)(formula )?(?:(constants)|size(?: (?:in|inside|within) (.+))?)")

_Ranges = dict[int, tuple[float, float]]  # by column; an end that is not stated is infinite
_Bounds = tuple[float, float, int | None]  # on the formula, or on its slope in that column


def read_constraints(
    constraints: Sequence[str],
    variables: Sequence[str],
    target: str,
    box: np.ndarray,
    operators: Collection[str],
    max_size: int,
    constants: Collection[str] = (),
    labels: Sequence[str] = (),
) -> Constraints:
    """`box` holds the data's ranges, which stand wherever no others are stated.

    `constants` are the names in a template, and `labels` the columns that name groups.
    """
    if len(constraints) > MAX_CONSTRAINTS or any(len(text) > MAX_LENGTH for text in constraints):
        raise InputError(f"there may be {MAX_CONSTRAINTS} constraints of {MAX_LENGTH} characters")
    reader = _Reader(variables, target, operators, constants, labels)
    for text in constraints:
        try:
            reader.read(text)
        except InputError as error:
            raise InputError(f"in the constraint {text!r}: {error}") from None
    if reader.ranges and not reader.shapes:
        raise InputError(
            f"a range of {variables[min(reader.ranges)]!r} only says where a limit on shape holds: "
            f"add one, such as '{target} > 0'"
        )
    limits = reader.limits
    for text, ranges, bounds in reader.shapes:
        limits.shapes += (Shape(text, _box(box, [reader.ranges, ranges], variables), *bounds),)
    if limits.shapes:
        _refuse_contradictions(limits.shapes)
        limits.checks = sample_checks(limits.shapes)
    if limits.max_size or limits.costs:
        limits.max_size = _least(max_size, limits.max_size)
    for column, (low, high) in enumerate(box if reader.uses_all else ()):
        if low < high:  # a column that never changes is no variable
            limits.required[column] = variables[column]
    return limits


def constraints_for_each(
    constraints: Sequence[str], variables: Sequence[str], targets: Sequence[str]
) -> list[list[str] | None]:
    """A limit on shape that names one of several targets is that target's alone."""

    def reading(text: str, target: str) -> _Reader:
        reader = _Reader([*variables, *(other for other in targets if other != target)], target, ())
        with suppress(InputError):  # `read_constraints` will say what is wrong
            reader.read(text[:MAX_LENGTH])
        return reader

    readers = [[reading(text, target) for target in targets] for text in constraints]
    shaped = [any(row[k].shapes for row in readers) for k in range(len(targets))]

    def applies(row: list[_Reader], k: int) -> bool:
        if any(reader.shapes for reader in row):
            return bool(row[k].shapes)
        return not row[k].ranges or shaped[k] or not any(shaped)

    return [
        [text for text, row in zip(constraints, readers, strict=True) if applies(row, k)] or None
        for k in range(len(targets))
    ]


def _box(box: np.ndarray, layers: list[_Ranges], variables: Sequence[str]) -> np.ndarray:
    box = np.array(box, np.float64)
    for ranges in layers:
        for column, ends in ranges.items():
            box[column] = np.where(np.isfinite(ends), ends, box[column])
    for name, (low, high) in zip(variables, box, strict=True):
        if low > high:
            raise InputError(f"the range of {name!r}, from {low:g} to {high:g}, is empty")
    return box


def _refuse_contradictions(shapes: Sequence[Shape]) -> None:
    bounds = [shape for shape in shapes if shape.column is None]
    for a, b in combinations_with_replacement(bounds, 2):
        meet = (a.box[:, 0] <= b.box[:, 1]).all() and (b.box[:, 0] <= a.box[:, 1]).all()
        if meet and max(a.low, b.low) > min(a.high, b.high):
            texts = " and ".join(map(repr, dict.fromkeys([a.text, b.text])))
            raise InputError(f"no formula, not even a constant, can obey {texts}")


def some_of(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:MOST_NAMED])) + (", ..." if names[MOST_NAMED:] else "")


def without_unit(name: str) -> str:
    return re.sub(r"\s*(\[.*\]|\(.*\))$", "", name)


def short_names(columns: Sequence[str]) -> dict[str, int]:
    """A column may go without the unit in its name."""
    stems = {*map(without_unit, columns)} - {*columns}
    return {s: j for s in sorted(stems) if (j := find_column(s, columns)) is not None}


def find_column(name: str, columns: Sequence[str]) -> int | None:
    """By its whole name, or else by its name before a unit: `dp` for `dp [Pa]`."""
    if name in columns:
        return columns.index(name)
    stems = list(map(without_unit, columns))
    return stems.index(name) if stems.count(name) == 1 else None


class _Reader:
    def __init__(
        self,
        variables: Sequence[str],
        target: str,
        operators: Collection[str],
        constants: Collection[str] = (),
        labels: Sequence[str] = (),
    ) -> None:
        self.variables, self.target = variables, target
        self.constants, self.labels = constants, labels
        self.operators = {name_of(op): op for op in (*OPERATORS, *operators)}
        self.limits = Constraints()
        self.uses_all = False
        self.ranges: _Ranges = {}
        self.shapes: list[tuple[str, _Ranges, _Bounds]] = []
        self.quoted: list[str] = []

    def read(self, whole: str) -> None:
        def hide(match: re.Match[str]) -> str:
            self.quoted.append(match[1].replace("``", "`"))
            return f"`{len(self.quoted) - 1}`"

        text = " ".join(re.sub(r"`((?:[^`]|``)*+)`", hide, whole).split())
        text, _, scope = text.partition(" for ")
        if not scope and (match := _POINT.fullmatch(text)):
            self._point(whole, *match.groups())
        elif not scope and self._rule(text):
            pass
        elif shape := self._shape(text):
            ranges: _Ranges = {}
            for part in re.split(r",? and |, ", scope) if scope else ():
                self._range(part, ranges)
            self.shapes.append((whole, ranges, shape))
        elif scope:
            raise InputError("only a limit on shape takes ranges after 'for'")
        elif match := _NESTING.fullmatch(text):
            self._ban(match[1], self._operators(match[2]))
        elif (match := _USE.fullmatch(text)) and not _COMPARES.search(text):
            if _EVERY.fullmatch(match[1]):
                self.uses_all = True
            else:
                self.limits.required |= self._named_columns(self._listed(match[1]))
        elif match := _COST.fullmatch(text):
            for op in self._operators(match[1]):
                self.limits.costs[op] = _whole(_number(match[2]), 1)
        elif not self._count(text):
            self._range(text, self.ranges)

    def _point(self, whole: str, subject: str, value: str, where: str) -> None:
        if not self._is_formula(subject):
            raise InputError(f"a point begins with the target, as in '{self.target} = 0 at x = 0'")
        pairs = (part.partition("=") for part in _AND.split(where))
        inputs = {self._column(name.strip()): _number(number) for name, _, number in pairs}
        self.limits.points += (Point(whole, inputs, _number(value)),)

    def _rule(self, text: str) -> bool:
        """Reads bounds on named constants, or how the groups share them, if the text is that."""
        rules = self.limits.constants
        if match := _SHARING.fullmatch(text):
            by = tuple(map(self._name, _AND.split(match[2]))) if match[2] else ()
            for column in (column for column in by if column not in self.labels):
                raise InputError(f"{column!r} is not among the columns of labels: make it one")
            for name in map(self._name, self._listed(match[1])):
                if name not in self.constants:
                    raise InputError(f"there is no template with a constant {name!r}")
                rules[name] = rules.get(name, Rule())._replace(by=by)
            return True
        if match := re.fullmatch(r"([^<>=]+?) ?= ?([^<>=]+)", text):
            text = f"{match[2]} <= {match[1]} <= {match[2]}"
        if not (self.constants and _COMPARES.search(text)):
            return False
        subject, low, high = _comparison(text, strict=False)
        if (name := self._name(subject)) not in self.constants:
            return False
        rule = rules.get(name, Rule())
        rules[name] = rule = rule._replace(low=max(low, rule.low), high=min(high, rule.high))
        if rule.low > rule.high:
            raise InputError(f"no value of {name} lies between {rule.low:g} and {rule.high:g}")
        return True

    def _listed(self, text: str) -> list[str]:
        """A name may hold a space."""
        parts = re.split(r",? (?:or|and) |, ?", text)
        return [n for part in parts for n in ([part] if self._is_column(part) else part.split())]

    def _is_column(self, text: str) -> bool:
        return find_column(self._name(text), self.variables) is not None

    def _ban(self, text: str, outer: list[str]) -> None:
        """A name that is both an operator's and a column's means the operator, unless quoted."""
        for name in self._listed(text):
            if not (self._operator(name) or self._is_column(name)):
                raise InputError(f"there is no operator {self._name(name)!r}, and no such variable")
            for op in outer:
                if self._operator(name):
                    self.limits.bans.setdefault(op, set()).update(self._operators(name))
                else:
                    self.limits.barred.setdefault(op, {}).update(self._named_columns([name]))

    def _named_columns(self, names: list[str]) -> Columns:
        return {column: self.variables[column] for column in map(self._column, names)}

    def _shape(self, text: str) -> _Bounds | None:
        if (match := _SLOPE.fullmatch(text)) and self._is_formula(match[1] or "formula"):
            low, high = (0.0, math.inf) if match[2] else (-math.inf, 0.0)
            return low, high, self._column(match[3])
        if (match := _POSITIVE.fullmatch(text)) and self._is_formula(match[1] or "formula"):
            text = "formula > 0"
        if _COMPARES.search(text):
            subject, low, high = _comparison(text, strict=True)
            if self._is_formula(subject) and not _COUNT.fullmatch(subject):
                return low, high, None
        return None

    def _count(self, text: str) -> bool:
        subject, low, high = _comparison(text, strict=True)
        if not (match := _COUNT.fullmatch(subject)):
            return False
        if subject in (*self.variables, self.target):
            raise InputError(
                f"a column is named {subject} too: write `{subject}` in backticks for the column, "
                f"or 'formula {subject}' for the limit"
            )
        if low > -math.inf:
            raise InputError("a count takes only an upper limit")
        limits, limit = self.limits, _whole(math.floor(high), 0 if match[2] else 1)
        if match[2]:
            limits.max_constants = _least(limit, limits.max_constants)
        elif not match[3]:
            limits.max_size = _least(limit, limits.max_size)
        else:
            places = [("pow", 1)]
            if match[3].lower() not in ("exponent", "exponents"):
                places = [(op, k) for op in self._operators(match[3]) for k in range(arity(op))]
            for place in places:
                limits.argument_sizes[place] = _least(limit, limits.argument_sizes.get(place))
        return True

    def _range(self, text: str, ranges: _Ranges) -> None:
        subject, low, high = _comparison(text, strict=False)
        column = self._column(subject)
        before = ranges.get(column, (low, high))
        ranges[column] = max(low, before[0]), min(high, before[1])

    def _name(self, text: str) -> str:
        return self.quoted[int(text[1:-1])] if re.fullmatch(r"`\d+`", text) else text

    def _is_formula(self, text: str) -> bool:
        if text.lower() in ("formula", "the formula") and text not in self.variables:
            return True
        name = self._name(text)
        column = find_column(name, [*self.variables, self.target])
        return column == len(self.variables) or (column is None and name == "y")

    def _column(self, text: str) -> int:
        name = self._name(text)
        if (column := find_column(name, self.variables)) is None:
            raise InputError(
                f"there is no variable {name!r}: the target is {self.target!r}, and the variables "
                f"are {some_of(self.variables)}"
            )
        return column

    def _operator(self, name: str) -> str | None:
        return self.operators.get(name) or self.operators.get(SPELLINGS.get(name, name.lower()))

    def _operators(self, text: str) -> list[str]:
        ops = []
        for name in re.split(r",? (?:or|and) |[, ]+", text):
            if (op := self._operator(name)) is None:
                raise InputError(f"there is no operator {name!r}")
            ops += [op, "square", "cube"] if op == "pow" else [op]  # these print as powers too
        return ops


def _comparison(text: str, strict: bool) -> tuple[str, float, float]:
    """What is compared, and its bounds. With `strict`, < and > leave the number itself out."""
    parts = re.split(r" ?(<=|>=|[<>≤≥]) ?", text)
    if len(parts) not in (3, 5):
        raise InputError(f"it is not understood; write one like {EXAMPLES}")
    at = 2 if len(parts) == 5 or _finite(parts[0]) is not None else 0
    low, high = -math.inf, math.inf
    for k in range(1, len(parts), 2):
        is_upper = (parts[k][0] in "<≤") == (k > at)
        bound = _number(parts[k + 1 if k > at else k - 1])
        if strict and parts[k] in "<>":
            bound = math.nextafter(bound, -math.inf if is_upper else math.inf)
        low, high = (low, min(high, bound)) if is_upper else (max(low, bound), high)
    return parts[at], low, high


def _number(text: str) -> float:
    if (value := _finite(text)) is None:
        raise InputError(f"{text!r} is not a finite number")
    return value


def _finite(text: str) -> float | None:
    with suppress(InputError):
        if math.isfinite(value := float(evaluate(parse(text, ())[0], ()))):
            return value
    return None


def _least(limit: int, before: int | None) -> int:
    return limit if before is None else min(limit, before)


def _whole(value: float, least: int) -> int:
    if value % 1 or not least <= value <= 10**6:
        raise InputError(f"it needs a whole number from {least} to a million")
    return int(value)
