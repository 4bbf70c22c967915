"""Where to measure next, to tell the rivals apart and to pin their constants down."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.model.model import Rival
from dimorph.model.rival_values import Labels, OnRows, blocks, group_codes, lengths

SETTLED = 1e3  # standard deviations between two rivals; one reading then tells them apart
ROUNDING = 1e-12  # of a value, which stands for the noise where there is none
TINY = 1e-300


def suggest(
    rivals: Sequence[Rival], X: NDArray, count: int, labels: Labels = None
) -> NDArray[np.intp]:
    """Picks the rows where the rivals and their constants part most, in units of the noise.

    This is greedy design by the greatest predictive variance (MacKay 1992, Neural Computation 4,
    590). Each pick allows for what those before it will tell. X may have a middle axis of
    components.
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"the count of rows to suggest must be 1 or more, not {count!r}")
    if not len(X):
        return np.zeros(0, np.intp)
    effects = _effects(rivals, X.reshape(math.prod(X.shape[:-1]), X.shape[-1]), labels)
    # The unknowns are independent with variance 1. This has the shape (rows, components).
    variances = effects.power(2).sum(axis=1).astype(float).reshape(len(X), -1)
    components = variances.shape[1]
    # A Kalman filter. The unknowns' covariance is the identity, less gains.T @ gains.
    gains = np.zeros((0, effects.shape[1]))
    picks = []
    for _ in range(min(count, len(X))):
        best = variances.sum(axis=1).argmax()
        picks.append(best)
        for reading in effects[best * components : (best + 1) * components].toarray():
            # With the covariance P and the reading's effects h, the gain is P h/sqrt(1 + h'P h).
            gain = reading - (gains @ reading) @ gains
            gain /= np.sqrt(1 + max(gain @ reading, 0))
            gains = np.vstack([gains, gain])
            variances -= (effects @ gain.astype(np.float32)).reshape(variances.shape) ** 2
        variances[best] = -np.inf  # so that no row is picked twice
    return np.array(picks, np.intp)


@np.errstate(all="ignore")
def _effects(rivals: Sequence[Rival], X: NDArray, labels: Labels) -> Any:
    """Returns a sparse matrix of how far each row moves with each standard normal unknown.

    There is one for each rival, and one for each mode of its constants. A mode that moves no
    shared constant has one in each group, since one group tells nothing of another.
    """
    from scipy.sparse import csr_array

    codes = group_codes(rivals, labels, len(X))
    groups: list[Any] = [0] * len(rivals)  # of each row, for each rival and then each mode
    for rival in rivals:
        shared = len(rival.opened.form.constants)
        partitions = list(rival.opened.by_partition)
        group = codes[partitions[0]].clip(0) if len(partitions) == 1 else 0
        groups += [0 if any(mode[:shared]) else group for mode in rival.modes]
    # Each row has one entry for each rival and each mode: its value, and its column in the matrix.
    values = np.empty((len(X), len(groups)), np.float32)
    unknowns = np.empty(values.shape, np.int32)
    width = 0
    for column, group in enumerate(groups):
        unknowns[:, column] = width + group
        width += np.max(group) + 1
    for rows, block in blocks(rivals, X, codes):
        values[rows] = _departures(block).T
    starts = np.arange(len(X) + 1) * len(groups)  # of each row's entries
    return csr_array((values.ravel(), unknowns.ravel(), starts), shape=(len(X), width))


def _departures(block: list[OnRows]) -> NDArray:
    """Returns how far each rival departs from the rivals' mean, and then along each of its modes.

    The unit is the noise, and arcsinh compresses a large departure. Each column is a row of data.
    """
    weights = np.sqrt([on.rival.probability for on in block])  # the unlikely ones teach too
    weights /= weights.sum()
    values = np.array([on.values for on in block])
    noise = block[0].rival.noise.at(values[0]) + ROUNDING * np.abs(values[0]) + TINY
    apart = np.arcsinh(np.nan_to_num((values - values[0]) / noise).clip(-SETTLED, SETTLED))
    departures = [(apart - weights @ apart) * np.sqrt(weights)[:, None]]
    for on, weight in zip(block, weights, strict=True):
        changes = on.changes * np.sqrt(weight) / noise
        length = lengths(changes) + TINY
        departures.append(changes * np.arcsinh(length) / length)
    return np.nan_to_num(np.concatenate(departures), posinf=0, neginf=0)


def in_turn(picks: Sequence[NDArray[np.intp]]) -> NDArray[np.intp]:
    """Merges the picks for several targets: each one's best, then each one's next, and so on."""
    # A row that several targets pick stands once, and the count stays that of one target.
    return np.array([*dict.fromkeys(np.transpose(picks).ravel())][: len(picks[0])], np.intp)
