"""How a frozen fit must behave off its data: no poles, peaks, steps or huge terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node
from dimorph.model.basis_rows import Basis, Domain, by_component, stack
from dimorph.turbulence.tensors import C_MU, INVARIANTS, PRODUCTION, TENSORS, Array, pope_basis

REACH = 1000  # times the largest gradient in the data, up to which the formulas must be finite
BEND = 0.02  # the largest second difference of a term along a ray, as a share of the largest b
MARGIN = 0.45  # of the largest b, that the target keeps at a weak gradient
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
        rays = values[-_RAYS * len(_ALONG) * elements :].reshape(_RAYS, len(_ALONG), elements)
        if not (np.abs(values) <= self.ceiling).all():
            return False
        return bool(np.abs(np.diff(rays, 2, axis=1)).max() <= BEND / 2 * self.ceiling)


def invariant_range(name: str, reach: float) -> tuple[float, float]:
    """For all scaled gradients up to this size."""
    low, high = np.multiply(_SIGNS[name], reach ** len(INVARIANTS[name])).tolist()
    return low, high


def _largest(b: Array) -> float:
    """That of one-component turbulence, unless the data pass it."""
    return max(float(np.linalg.norm(b, axis=(1, 2)).max()), (2 / 3) ** 0.5)


def _weak(sizes: Array, weights: Array) -> float:
    """A third of the typical gradient."""
    return float(np.sqrt(np.average(sizes**2, weights=weights))) / 3


def attainable(b: Array, gradient: Array, weights: Array) -> Array:
    """b, faded with the gradient where only a formula outside the strict domain could follow it.

    Else the best constants of every good form would lie outside, and the forms would be lost.
    """
    sizes = np.linalg.norm(gradient, axis=(1, 2))
    share = (sizes / _weak(sizes, weights))[:, None, None]
    strain = pope_basis(gradient, 1.0, (), ["T1"])[1][:, 0]

    def norm(tensors: Array) -> Array:
        return np.linalg.norm(tensors, axis=(1, 2), keepdims=True) + 1e-300

    strain /= norm(strain)
    along, most = (b * strain).sum(axis=(1, 2), keepdims=True) * strain, MARGIN * _largest(b)
    parts = (along, most * share), (b - along, most * share**2)
    return np.add(*(part * np.minimum(norm(part), top) / norm(part) for part, top in parts))


class Data(NamedTuple):
    """The training rows of all flows."""

    gradient: Array  # scaled
    X: Array  # the invariants, and then the features
    b: Array
    weights: Array
    invariants: Sequence[str]
    elements: Sequence[str]

    @property
    def tensors(self) -> list[str]:
        """The correction of the production is held as an eddy viscosity of the same share is."""
        return ["T1" if name == PRODUCTION else name for name in self.elements]

    @property
    def scales(self) -> Array:
        return np.where(np.equal(self.elements, PRODUCTION), C_MU, 1.0)

    @property
    def sizes(self) -> Array:
        return np.linalg.norm(self.gradient, axis=(1, 2))

    def loose_domain(self) -> Domain:
        """It only keeps the sum from peaking where the gradient fades, and data are sparse."""
        sizes, by_size = self.sizes, self._by_size()
        weakest = by_size[: len(by_size) // 10 + 1]  # a tenth
        rows = np.tile(weakest[:: math.ceil(len(weakest) / _WEAK_ROWS)], _FADES)
        wanted = np.geomspace(sizes[weakest[0]] / REACH, sizes[weakest[-1]], len(rows))
        X, basis = self._at(rows, self.gradient[rows] * (wanted / sizes[rows])[:, None, None])
        probes = stack(X, self.b[rows], None, Basis(basis, tuple(self.elements)), squared=True).X
        return Domain(self._box(), probes.T.copy(), np.linalg.norm(self.b, axis=(1, 2)).max())

    def strict_domain(self) -> Domain:
        """On the data, no term is more than twice the largest b. As the gradient fades, no
        coefficient grows past what would give that b at a weak gradient.
        """
        by_size, weak = self._by_size(), _weak(self.sizes, self.weights)
        rows = by_size[np.linspace(0, len(by_size) - 1, _ROWS).astype(int)]
        # The data's directions, and the pure strains and rotations among which a solver may pass
        unit = self.gradient[rows] / self.sizes[rows, None, None]
        fading = np.concatenate([unit, (unit + unit.mT) / 2, (unit - unit.mT) / 2])
        fading *= weak * np.resize(_FADING, (len(fading), 1, 1))
        degrees = np.array([len(TENSORS[name].split()[0]) for name in self.tensors])
        ends = np.repeat(rows[_ROWS // _RAYS - 1 :: _ROWS // _RAYS], len(_ALONG))
        probes = np.r_[
            self._probes(
                np.tile(rows, 3), fading, np.tile(self.scales * weak**degrees, (len(fading), 1))
            ),
            self._probes(rows, self.gradient[rows]),
            self._probes(ends, self.gradient[ends] * np.tile(_ALONG, _RAYS)[:, None, None]),
        ]
        return _Smooth(self._box(), probes.T.copy(), _largest(self.b))

    def _by_size(self) -> np.ndarray:
        """The rows that have a gradient, weakest first."""
        return np.argsort(self.sizes, kind="stable")[np.sum(self.sizes == 0) :]

    def _at(self, rows: np.ndarray, gradient: Array) -> tuple[Array, Array]:
        """The variables and the tensors of these rows, if they had this gradient."""
        scalars, basis = pope_basis(gradient, 1.0, self.invariants, self.tensors)
        return np.column_stack(
            [scalars, self.X[rows, len(self.invariants) :]]
        ), basis * self.scales[:, None, None]

    def _probes(self, rows: np.ndarray, gradient: Array, factors: Array | None = None) -> Array:
        """Each holds one tensor, so that nothing can cancel. Its factor is half its size."""
        X, basis = self._at(rows, gradient)
        factors = np.linalg.norm(basis, axis=(2, 3)) / 2 if factors is None else factors
        return np.concatenate(by_component(X, factors[:, :, None] * np.eye(len(self.tensors))))

    def _box(self) -> Array:
        box = np.column_stack([self.X.min(axis=0), self.X.max(axis=0)])
        for j, name in enumerate(self.invariants):
            box[j] = invariant_range(name, REACH * self.sizes.max())
        return box
