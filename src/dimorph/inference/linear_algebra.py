"""Steps of linear regression. Each row of `columns` is one column of a design."""

import numpy as np

TINY = 1e-300  # keeps a divisor from zero


def finite(values: np.ndarray) -> np.ndarray:
    """With 0 for each that is not."""
    return np.where(np.isfinite(values), values, 0.0)


def scaled(columns: np.ndarray) -> np.ndarray:
    """Each over its largest size."""
    return columns / (np.abs(columns).max(axis=1, keepdims=True) + TINY)


def regress(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The columns' weights. LAPACK may never return from a number that is not finite."""
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return np.zeros(len(columns))
    return np.linalg.lstsq(columns.T, target)[0]


def basis_of(columns: np.ndarray) -> np.ndarray:
    """An orthonormal one, of columns that are independent."""
    return np.linalg.qr(columns.T)[0].T


def beyond(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What an orthonormal basis leaves of one column, or of several."""
    return columns - (columns @ basis.T) @ basis


def leverages(columns: np.ndarray, faint: float) -> np.ndarray:
    """The diagonal of the hat matrix. A singular value below `faint` is only rounding."""
    _, sizes, directions = np.linalg.svd(columns, full_matrices=False)
    return (directions[sizes > faint] ** 2).sum(axis=0)
