"""The formulas that the data cannot rule out, each with its probability and its noise."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import values_around

MOST_LISTED = 10
LEAST_ODDS = 1e-3  # against the chosen formula
MOST_LOG_ODDS = 50.0
SAME = 0.02  # of the noise: formulas that differ by less, even beyond the data, are one function
ROUNDING = 1e-9  # and so are those that differ by this share of their values
REACH = 0.5  # of a variable's range, beyond the data


def distinct(fits: Sequence[Fit], trees: Sequence[Node], fitter: Fitter) -> list[int]:
    """Of these, which are in order of merit, the first of each function that is likely enough.

    `trees` are the same formulas with all their digits.
    """
    likely = [k for k, fit in enumerate(fits) if fit.length <= fits[0].length - np.log(LEAST_ODDS)]
    if len(likely) <= 1:
        return [0]
    noise, kept = fitter.noise(fits[0]), dict[int, np.ndarray]()
    for k in likely:
        values = values_around(trees[k], fitter.space, REACH)
        slack = SAME * noise.at(values) + ROUNDING * (np.abs(values) + fitter.data.spread)
        is_new = all(
            fits[j].form != fits[k].form and (np.abs(values - other) > slack).any()
            for j, other in kept.items()
        )
        if is_new and len(kept) < MOST_LISTED:
            kept[k] = values
    return list(kept)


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
    involvement = fitter.space.prior(fit.tree)[0] * math.sqrt(len(fit.information))
    return TUNED.unmet_base + TUNED.unmet_growth * involvement
