"""Finds that a target is a sum or a product of functions of one variable each.

An additive model, with a polynomial for each variable, stands in for y or for log|y|. An island can
then evolve one variable's function alone, undisturbed by what the best formula misses of the rest.
"""

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ZERO, Node, call, chained, constant, replaced, variable
from dimorph.inference.linear_algebra import finite
from dimorph.structure.part import Part

ROWS, ROWS_PER_TERM = 1024, 4
LEAST_DEGREE, MAX_DEGREE = 4, 12
WIDE_RANGE = 10  # a column's greatest value over its least, beyond which its logarithm serves
LEAD = 3  # times the additive model's error, that a formula must have for this to help


def _middle(low: float, high: float) -> float:
    return float(np.sqrt(low * high) if 0 < WIDE_RANGE * low < high else low / 2 + high / 2)


def _scaled(column: int, low: float, high: float) -> Node:
    """From -1 to 1, and 0 at the middle."""
    x, middle = variable(column), constant(_middle(low, high))
    if 0 < WIDE_RANGE * low < high:
        return call("/", call("log", call("/", x, middle)), constant(np.log(high / middle.value)))
    return call("/", call("-", x, middle), constant(high - middle.value))


def without_column(tree: Node, column: int, part: Part) -> Node:
    """With that variable held at its middle."""
    return replaced(tree, variable(column), constant(_middle(*part.box[column])))


class AdditiveModel:
    """Of y if `op` is "+", and of log|y| if it is "*"."""

    @np.errstate(all="ignore")
    def __init__(self, part: Part, op: str) -> None:
        self.op, self.columns = op, part.varying.tolist()
        self.x, self.y = part.rows(slice(min(part.data.seen, ROWS)))
        self.scaled = [_scaled(column, *part.box[column]) for column in self.columns]
        degree = min(MAX_DEGREE, len(self.y) // (ROWS_PER_TERM * len(self.columns)))
        sizes = np.abs(self.y)
        self.weights = sizes / (sizes + np.median(sizes)) if op == "*" else np.ones(len(sizes))
        values = np.array([evaluate(u, self.x) for u in self.scaled])
        self.powers = values[:, None] ** np.arange(1, degree + 1)[:, None] * self.weights
        design = np.vstack([self.weights, *self.powers])
        self.solver = np.linalg.pinv(np.nan_to_num(design).T)
        self.target = self._linked(self.y)
        self.coefficients = self.solver @ self.target
        error = np.sum((self.target - self.coefficients @ design) ** 2)
        self.error = error if degree >= LEAST_DEGREE else np.inf

    def _linked(self, values: np.ndarray) -> np.ndarray:
        linked = np.log(np.abs(values)) if self.op == "*" else values
        return finite(linked * self.weights)

    @np.errstate(all="ignore")
    def draw(self, tree: Node, rng: np.random.Generator) -> tuple[int, Node] | None:
        """A variable whose function this formula misses, and a stand-in for all the others'."""
        errors = self.target - self._linked(evaluate(tree, self.x))
        count = len(self.columns)
        missed = np.einsum("jd,jdr->jr", (self.solver @ errors)[1:].reshape(count, -1), self.powers)
        odds = missed.std(axis=1)
        if not (LEAD * self.error < errors @ errors < np.inf and odds.sum() > 0):
            return None
        chosen, rest = rng.choice(count, p=odds / odds.sum()), [constant(self.coefficients[0])]
        for k, coefficients in enumerate(self.coefficients[1:].reshape(count, -1)):
            polynomial = ZERO
            for coefficient in coefficients[::-1] if k != chosen else ():  # by Horner's rule
                polynomial = call("*", call("+", polynomial, constant(coefficient)), self.scaled[k])
            rest.append(polynomial)
        stand_in = chained("+", rest)
        if self.op == "*":
            stand_in = call("*", constant(np.sign(np.median(self.y))), call("exp", stand_in))
        return self.columns[chosen], stand_in
