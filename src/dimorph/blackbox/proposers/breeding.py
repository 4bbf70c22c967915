"""Proposes from the costs alone: the child, out of many, that a surrogate says promises most."""

import math

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, Trial
from dimorph.blackbox.proposers.proposer import IMMIGRANTS_TURN, Proposer
from dimorph.blackbox.space import Individual
from dimorph.blackbox.surrogate import TINY, bowl, fit_quadratic
from dimorph.kernels.gep.breeding import FORMS
from dimorph.kernels.lsq.surrogate import Surrogate

PARSIMONY = 0.05  # the logarithm of the cost that a parent's node must save
FATIGUE = 0.3  # likewise, what each run of a form since its last record counts against the next
PRICES = 0.003, 0.2  # of a node; each candidate draws its own, so that all sizes are tried
IMMIGRANTS = 0.35  # the share of matings that start from no parent
DOWNHILL_ATTEMPTS = 2  # after which the targets are random
EARLY, LATE = 1.5, 6.0  # the breadth of the logarithm of their size, in the first runs and after
WIDEST = 40  # that logarithm
SHARPNESS = 1.5  # the inverse of the share of a random target that a child may miss
INSIDE = 0.9  # of the room between two bounds: how far a target is folded back


class Breeding(Proposer):
    matings = 14
    lineage = 0.35

    def attempt(self, number: int) -> Individual | None:
        """Returns a child of the best forms that is bred towards the surrogate's minimum."""
        history = self.history
        succeeded = (trial for trial in history.recent if trial.cost < math.inf)
        best = self.best_of_each_form(sorted(succeeded, key=self._unfitness))
        self.set_parents(
            [parent.chromosome for parent in best[: self.space.given.settings.population]]
        )
        # A form is a formula less its constants. Each run of it that sets no record adds a penalty.
        self.penalties[:] = 0.0
        for trial, individual in (history.recent | history.open).items():
            form = individual.form % FORMS  # its place in the table of penalties
            self.penalties[form] = 0.0 if trial.is_record else self.penalties[form] + FATIGUE
        is_downhill = number < DOWNHILL_ATTEMPTS
        model = fit_quadratic(*history.arrays(), history.zero) if is_downhill else None
        is_random = history.runs < FIRST_RUNS or (number + 1) % IMMIGRANTS_TURN == 0
        immigrants = 1.0 if is_random else IMMIGRANTS
        return self.child(
            model or self._random_target(number), self.draw(PRICES), immigrants, number
        )

    def _unfitness(self, trial: Trial) -> float:
        """Returns what ranks a parent: the logarithm of its cost, and a price for its size."""
        history = self.history
        return math.log(trial.cost - history.zero + TINY) + PARSIMONY * history.recent[trial].size

    def _random_target(self, attempt: int) -> Surrogate:
        """Returns a model whose minimum is a random smooth function, of any size, for each part."""
        probes, parts = self.space.probes, len(self.space.scopes)
        terms = np.vstack([np.ones(probes.shape[1]), probes, probes**2])  # 1, each x, and each x²
        terms /= np.abs(terms).max(axis=1, keepdims=True) + TINY
        weights = self.rng.standard_normal((parts, len(terms))) ** 3  # so that a few terms lead
        functions = weights @ (terms / _root_mean_squares(terms))
        breadth = EARLY if len(self.history.recent) < FIRST_RUNS else LATE
        # Student's t with three degrees of freedom has heavy tails, so any magnitude may come up.
        sizes = np.exp(np.clip(breadth * self.rng.standard_t(3, (parts, 1)), -WIDEST, WIDEST))
        target = _within(
            np.ravel(sizes * functions / _root_mean_squares(functions)), *self.space.bounds
        )
        # Later attempts ask for more digits, since the short numbers may be used up.
        sharpness = SHARPNESS * (1 + attempt) / _root_mean_squares(target.reshape(parts, -1))
        # With no axes of its own, the bowl is a weighted squared distance from the target.
        return bowl(
            target, sharpness.repeat(probes.shape[1]), np.zeros((0, target.size)), np.zeros(0)
        )


def _root_mean_squares(rows: np.ndarray) -> np.ndarray:
    """Returns the root mean square of each row, as a column with no zero."""
    return np.sqrt(np.mean(rows**2, axis=1, keepdims=True)) + TINY


def _within(target: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns the target folded back into the bounds, since few would meet narrow ones."""
    held = target.clip(low, high)
    room = INSIDE * (high - low)
    shape = np.abs(np.tanh(target / np.abs(target).max()))  # keeps it from being flat
    # What passed a bound is mirrored at it, by less than the room between the bounds.
    return held + (held - target).clip(-room, room) * shape
