"""Bands around a system's path: the quantiles of many paths.

Each has a rival, constants and drift of its own; and a start too, if that was fitted.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dimorph.model.derived import student
from dimorph.model.noise import Noise
from dimorph.model.system import Conditions, Dynamics, RivalSystem

PAIRS, LEAST_PAIRS = 200, 4  # of paths with opposite draws: in all, and of a rival that counts
READINGS = 8  # that are drawn about each path
BLOCK = 400  # rows, whose readings are in memory at once
KEEPS_SIGN = 1.0  # of a value: with a smaller error, it is drawn on a logarithmic scale


def band(system: Dynamics, given: Conditions, level: float, noise: bool) -> NDArray:
    """Returns the lower and upper bounds on the path or, with `noise`, on a new reading."""
    system.require_modes()
    widening = student(system.freedom, level) / student(math.inf, level)  # as the noise is fitted
    rng = np.random.default_rng(0)
    total = sum(rival.probability for rival in system.rivals)
    each = []
    for rival in system.rivals:
        if (pairs := round(PAIRS * rival.probability / total)) >= LEAST_PAIRS:
            each.append(_paths(system, rival, given, pairs, rng))
    paths = np.dstack(each)

    ends = []
    for first in range(0, len(paths), BLOCK):
        states = paths[first : first + BLOCK].swapaxes(0, 1)
        if noise:
            states = np.tile(states, READINGS)
            states += widening * _scatter(system.noise, states, rng)
        ends.append(np.quantile(states, [(1 - level) / 2, (1 + level) / 2], axis=2).mT)
    low, high = np.hstack(ends)
    path = system.simulate(given)
    return np.array([np.minimum(low, path), np.maximum(high, path)])


def _paths(
    system: Dynamics, rival: RivalSystem, given: Conditions, pairs: int, rng: np.random.Generator
) -> NDArray:
    """Returns random paths of one rival, by row, state and draw."""
    count = len(rival.values)
    d = len(given.start)
    # A draw changes the `count` values, and then the d starts of each piece.
    modes = np.reshape(rival.modes, (len(rival.modes), count + d * len(system.starts)))
    draws = rng.normal(size=(len(modes), pairs))
    draws *= np.sqrt(system.freedom / rng.chisquare(system.freedom, pairs))  # Student's t
    changes = modes.T @ np.c_[draws, -draws]
    places = rival.places(given.run)
    constants = _moved(np.take(rival.values, places), changes[places])
    pieces = system.pieces_from(given.start)  # none if the start was not fitted, and so is exact
    shifts = changes[count + d * pieces[0] :][:d] if pieces else np.zeros((d, 2 * pairs))

    def kick(states: NDArray, time: float) -> NDArray:
        """Draws the drift of so much time, which is a random walk."""
        return _scatter(system.drift, states, rng) * math.sqrt(time)

    drifts = any(drift.at(1.0) for drift in system.drift)
    starts = given._replace(start=_moved(given.start, shifts))
    return system.paths(rival, starts, constants, kick if drifts else None)


def _scatter(noises: list[Noise], states: NDArray, rng: np.random.Generator) -> NDArray:
    """Draws each state's noise at its values."""
    return rng.normal(0, [*map(Noise.at, noises, states)])


@np.errstate(all="ignore")
def _moved(values: NDArray, changes: NDArray) -> NDArray:
    """Returns a row of changed values for each. One whose sign is sure changes by a factor.

    That keeps to the curve along which a rate and the start of a growth trade off.
    """
    values = values[:, None]
    shares = changes / values
    has_sign = shares.std(axis=1, keepdims=True) < KEEPS_SIGN
    return np.where(has_sign, values * np.exp(shares), values + changes)
