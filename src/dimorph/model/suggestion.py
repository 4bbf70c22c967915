"""Where to measure next, to tell the rivals apart and to pin their constants down."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.tree import constants_in
from dimorph.model.model import Rival
from dimorph.model.rival_values import Labels, OnRows, blocks, changes_of, group_codes, lengths


def suggest(
    rivals: Sequence[Rival], X: NDArray, count: int, labels: Labels = None
) -> NDArray[np.intp]:
    """The rows where the rivals and their constants part most, in units of the noise.

    Each pick allows for what those before it will tell. X may have a middle axis of components.
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"the count of rows to suggest must be 1 or more, not {count!r}")
    if not len(X):
        return np.zeros(0, np.intp)
    rows = X.reshape(-1, X.shape[-1])
    codes = group_codes(rivals, labels, len(rows))
    doubts = np.empty((sum(1 + len(rival.modes) for rival in rivals), len(rows)), np.float32)
    with np.errstate(all="ignore"):
        for place, block in blocks(rivals, rows, codes):
            doubts[:, place] = _doubts(block)
    groups = _groups_of_doubts(rivals, codes)
    starts = np.cumsum([0, *(1 if own is None else own.max() + 1 for own in groups)])
    variances = np.einsum("ij,ij->j", doubts, doubts).astype(float).reshape(len(X), -1)
    # A Kalman filter, with one unknown for a doubt, or one in each group.
    gains, picks = np.zeros((0, starts[-1])), []
    for _ in range(min(count, len(X))):
        picks.append(best := int(variances.sum(axis=1).argmax()))
        for row in range(best * variances.shape[1], (best + 1) * variances.shape[1]):
            reading = np.zeros(starts[-1])
            reading[starts[:-1] + [0 if own is None else own[row] for own in groups]] = doubts[
                :, row
            ]
            gain = reading - (gains @ reading) @ gains
            gain /= np.sqrt(1 + max(gain @ reading, 0))
            gains, learned = np.r_[gains, [gain]], np.zeros(len(rows), np.float32)
            parts = np.split(gain.astype(np.float32), starts[1:-1])
            for doubt, part, own in zip(doubts, parts, groups, strict=True):
                learned += doubt * part[0 if own is None else own]
            variances -= learned.reshape(variances.shape) ** 2
        variances[best] = -np.inf
    return np.array(picks, np.intp)


def _groups_of_doubts(rivals: Sequence[Rival], codes: list[list[NDArray]]) -> list[NDArray | None]:
    """A mode that moves no shared constant is apart in each group: one tells nothing of another."""
    groups: list[NDArray | None] = [None] * len(rivals)
    for rival, by_name in zip(rivals, codes, strict=True):
        shared = len(constants_in(rival.opened.tree))
        has_one_partition = len(getattr(rival.opened, "by_partition", ())) == 1
        known = by_name[0].clip(0) if has_one_partition else None
        groups += [None if any(mode[:shared]) else known for mode in rival.modes]
    return groups


def _doubts(block: list[OnRows]) -> NDArray:
    """Independent ways in which the truth may differ from the mean of the rivals, at each row."""
    weights = np.sqrt([on.rival.probability for on in block])  # the unlikely ones teach too
    weights /= weights.sum()
    values = np.array([on.values() for on in block])
    unit = block[0].rival.noise.at(values[0]) + 1e-12 * np.abs(values[0]) + 1e-300
    # Beyond a few standard deviations, one reading settles the matter all the same.
    apart = np.arcsinh(np.nan_to_num((values - values[0]) / unit).clip(-1e3, 1e3))
    doubts = [(apart - weights @ apart) * np.sqrt(weights)[:, None]]
    for on, weight in zip(block, weights, strict=True):
        own = changes_of(on) * (weight**0.5 / unit)
        length = lengths(own) + 1e-300
        doubts.append(own * (np.arcsinh(length) / length))
    every = np.concatenate(doubts)
    every[~np.isfinite(every)] = 0
    return every


def in_turn(picks: Sequence[NDArray[np.intp]]) -> NDArray[np.intp]:
    """One list from those of several targets: each one's best, then each one's next, and so on."""
    return np.array([*dict.fromkeys(np.transpose(picks).ravel())][: len(picks[0])], np.intp)
