"""From what the data say about parameters to their standard errors: the one way for every fit."""

from typing import NamedTuple

import numpy as np

from dimorph.inference.linear_algebra import beyond, finite

DISTINCT = 1e-12  # the least share of a parameter's effect that the others must be unable to mimic
DISTINCT_IN_GRAM = 3e-7  # the same where the slopes were squared, which costs half of the digits
INVOLVED = 1e-4  # a smaller part in a blind direction is only rounding
LEAST_EFFECT = 1e-145  # the square of the inverse of a smaller one would overflow


class Errors(NamedTuple):
    """The covariance is the sum of the modes' outer products.

    A parameter that those before it can stand in for counts as held, and has a blind direction.
    """

    modes: np.ndarray  # independent changes of one standard deviation: by mode, group and parameter
    blind: np.ndarray  # changes that the data cannot see, in units of each parameter's effect

    @property
    def standard(self) -> np.ndarray:
        """The standard errors, by group and parameter."""
        return np.hypot.reduce(self.modes, axis=0)


@np.errstate(all="ignore")
def normalized(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matrix scaled to a diagonal of ones, and the factor on each row and column."""
    scale = finite(information.diagonal() ** -0.5)
    return finite(information * scale[:, None] * scale), scale


@np.errstate(all="ignore")
def inverse(information: np.ndarray) -> np.ndarray:
    """Returns a quick covariance, which is huge but finite along what the data leave open."""
    unit, scale = normalized(information)
    return np.linalg.inv(unit + 1e-13 * np.eye(len(unit))) * scale[:, None] * scale


def from_information(information: np.ndarray) -> Errors:
    """Returns the errors of one group, where Fisher's information is all that is at hand."""
    unit, scale = normalized(information)
    sizes, directions = np.linalg.eigh(unit)
    # With unit = VΛV', the root is √Λ·V', scaled back so that R'R is the information.
    root = (directions * np.sqrt(sizes.clip(0))).T * _reciprocal(scale)
    return from_roots(root[None], np.zeros(len(root), bool), np.full(len(root), DISTINCT_IN_GRAM))


def from_roots(roots: np.ndarray, differs: np.ndarray, least: np.ndarray) -> Errors:
    """Returns the errors, if R'R is group g's information for R = `roots[g]`.

    `least` is DISTINCT for each parameter. Those with the smallest are the first to be kept.
    """
    shared, effects = np.flatnonzero(~differs), np.hypot.reduce(roots, axis=1)  # column lengths

    # Within a group, its own values follow a change of the shared ones as far as they can.
    scale = _reciprocal(effects[:, differs])
    left, sizes, right = np.linalg.svd(roots[:, :, differs] * scale[:, None], full_matrices=False)
    seen = sizes > DISTINCT
    # `within` is the pseudo-inverse V/S of their columns, and so holds their modes in each group.
    within = scale[:, :, None] * right.mT * _reciprocal(sizes * seen)[:, None]
    explained = (left * seen[:, None]).mT @ roots[:, :, shared]  # of the shared ones' columns
    follows = -within @ explained  # their change, for a unit change of each shared one

    # What they cannot follow, summed over the groups, is what is known of the shared ones.
    scale = _reciprocal(np.hypot.reduce(effects[:, shared], axis=0))
    rest = np.concatenate((roots[:, :, shared] - left @ explained) * scale)
    kept = _identifiable(rest.T, least[shared])
    # With rest = QR the covariance is R⁻¹R⁻ᵀ, so each column of R⁻¹ is a mode.
    basis, triangle = np.linalg.qr(rest[:, kept])
    inverse = np.linalg.inv(triangle)
    changes = np.zeros((len(kept), len(shared)))
    changes[:, kept] = inverse.T * scale[kept]

    # The first modes move the shared ones, and the groups follow. The rest are the groups' own.
    modes = np.zeros((len(kept) + differs.sum(), *effects.shape))
    modes[: len(kept), :, shared] = changes[:, None]
    modes[: len(kept), :, differs] = np.einsum("gds,ms->mgd", follows, changes)
    modes[len(kept) :, :, differs] = within.transpose(2, 0, 1)

    # A shared parameter that was dropped can change unseen, if the others make up for it.
    dropped = np.delete(range(len(shared)), kept)
    blind = np.zeros((len(dropped), len(differs)))
    for row, k in zip(blind, dropped, strict=True):
        row[shared[k]] = 1.0
        row[shared[kept]] = -inverse @ (basis.T @ rest[:, k])
        row[differs] = np.abs(follows @ (row[shared] * scale) * effects[:, differs]).max(axis=0)
    # The groups' own values have a blind direction too, if their last singular value is unseen.
    if differs.any() and not seen[:, -1].any():  # in every group, and not only in a small one
        blind = np.insert(blind, 0, 0.0, axis=0)
        blind[0, differs] = right[0, -1]
    return Errors(modes, np.where(np.abs(blind) > INVOLVED, blind, 0.0))


def _reciprocal(sizes: np.ndarray) -> np.ndarray:
    """Returns one over each size, or 0 for one that is too small to be inverted."""
    return 1 / np.where(sizes > LEAST_EFFECT, sizes, np.inf)


def _identifiable(columns: np.ndarray, least: np.ndarray) -> list[int]:
    """Returns each column that does something which those before it cannot (Gram-Schmidt)."""
    kept = []
    for k in np.argsort(least, kind="stable").tolist():
        if (length := np.linalg.norm(columns[k])) > least[k]:
            columns = beyond(columns[None, k] / length, columns)
            kept.append(k)
    return kept
