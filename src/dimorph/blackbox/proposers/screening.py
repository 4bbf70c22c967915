"""Learns from failed runs how far from the best run a candidate may go."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from dimorph.blackbox.history import History
from dimorph.blackbox.space import Individual
from dimorph.blackbox.surrogate import squares

TRIES = 8  # proposals, of which one is run
FEWEST_SUCCESSES = 3  # beside the best run
BANDWIDTH = 0.4  # in the logarithm of the distance
UNTRIED = 0.5  # the weight of a failure that is presumed beyond the furthest success
EXTRA_RISK = 0.15  # that is accepted, over the share of failures among the nearer half of the runs


def screened(proposals: Iterator[Individual], history: History) -> Individual | None:
    """Returns the first proposal that is not likely to fail, or else the safest.

    The risk is a kernel regression (Nadaraya 1964) of failure on the distance from the best run.
    """
    behaviours, costs = history.arrays()
    failed = costs[1:] == np.inf
    if not failed.any() or np.sum(~failed) < FEWEST_SUCCESSES:
        return next(proposals, None)
    best, others = behaviours[0], behaviours[1:]
    # Each part is measured by how far the runs that succeeded have moved it.
    usual_moves = squares(others[~failed] - best).mean(axis=0)

    def log_distance(behaviour: np.ndarray) -> np.ndarray:
        return np.log(np.nansum(squares(behaviour - best) / usual_moves, axis=-1)) / 2

    known = log_distance(others)
    accepted = failed[known <= np.median(known)].mean() + EXTRA_RISK
    by_risk = {}
    for individual in islice(proposals, TRIES):
        distance = log_distance(individual.behaviour)
        weights = np.nan_to_num(np.exp(-(((known - distance) / BANDWIDTH) ** 2) / 2))
        presumed = UNTRIED if distance > known[~failed].max() else 0.0
        risk = (weights @ failed + presumed) / (weights.sum() + UNTRIED)
        if risk <= accepted:
            return individual
        by_risk[risk] = individual
    return by_risk[min(by_risk)] if by_risk else None
