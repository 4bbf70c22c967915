"""Proposes from the costs alone: the child, out of many, that a surrogate says promises most."""

import math

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, Trial
from dimorph.blackbox.proposers.proposer import IMMIGRANTS_TURN, Proposer
from dimorph.blackbox.space import Individual
from dimorph.blackbox.surrogate import TINY, fit_quadratic, root_mean_squares
from dimorph.kernels.gep.breeding import FORMS
from dimorph.kernels.lsq.surrogate import Surrogate

PARSIMONY = 0.05  # the logarithm of the cost that a parent's node must save
FATIGUE = 0.3  # likewise, what each run of a form since its last record counts against the next
PRICES = (0.003, 0.2)  # of a node; each candidate draws its own, so that all sizes are tried
IMMIGRANTS = 0.35  # the share of matings that start from no parent
STRIDE_SPREAD = 0.4  # of the logarithm of a step's length
DOWNHILL_ATTEMPTS = 2  # after which the targets are random
NEAR_A_PARENT = 0.5  # the share of random targets
NEAR, EARLY, LATE = 0.5, 1.5, 6.0  # the breadths of the logarithm of their size
WIDEST = 40  # that logarithm
SHARPNESS = 1.5  # the inverse of the share of a random target that a child may miss
INSIDE = 0.9  # of the room between two bounds: how far a target is folded back


class Breeding(Proposer):
    matings, slack, lineage = 14, 2.5, 0.35

    def attempt(self, number: int) -> Individual | None:
        history, immigrants = self.history, IMMIGRANTS
        ranked = sorted((t for t in history.recent if t.cost < math.inf), key=self._unfitness)
        best = self.best_of_each_form(ranked)[: self.space.given.settings.population]
        self.fatigue[:] = 0.0
        for trial, individual in (history.recent | history.open).items():
            form = individual.form % FORMS
            self.fatigue[form] = 0.0 if trial.is_record else self.fatigue[form] + FATIGUE
        # Strides differ, so that a batch is worth more than one run.
        stride, model = self.rng.lognormal(0, STRIDE_SPREAD), None
        if number < DOWNHILL_ATTEMPTS:
            model = fit_quadratic(*history.arrays(), history.zero, stride)
        if history.runs < FIRST_RUNS or (number + 1) % IMMIGRANTS_TURN == 0:
            immigrants = 1.0
        parents = self.parents([individual.chromosome for individual in best])
        model = model or self._random_target(best, number)
        return self.child(parents, model, self.draw(PRICES), immigrants, number)

    def _unfitness(self, trial: Trial) -> float:
        history = self.history
        return math.log(trial.cost - history.zero + TINY) + PARSIMONY * history.recent[trial].size

    def _random_target(self, best: list[Individual], attempt: int) -> Surrogate:
        """A smooth function, added to a good behaviour or at any scale."""
        rng, target = self.rng, self._smooth_functions()
        breadth = EARLY if len(self.history.recent) < FIRST_RUNS else LATE
        if best and rng.random() < NEAR_A_PARENT:
            parent = best[int(rng.random() ** 3 * len(best))]  # mostly one of the first
            known = parent.behaviour.reshape(target.shape)
            sizes = root_mean_squares(known)
            sizes[~known.any(axis=1)] = known.std() or 1
            target, breadth = known + target * sizes * rng.random() ** 2, NEAR
        logarithms = breadth * rng.standard_t(3, (len(target), 1))
        target = _within(target * np.exp(logarithms.clip(-WIDEST, WIDEST)), *self.space.bounds)
        # Later attempts ask for more digits, since the short numbers may be used up.
        scale = np.repeat(SHARPNESS * (1 + attempt) / root_mean_squares(target), target.shape[1])
        nothing = np.zeros((0, target.size))
        return Surrogate(scale, nothing, nothing, scale * target.ravel())

    def _smooth_functions(self) -> np.ndarray:
        """For each part, a mix of 1, the variables and their squares, in which a few lead."""
        probes = self.space.probes
        terms = np.vstack([np.ones(probes.shape[1]), probes, probes**2])
        terms /= np.abs(terms).max(axis=1, keepdims=True) + TINY
        weights = self.rng.standard_normal((len(self.space.scopes), len(terms))) ** 3
        mixes = weights @ (terms / root_mean_squares(terms))
        return mixes / root_mean_squares(mixes)


def _within(target: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Folded back where it is out of bounds, since few random targets would meet narrow ones."""
    held, room = target.clip(low, high), INSIDE * (high - low)
    return held + (held - target).clip(-room, room) * np.abs(np.tanh(target / np.abs(target).max()))
