"""Steps of linear regression. Each row of `columns` is one column of a design."""

import numpy as np
import scipy  # which loads `optimize` only when it is used

TINY = 1e-300  # keeps a divisor from zero
DAMPING, LEAST_CURVATURE = 1e-8, 1e-12  # which keep a solution finite where the data leave it open
FEASIBLE = 1e-12  # the least residual of the dual problem, if the limits can be met


def finite(values: np.ndarray) -> np.ndarray:
    """Returns the values with 0 for each that is not finite."""
    return np.where(np.isfinite(values), values, 0.0)


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the cosine of the angle between two vectors, or 0 if one has no length."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + TINY))


def group_means(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weighted mean of the values that have each code."""
    return np.bincount(codes, weights * values) / np.bincount(codes, weights)


def scaled(columns: np.ndarray) -> np.ndarray:
    """Returns each column over its largest size."""
    return columns / (np.abs(columns).max(axis=1, keepdims=True) + TINY)


def regress(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the columns' weights. LAPACK may never return from a number that is not finite."""
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return np.zeros(len(columns))
    return np.linalg.lstsq(columns.T, target)[0]


def basis_of(columns: np.ndarray) -> np.ndarray:
    """Returns an orthonormal basis of columns that are independent."""
    return np.linalg.qr(columns.T)[0].T


def beyond(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns what an orthonormal basis leaves of one column, or of several."""
    return columns - (columns @ basis.T) @ basis


def leverages(columns: np.ndarray, faint: float) -> np.ndarray:
    """Returns the diagonal of the hat matrix. A singular value below `faint` is only rounding."""
    _, sizes, directions = np.linalg.svd(columns, full_matrices=False)
    return (directions[sizes > faint] ** 2).sum(axis=0)


def least_squares_above(gram: np.ndarray, G: np.ndarray, h: np.ndarray) -> np.ndarray | None:
    """Returns the x that minimizes |Ax - b| where Gx >= h, or None if it finds none.

    `gram` is the Gram matrix of A's columns and b. The method is Lawson and Hanson's.
    """
    gram = gram / gram.diagonal()[:-1].max()
    norms = np.linalg.norm(G, axis=1) + TINY
    G, h = G / norms[:, None], h / norms * G.any(axis=1)  # a row of zeros becomes 0 >= 0
    normal = gram[:-1, :-1] + np.diag(DAMPING * (gram.diagonal()[:-1] + LEAST_CURVATURE))
    try:
        # With A'A = R'R and x = unlimited + R⁻¹z, the task is the shortest z that obeys GR⁻¹z >= h
        # - G·unlimited. The residual of its nonnegative dual gives that z.
        inverse = np.linalg.inv(np.linalg.cholesky(normal)).T
        unlimited = inverse @ (inverse.T @ gram[:-1, -1])
        system = np.r_[(G @ inverse).T, [h - G @ unlimited]]
        goal = np.eye(len(gram))[-1]
        rest = system @ scipy.optimize.nnls(system, goal)[0] - goal
    except (RuntimeError, ValueError):  # it did not converge, or a number is not finite
        return None
    return unlimited - inverse @ rest[:-1] / rest[-1] if rest[-1] < -FEASIBLE else None
