"""Blends runs whose signed errors cancel, and writes the blend as a short formula.

The gender paper mates a formula that overshoots with one that undershoots, and hopes that their
child lies between. Here that child's values are computed, and breeding only has to find a formula
for them.
"""

import math
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from dimorph.blackbox.history import Trial
from dimorph.blackbox.proposers.proposer import RETREAT, Proposer
from dimorph.blackbox.proposers.screening import screened
from dimorph.blackbox.response import Response, fit_response
from dimorph.blackbox.space import Individual, Trees
from dimorph.blackbox.surrogate import squares
from dimorph.formula.tree import ONE, call, chained, variable
from dimorph.kernels.lsq.surrogate import Surrogate

FEWEST_PARENTS = 4
MOST_ODDS = 9  # on either proposer
LATELY, PRIOR_RUNS = 32, 8  # the runs whose records set those odds, and the weight of a prior one
# Each blend draws its scope from a pair, so that a batch is worth more than one run.
CAUTION = (0.1, 1.0)  # about the slopes, in the blend
LOOSENESS = (0.003, 0.2)  # and in writing it, so that a short formula may guess the unseen
PRICE = (0.003, 0.1)  # of a node
MUTANTS_PRICE = (0.002, 0.02)
TERSE_PRICE = (0.15, 1.0)
MUTATION = (0.2, 1.5)  # its effect, as a share of the squared error that the blend leaves
EVENNESS = (1e-4, 0.1)  # of the weights that favour the errors which the model predicts

TERSE_AFTER = 48  # runs
TERSE = 0.2  # the share of blends that are then written as shortly as can be, which finds a law
MUTANTS = 0.65  # of the others, that get a mutation
REWEIGHTED = 0.4  # of all, that use those weights
DEGREE = 1.5  # the typical one of a mutation, which is a product of variables
SIMPLER = 0.8  # its merit, for each factor
TRIES = 4  # mutations, of which the least known is taken
MOST_REACH = 0.3  # of a mutation, as a share of the trust region
STARTS = 6  # the best forms, from which the blend's formula is bred
IMMIGRANTS = 0.3  # the share of matings that start from none of them
LARGEST_ERROR = 1e30  # in typical ones, so that their squares stay finite


class Mutation(NamedTuple):
    change: np.ndarray  # of the values
    merit: float
    parts: Trees  # that can make it


class Blending(Proposer):
    stream, matings, slack, lineage = 2, 180, 1.5, 0.5

    @np.errstate(all="ignore")
    def propose(self) -> Individual | None:
        """None if it is the turn of breeding."""
        self.reseed()
        if self.rng.random() >= self._share():
            return None
        blends: Any = takewhile(bool, (self.attempt(number) for number in count()))
        return screened(blends, self.history, len(self.space.scopes))

    def _share(self) -> float:
        """Of the runs. It grows with the count of errors, and with the records of late."""
        lately = list(self.history.recent)[FEWEST_PARENTS:][-LATELY:]

        def success(origin: str) -> float:
            records = [trial.is_record for trial in lately if trial.origin == origin]
            return (sum(records) + 1) / (len(records) + PRIOR_RUNS)

        odds = min(self.history.sections - 1, MOST_ODDS) * (success("blend") / success("ask")) ** 2
        return 1 - 1 / (1 + np.clip(odds, 1 / MOST_ODDS, MOST_ODDS)) if odds > 0 else 0.0

    def values(self, individual: Individual) -> np.ndarray:
        """What is blended."""
        return individual.behaviour

    def attempt(self, number: int) -> Individual | None:
        runs = [trial for trial in self.history.ranked() if trial.bias]
        if len(runs) < FEWEST_PARENTS:
            return None
        failures = [self.values(i) for t, i in self.history.recent.items() if t.cost == math.inf]
        try:
            response, runs = self._response(runs)
            target, left = response.blend(self.draw(CAUTION), failures)
            # Mutations, digits and nodes are priced by the error that is left to remove.
            left *= (1 - self.space.given.irreducible) * RETREAT**number
            starts = [parent.parts for parent in self.best_of_each_form(runs)[:STARTS]]
            caution, price = self.draw(LOOSENESS), self.draw(PRICE)
            if len(runs) >= TERSE_AFTER and self.rng.random() < TERSE:
                price = self.draw(TERSE_PRICE)
            elif self.rng.random() < MUTANTS:
                change, _, parts = self._mutate(response, left, starts[0])
                target, caution, price = target + change, 1.0, self.draw(MUTANTS_PRICE)
                left = min(left, response.effect(change))  # so that a small one is not lost
                starts.insert(0, parts)
            model = response.surrogate(
                target.clip(*map(np.ravel, self.space.bounds)), left, caution
            )
        except np.linalg.LinAlgError:
            return None
        return self.express(starts, model, price) if np.isfinite(model.target).all() else None

    def _response(self, runs: list[Trial]) -> tuple[Response, list[Trial]]:
        """Some blends heed mostly the errors that are linear, such as the start of an oscillation.

        Those lead out of a hollow in which the others, far out of phase, hold the search.
        """
        values = np.array([self.values(self.history.recent[trial]) for trial in runs])
        values = values.reshape(len(runs), -1, self.space.probes.shape[1])
        errors = np.array([trial.bias.summary for trial in runs if trial.bias])
        errors = (errors / np.abs(errors[len(runs) // 2]).max()).clip(-LARGEST_ERROR, LARGEST_ERROR)
        response = fit_response(values, errors)
        if self.rng.random() > REWEIGHTED:
            return response, runs
        unpredictable = response.left_out_errors / response.left_out_errors.mean()
        errors /= np.sqrt(unpredictable + self.draw(EVENNESS))
        order = np.argsort(squares(errors), kind="stable")
        return fit_response(values[order], errors[order]), [runs[k] for k in order]

    def _mutate(self, response: Response, left: float, best: Trees) -> Mutation:
        """A change that no run has tried."""

        def promise(mutation: Mutation) -> float:
            step = mutation.change / response.scale
            novelty = response.unknown(step) @ step / (step @ step)
            return mutation.merit * np.nan_to_num(novelty)

        mutation = max((self.mutation(best) for _ in range(TRIES)), key=promise)
        step = response.unknown(mutation.change / response.scale)
        wanted = self.draw(MUTATION) * left / response.effect(step * response.scale)
        amount = np.sqrt(min(wanted, MOST_REACH * response.reach / (step @ step)))
        return mutation._replace(change=self.rng.choice([-amount, amount]) * step * response.scale)

    def mutation(self, best: Trees) -> Mutation:
        """A further term in one part."""
        space, parts, k = self.space, list(best), int(self.rng.integers(len(best)))
        degree = self.rng.poisson(DEGREE) if space.scopes[k] else 0
        factors = self.rng.choice(space.scopes[k], degree).tolist()
        change = np.zeros((len(parts), space.probes.shape[1]))
        change[k] = space.probes[factors].prod(axis=0)
        parts[k] = call("+", best[k], chained("*", [*map(variable, factors)] or [ONE]))
        return Mutation(change.ravel(), SIMPLER**degree, parts)

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        written = [genes for genes in map(self.space.genome.write, starts) if genes is not None]
        return self.child(self.parents(written), model, price, IMMIGRANTS, 0)
