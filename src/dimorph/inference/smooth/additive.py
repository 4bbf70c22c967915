"""The plain rivals: shrunk planes, power laws, and additive models of splines (Wood 2017)."""

import math
from collections.abc import Callable
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from dimorph.inference.smooth.sample import FEW_VALUES, RivalSample

CURVED, MULTIPLIED = 12, 9  # variables at most
MOST_COLUMNS = 160  # beyond which no further slopes differ by group
KNOTS, KNOTS_OF_FEW = 7, 12  # for each variable, and for each of one or two
BEYOND = 1.5  # standard deviations past its range, where a variable ceases to matter
LEAST_SPARE = 2  # readings beyond the effective constants
FAR_FROM_ZERO = 20.0  # spreads: the logarithm of such a target is as good as a straight line
TURNS = 8
LEAST_SLOPE = 0.05  # of the mean target's: no row is taken as more precise than that gives
INWARD = 1 / 6  # of the way to their mean: where the readings start, to be in a link's range
LARGEST_EXPONENT = 300.0
JITTER = 1e-12  # of a diagonal, so that columns which repeat each other leave an inverse
# Shares of the target's variance, at first: the noise's, and a curve's or a product's weight's.
NOISE_SHARE, CURVE_SHARE, PRODUCT_SHARE = 0.3, 0.1, 0.02


class LinkFunction(NamedTuple):
    of: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    # Of the mean along the linear predictor. These links are canonical, so it is the variance too.
    slope: Callable[[np.ndarray], np.ndarray]


def _exp(values: np.ndarray) -> np.ndarray:
    """Returns exponentials that never overflow."""
    return np.exp(values.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))


IDENTITY = LinkFunction(np.asarray, np.asarray, np.ones_like)
LOG = LinkFunction(np.log, _exp, np.asarray)
LOGIT = LinkFunction(
    lambda m: np.log(m / (1 - m)), lambda z: 1 / (1 + _exp(-z)), lambda m: m * (1 - m)
)


class Spline:
    """A natural cubic spline without its straight line, in a basis whose penalty is a ridge."""

    def __init__(self, z: np.ndarray, knots: int) -> None:
        levels = np.unique(z)
        self._knots = np.quantile(levels, np.linspace(0, 1, min(knots, len(levels))))
        # Its weights on |z - knot|³ have no part along a line, and bend it by w'Ew (Wood, 5.5.1).
        bends = np.linalg.svd(_line(self._knots))[2][2:].T
        energies, modes = np.linalg.eigh(bends.T @ self._cubes(self._knots) @ bends)
        # Each mode is scaled to a bending energy of 1, which makes the penalty a ridge.
        self._basis = (bends @ modes / np.sqrt(np.abs(energies) + 1e-12)).T
        curves = self._basis @ self._cubes(z)
        self._along_line = np.linalg.lstsq(_line(z).T, curves.T)[0].T
        self._size = np.linalg.norm(curves - self._along_line @ _line(z)) / np.sqrt(len(z))

    def _cubes(self, z: np.ndarray) -> np.ndarray:
        """Returns the cubed distances from each knot."""
        return np.abs(z - self._knots[:, None]) ** 3

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Returns the basis functions at these values."""
        return (self._basis @ self._cubes(z) - self._along_line @ _line(z)) / (self._size or 1.0)


def _line(z: np.ndarray) -> np.ndarray:
    """Returns the two columns of a straight line."""
    return np.array([np.ones(len(z)), z])


class Design:
    """A design matrix in the variables as they are, or in the logarithms of those that have one."""

    def __init__(self, sample: RivalSample, logarithms: bool, is_plane: bool) -> None:
        self.sample, self.is_plane = sample, is_plane
        self.starts = [sample.start(j) if logarithms else None for j in sample.variables]
        values = self._transformed(sample.columns)
        self._unit = np.abs(values).max(axis=1, keepdims=True, initial=0)
        values = values / self._unit
        self._mean = values.mean(axis=1, keepdims=True)
        self._deviation = values.std(axis=1, keepdims=True)
        z = (values - self._mean) / self._deviation
        self._ends = z.min(axis=1, keepdims=True) - BEYOND, z.max(axis=1, keepdims=True) + BEYOND
        knots = KNOTS if len(z) > 2 else KNOTS_OF_FEW
        self._splines = {
            k: Spline(z[k], knots)
            for k, j in enumerate(() if is_plane else sample.variables[:CURVED])
            if len(sample.levels[j]) >= FEW_VALUES
        }
        self.on_sample = self.matrix(sample.columns)
        sizes = list(map(len, self._blocks(sample.columns[:, :1])))
        self.kinds = np.repeat(range(len(sizes)), sizes)  # of each column but the intercept
        # The first variance of each kind of weight, in the order of `_blocks`.
        shares = [1 / max(len(z), 1), 1 / max(len(sample.partitions), 1)]
        self.first_scales = np.array([*shares, CURVE_SHARE, PRODUCT_SHARE, PRODUCT_SHARE])

    def _transformed(self, columns: np.ndarray) -> np.ndarray:
        """Returns the variables, or their logarithms."""
        values = columns[self.sample.variables].astype(float)
        for line, start in zip(values, self.starts, strict=True):
            if start is not None:
                line[:] = np.log(np.maximum(line + start, 1e-300))
        return values

    def _blocks(self, columns: np.ndarray) -> list[list[np.ndarray]]:
        """Returns the columns by kind: slopes, labels, curves, products, and slopes by group."""
        z = (self._transformed(columns) / self._unit - self._mean) / self._deviation
        z = z.clip(*self._ends)
        labels, curves = list[np.ndarray](), list[np.ndarray]()
        for partition, count in self.sample.partitions.items():
            labels += [(columns[partition] == code) - 1 / count for code in range(count)]
        for k, spline in self._splines.items():
            curves.extend(spline(z[k]))
        # The factors level off at ±2, so that a product does not grow as a square.
        soft = 2 * np.tanh(z[: 0 if self.is_plane else MULTIPLIED] / 2)
        blocks = [[*z], labels, curves, [a * b for a, b in combinations(soft, 2)]]
        has_room = sum(map(len, blocks)) + len(labels) * len(soft) <= MOST_COLUMNS
        return [*blocks, [a * b for a in labels for b in soft] if has_room else []]

    def matrix(self, columns: np.ndarray) -> np.ndarray:
        """Returns the design at these rows, with the intercept first."""
        return np.array([np.ones(columns.shape[1]), *chain(*self._blocks(columns))])


class Smooth:
    """Ridge regression under a link. The weights of each kind are draws from one normal population.

    It is fitted by penalized reweighted least squares, with the scales by MacKay's (1992) updates.
    """

    def __init__(self, design: Design, link: LinkFunction) -> None:
        self.design, self.link = design, link
        sample, matrix = design.sample, design.on_sample
        y, counts = sample.y, sample.counts

        # It starts from the readings, and measures the linear predictor in units of its spread.
        mean = y if link is IDENTITY else y + INWARD * (sample.mean - y)
        predictor = link.of(mean)
        typical_slope = link.slope(np.array(sample.mean))
        unit = np.std(predictor / sample.spread) * sample.spread or 1.0
        scales, noise = design.first_scales, NOISE_SHARE  # variances, in those units
        for turn in range(TURNS):
            # The working response and its weights, which stay the same under the identity.
            if turn == 0 or link is not IDENTITY:
                slopes = link.slope(mean) / typical_slope + 1e-12
                variances = np.maximum(slopes, LEAST_SLOPE)
                precisions = counts * slopes**2 / variances
                response = (predictor + (y - mean) / (slopes * typical_slope)) / unit
                gram = matrix * precisions @ matrix.T
                moments = matrix @ (precisions * response)

            # Ridge regression, in which a weight's penalty is the noise over its kind's variance.
            penalties = np.r_[0.0, noise / scales[design.kinds]]
            inverse = np.linalg.inv(gram + np.diag(penalties + JITTER * gram.diagonal()))
            weights = inverse @ moments
            predictor = weights @ matrix * unit
            mean = link.inverse(predictor)

            # Each variance is a sum of squares over its degrees of freedom.
            determined = 1 - penalties * inverse.diagonal()  # each weight's degrees of freedom
            spare = max(sample.readings - determined.sum(), 1)
            squares = counts @ (((y - mean) / (typical_slope * unit)) ** 2 / variances)
            last_noise, noise = noise, max(squares / spare, 1e-10)
            sizes = np.bincount(design.kinds, weights[1:] ** 2)
            scales = (sizes + 1e-8) / (np.bincount(design.kinds, determined[1:]) + 1e-6)
        self.weights, self.fitted = weights * unit, mean
        self.freedom = float(determined.sum())  # the effective count of constants

        # Leaving out a reading of leverage h moves its prediction by h/(1 - h) of its error.
        leverages = (inverse @ matrix * matrix).sum(axis=0) * precisions / np.maximum(counts, 1)
        moves = leverages / np.maximum(1 - leverages, 1e-9) * (y - mean) / (slopes * typical_slope)
        self.left_out = link.inverse(predictor - moves)
        self.error = sample.error(self.left_out)

        # Minus the log of the Occam factor. The weights have used up some of the rows too.
        # `volume` is the log of the ratio of the posterior's precision to the prior's, by
        # determinants.
        volume = -np.linalg.slogdet(inverse)[1] - np.log(penalties[1:]).sum() - math.log(last_noise)
        used_up = sample.readings * np.log(spare / sample.readings) + self.freedom
        self.complexity = (volume + penalties @ weights**2 / last_noise - used_up) / 2

    def predict(self, columns: np.ndarray) -> np.ndarray:
        """Returns the mean reading at these rows."""
        return self.link.inverse(self.weights @ self.design.matrix(columns))


def links_for(sample: RivalSample) -> list[LinkFunction]:
    """Returns the links that the target's range allows."""
    least, most = sample.range
    if most == 1:
        return [IDENTITY, LOGIT]
    has_logarithm = least == 0 and sample.mean < FAR_FROM_ZERO * sample.spread
    return [IDENTITY, LOG] if has_logarithm else [IDENTITY]


def plain_rivals(sample: RivalSample) -> list[Smooth]:
    """Returns the rivals, the plane first. With logs on both sides, a plane is a power law."""
    has_logarithms = any(sample.start(j) is not None for j in sample.variables)
    scales = (False, True) if has_logarithms else (False,)
    designs = [Design(sample, logarithms, flat) for logarithms in scales for flat in (True, False)]
    plane, *others = [Smooth(design, link) for design in designs for link in links_for(sample)]
    most = sample.readings - LEAST_SPARE
    # A rival must leave some readings spare, and have a finite error and complexity.
    return [plane, *(s for s in others if s.freedom < most and s.error + s.complexity < math.inf)]
