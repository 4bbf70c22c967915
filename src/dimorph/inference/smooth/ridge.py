"""Ridge regression under a link, with a fitted scale for the weights of each block of columns."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dimorph.inference.smooth.sample import RivalSample

TURNS = 8
POOLED = 2.0  # weights' worth of trust in the scale that a block's whole kind has
LEAST_SLOPE = 0.05  # of the mean target's: no row is taken as more precise than that gives
LARGEST_EXPONENT = 300.0


class LinkFunction(NamedTuple):
    name: str
    of: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    # Of the mean along the linear predictor. These links are canonical, so it is the variance too.
    slope: Callable[[np.ndarray], np.ndarray]


def _exp(values: np.ndarray) -> np.ndarray:
    return np.exp(values.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))


IDENTITY = LinkFunction("identity", np.asarray, np.asarray, np.ones_like)
LOG = LinkFunction("log", np.log, _exp, np.asarray)
LOGIT = LinkFunction(
    "logit", lambda m: np.log(m / (1 - m)), lambda z: 1 / (1 + _exp(-z)), lambda m: m * (1 - m)
)


class Columns(NamedTuple):
    """Of a design. Their weights are draws from one normal population."""

    kind: int  # blocks of one kind borrow their scales from each other
    share: float  # of the target's variance that a weight is expected to explain, at first
    values: np.ndarray  # a column in each row


class Ridge(NamedTuple):
    weights: np.ndarray  # the intercept first
    fitted: np.ndarray
    left_out: np.ndarray  # each reading's prediction from the others
    freedom: float  # the effective count of constants
    complexity: float  # nats: minus the log of the Occam factor


def design_of(blocks: Sequence[Columns], rows: int) -> np.ndarray:
    return np.vstack([np.ones(rows), *(block.values for block in blocks)])


def fit_ridge(blocks: Sequence[Columns], sample: RivalSample, link: LinkFunction) -> Ridge:
    """By penalized reweighted least squares, with the scales by MacKay's (1992) updates."""
    y, counts = sample.y, sample.shares * sample.readings
    design = design_of(blocks, len(y))
    kinds = np.array([block.kind for block in blocks], int)
    owners = np.repeat(np.arange(len(blocks)), [len(block.values) for block in blocks])

    mean = y if link is IDENTITY else (5 * y + sample.mean) / 6  # which is inside the link's range
    predictor, typical_slope = link.of(mean), float(link.slope(np.array(sample.mean)))
    unit = float(np.std(predictor / sample.spread)) * sample.spread or 1.0  # of the predictor
    scales = np.array([block.share for block in blocks])  # the variance of each block's weights
    noise = 0.3  # its variance at the typical slope, in those units
    for turn in range(TURNS):
        if turn == 0 or link is not IDENTITY:
            slopes = link.slope(mean) / typical_slope + 1e-12
            variances = np.maximum(slopes, LEAST_SLOPE)
            precisions = counts * slopes**2 / variances
            response = (predictor + (y - mean) / (slopes * typical_slope)) / unit
            gram, moments = design * precisions @ design.T, design @ (precisions * response)
        penalties = np.r_[0.0, noise / scales[owners]]
        inverse = np.linalg.inv(gram + np.diag(penalties))
        weights = inverse @ moments
        predictor = weights @ design * unit
        mean = link.inverse(predictor)

        determined = (
            1 - penalties * inverse.diagonal()
        )  # each weight's share of a degree of freedom
        squares = counts @ (((y - mean) / (typical_slope * unit)) ** 2 / variances)
        last_noise, noise = noise, max(squares / max(sample.readings - determined.sum(), 1), 1e-10)
        sizes = np.bincount(owners, weights[1:] ** 2, len(blocks))
        degrees = np.bincount(owners, determined[1:], len(blocks))
        of_kind = (np.bincount(kinds, sizes) + 1e-8) / (np.bincount(kinds, degrees) + 1e-6)
        scales = (sizes + POOLED * of_kind[kinds]) / (degrees + POOLED)

    # Leaving out a reading of leverage h moves its prediction by h/(1 - h) of its error.
    leverages = np.einsum("ij,ij->j", inverse @ design, design) * precisions / np.maximum(counts, 1)
    leverages = leverages.clip(0, 1 - 1e-9)
    errors = (y - mean) / (slopes * typical_slope)
    left_out = link.inverse(predictor - errors * leverages / (1 - leverages))
    volume = -np.linalg.slogdet(inverse)[1] - np.log(penalties[1:]).sum() - math.log(last_noise)
    complexity = (volume + penalties @ weights**2 / last_noise) / 2
    # The weights have used up some of the rows, so the noise is larger than it looks.
    freedom = float(determined.sum())
    spare = max(1 - freedom / sample.readings, 1e-9)
    complexity -= (sample.readings * math.log(spare) + freedom) / 2
    return Ridge(weights * unit, mean, left_out, freedom, float(complexity))
