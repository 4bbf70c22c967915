"""How a frozen fit must behave off its data: no poles, peaks, steps or huge terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.linalg import matrix_norm

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node
from dimorph.model.basis_rows import Domain, by_component
from dimorph.model.model import root_mean_square
from dimorph.turbulence.tensors import (
    C_MU,
    INVARIANTS,
    PRODUCTION,
    TENSORS,
    TINY,
    Array,
    part_along,
    pope_basis,
    strain,
)

REACH = 1000  # times the largest gradient in the data, up to which the formulas must be finite
BEND = 0.02  # the largest second difference of a term along a ray, as a share of the largest b
MARGIN = 0.45  # of the largest b, that the target keeps at a weak gradient
WEAK = 1 / 3  # of the typical gradient
ONE_COMPONENT = (2 / 3) ** 0.5  # the size of b in such turbulence, which is the largest
_ROWS, _RAYS = 120, 4  # that are probed, and those of them that are followed along a ray
_WEAK_ROWS, _FADES = 12, 50  # of the loose domain, and how often each is probed
_FADING = np.r_[0, np.geomspace(1e-4, 1, 11)]  # shares of a weak gradient
_ALONG = 1.02 ** -np.arange(240.0)  # a ray runs from a row's gradient towards zero
_SIGNS = {"I1": (0, 1), "I2": (-1, 0), "I3": (-1, 1), "I4": (-1, 1), "I5": (-1, 0)}


class _Smooth(Domain):
    """Its last probes are the rays, with the elements in turn at each place."""

    def is_tame(self, tree: Node) -> bool:
        elements = len(self.probes) - len(self.box)
        values = evaluate(tree, self.probes)
        rays = values[-_RAYS * len(_ALONG) * elements :].reshape(_RAYS, -1, elements)
        is_bounded = np.abs(values).max() <= self.ceiling
        return bool(
            is_bounded and np.abs(np.diff(rays, 2, axis=1)).max() <= BEND / 2 * self.ceiling
        )


def invariant_range(name: str, reach: float) -> list[float]:
    """For all scaled gradients up to this size."""
    return [sign * reach ** len(INVARIANTS[name]) for sign in _SIGNS[name]]


class TrainingRows(NamedTuple):
    """Those of all flows."""

    gradient: Array  # scaled
    X: Array  # the invariants, and then the features
    b: Array
    weights: Array
    invariants: Sequence[str]
    elements: Sequence[str]

    @property
    def sizes(self) -> Array:
        return np.linalg.norm(self.gradient, axis=(1, 2))

    @property
    def weak(self) -> float:
        return WEAK * root_mean_square(self.sizes, self.weights)

    @property
    def largest(self) -> float:
        return matrix_norm(self.b).max(initial=ONE_COMPONENT)

    def attainable(self) -> Array:
        """b, faded with the gradient where only a formula outside the strict domain could follow.

        Else the best constants of every good form would lie outside, and the forms would be lost.
        """

        def held(part: Array, degree: int) -> Array:
            most = MARGIN * self.largest * (self.sizes / self.weak) ** degree
            return part * np.minimum(most / (matrix_norm(part) + TINY), 1)[:, None, None]

        linear = part_along(self.b, strain(self.gradient))
        return held(linear, 1) + held(self.b - linear, 2)

    def loose_domain(self) -> Domain:
        """It only keeps each term from peaking where the gradient fades, and data are sparse."""
        rows = np.tile(self._spread(_WEAK_ROWS, share=0.1), _FADES)
        sizes = self.sizes[rows]
        shares = np.geomspace(sizes[0] / REACH, sizes[-1], len(rows)) / sizes
        probes = self._probes(rows, self.gradient[rows] * shares[:, None, None])
        return Domain(self._box(), probes.T.copy(), matrix_norm(self.b).max() / 2)

    def strict_domain(self) -> Domain:
        """On the data, no term is more than twice the largest b. As the gradient fades, no
        coefficient grows past what would give that b at a weak gradient.
        """
        rows = self._spread(_ROWS, share=1)
        # The data's directions, and the pure strains and rotations among which a solver may pass
        unit = self.gradient[rows] / self.sizes[rows, None, None]
        fading = np.concatenate([unit, (unit + unit.mT) / 2, (unit - unit.mT) / 2])
        fading *= self.weak * np.resize(_FADING, (len(fading), 1, 1))
        ends = np.repeat(rows[_ROWS // _RAYS - 1 :: _ROWS // _RAYS], len(_ALONG))
        probes = np.r_[
            self._probes(np.tile(rows, 3), fading, self.weak),
            self._probes(rows, self.gradient[rows]),
            self._probes(ends, self.gradient[ends] * np.tile(_ALONG, _RAYS)[:, None, None]),
        ]
        return _Smooth(self._box(), probes.T.copy(), self.largest)

    def _spread(self, count: int, share: float) -> np.ndarray:
        """So many rows, evenly from the weakest share of those that have a gradient."""
        by_size = np.argsort(self.sizes, kind="stable")[np.sum(self.sizes == 0) :]
        return by_size[np.linspace(0, share * (len(by_size) - 1), count).astype(int)]

    def _probes(self, rows: np.ndarray, gradient: Array, weak: float = 0) -> Array:
        """These rows, if they had this gradient. Each probe holds one tensor, so none can cancel.

        A tensor counts with half its size, or else with what it has at a `weak` gradient. The
        correction of the production is held as an eddy viscosity of the same share is.
        """
        tensors = ["T1" if name == PRODUCTION else name for name in self.elements]
        scalars, basis = pope_basis(gradient, 1.0, self.invariants, tensors)
        factors = matrix_norm(basis) / 2
        if weak:
            factors[:] = [weak ** len(TENSORS[name].split()[0]) for name in tensors]
        scales = np.where(np.equal(self.elements, PRODUCTION), C_MU, 1)
        X = np.column_stack([scalars, self.X[rows, len(self.invariants) :]])
        return np.concatenate(by_component(X, factors[:, :, None] * np.diag(scales)))

    def _box(self) -> Array:
        box = np.column_stack([self.X.min(axis=0), self.X.max(axis=0)])
        for j, name in enumerate(self.invariants):
            box[j] = invariant_range(name, REACH * self.sizes.max())
        return box
