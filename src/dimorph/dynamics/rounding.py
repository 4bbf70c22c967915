"""A system's constants: which are round or equal, and the digits to print."""

from __future__ import annotations

import math
from itertools import combinations

import numpy as np

from dimorph.dynamics.fitting import Fit
from dimorph.dynamics.space import ROUND_FACTOR, TIE, Candidate, Space
from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.errors import inverse

LEAST_GAIN = 1.5  # nats, for which a constant is rounded
SHORT = 0.02  # the prior odds that a constant has so few digits, over √(2π)
_VALUES, _COSTS = np.array([pair for pair in ROUND.items() if 12 * pair[0] % 1 == 0]).T  # no π


def rounded(fit: Fit, space: Space) -> tuple[Candidate, float]:
    """With the constants that seem to be round or equal made so; and the likely gain.

    One at a time, best first, with the others moved to make up for each.
    """
    named, count = len(fit.candidate.named), len(fit.constants)
    values, units, spread = fit.constants.copy(), np.abs(fit.constants), fit.covariance
    spread = spread * fit.constants * fit.constants[:, None]
    nodes = [node for part in fit.candidate.parts for node in walk(part)]
    powers = {abs(node.args[1].value) for node in nodes if node.op == "pow"}
    free, ties, total = [*range(named, count)], [], 0.0
    while free:
        picks, unit = [(k, k) for k in free] + [*combinations(free, 2)], np.eye(count)
        i, j = np.array(picks).T
        signs = np.sign(values[i] * values[j]) * (i != j)
        rows = unit[i] - signs[:, None] * unit[j]
        variances = np.abs(np.einsum("ki,ij,kj->k", rows, spread, rows)) + 1e-300
        prices = np.where(_VALUES == 0, -3.0, _COSTS + ROUND_FACTOR)
        prices = prices - ROUND_FACTOR * np.isin(units[i], [*powers])[:, None]
        prices[i != j] = np.where(_VALUES == 0, TIE + math.log(count), np.inf)
        costs = ((rows @ values)[:, None] - _VALUES) ** 2 / variances[:, None] / 2 + prices
        costs -= np.log1p((units * fit.widths)[i] ** 2 / variances)[:, None] / 2
        k, choice = divmod(int(np.nan_to_num(costs, nan=np.inf).argmin()), len(_VALUES))
        if not (gain := TUNED.constant_cost - costs[k, choice]) > LEAST_GAIN:
            break
        pull = spread @ rows[k] / variances[k]
        values[free] -= (pull * (rows[k] @ values - _VALUES[choice]))[free]
        spread, total = spread - np.outer(pull, pull) * variances[k], total + gain
        free.remove(i[k])
        values[i[k]] = _VALUES[choice]
        ties += [(i[k], j[k], signs[k])] * bool(signs[k])
    for a, b, sign in ties[::-1]:
        values[a] = sign * values[b]
    return space.closed(fit.candidate, fit.constants, values), total


def shortened(fit: Fit, space: Space) -> Candidate:
    """Factored, and without the digits that the data do not support."""
    short, alone = fit.constants.copy(), np.abs(inverse(fit.covariance).diagonal()) ** -0.5
    for k, (value, error) in enumerate(zip(fit.constants, alone, strict=True)):
        for digits in range(17 if value else 0):
            # Zeros that run on for several digits before the error begins are no coincidence.
            near = float(f"{value:.{digits}e}")
            odds = (
                SHORT * 10.0 ** (math.floor(math.log10(abs(value))) - digits) / abs(value * error)
            )
            slack = error * math.sqrt(0.05 + 2 * math.log(max(odds, 1)))
            if abs(near - value) <= min(slack, 0.005) * abs(value):
                short[k] = near
                break
    versions = space.closed(fit.candidate, fit.constants, short), fit.candidate
    return next(filter(None, (space.simplified(own, True) for own in versions)), fit.candidate)
