"""The formulas that the data cannot rule out, each with its probability."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import values_around
from dimorph.inference.finalists import Finalist

MOST_LISTED = 10
LEAST_ODDS = 1e-3  # against the chosen formula
MOST_LOG_ODDS = 50.0
SAME = 0.02  # of the noise: formulas that differ by less, even beyond the data, are one function
ROUNDING = 1e-9  # and so are those that differ by this share of their values
REACH = 0.5  # of a variable's range, beyond the data


def distinct(ranked: Sequence[Finalist], fitter: Fitter) -> list[Finalist]:
    """Returns the first finalist of each function that is likely enough."""
    bar = ranked[0].fit.length - math.log(LEAST_ODDS)
    noise, kept = fitter.noise(ranked[0].fit), dict[Finalist, np.ndarray]()
    for finalist in (finalist for finalist in ranked if finalist.fit.length <= bar):
        values = values_around(finalist.before.tree, fitter.space, REACH)  # with all its digits
        slack = SAME * noise.at(values) + ROUNDING * (np.abs(values) + fitter.data.spread)
        if all(
            other.fit.form != finalist.fit.form and (np.abs(values - theirs) > slack).any()
            for other, theirs in kept.items()
        ):
            kept[finalist] = values
    return list(kept)[:MOST_LISTED]


def posterior(lengths: list[float], unmet: float, temper: float) -> list[float]:
    """Returns the probabilities. The rest goes to forms with the log-odds `unmet` to the first.

    No prior is quite right, so the evidence is tempered (Grünwald and van Ommen 2017).
    """
    odds = np.exp(temper * np.fmin(np.subtract(lengths[0], lengths), 0))
    return (odds / (odds.sum() + math.exp(min(unmet, MOST_LOG_ODDS)))).tolist()


def unmet_log_odds(fit: Fit, fitter: Fitter) -> float:
    """Returns the log-odds that the truth is a formula which the search did not meet.

    A search meets nearly all plain forms, and only a few of those as involved as this. An involved
    form passes for another law only by fitting its constants to it.
    """
    involvement = fitter.space.prior(fit.tree)[0] * math.sqrt(len(fit.information))
    return TUNED.unmet_base + TUNED.unmet_growth * involvement
