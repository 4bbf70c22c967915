"""What a constant is, apart from its value."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

SHARED = -1  # the partition of a constant that is the same in all rows
LARGEST_NUMERATOR = 12  # of a round number
PI_COST = 3.5  # in nats, of rounding to a simple multiple of π or its inverse
ROUNDING = 3e-16  # of a number times its inverse


class Parameter(NamedTuple):
    """The identity of a measured constant. A pure number, such as the 2 of 2*x, has none.

    Leaves with the same name, or the same tie, are one parameter.
    """

    name: str = ""
    tie: int = 0
    held: bool = False  # at the value that the user wrote
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    partition: int = SHARED  # else the dataset's column that holds each row's group
    values: tuple[float, ...] = ()  # in each group; the leaf's own value is then a typical one
    width: float = 0.0  # of the population toward whose mean those were drawn, if they were
    prescribed: int | None = None  # the partition that the user asked for

    @property
    def key(self) -> str | int:
        """What the leaves of one parameter share: its name or tie, or 0 if it stands alone."""
        return self.name or self.tie


FREE = Parameter()
HELD = Parameter(held=True)


def _round_numbers() -> dict[float, float]:
    """Maps simple fractions and multiples of π to their costs. A fraction p/q costs log(p*q)."""
    costs = {0.0: 0.0}
    for top in range(1, LARGEST_NUMERATOR + 1):
        for bottom in (1, 2, 3, 4):  # a fraction comes first in its lowest terms
            costs.setdefault(top / bottom, math.log(top * bottom))
    for factor in (1 / 2, 1, 2, 4):
        costs[factor * math.pi] = costs[1 / (factor * math.pi)] = PI_COST
    return costs | {-value: cost for value, cost in costs.items()}


ROUND = _round_numbers()  # what a constant may be rounded to, with each one's cost in nats


def _staying_fitted(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method of `float`, to give a result that is `Fitted` too."""

    def method(*operands: Any) -> Any:
        result = operation(*operands)
        return Fitted(result) if type(result) is float else result

    return method


class Fitted(float):
    """A free constant while algebra computes with it. What is computed from it is free too.

    It equals no pure number, so a free factor of 1 is not dropped, nor a free exponent of 2 taken
    for a square. Only its ratio to itself is pure. Two that are equal count as copies of one, and
    may merge: a name or a tie keeps them apart.
    """

    __slots__ = ()
    __hash__ = float.__hash__
    __add__ = __radd__ = _staying_fitted(float.__add__)
    __sub__ = _staying_fitted(float.__sub__)
    __rsub__ = _staying_fitted(float.__rsub__)
    __neg__ = _staying_fitted(float.__neg__)
    __abs__ = _staying_fitted(float.__abs__)
    __pow__ = _staying_fitted(float.__pow__)
    __rtruediv__ = _staying_fitted(float.__rtruediv__)

    def __mul__(self, other: float) -> float:
        product = float(self) * float(other)
        # A constant times its own inverse is a pure 1, but two constants that are both 1 are not.
        if type(other) is Fitted and abs(abs(product) - 1) < ROUNDING < abs(math.fabs(self) - 1):
            return math.copysign(1, product)
        return Fitted(product)

    __rmul__ = __mul__

    def __truediv__(self, other: float) -> float:
        ratio = float(self) / float(other)
        # A constant over a copy of itself, or of its negative, is a pure number.
        return ratio if type(other) is Fitted and abs(ratio) == 1 else Fitted(ratio)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fitted and float.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return type(other) is not Fitted or float.__ne__(self, other)


def computed_from(value: float, *sources: float) -> float:
    """Returns a function's value as a free constant, if any of its arguments is one."""
    return Fitted(value) if Fitted in map(type, sources) else value
