"""The formulas that the data cannot rule out, each with its probability and its noise."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import Outskirts
from dimorph.kernels.simd.lanes import aligned_copy

MOST_LISTED = 10
LEAST_ODDS = 1e-3  # against the chosen formula
MOST_LOG_ODDS = 50.0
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


def probabilities(
    fits: Sequence[Fit], unmet: float = -math.inf, temper: float = 1.0
) -> list[float]:
    return posterior([fit.length for fit in fits], unmet, temper)


def posterior(lengths: list[float], unmet: float = -math.inf, temper: float = 1.0) -> list[float]:
    """What they lack of 1 goes to other forms, whose log-odds against the first are `unmet`.

    No prior is quite right, so the evidence is tempered (Grünwald and van Ommen 2017).
    """
    odds = np.exp(temper * np.fmin(np.subtract(lengths[0], lengths), 0))
    return (odds / (odds.sum() + math.exp(min(unmet, MOST_LOG_ODDS)))).tolist()


def unmet_log_odds(fit: Fit, fitter: Fitter) -> float:
    """That the truth is a formula which the search did not meet, against this one.

    A search meets nearly all plain forms, and only a few of those as involved as this. An involved
    form passes for another law only by fitting its constants to it.
    """
    involvement = fitter.space.prior(fit.tree)[0] * math.sqrt(len(fit.free))
    return TUNED.unmet_base + TUNED.unmet_growth * involvement
