"""Chooses what the solver runs next: the child, out of many, that promises the most."""

import math

import numpy as np

from dimorph.blackbox.history import FIRST_RUNS, History, Trial
from dimorph.blackbox.probes import smooth_functions
from dimorph.blackbox.proposers.gene_pool import GenePool
from dimorph.blackbox.proposers.offspring import Offspring, Parents
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import Quadratic, log_uniform
from dimorph.kernels.gep.breeding import FORMS
from dimorph.kernels.lsq.surrogate import Surrogate
from dimorph.kernels.rng import new_state

MATINGS = 14  # for each candidate
MAX_ATTEMPTS = 2000  # at something new, after which nothing is taken to be left
FATIGUE = 0.3  # what each run of a form counts against the next, as a logarithm of the cost
PRICES = (0.003, 0.2)  # of a node; each candidate draws its own, so that all sizes are tried
IMMIGRANTS, LINEAGE = 0.35, 0.35  # as in `breed`
EXPLORATION = 0.03  # the share of candidates that ignore the surrogate
STRIDE_SPREAD = 0.4  # of the logarithm of a step's length
BLURRED, BLUR = 0.12, (0.5, 0.03)  # the share of blurred surrogates, and the factor on their scale
SLACK = 2.5  # the factor that rounding may put on the predicted cost


class Breeding:
    def __init__(
        self, space: SearchSpace, history: History, rng: np.random.Generator, seed: int
    ) -> None:
        self.space, self.history = space, history
        self.rng, self.kernel_rng = rng, new_state(seed, 1)
        self.guided, self.smooth = space.guided, smooth_functions(space.probes)
        self.offspring = Offspring(space, history)
        self.pool = GenePool(space, history)

    @np.errstate(all="ignore")
    def learn(self, trial: Trial) -> None:
        self.pool.learn(trial, self.kernel_rng)
        if self.space.settings.restarts and self.pool.stalled:
            self.history.restart()
            self.pool = GenePool(self.space, self.history)

    @np.errstate(all="ignore")
    def propose(self) -> Individual | None:
        return next(filter(None, map(self._attempt, range(MAX_ATTEMPTS))), None)

    def _attempt(self, attempt: int) -> Individual | None:
        rng, pool, quadratic = self.rng, self.pool, self.pool.surrogate()
        immigrants = IMMIGRANTS if self.guided else 0.0
        if quadratic and attempt < 2 and rng.random() > EXPLORATION:
            model, matings = self._step_downhill(quadratic), MATINGS
        else:
            model, matings = (
                self._random_target(quadratic is not None, attempt),
                2 if self.guided else 1,
            )
            first = FIRST_RUNS if self.guided else pool.population
            immigrants = 1.0 if pool.runs < first or attempt % 4 == 3 else immigrants
        price = log_uniform(rng, PRICES) if self.guided else 0.0
        parents = Parents(pool.chromosomes, pool.ranking, pool.rules, pool.fatigue)
        child = self.offspring.breed(
            parents, model, price, self.kernel_rng, matings, immigrants, LINEAGE
        )
        if child is None:
            return None
        individual = self.offspring.finish(child, model, SLACK, attempt)
        for tried in {child.form, individual.forms[0] if individual else child.form}:
            pool.fatigue[tried % FORMS] += FATIGUE if self.guided else 0.0
        return individual

    def _step_downhill(self, quadratic: Quadratic) -> Surrogate:
        """Strides differ, so that a batch is worth more than one run."""
        scale, left, right, target = quadratic.model
        target = target + math.exp(STRIDE_SPREAD * self.rng.standard_normal()) * quadratic.step
        if self.rng.random() > BLURRED:
            return Surrogate(scale, left, right, target)
        # A blurred view lets a small formula in where the best has quirks that no run sees.
        blur = log_uniform(self.rng, BLUR)
        return Surrogate(blur * scale, left, blur * right, blur * target)

    def _random_target(self, oriented: bool, attempt: int) -> Surrogate:
        """A random target: near a good behaviour if there is one, or else at any scale."""
        rng, pool, outputs = self.rng, self.pool, self.space.genome.outputs
        mix = rng.standard_normal((outputs, len(self.smooth))) ** 3
        target = mix @ self.smooth / np.sqrt((mix**2).sum(axis=1, keepdims=True))
        slot = pool.ranking.order[int(rng.random() ** 3 * min(pool.runs, pool.population))]
        known = pool.behaviours[slot].reshape(outputs, -1)
        sizes = np.sqrt((known**2).mean(axis=1, keepdims=True))
        if pool.costs[slot] < math.inf and sizes.any() and rng.random() < 0.5 + 0.3 * oriented:
            sizes[sizes == 0] = sizes.max()
            factors = np.exp(np.clip(0.5 * rng.standard_t(2, (outputs, 1)), -12, 12))
            target = factors * (known + target * sizes * rng.random() ** 2)
        else:
            breadth = 1.5 if oriented or pool.runs < 20 else 6.0
            target *= np.exp(np.clip(breadth * rng.standard_t(4, (outputs, 1)), -40, 40))
        target = _within(target, *self.space.bounds)
        sharpness = 1.5 * min(1 + attempt, 1000)  # more digits, where the short numbers are used up
        scale = np.repeat(sharpness / np.sqrt((target**2).mean(axis=1)), target.shape[1])
        nothing = np.zeros((0, self.space.width))
        return Surrogate(scale, nothing, nothing, scale * target.ravel())


def _within(target: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Folded back where it is out of bounds, since few random targets would meet narrow ones."""
    held = target.clip(low, high)
    if (outside := held != target).any():
        inward = (held - target).clip(-0.9 * (high - low), 0.9 * (high - low))
        held += np.where(outside, inward * np.abs(np.tanh(target / np.abs(target).max())), 0.0)
    return held
