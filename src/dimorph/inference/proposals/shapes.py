"""The usual curves of one variable, each with a grid of constants from which a fit can start."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import parse
from dimorph.formula.tree import Node, columns_in, free, substituted, walk

Grid = Callable[[np.ndarray], tuple[Any, Any]]  # from sorted values to those of a and b


class Curve(NamedTuple):
    tree: Node  # in x, a and b
    grid: Grid
    constants: int

    def is_allowed(self, operators: Collection[str]) -> bool:
        return all(n.op in (*operators, "-", "*", "square") for n in walk(self.tree) if n.args)

    def starts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of constants, and the values with each. Where those are not finite, they are 0."""
        pairs = np.array(
            [grid.ravel() for grid in np.broadcast_arrays(*self.grid(np.sort(x)))], float
        )
        values = evaluate(self.tree, [x, *pairs[:, :, None]]).reshape(-1, len(x))
        values[~(np.abs(values).max(axis=1) < 1e100)] = 0
        return pairs.T, values

    def drawn(self, x: Node, values: np.ndarray, rng: np.random.Generator) -> Node:
        """The curve of x, with a random pair of the constants that suit these values of it."""
        return self.of(x, rng.choice(self.starts(values)[0]))

    def of(self, x: Node, pair: np.ndarray) -> Node:
        return substituted(self.tree, [x, *map(free, pair)])


def _shape(text: str, grid: Grid) -> Curve:
    tree = parse(text, ["x", "a", "b"])[0]
    return Curve(tree, grid, max(columns_in(tree)))


def _windows(x: np.ndarray, of_width: Callable[[np.ndarray], np.ndarray]) -> tuple[Any, Any]:
    """Centres and widths, from a third of the rows down to about eight rows."""
    counts = [count for count in (3, 6, 12, 24, 48, 96) if count <= max(6, len(x) / 8)]
    edges = [x[np.linspace(0, len(x) - 1, count + 1).astype(int)] for count in counts]
    low, high = np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges])
    return (low + high) / 2, of_width(0.7 * (high - low))


def _rates(x: np.ndarray) -> tuple[Any, Any]:
    span = x[-1] - x[0]
    times = np.geomspace(max(x[1 + len(x) // 100] - x[0], span * 1e-6) or 1.0, 3 * span or 1.0, 20)
    return -1 / np.r_[times, -span / 8, -span / 3, -span], 0.0


def _beyond(x: np.ndarray) -> np.ndarray:
    """Shifts that put a root outside the values, on either side."""
    gaps = (x[-1] - x[0]) * np.array([0.02, 0.08, 0.25, 0.6, 1.3, 3.0])
    return np.r_[gaps - x[0], -gaps - x[-1]]


def _slow_waves(x: np.ndarray) -> tuple[Any, Any]:
    rates = 2 * np.pi / (x[-1] - x[0]) * np.array([[0.3], [0.55], [0.85], [1.2], [1.6]])
    return rates, (np.arange(6) * np.pi / 6 - rates * (x[0] + x[-1]) / 2) % np.pi


_EXPONENTS = np.array([-4, -3, -2, -1.5, -1, -0.5, 1 / 3, 0.5, 2 / 3, 1.5, 2, 3, 4, 6])

GAUSSIAN = _shape("exp(b*(x - a)**2)", lambda x: _windows(x, lambda w: -1 / w**2))
LORENTZIAN = _shape("1/((x - a)**2 + b)", lambda x: _windows(x, np.square))
LOGISTIC = _shape("1/(1 + exp(b*(x - a)))", lambda x: _windows(x, lambda w: -2 / w))
DECAY = _shape("exp(a*x)", _rates)
SHAPES = (
    *(GAUSSIAN, LORENTZIAN, LOGISTIC, DECAY),
    *(_shape(text, lambda x: (0.0, 0.0)) for text in ("x", "1/x", "log(x)", "cos(x)", "sin(x)")),
    _shape("x**a", lambda x: (_EXPONENTS, 0.0)),
    _shape("1/(x + a)", lambda x: (_beyond(x), 0.0)),
    _shape("log(x + a)", lambda x: (_beyond(x)[:6], 0.0)),
    _shape("(x + a)**b", lambda x: (_beyond(x)[:6, None], _EXPONENTS[[2, 5, 7]])),
    _shape("(x**2 + a)**b", lambda x: (_beyond(np.sort(x**2))[:6, None], _EXPONENTS[[4, 5, 7]])),
    _shape(
        "(a - x**2)**b", lambda x: (-_beyond(np.sort(x**2))[6:, None], _EXPONENTS[[2, 4, 5, 7]])
    ),
    _shape("(x - a)**2", lambda x: (x[0] + (x[-1] - x[0]) * np.linspace(-1, 2, 19), 0.0)),
    _shape("tanh(a*x)", lambda x: (np.geomspace(0.5, 30, 8) / np.abs(x).max(), 0.0)),
    _shape("sin(a*x + b)", _slow_waves),
    _shape("exp(a/x)", lambda x: _rates(np.sort(1 / x))),
    _shape("1/(1 + (x/a)**b)", lambda x: (np.quantile(x, [[0.2], [0.5], [0.8]]), _EXPONENTS[10:])),
)
