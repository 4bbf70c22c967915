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
_WEAKEST = 0.1  # the share of the rows that those are taken from
_FADING = np.r_[0, np.geomspace(1e-4, 1, 11)]  # shares of a weak gradient
_ALONG = 1.02 ** -np.arange(240.0)  # a ray runs from a row's gradient towards zero
_SIGNS = {"I1": (0, 1), "I2": (-1, 0), "I3": (-1, 1), "I4": (-1, 1), "I5": (-1, 0)}


class SmoothDomain(Domain):
    """A domain whose last probes lie on rays, with the elements in turn at each place."""

    def is_tame(self, tree: Node) -> bool:
        """Says whether the formula stays below the ceiling, and has no step along a ray."""
        # The probes have a row for each variable of the box, and then one for each element.
        elements = len(self.probes) - len(self.box)
        values = evaluate(tree, self.probes)
        # The axes are the ray, the place along it, and the element.
        rays = values[-_RAYS * len(_ALONG) * elements :].reshape(_RAYS, -1, elements)
        bend = np.abs(np.diff(rays, 2, axis=1)).max()
        return bool(np.abs(values).max() <= self.ceiling and bend <= BEND / 2 * self.ceiling)


def invariant_range(name: str, reach: float) -> list[float]:
    """Returns the least and greatest value of an invariant for scaled gradients up to this size."""
    degree = len(INVARIANTS[name])
    return [sign * reach**degree for sign in _SIGNS[name]]


class FlowRows(NamedTuple):
    """The rows of all training flows."""

    gradient: Array  # scaled
    X: Array  # the invariants, and then the features
    b: Array
    weights: Array
    invariants: Sequence[str]
    elements: Sequence[str]

    @property
    def sizes(self) -> Array:
        """The norm of each row's scaled gradient."""
        return np.linalg.norm(self.gradient, axis=(1, 2))

    @property
    def weak(self) -> float:
        """The size of a weak gradient."""
        return WEAK * root_mean_square(self.sizes, self.weights)

    @property
    def largest(self) -> float:
        """The largest size that b may have."""
        return matrix_norm(self.b).max(initial=ONE_COMPONENT)

    def attainable(self) -> Array:
        """Returns b, faded with the gradient where no formula in the strict domain could follow.

        Else the best constants of every good form would lie outside, and the forms would be lost.
        """

        def held(part: Array, degree: int) -> Array:
            """Returns it cut to what a tensor of this degree in the gradient may reach."""
            most = MARGIN * self.largest * (self.sizes / self.weak) ** degree
            return part * np.minimum(most / (matrix_norm(part) + TINY), 1)[:, None, None]

        # The part along the strain fades as the gradient does, and the rest as its square.
        linear = part_along(self.b, strain(self.gradient))
        return held(linear, 1) + held(self.b - linear, 2)

    def loose_domain(self) -> Domain:
        """Returns the domain that only keeps a term from peaking where the gradient fades."""
        rows = np.tile(self._evenly(_WEAK_ROWS, share=_WEAKEST), _FADES)
        sizes = self.sizes[rows]
        # The probes' gradients run from far below the weakest row's up to the last row's.
        shares = np.geomspace(sizes[0] / REACH, sizes[-1], len(rows)) / sizes
        probes = self._probes(rows, self.gradient[rows] * shares[:, None, None])
        return Domain(self._box(), probes, matrix_norm(self.b).max() / 2)

    def strict_domain(self) -> Domain:
        """Returns the domain for a closure that is to run in a solver.

        On the data, no term is more than twice the largest b. As the gradient fades, no coefficient
        grows past what would give that b at a weak gradient.
        """
        rows = self._evenly(_ROWS, share=1)
        # The data's directions, and the pure strains and rotations among which a solver may pass
        unit = self.gradient[rows] / self.sizes[rows, None, None]
        fading = np.concatenate([unit, (unit + unit.mT) / 2, (unit - unit.mT) / 2])
        # Each gets one of the shares in _FADING, in turn, of a weak gradient's size.
        fading *= self.weak * np.resize(_FADING, (len(fading), 1, 1))
        # Each ray starts at the strongest of a band of the rows.
        ends = rows.reshape(_RAYS, -1)[:, -1].repeat(len(_ALONG))
        # The fading gradients, the data's own, and last the rays, where `is_tame` looks for them
        probes = np.c_[
            self._probes(np.tile(rows, 3), fading, self.weak),
            self._probes(rows, self.gradient[rows]),
            self._probes(ends, self.gradient[ends] * np.tile(_ALONG, _RAYS)[:, None, None]),
        ]
        return SmoothDomain(self._box(), probes, self.largest)

    def _evenly(self, count: int, share: float) -> np.ndarray:
        """Returns so many rows, evenly from the weakest share of those that have a gradient."""
        # The rows with no gradient sort first, and are skipped.
        by_size = np.argsort(self.sizes, kind="stable")[np.sum(self.sizes == 0) :]
        return by_size[np.linspace(0, share * (len(by_size) - 1), count).astype(int)]

    def _probes(self, rows: np.ndarray, gradient: Array, weak: float = 0) -> Array:
        """Returns probes, as columns, of these rows as if they had this gradient.

        Each probe holds one tensor, so none can cancel. A tensor counts with half its size, or else
        with what it has at a `weak` gradient. The correction of the production is held as an eddy
        viscosity of the same share is.
        """
        tensors = ["T1" if name == PRODUCTION else name for name in self.elements]
        scalars, basis = pope_basis(gradient, 1.0, self.invariants, tensors)
        factors = matrix_norm(basis) / 2
        if weak:
            degrees = [len(TENSORS[name].split()[0]) for name in tensors]  # a word's length
            factors[:] = np.power(weak, degrees)
        scales = np.where(np.equal(self.elements, PRODUCTION), C_MU, 1)
        X = np.column_stack([scalars, self.X[rows, len(self.invariants) :]])
        # The diagonal makes a probe for each row and element, in which the other elements are 0.
        return np.concatenate(by_component(X, factors[:, :, None] * np.diag(scales))).T.copy()

    def _box(self) -> Array:
        """Returns the range of each variable in which a formula may have no pole."""
        box = np.column_stack([self.X.min(axis=0), self.X.max(axis=0)])
        for j, name in enumerate(self.invariants):
            box[j] = invariant_range(name, REACH * self.sizes.max())
        return box
