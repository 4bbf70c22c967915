"""Shares the runs between breeding and blending, by what each has gained of late."""

import math
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from dimorph.blackbox.history import Trial
from dimorph.blackbox.surrogate import TINY

DISCOUNT = 0.97  # of the past, with each run
PRIOR_RUNS = 8.0  # the weight of the prior odds
MOST_ODDS = 9
LEAST_SHARE = 0.1

_Sum = Annotated[FiniteFloat, Field(ge=0)]


class Allocation(BaseModel):
    """A discounted bandit with two arms: breeding and blending."""

    least: float = math.inf  # cost so far
    odds: _Sum = 0.0  # on blending, which grow with the count of signed errors
    gains: tuple[_Sum, _Sum] = (TINY, TINY)
    runs: tuple[_Sum, _Sum] = (0.0, 0.0)

    @property
    def share(self) -> float:
        """Of the runs, for blending."""
        prior = (
            2
            * np.array([1, self.odds])
            / (1 + self.odds)
            * sum(self.gains)
            / max(sum(self.runs), 1)
        )
        bred, blended = (self.gains + PRIOR_RUNS * prior) / np.add(self.runs, PRIOR_RUNS)
        share = 1 / (1 + (bred / blended) ** 2)
        return min(max(share, LEAST_SHARE * min(self.odds, 1)), 1 - LEAST_SHARE)

    def blends(self, seed: int, id: int) -> bool:
        return self.odds > 0 and np.random.default_rng([seed, 4, id]).random() < self.share

    def learn(self, trial: Trial) -> None:
        if trial.bias is not None:
            self.odds = float(min(len(trial.bias) - 1, MOST_ODDS))  # one error alone makes no blend
        blended, gain = trial.origin == "blend", 0.0
        if trial.cost < self.least < math.inf:
            gain = min((self.least - trial.cost) / max(abs(self.least), abs(trial.cost)), 1.0)
        if blended or self.runs[1]:  # the first runs gain much, whoever proposes them
            arm = np.array([not blended, blended])
            self.gains = tuple(np.multiply(DISCOUNT, self.gains) + TINY + gain * arm)
            self.runs = tuple(np.multiply(DISCOUNT, self.runs) + arm)
        self.least = min(self.least, trial.cost)
