"""Reads the `constraints` that users write. Importing this does not import Numba."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from dimorph.constraints.shape import Shape, points_in, sample_checks
from dimorph.constraints.structural import MOST_ANCHORS, Constraints, Point, Rule
from dimorph.errors import InputError, in_quotes
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import SPELLINGS
from dimorph.formula.operators import OPERATORS, arity, name_of
from dimorph.formula.parser import parse
from dimorph.io.files import about

MAX_CONSTRAINTS = 100
MAX_LENGTH = 1000  # characters
NOT_UNDERSTOOD = (
    "it is not understood; write one like "
    "'size <= 20', 'constants <= 2', 'sin costs 3', 'no sin in sin', 'no x in log', "
    "'use every variable', 'size in exp <= 5', '0 < y <= 1', 'rises with x', "
    "'falls with x for 0 <= x <= 10', 'y = 0 at x = 0' or, for a template's constants, "
    "'0 < K < 5', 'K shared' and 'K by batch'"
)
_COMPARES = re.compile(" ?(<=|>=|[<>≤≥]) ?")
_AND = re.compile(r",? and |, ?")
_OR = re.compile(r",? (?:or|and) |, ?")
_POSITIVE = re.compile(r"(?i)(?:(.+?) )??(?:is )?positive")  # "y is positive", or just "positive"
_EVERY = re.compile(r"(?i)(every|each|all)( the)? (variable|column|input|feature)s?")
# It matches "constants", "size" and "size in exp". Its groups are "constants" and the operators.
_COUNT = re.compile(r"(?i)(?:formula )?(?:(constants)|size(?: (?:in|inside|within) (.+))?)")
_ANYWHERE = -math.inf, math.inf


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
    """Reads all constraints. `box` holds the data's ranges, which stand where none are stated.

    `constants` are the names in a template, and `labels` the columns that name groups.
    """
    if len(constraints) > MAX_CONSTRAINTS or any(len(text) > MAX_LENGTH for text in constraints):
        raise InputError(f"there may be {MAX_CONSTRAINTS} constraints of {MAX_LENGTH} characters")
    reader = _Reader(variables, target, box, operators, constants, labels)
    for text in constraints:
        with about(f"in the constraint {text!r}"):
            reader.read(text)
    limits = reader.limits
    is_stated = np.isfinite(reader.ranges)
    if is_stated.any() and not limits.shapes:
        raise InputError(
            f"a range of {variables[is_stated.any(axis=1).argmax()]!r} only says where a limit on "
            f"shape holds: add one, such as '{target} > 0'"
        )
    for shape in limits.shapes:
        for ranges in (reader.ranges, box):  # for the ends that are still open
            np.copyto(shape.box, ranges, where=np.isinf(shape.box))
        for name, (low, high) in zip(variables, shape.box, strict=True):
            if low > high:
                raise InputError(f"the range of {name!r}, from {low:g} to {high:g}, is empty")
    if limits.shapes:
        _refuse_contradictions(limits.shapes)
        limits.checks = sample_checks(limits.shapes)
    if limits.max_size or limits.costs:
        limits.max_size = _least(max_size, limits.max_size)
    return limits


def constraints_for_each(
    constraints: Sequence[str], variables: Sequence[str], targets: Sequence[str]
) -> list[list[str] | None]:
    """Lists the constraints that hold for each of several targets, or None where none do.

    Each text is read once for each target. If it is then a shape or a point, it is that target's. A
    text that is no target's holds for all.
    """
    owners: dict[str, set[str]] = {text: set() for text in constraints}
    ranges, shaped = set(), set()  # the texts that are ranges, and the targets that have a shape
    for text, target in product(constraints, targets):
        columns = [*variables, *(other for other in targets if other != target)]
        reader = _Reader(columns, target, np.zeros((len(columns), 2)))
        with suppress(InputError):  # `read_constraints` will say what is wrong
            reader.read(text[:MAX_LENGTH])
        if reader.limits.shapes or reader.limits.points:
            owners[text].add(target)
        if reader.limits.shapes:
            shaped.add(target)
        if np.isfinite(reader.ranges).any():
            ranges.add(text)
    for text in ranges:  # a range goes with the shapes
        owners[text] = owners[text] or shaped
    each = []
    for target in targets:
        texts = [text for text in constraints if target in owners[text] or not owners[text]]
        each.append(texts or None)
    return each


def _refuse_contradictions(shapes: Sequence[Shape]) -> None:
    """Refuses bounds that leave the formula no value where their boxes meet."""
    bounds = [shape for shape in shapes if shape.column is None]
    for a, b in product(bounds, bounds):
        boxes_meet = (a.box[:, 0] <= b.box[:, 1]) & (b.box[:, 0] <= a.box[:, 1])
        if a.low > b.high and boxes_meet.all():
            texts = " and ".join(map(repr, dict.fromkeys([a.text, b.text])))  # once, if a is b
            raise InputError(f"no formula, not even a constant, can obey {texts}")


def without_unit(name: str) -> str:
    """Returns a column's name without the brackets at its end."""
    return re.sub(r"\s*(\[.*\]|\(.*\))$", "", name)


def short_names(columns: Sequence[str]) -> dict[str, int]:
    """Maps each name that is clear without its unit to its column."""
    stems = {*map(without_unit, columns)} - {*columns}
    return {s: j for s in sorted(stems) if (j := find_column(s, columns)) is not None}


def find_column(name: str, columns: Sequence[str]) -> int | None:
    """Finds a column by its whole name, or else by that before a unit: `dp` for `dp [Pa]`."""
    if name in columns:
        return columns.index(name)
    stems = list(map(without_unit, columns))
    return stems.index(name) if stems.count(name) == 1 else None


@dataclass
class _Reader:
    """Adds each constraint that it reads to `limits`."""

    variables: Sequence[str]
    target: str
    box: np.ndarray
    defined: Collection[str] = ()  # the search's operators, among which are the user's own
    constants: Collection[str] = ()
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.operators = {name_of(op): op for op in (*OPERATORS, *self.defined)}
        self.limits = Constraints()
        self.quoted: list[str] = []  # the names in backticks, each hidden behind its place here
        self.ranges = np.tile(_ANYWHERE, (len(self.variables), 1))  # for all shapes

    def read(self, whole: str) -> None:
        """Reads one constraint, by the first form that it matches."""

        def hide(match: re.Match[str]) -> str:
            self.quoted.append(match[1].replace("``", "`"))
            return f"`{len(self.quoted) - 1}`"

        # A quoted name may hold words such as "and" or "for", so a number stands in for it.
        text = " ".join(re.sub(r"`((?:[^`]|``)*+)`", hide, whole).split())
        text, _, self.scope = text.partition(" for ")  # the scope lists ranges of variables
        self.text = whole
        shapes_before = self.limits.shapes
        if match := _POSITIVE.fullmatch(text):
            text = f"{match[1] or 'formula'} > 0"
        # A pattern's groups are its method's arguments, and that method shows an example.
        forms: dict[str, Callable[..., None]] = {
            r"([^<>≤≥]+?) ?= ?(.+?) (?:at|when|where) (.+=.+)": self._point,
            r"(.*[<>≤≥].*)": self._compare,
            r"(.+?) ?= ?(.+)": self._hold,
            r"(?:(.+?) )??(?:is )?(?:(ris|increas)|fall|decreas)(?:es?|s|ing)? (?:with|in) (.+)": (
                self._slope
            ),
            r"no (.+?) (?:in|inside|within) (.+)": self._ban,
            r"(?:(?:the )?formula )?(?:must )?uses? (.+)": self._require,
            r"(.+?) costs? (\S+)": self._price,
            r"(.+?) (?:(?:is |are )?shared|(?:differs? )?by (.+))": self._share,
        }
        for pattern, read_form in forms.items():
            if match := re.fullmatch(pattern, text, re.IGNORECASE):
                read_form(*match.groups())
                break
        else:
            raise InputError(NOT_UNDERSTOOD)
        if self.scope and self.limits.shapes is shapes_before:  # no shape was added
            raise InputError("only a limit on shape takes ranges after 'for'")

    def _point(self, subject: str, value: str, where: str) -> None:
        """Reads 'y = 0 at x = 0'."""
        if not self._is_formula(subject):
            raise InputError(f"a point begins with the target, as in '{self.target} = 0 at x = 0'")
        pairs = (part.partition("=") for part in _AND.split(where))
        inputs = {self._column(name.strip()): _number(number) for name, _, number in pairs}
        # for the variables that it leaves open
        samples = points_in(self.box)[:, : 2 * MOST_ANCHORS]
        self.limits.points += (Point(self.text, inputs, _number(value), samples),)

    def _compare(self, text: str) -> None:
        """Reads bounds on a constant, a count, the formula or a variable."""
        subject, low, high = _comparison(text, strict=True)
        if self._name(subject) in self.constants:
            self._bound(*_comparison(text))
        elif match := _COUNT.fullmatch(subject):
            if subject in (*self.variables, self.target):
                raise InputError(
                    f"a column is named {subject} too: write `{subject}` in backticks for the "
                    f"column, or 'formula {subject}' for the limit"
                )
            if low > -math.inf:
                raise InputError("a count takes only an upper limit")
            self._count(math.floor(high), *match.groups())
        elif self._is_formula(subject):
            self._shape(low, high)
        else:
            self._narrow(self.ranges, text)

    def _hold(self, name: str, value: str) -> None:
        """Reads 'K = 2'."""
        self._compare(f"{value} <= {name} <= {value}")

    def _bound(self, subject: str, low: float, high: float) -> None:
        """Narrows a named constant's bounds."""
        name = self._name(subject)
        rule = self.limits.constants.get(name, Rule())
        low, high = max(low, rule.low), min(high, rule.high)
        if low > high:
            raise InputError(f"no value of {name} lies between {low:g} and {high:g}")
        self.limits.constants[name] = Rule(low, high, rule.by)

    def _share(self, names: str, columns: str | None) -> None:
        """Reads 'K shared' and 'K by batch'."""
        rules = self.limits.constants
        by = tuple(map(self._name, _AND.split(columns))) if columns else ()
        if unknown := {*by} - {*self.labels}:
            raise InputError(f"{min(unknown)!r} is not among the columns of labels: make it one")
        for name in map(self._name, self._listed(names)):
            if name not in self.constants:
                raise InputError(f"there is no template with a constant {name!r}")
            rules[name] = rules.get(name, Rule())._replace(by=by)

    def _slope(self, subject: str | None, rises: str | None, column: str) -> None:
        """Reads 'rises with x' and 'falls with x'."""
        if subject and not self._is_formula(subject):
            raise InputError(f"{self._name(subject)!r} is not the target, which is {self.target!r}")
        low, high = (0.0, math.inf) if rises else (-math.inf, 0.0)
        self._shape(low, high, self._column(column))

    def _shape(self, low: float, high: float, column: int | None = None) -> None:
        """Adds a limit on shape. An end of its box that is not stated is infinite as yet."""
        box = np.full_like(self.ranges, _ANYWHERE)
        for part in re.split(r",? and |, ", self.scope) if self.scope else ():
            self._narrow(box, part)
        self.limits.shapes += (Shape(self.text, box, low, high, column),)

    def _narrow(self, box: np.ndarray, text: str) -> None:
        """Narrows a box by a range such as '0 <= x <= 10'."""
        subject, low, high = _comparison(text)
        ends = box[self._column(subject)]
        ends[:] = max(low, ends[0]), min(high, ends[1])

    # `constants` and `within` are the groups of `_COUNT`, each None unless it was written.
    def _count(self, most: int, constants: str | None, within: str | None) -> None:
        """Limits the constants, the size, or the size within some operators."""
        limits = self.limits
        _whole(most, 0 if constants else 1)
        if constants:
            limits.max_constants = _least(most, limits.max_constants)
        elif not within:
            limits.max_size = _least(most, limits.max_size)
        else:
            places = [("pow", 1)]  # an operator and its argument, here the exponent
            if within.lower() not in ("exponent", "exponents"):
                places = [(op, k) for op in self._operators(within) for k in range(arity(op))]
            for place in places:
                limits.argument_sizes[place] = _least(most, limits.argument_sizes.get(place))

    def _ban(self, names: str, within: str) -> None:
        """Reads 'no sin in sin'. A name is an operator's before a column's, unless quoted."""
        for name, op in product(self._listed(names), self._operators(within)):
            if self._operator(name):
                self.limits.bans.setdefault(op, set()).update(self._operators(name))
            elif (column := find_column(self._name(name), self.variables)) is not None:
                self.limits.barred.setdefault(op, {})[column] = self.variables[column]
            else:
                raise InputError(f"there is no operator {self._name(name)!r}, and no such variable")

    def _require(self, names: str) -> None:
        """Reads 'use x' and 'use every variable'."""
        # "Every variable" means the columns that vary, whose least value is below their greatest.
        columns = np.flatnonzero(np.less(*self.box.T)).tolist()
        if not _EVERY.fullmatch(names):
            columns = [*map(self._column, self._listed(names))]
        self.limits.required |= {column: self.variables[column] for column in columns}

    def _price(self, names: str, cost: str) -> None:
        """Reads 'sin costs 3'."""
        self.limits.costs |= dict.fromkeys(self._operators(names), _whole(_number(cost), 1))

    def _listed(self, text: str) -> list[str]:
        """Splits a list of names, in which a column's may hold a space."""
        names: list[str] = []
        for part in _OR.split(text):
            names += part.split() if find_column(part, self.variables) is None else [part]
        return names

    def _name(self, text: str) -> str:
        """Gives a name that was in backticks back, and any other as it is."""
        return self.quoted[int(text[1:-1])] if re.fullmatch(r"`\d+`", text) else text

    def _is_formula(self, text: str) -> bool:
        """Tells whether a name stands for the formula's value."""
        if text.lower() in ("formula", "the formula") and text not in self.variables:
            return True
        name = self._name(text)
        column = find_column(name, [*self.variables, self.target])
        # The target comes after the variables, and "y" means it too unless a column is so named.
        return column == len(self.variables) or (column is None and name == "y")

    def _column(self, text: str) -> int:
        """Returns the column of a variable, which must exist."""
        name = self._name(text)
        if (column := find_column(name, self.variables)) is None:
            raise InputError(
                f"there is no variable {name!r}: the target is {self.target!r}, and the variables "
                f"are {in_quotes(self.variables)}"
            )
        return column

    def _operator(self, name: str) -> str | None:
        """Returns the operator that is spelled so, if there is one."""
        return self.operators.get(name) or self.operators.get(SPELLINGS.get(name, name.lower()))

    def _operators(self, text: str) -> list[str]:
        """Reads a list of operators, which must all exist."""
        ops = []
        for name in self._listed(text):
            if (op := self._operator(name)) is None:
                raise InputError(f"there is no operator {name!r}")
            ops += [op, "square", "cube"] if op == "pow" else [op]  # these print as powers too
        return ops


def _comparison(text: str, strict: bool = False) -> tuple[str, float, float]:
    """Returns what is compared, and its bounds. With `strict`, < and > leave the number out."""
    # Signs stand at the odd places: "0 < y <= 1" gives ["0", "<", "y", "<=", "1"].
    parts = _COMPARES.split(text)
    if len(parts) not in (3, 5):
        raise InputError(NOT_UNDERSTOOD)
    subject = 2 if len(parts) == 5 or _finite(parts[0]) is not None else 0  # its place
    low, high = _ANYWHERE
    for k in range(1, len(parts), 2):  # the signs
        bound = _number(parts[k + 1 if k > subject else k - 1])
        is_upper = (parts[k][0] in "<≤") == (k > subject)  # as in "y < 1" and "1 > y"
        if strict and parts[k] in "<>":
            bound = math.nextafter(bound, -math.inf if is_upper else math.inf)
        if is_upper:
            high = min(high, bound)
        else:
            low = max(low, bound)
    return parts[subject], low, high


def _number(text: str) -> float:
    """Reads a finite number, which may be an expression such as pi/2."""
    if (value := _finite(text)) is None:
        raise InputError(f"{text!r} is not a finite number")
    return value


def _finite(text: str) -> float | None:
    """Returns the value of an expression with no variables, if it is one and is finite."""
    with suppress(InputError):
        tree, _ = parse(text, ())
        if math.isfinite(value := evaluate(tree, ()).item()):
            return value
    return None


def _least(limit: int, before: int | None) -> int:
    """Returns the tighter of a limit and any earlier one."""
    return limit if before is None else min(limit, before)


def _whole(value: float, least: int) -> int:
    """Returns a count, and refuses one that is not whole or is out of range."""
    if value % 1 or not least <= value <= 1_000_000:
        raise InputError(f"it needs a whole number from {least} to a million")
    return int(value)
