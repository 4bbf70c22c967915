"""The user's data, before any structure is laid on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.model.basis_rows import Basis
from dimorph.model.model import Training, spread
from dimorph.parallel.blocks import column_ranges


@dataclass(frozen=True)
class Problem:
    """Finite float64 data, with their names."""

    X: NDArray[np.float64]
    y: NDArray[np.float64]
    weights: NDArray[np.float64] | None
    variables: tuple[str, ...]
    target: str = "y"
    named: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    basis: Basis | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)  # of each row, by group column
    censored: NDArray[np.int8] | None = None  # 1 where the truth is above the reading, -1 below
    x_sigma: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # by variable

    def __post_init__(self) -> None:
        if (weights := self.weights) is None:
            return
        if weights.shape != (len(self.y),):
            raise InputError(f"there are {len(self.y)} rows, but weights of shape {weights.shape}")
        if not (np.isfinite(weights).all() and weights.min() >= 0):
            raise InputError("weights must be finite and not negative")
        if not weights.any():
            raise InputError("the weights are all zero: at least one must be above zero")

    def with_censored(self, sides: NDArray | None) -> Problem:
        """Marks the readings that are only limits: 1 if the truth is above, and -1 if below."""
        if sides is None or not sides.any():
            return self
        if sides.all():
            raise InputError(
                f"every reading of {self.target!r} is a limit, so none gives its value"
            )
        source = self.source | {"censored": int(np.count_nonzero(sides))}
        return replace(self, censored=sides.astype(np.int8), source=source)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None) -> Problem:
        """Makes a problem of bare arrays, whose columns are x0, x1 and so on."""
        return cls(X, y, weights, tuple(f"x{j}" for j in range(X.shape[1])))

    @property
    def columns(self) -> tuple[str, ...]:
        """Gives the names that formulas are written in."""
        return self.variables + self.summary.basis

    @property
    def marks(self) -> NDArray[np.float64] | None:
        """Gives each row's side of a limit and its inputs' errors, if any row has either.

        The side is the first column, and each variable has one after it.
        """
        if self.censored is None and not self.x_sigma:
            return None
        columns = self.censored, *map(self.x_sigma.get, self.variables)
        return np.array([np.zeros(len(self.y)) if c is None else c for c in columns], float).T

    @cached_property
    def summary(self) -> Training:
        """Gives what a model keeps of these data."""
        return Training(
            target=self.target,
            variables=self.variables,
            named=self.named,
            ranges=tuple(map(tuple, column_ranges(self.X, self.weights).tolist())),
            rows=len(self.X) if self.weights is None else int((self.weights > 0).sum()),
            spread=spread(self.y, self.weights),
            source=self.source,
            basis=self.basis.names if self.basis else (),
            groups=tuple(self.labels),
        )
