"""The plain rivals: shrunk planes, power laws, and additive models of splines (Wood 2017)."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from dimorph.inference.smooth.ridge import (
    IDENTITY,
    LOG,
    LOGIT,
    Columns,
    LinkFunction,
    Ridge,
    design_of,
    fit_ridge,
)
from dimorph.inference.smooth.sample import FEW_VALUES, RivalSample

SLOPES, LABELS, CURVES, PRODUCTS, SLOPES_BY_GROUP = range(5)  # the kinds of block
CURVED, MULTIPLIED = 12, 9  # variables at most
MOST_COLUMNS = 160  # beyond which no further slopes differ by group
KNOTS, KNOTS_OF_FEW = 7, 12  # for each variable, and for each of one or two
BEYOND = 1.5  # standard deviations past its range, where a variable ceases to matter
LEAST_SPARE = 2  # readings beyond the effective constants
FAR_FROM_ZERO = 20.0  # spreads: the logarithm of such a target is as good as a straight line


class Spline:
    """A natural cubic spline without its straight line, in a basis whose penalty is a ridge."""

    def __init__(self, z: np.ndarray, knots: int) -> None:
        levels = np.unique(z)
        self._knots = np.quantile(levels, np.linspace(0, 1, min(knots, len(levels))))
        # Its weights on |z - knot|³ have no part along a line, and bend it by w'Ew (Wood, 5.5.1).
        bends = np.linalg.svd(_line(self._knots))[2][2:].T
        energies, modes = np.linalg.eigh(bends.T @ self._cubes(self._knots) @ bends)
        self._basis = (bends @ modes / np.sqrt(np.abs(energies) + 1e-12)).T
        curves = self._basis @ self._cubes(z)
        self._along_line = np.linalg.lstsq(_line(z).T, curves.T)[0].T
        self._size = np.linalg.norm(curves - self._along_line @ _line(z)) / np.sqrt(len(z))

    def _cubes(self, z: np.ndarray) -> np.ndarray:
        return np.abs(z - self._knots[:, None]) ** 3

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return (self._basis @ self._cubes(z) - self._along_line @ _line(z)) / (self._size or 1.0)


def _line(z: np.ndarray) -> np.ndarray:
    return np.array([np.ones(len(z)), z])


class Design:
    """Of the variables as they are, or of the logarithms of those that have one."""

    def __init__(self, sample: RivalSample, logarithms: bool, is_plane: bool) -> None:
        self.sample, self.is_plane = sample, is_plane
        self.starts = [sample.start(j) if logarithms else None for j in sample.variables]
        values = self._transformed(sample.columns)
        self._unit = np.abs(values).max(axis=1, keepdims=True, initial=0)
        values = values / self._unit
        self._mean, self._deviation = (f(values, axis=1, keepdims=True) for f in (np.mean, np.std))
        z = (values - self._mean) / self._deviation
        self._ends = z.min(axis=1, keepdims=True) - BEYOND, z.max(axis=1, keepdims=True) + BEYOND
        knots = KNOTS if len(z) > 2 else KNOTS_OF_FEW
        self._splines = {
            k: Spline(z[k], knots)
            for k, j in enumerate(() if is_plane else sample.variables[:CURVED])
            if len(sample.levels[j]) >= FEW_VALUES
        }

    def _transformed(self, columns: np.ndarray) -> np.ndarray:
        values = columns[self.sample.variables].astype(float)
        for line, start in zip(values, self.starts, strict=True):
            if start is not None:
                line[:] = np.log(np.maximum(line + start, 1e-300))
        return values

    def blocks(self, columns: np.ndarray) -> list[Columns]:
        z = (self._transformed(columns) / self._unit - self._mean) / self._deviation
        z = z.clip(*self._ends)
        labels = [
            (columns[column] == np.arange(count)[:, None]) - 1 / count
            for column, count in self.sample.partitions.items()
        ]
        blocks = [Columns(SLOPES, 1 / len(z), line[None]) for line in z]
        blocks += [Columns(LABELS, 1 / len(labels), groups) for groups in labels]
        if self.is_plane:
            return blocks
        blocks += [Columns(CURVES, 0.1, spline(z[k])) for k, spline in self._splines.items()]
        soft = 2 * np.tanh(z[:MULTIPLIED] / 2)  # so that a product does not grow as a square
        blocks += [Columns(PRODUCTS, 0.02, (a * b)[None]) for a, b in combinations(soft, 2)]
        for groups in labels:
            if sum(len(block.values) for block in blocks) + len(groups) * len(soft) <= MOST_COLUMNS:
                blocks += [Columns(SLOPES_BY_GROUP, 0.02, groups * line) for line in soft]
        return blocks


class Smooth(NamedTuple):
    design: Design
    link: LinkFunction
    ridge: Ridge

    def predict(self, columns: np.ndarray) -> np.ndarray:
        design = design_of(self.design.blocks(columns), columns.shape[1])
        return self.link.inverse(self.ridge.weights @ design)


def links_for(sample: RivalSample) -> list[LinkFunction]:
    least, most = sample.range
    if most == 1:
        return [IDENTITY, LOGIT]
    return (
        [IDENTITY, LOG]
        if least == 0 and sample.mean < FAR_FROM_ZERO * sample.spread
        else [IDENTITY]
    )


def plain_rivals(sample: RivalSample) -> list[Smooth]:
    """The first is the plane. A plane in the logarithms, under the log link, is a power law."""
    rivals: list[Smooth] = []
    has_logarithms = any(sample.start(j) is not None for j in sample.variables)
    for logarithms in (False, True) if has_logarithms else (False,):
        for is_plane in (True, False):
            design = Design(sample, logarithms, is_plane)
            blocks = design.blocks(sample.columns)
            for link in links_for(sample):
                ridge = fit_ridge(blocks, sample, link)
                is_usable = np.isfinite(ridge.left_out + ridge.complexity).all()
                if not rivals or (is_usable and ridge.freedom + LEAST_SPARE < sample.readings):
                    rivals.append(Smooth(design, link, ridge))
    return rivals
