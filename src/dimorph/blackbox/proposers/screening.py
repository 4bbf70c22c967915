"""Learns from failed runs how far from the best run a candidate may go."""

import math
from collections.abc import Callable

import numpy as np

from dimorph.blackbox.history import History
from dimorph.blackbox.space import Individual

TRIES = 8  # proposals, of which one is run
FEWEST_SUCCESSES = 4
BANDWIDTH = 0.4  # in the logarithm of the distance
UNTRIED = 0.5  # the weight of a failure that is presumed beyond the furthest success
EXTRA_RISK = 0.15  # that is accepted, over the share of failures among the nearer half of the runs


@np.errstate(all="ignore")
def screened(
    propose: Callable[[int], Individual | None], history: History, outputs: int
) -> Individual | None:
    """The first proposal that is not likely to fail, or else the safest.

    The risk is a kernel regression (Nadaraya 1964) of failure on the distance from the best run.
    Each output is measured by how far the runs that succeeded have moved it.
    """
    behaviours, costs = history.arrays()
    failed = costs == math.inf
    if not failed.any() or np.count_nonzero(~failed) < FEWEST_SUCCESSES:
        return propose(0)

    def moves(behaviour: np.ndarray) -> np.ndarray:
        return np.square(behaviour - behaviours[0]).reshape(outputs, -1).mean(axis=1)

    seen = np.array([moves(behaviour) for behaviour in behaviours[1:]])
    failed, usual = failed[1:], seen[~failed[1:]].mean(axis=0)
    places = np.log(np.nansum(seen / usual, axis=1)) / 2
    accepted = failed[places <= np.median(places)].mean() + EXTRA_RISK
    risks = []
    for attempt in range(TRIES):
        if (individual := propose(attempt)) is None:
            break
        place = np.log(np.nansum(moves(individual.behaviour) / usual)) / 2
        weights = np.nan_to_num(np.exp(-(((places - place) / BANDWIDTH) ** 2) / 2))
        risk = (weights @ failed + UNTRIED * (place > places[~failed].max())) / (
            weights.sum() + UNTRIED
        )
        if risk <= accepted:
            return individual
        risks.append((risk, attempt, individual))
    return min(risks)[2] if risks else None
