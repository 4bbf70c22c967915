"""Learns from failed runs how far from the best run a candidate may go."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from dimorph.blackbox.history import History
from dimorph.blackbox.space import Individual

TRIES = 8  # proposals, of which one is run
FEWEST_SUCCESSES = 4
BANDWIDTH = 0.4  # in the logarithm of the distance
UNTRIED = 0.5  # the weight of a failure that is presumed beyond the furthest success
EXTRA_RISK = 0.15  # that is accepted, over the share of failures among the nearer half of the runs


def screened(proposals: Iterator[Individual], history: History, parts: int) -> Individual | None:
    """The first proposal that is not likely to fail, or else the safest.

    The risk is a kernel regression (Nadaraya 1964) of failure on the distance from the best run.
    Each part is measured by how far the runs that succeeded have moved it.
    """
    behaviours, costs = history.arrays()
    failed = costs[1:] == math.inf
    if not failed.any() or np.count_nonzero(~failed) + 1 < FEWEST_SUCCESSES:
        return next(proposals, None)

    def moves(rows: np.ndarray) -> np.ndarray:
        return np.square(rows - behaviours[0]).reshape(len(rows), parts, -1).mean(axis=2)

    def log_distances(rows: np.ndarray) -> np.ndarray:
        return np.log(np.nansum(moves(rows) / usual, axis=1)) / 2

    usual = moves(behaviours[1:][~failed]).mean(axis=0)
    places, tried = log_distances(behaviours[1:]), {}
    accepted = failed[places <= np.median(places)].mean() + EXTRA_RISK
    for individual in islice(proposals, TRIES):
        (place,) = log_distances(individual.behaviour[None])
        weights = np.nan_to_num(np.exp(-(((places - place) / BANDWIDTH) ** 2) / 2))
        presumed = UNTRIED if place > places[~failed].max() else 0.0
        if (risk := (weights @ failed + presumed) / (weights.sum() + UNTRIED)) <= accepted:
            return individual
        tried[risk] = individual
    return tried[min(tried)] if tried else None
