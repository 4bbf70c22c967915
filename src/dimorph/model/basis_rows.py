"""A basis fit as a table: a row for each point and component, and a column for each element."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.tree import ZERO, Node
from dimorph.model.model import root_mean_square

Array = NDArray[np.float64]

_INDEPENDENT = 1e-9  # the least part of an element that counts as a new direction


class Domain(NamedTuple):
    """Where a model must behave beyond its data, unless it fits them all but exactly."""

    box: Array  # a least and a greatest value for each column of X; it has no pole there
    probes: Array  # a stacked table's columns, one in each row
    ceiling: float  # on its absolute value at the probes

    def is_tame(self, tree: Node) -> bool:
        """Says whether the tree stays below the ceiling at every probe."""
        return bool((np.abs(evaluate(tree, self.probes)) <= self.ceiling).all())


class Basis(NamedTuple):
    values: Array  # (points, elements, ...), where y is (points, ...)
    names: tuple[str, ...]
    domain: Domain | None = None
    kind: str = "basis"  # of the model


class Stacked(NamedTuple):
    X: Array
    y: Array
    weights: Array
    scale: float  # these rows' weight, as a share of that of all points and components
    offset: float  # the RMS error that no formula can mend
    points: Any  # where each row comes from

    def loss(self, on_rows: float) -> float:
        """Turns the mean over these rows into that over all points and components."""
        return float(self.scale * on_rows + self.offset * self.offset)

    def rms(self, on_rows: float) -> float:
        """Turns the RMS over these rows into that over all points and components."""
        return float(np.hypot(self.scale**0.5 * on_rows, self.offset))


def combine(formulas: Sequence[Formula], X: Array, basis: Array, labels: Any = None) -> Array:
    """Returns the sum of each formula's value times its element."""
    total = np.zeros(basis.shape[:1] + basis.shape[2:])
    with np.errstate(all="ignore"):
        for formula, element in zip(formulas, np.moveaxis(basis, 1, 0), strict=True):
            if formula.tree != ZERO:
                # The reshaping lets a point's one coefficient multiply all its components.
                total += formula.at(X, labels).reshape(-1, *[1] * (total.ndim - 1)) * element
    return total


def by_component(X: Array, basis: Array) -> Array:
    """Returns the whole sum's inputs, with the shape (points, components, columns)."""
    elements = basis.reshape(*basis.shape[:2], -1).mT  # (points, components, elements)
    return np.concatenate([np.repeat(X[:, None], elements.shape[1], axis=1), elements], axis=2)


def _frames(elements: Array) -> Array:
    """Returns orthonormal axes at each point, by Gram-Schmidt.

    Both arrays are (points, elements, components). An element with no new direction gets zeros.
    """
    largest = np.abs(elements).max(axis=2, keepdims=True)
    axes = elements / np.where(largest > 0, largest, 1)
    for j in range(axes.shape[1]):
        axis = axes[:, j : j + 1]
        before = axes[:, :j]
        for _ in range(2):  # the second pass removes the first one's rounding
            axis -= axis @ before.mT @ before
        norm = np.linalg.norm(axis, axis=2, keepdims=True)
        axis /= np.where(norm > _INDEPENDENT, norm, np.inf)
    return axes


def stack(X: Array, y: Array, weights: Array | None, basis: Basis, squared: bool) -> Stacked:
    """Makes a table with a row for each point and component.

    Under a `squared` loss, the components are taken along the axes that the basis spans. That
    leaves the loss as it is. But repeated and vanishing components then no longer pass for
    evidence, the rows are fewer, and they are the same in every frame.
    """
    weights = np.ones(len(X)) if weights is None else weights
    weights = weights / weights.max()
    used = weights > 0
    weights = weights[used]
    y = y.reshape(len(y), -1)[used]
    elements = basis.values.reshape(len(used), len(basis.names), -1)[used]
    total = weights.sum() * y.shape[1]
    offset = 0.0
    kept = np.ones(y.shape, bool)
    if squared:
        axes = _frames(elements)
        along = y[:, None] @ axes.mT  # y's coordinates on the axes
        # What lies outside the axes' span is an error that no coefficients can remove.
        offset = root_mean_square(y - (along @ axes)[:, 0], weights)
        y = along[:, 0]
        elements = elements @ axes.mT
        kept = np.abs(axes).max(axis=2) > 0
        kept[:, 0] |= ~kept.any(axis=1)  # the formulas must be finite at this point too
    points, components = np.nonzero(kept)
    origins = np.flatnonzero(used)[points]
    rows = np.hstack([X[origins], elements[points, :, components]])
    weights = weights[points]
    return Stacked(rows, y[kept], weights, weights.sum() / total, offset, origins)
