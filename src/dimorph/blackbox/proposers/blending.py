"""Blends runs whose signed errors cancel, and writes the blend as a short formula.

The gender paper mates a formula that overshoots with one that undershoots, and hopes that their
child lies between. Here that child's values are computed, and breeding only has to find a formula
for them.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dimorph.blackbox.history import Trial
from dimorph.blackbox.proposers.proposer import MAX_ATTEMPTS, RETREAT, Proposer
from dimorph.blackbox.response import Response, fit_response
from dimorph.blackbox.space import Individual, Trees
from dimorph.blackbox.surrogate import squares
from dimorph.formula.tree import ONE, call, chained, variable
from dimorph.kernels.lsq.surrogate import Surrogate

FEWEST_PARENTS = 4
MOST_ODDS = 9  # on either proposer
LATELY, PRIOR_RUNS = 32, 8  # the runs whose records set those odds, and the weight of a prior one
# Each blend draws these from their ranges, so that a batch is worth more than one run.
CAUTION = 0.1, 1.0  # about the slopes, in the blend
LOOSENESS = 0.003, 0.2  # and in writing it, so that a short formula may guess the unseen
PRICE = 0.003, 0.1  # of a node
MUTANTS_PRICE = 0.002, 0.02
TERSE_PRICE = 0.15, 1.0
MUTATION = 0.2, 1.5  # its effect, as a share of the squared error that the blend leaves
EVENNESS = 1e-4, 0.1  # of the weights that favour the errors which the model predicts

TERSE_AFTER = 48  # runs
TERSE = 0.2  # the share of blends that are then written as shortly as can be, which finds a law
MUTANTS = 0.65  # of the others, that get a mutation
REWEIGHTED = 0.4  # of all, that use those weights
DEGREE = 1.5  # the mean one of a mutation, which is a product of variables
STARTS = 6  # the best forms, from which the blend's formula is bred
IMMIGRANTS = 0.3  # the share of matings that start from none of them
LARGEST_ERROR = 1e30  # in typical ones, so that their squares stay finite


class Blending(Proposer):
    stream = 2
    matings = 180
    lineage = 0.5

    def proposals(self) -> Iterator[Individual]:
        """Yields blends until one cannot be made, or none if it is the turn of breeding."""
        if self.rng.random() < self._share():
            with suppress(np.linalg.LinAlgError):
                for number in range(MAX_ATTEMPTS):
                    if not (blend := self.attempt(number)):
                        return
                    yield blend

    def _share(self) -> float:
        """Returns blending's share of the runs. More errors and more records raise it."""
        lately = list(self.history.recent)[FEWEST_PARENTS:][-LATELY:]

        def record_rate(origin: str) -> float:
            # A record is a run that beat all before it. The prior is one in PRIOR_RUNS.
            records = [trial.is_record for trial in lately if trial.origin == origin]
            return (sum(records) + 1) / (len(records) + PRIOR_RUNS)

        prior_odds = min(self.history.bias_length - 1, MOST_ODDS)  # no blend with one error
        odds = np.clip(
            prior_odds * (record_rate("blend") / record_rate("ask")) ** 2, 1 / MOST_ODDS, MOST_ODDS
        )
        return odds / (1 + odds) if prior_odds > 0 else 0.0

    def values(self, trial: Trial) -> np.ndarray:
        """Returns the values of a recent run that a blend mixes, which here are its parts'."""
        return trial.behaviour

    def attempt(self, number: int) -> Individual | None:
        """Returns a formula for a blend of the runs. Each further attempt is more cautious."""
        runs = [trial for trial in self.history.ranked() if trial.bias]
        if len(runs) < FEWEST_PARENTS:
            return None
        response, runs = self._response(runs)
        target, left = response.blend(self.draw(CAUTION))  # the squared error that is left
        # Mutations, digits and nodes are priced by the error that is left to remove.
        left *= (1 - self.space.given.irreducible) * RETREAT**number
        starts = [parent.parts for parent in self.best_of_each_form(runs)[:STARTS]]
        caution, price = self.draw(LOOSENESS), self.draw(PRICE)
        if len(runs) >= TERSE_AFTER and self.rng.random() < TERSE:
            price = self.draw(TERSE_PRICE)
        elif self.rng.random() < MUTANTS:
            change, mutant = self.mutation(starts[0])
            change = response.unknown(change)  # only what no run has tried teaches anything
            # It is scaled so that its effect is a random share of the error that is left.
            amplitude = np.sqrt(self.draw(MUTATION) * left / response.effect(change))
            change *= self.rng.choice([-1, 1]) * amplitude
            target += change
            left = min(left, response.effect(change))  # so that a small mutation is not lost
            caution, price = 1.0, self.draw(MUTANTS_PRICE)
            starts.insert(0, mutant)
        model = response.surrogate(target.clip(*self.space.bounds), left, caution)
        return self.express(starts, model, price) if np.isfinite(model.target).all() else None

    def _response(self, runs: list[Trial]) -> tuple[Response, list[Trial]]:
        """Returns the model of the errors around the best run, and the runs, best first.

        Some blends heed mostly the errors that are linear, such as the start of an oscillation.
        Those lead out of a local minimum in which the others, far out of phase, hold the search.
        """
        values = np.array(list(map(self.values, runs)))
        errors = np.array([trial.bias.summary for trial in runs if trial.bias])
        typical = np.abs(errors[len(runs) // 2]).max()  # the largest error of the median run
        errors = np.clip(errors / typical, -LARGEST_ERROR, LARGEST_ERROR)
        response = fit_response(values, errors)
        if self.rng.random() > REWEIGHTED:
            return response, runs
        # Weighted least squares: an error counts less, the worse the line predicts it.
        unpredictable = response.left_out_errors / response.left_out_errors.mean()
        errors /= np.sqrt(unpredictable + self.draw(EVENNESS))
        order = np.argsort(squares(errors), kind="stable")
        return fit_response(values[order], errors[order]), [runs[k] for k in order]

    def mutation(self, best: Trees) -> tuple[np.ndarray, Trees]:
        """Returns the change of the values by a further term in one part, and parts with that."""
        space, parts = self.space, list(best)
        k = self.rng.integers(len(parts))
        degree = self.rng.poisson(DEGREE) if space.scopes[k] else 0
        factors = self.rng.choice(space.scopes[k], degree).tolist()
        change = np.zeros((len(parts), space.probes.shape[1]))
        change[k] = space.probes[factors].prod(axis=0)  # the term is a product of these variables
        parts[k] = call("+", parts[k], chained("*", list(map(variable, factors)) or [ONE]))
        return change.ravel(), parts

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        """Returns a short formula near the model's minimum, bred from the starts, or None."""
        written = map(self.space.genome.write, starts)
        self.set_parents([genes for genes in written if genes is not None])
        return self.child(model, price, IMMIGRANTS, 0)
