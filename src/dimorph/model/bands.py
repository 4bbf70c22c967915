"""Bands around a system's path: the quantiles of many paths.

Each has a rival, constants and drift of its own; and a start too, if that was fitted.
"""

import math

import numpy as np

from dimorph.model.derived import student
from dimorph.model.noise import Noise
from dimorph.model.system import Conditions, Dynamics, RivalSystem

PAIRS, LEAST_PAIRS = 200, 4  # of paths with opposite draws: in all, and of a rival that counts
READINGS = 8  # that are drawn about each path
BLOCK = 400  # rows
KEEPS_SIGN = 1.0  # of a value: with a smaller error, it is drawn on a logarithmic scale


def band(system: Dynamics, given: Conditions, level: float, noise: bool) -> np.ndarray:
    """The lower and upper bounds on the path or, with `noise`, on a new reading."""
    system.require_modes()
    widening = student(system.freedom, level) / student(math.inf, level)  # as the noise is fitted
    rng, total = np.random.default_rng(0), sum(rival.probability for rival in system.rivals)
    each = []
    for rival in system.rivals:
        if (pairs := round(PAIRS * rival.probability / total)) >= LEAST_PAIRS:
            each.append(_paths(system, rival, given, pairs, rng))
    paths, ends = np.concatenate(each, axis=2), []
    for first in range(0, len(paths), BLOCK):
        states = paths[first : first + BLOCK].swapaxes(0, 1)
        if noise:
            states = np.tile(states, READINGS)
            states += widening * _scatter(system.noise, states, rng)
        ends.append(np.quantile(states, [(1 - level) / 2, (1 + level) / 2], axis=2).mT)
    (low, high), path = np.hstack(ends), system.simulate(given)
    return np.array([np.minimum(low, path), np.maximum(high, path)])


def _paths(
    system: Dynamics, rival: RivalSystem, given: Conditions, pairs: int, rng: np.random.Generator
) -> np.ndarray:
    """By row, state and draw."""
    count, d = len(rival.values), len(given.start)
    modes = np.reshape(rival.modes, (len(rival.modes), count + d * len(system.starts)))
    draws = rng.normal(size=(len(modes), pairs))
    draws *= np.sqrt(system.freedom / rng.chisquare(system.freedom, pairs))  # Student's t
    changes, places = modes.T @ np.c_[draws, -draws], rival.places(given.run)
    constants = _moved(np.take(rival.values, places), changes[places])

    fitted = system.pieces_from(given.start)
    shifts = changes[count + d * fitted[0] :][:d] if fitted else np.zeros((d, 2 * pairs))

    def kick(states: np.ndarray, time: float) -> np.ndarray:
        return _scatter(system.drift, states, rng) * math.sqrt(time)

    drifts = any(drift.at(1.0) for drift in system.drift)
    starts = given._replace(start=_moved(given.start, shifts))
    return system.paths(rival, starts, constants, kick if drifts else None)


def _scatter(noises: list[Noise], states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sizes = [noise.at(values) for noise, values in zip(noises, states, strict=True)]
    return sizes * rng.normal(size=states.shape)


@np.errstate(all="ignore")
def _moved(values: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """By a factor where the sign is not in doubt, as a rate and the start of a growth trade off."""
    values, shares = values[:, None], changes / values[:, None]
    has_sign = shares.std(axis=1, keepdims=True) < KEEPS_SIGN
    return np.where(has_sign, values * np.exp(shares), values + changes)
