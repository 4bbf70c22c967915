"""The paper's three problems with Table I's settings, and problems that have no exact answer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dimorph.errors import InputError

PAPER = ("1", "2", "3")
GRID = (20, 40, 60, 80, 140, 200, 300, 500, 800)
LARGE = (200, 800)  # the populations of all that goes beyond the paper

_FERREIRA_POINTS = (2.81, 6, 7.043, 8, 10, 11.38, 12, 14, 15, 20)


@dataclass(frozen=True, eq=False)
class StudyProblem:
    name: str
    X: np.ndarray
    y: np.ndarray
    tolerance: float | None = None  # the mean squared error of a success, if there is an answer
    changes: dict[str, Any] = field(default_factory=dict)  # to the presets, which are problem 3's
    populations: tuple[int, ...] = LARGE


def named_problem(name: str) -> StudyProblem:
    """Returns problem "1", "2" or "3". "sine" adds sin(πx) to 3; "scattered" has random points."""
    if name == "1":
        x = np.array(_FERREIRA_POINTS)
        changes = {"constants": (), "mutation": 0.06}
        return StudyProblem(name, x[:, None], x**4 + x**3 + x**2 + x, 0.01, changes, GRID[:6])
    if name == "2":
        x = np.arange(1.0, 11.0)
        # The rate gives two mutations in a chromosome of six genes of nine symbols.
        changes = {"constants": (), "head": 4, "genes": 6, "mutation": 2 / (6 * 9)}
        changes |= {"one_point": 0.7, "two_point": 0.0}
        return StudyProblem(name, x[:, None], np.polyval([5, 4, 3, 2, 1], x), 1e-4, changes, GRID)
    x, y = np.mgrid[-12:13, -12:13].reshape(2, -1) / 12  # a grid of 25 × 25 points from -1 to 1
    if name == "scattered":
        x, y = np.random.default_rng(0).uniform(-1, 1, (2, 625))
    X, z = np.column_stack([x, y]), x**2 + x * y - 2 * y**2
    if name in ("3", "scattered"):
        return StudyProblem(name, X, z, 1e-20, populations=GRID if name == "3" else LARGE)
    if name == "sine":
        return StudyProblem(name, X, z + np.sin(np.pi * x))
    raise InputError(f"unknown problem {name!r}: use 1, 2, 3, sine or scattered")


def table_problem(name: str, X: np.ndarray, y: np.ndarray) -> StudyProblem:
    """Returns a problem of measurements scaled to the size of ±1, the paper's only constants.

    Each input's root mean square becomes 1, and the target gets mean 0 and variance 1.
    """
    X = X[:, X.min(axis=0) < X.max(axis=0)]  # drops constant columns
    if y.min() == y.max() or not X.shape[1]:
        raise InputError(f"{name}: the target and at least one other column must vary")
    X, y = X / np.abs(X).max(axis=0), y / np.abs(y).max()  # so that no square overflows
    return StudyProblem(name, X / np.sqrt(np.mean(X**2, axis=0)), (y - y.mean()) / y.std())
