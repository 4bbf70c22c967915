"""Steps of linear regression. Each row of `columns` is one column of a design."""

import numpy as np

TINY = 1e-300  # keeps a divisor from zero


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
