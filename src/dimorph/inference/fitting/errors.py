"""From what the data say about parameters to their standard errors: the one way for every fit."""

from typing import NamedTuple

import numpy as np

DISTINCT = 1e-12  # the least share of a parameter's effect that the others must be unable to mimic
DISTINCT_IN_GRAM = 3e-7  # the same where the slopes were squared, which costs half of the digits
INVOLVED = 1e-4  # a smaller part in a blind direction is only rounding


class Errors(NamedTuple):
    """The covariance is the sum of the modes' outer products.

    A parameter that those before it can stand in for counts as held, and has a blind direction.
    """

    modes: np.ndarray  # independent changes of one standard deviation: by mode, group and parameter
    blind: np.ndarray  # changes that the data cannot see, in units of each parameter's effect

    @property
    def standard(self) -> np.ndarray:
        """By group and parameter."""
        return np.hypot.reduce(self.modes, axis=0)


def from_information(information: np.ndarray) -> Errors:
    """For one group, where Fisher's information is all that is at hand."""
    information = np.nan_to_num(information, posinf=0, neginf=0)
    effects = np.sqrt(np.abs(information.diagonal()))
    scale = _reciprocal(effects)
    # A root R with R'R = information, by way of the matrix with a diagonal of ones.
    sizes, directions = np.linalg.eigh(information * scale * scale[:, None])
    root = (directions * np.sqrt(sizes.clip(0))).T * effects
    return from_roots(root[None], np.zeros(len(root), bool), DISTINCT_IN_GRAM)


def from_roots(
    roots: np.ndarray, differs: np.ndarray, least: float | np.ndarray = DISTINCT
) -> Errors:
    """`roots[g]` is any R for which R'R is group g's information, such as its weighted Jacobian.

    `least` is DISTINCT for each parameter. Those with the smallest are the first to be kept.
    """
    least, shared = np.broadcast_to(least, differs.shape), np.flatnonzero(~differs)
    effects = np.hypot.reduce(roots, axis=1)

    # Within a group, its own values follow a change of the shared ones as far as they can.
    scale = _reciprocal(effects[:, differs])
    left, sizes, right = np.linalg.svd(roots[:, :, differs] * scale[:, None], full_matrices=False)
    seen = sizes > DISTINCT
    within = scale[:, :, None] * right.mT * _reciprocal(sizes * seen)[:, None]
    explained = (left * seen[:, None]).mT @ roots[:, :, shared]
    follows = -within @ explained

    # What they cannot follow, summed over the groups, is what is known of the shared ones.
    scale = _reciprocal(np.hypot.reduce(effects[:, shared], axis=0))
    rest = np.concatenate((roots[:, :, shared] - left @ explained) * scale)
    kept = _identifiable(rest, least[shared])
    basis, triangle = np.linalg.qr(rest[:, kept])
    inverse = np.linalg.inv(triangle)
    changes = np.zeros((len(kept), len(shared)))
    changes[:, kept] = inverse.T * scale[kept]

    modes = np.zeros((len(kept) + differs.sum(), *effects.shape))
    modes[: len(kept), :, shared] = changes[:, None]
    modes[: len(kept), :, differs] = np.einsum("gds,ms->mgd", follows, changes)
    modes[len(kept) :, :, differs] = within.transpose(2, 0, 1)

    dropped = sorted({*range(len(shared))} - {*kept})
    blind = np.zeros((len(dropped), len(differs)))
    for row, k in zip(blind, dropped, strict=True):
        row[shared[k]], row[shared[kept]] = 1.0, -inverse @ (basis.T @ rest[:, k])
        row[differs] = np.abs(follows @ (row[shared] * scale) * effects[:, differs]).max(axis=0)
    if differs.any() and not seen[:, -1].any():  # in every group, and not only in a small one
        blind = np.r_[np.zeros((1, len(differs))), blind]
        blind[0, differs] = right[0, -1]
    return Errors(modes, blind * (np.abs(blind) > INVOLVED))


def _reciprocal(sizes: np.ndarray) -> np.ndarray:
    """Zero for what has no effect, or too little to be inverted."""
    return 1 / np.where(sizes > 1e-145, sizes, np.inf)


def _identifiable(columns: np.ndarray, least: np.ndarray) -> list[int]:
    """Each column that does something which those before it cannot, by Gram and Schmidt."""
    kept = []
    for k in np.argsort(least, kind="stable").tolist():
        if (length := np.linalg.norm(columns[:, k])) > least[k]:
            direction = columns[:, k] / length
            columns = columns - np.outer(direction, direction @ columns)
            kept.append(k)
    return kept


@np.errstate(all="ignore")
def inverse(information: np.ndarray) -> np.ndarray:
    """A quick covariance. It is huge, but finite, along what the data leave open."""
    scale = 1 / np.sqrt(np.diag(information))
    scale[~np.isfinite(scale)] = 0
    unit = information * scale[:, None] * scale
    unit[~np.isfinite(unit)] = 0
    return np.linalg.inv(unit + 1e-13 * np.eye(len(unit))) * scale[:, None] * scale
