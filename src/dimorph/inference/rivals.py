"""The formulas that the data cannot rule out, each with its probability and its noise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import Outskirts
from dimorph.kernels.simd.lanes import aligned_copy

MOST_LISTED = 10
LEAST_ODDS = 1e-3  # against the chosen formula
SAME = 0.02  # of the noise: formulas that differ by less, even beyond the data, are one function


def distinct(fits: Sequence[Fit], trees: Sequence[Node], fitter: Fitter) -> list[int]:
    """Of these, which are in order of merit, the first of each function that is likely enough.

    `trees` are the same formulas with all their digits.
    """
    likely = [k for k, fit in enumerate(fits) if fit.length <= fits[0].length - np.log(LEAST_ODDS)]
    if len(likely) <= 1:
        return [0]
    points = aligned_copy(np.c_[Outskirts(fitter.space, 0.5).points, fitter.rows.inputs[:, :128]])
    noise = fitter.noise(fits[0])
    kept: dict[int, np.ndarray] = {}
    for k in likely:
        values = fitter.problem(trees[k]).values(points)
        with np.errstate(all="ignore"):
            slack = SAME * noise.at(values) + 1e-9 * (np.abs(values) + fitter.data.spread)
            twins = (
                fits[j].form == fits[k].form or not (abs(values - v) > slack).any()
                for j, v in kept.items()
            )
            if len(kept) < MOST_LISTED and not any(twins):
                kept[k] = values
    return list(kept)


def probabilities(fits: Sequence[Fit]) -> list[float]:
    odds = np.exp(np.fmin([fits[0].length - fit.length for fit in fits], 0))
    return (odds / odds.sum()).tolist()
