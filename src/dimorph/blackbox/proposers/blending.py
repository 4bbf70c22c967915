"""Blends runs whose signed errors cancel, and writes the blend as a short formula.

The gender paper mates a formula that overshoots with one that undershoots, and hopes that their
child lies between. Here that child's values are computed, and breeding only has to find a formula
for them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.blackbox.history import History
from dimorph.blackbox.proposers.offspring import Offspring
from dimorph.blackbox.response import Response, fit_response
from dimorph.blackbox.space import Individual, SearchSpace
from dimorph.blackbox.surrogate import log_uniform, squares
from dimorph.formula.tree import ONE, Node, call, chained, free, variable
from dimorph.kernels.lsq.surrogate import Surrogate
from dimorph.kernels.rng import new_state

FEWEST_PARENTS = 4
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
MONOMIALS = 0.6  # the share of mutations that are a product of variables, and not a wave
DEGREE, WAVENUMBER = 1.5, 2.0  # typical ones
TRIES = 4  # mutations, of which the least known is taken
FORMS = 6  # of the best runs, which are refitted to the blend
ROUNDS, MATINGS = 6, 30
MATES, FINALISTS = 8, 4  # of the best children
IMMIGRANTS, LINEAGE = 0.3, 0.5  # as in `breed`
SIMPLER = 0.8  # the merit of a product, for each factor
MOST_REACH = 0.3  # of a mutation, as a share of the trust region
RETREAT = 0.3  # the factor on mutations and prices, after a blend that was too likely to fail
SLACK = 1.5  # the factor that rounding may put on the predicted cost

Trees = Sequence[Node]


class Mutation(NamedTuple):
    change: np.ndarray  # of the values
    merit: float = 1.0
    term: tuple[int, Node] | None = None  # the part that it adds to, and its formula


class Blending:
    """It has no state but the history, so a saved search need not repeat its work."""

    def __init__(self, space: SearchSpace, history: History, seed: int) -> None:
        self.space, self.history, self.seed = space, history, seed
        self.offspring, self.fields = Offspring(space, history), len(space.parts.scopes)

    def values(self, individual: Individual) -> np.ndarray:
        """What is blended: so many `fields` on the probes, end to end."""
        return individual.behaviour

    def bounded(self, target: np.ndarray) -> np.ndarray:
        return target.clip(*self.space.bounds.reshape(2, -1))

    @np.errstate(all="ignore")
    def propose(self, attempt: int = 0) -> Individual | None:
        recent = sorted(self.history.recent, key=lambda trial: trial.cost)
        runs = [(t.individual, t.bias) for t in recent if t.individual and t.bias is not None]
        if len(runs) < FEWEST_PARENTS:
            return None
        rng = np.random.default_rng([self.seed, 2, len(self.history.trials), attempt])
        failures = [
            self.values(t.individual) for t in recent if t.individual and t.cost == math.inf
        ]
        try:
            response, parents = self._response(runs, rng)
            failed = np.reshape(failures, (-1, len(response.centre)))
            target, left = response.blend(log_uniform(rng, CAUTION), failed)
            left *= 1 - self.space.irreducible  # mutations, digits and nodes are priced by this
            left *= RETREAT**attempt
            forms = {p.forms[0]: p for p in reversed(parents)}  # the best of each
            starts = [p.trees for p in parents if forms[p.forms[0]] is p][:FORMS]
            caution, price = log_uniform(rng, LOOSENESS), log_uniform(rng, PRICE)
            if len(runs) >= TERSE_AFTER and rng.random() < TERSE:
                price = log_uniform(rng, TERSE_PRICE)
            elif rng.random() < MUTANTS:
                change, start = self._mutate(response, left, starts[0], rng)
                target, caution, price = target + change, 1.0, log_uniform(rng, MUTANTS_PRICE)
                left = min(left, response.effect(change))  # so that a small one is not lost
                starts += start
            model = response.surrogate(self.bounded(target), left, caution)
        except np.linalg.LinAlgError:
            return None
        if not np.isfinite(model.target @ model.target):
            return None
        return self.express(starts, model, price)

    def _response(
        self, runs: list[tuple[Individual, np.ndarray]], rng: np.random.Generator
    ) -> tuple[Response, list[Individual]]:
        """Some blends heed mostly the errors that are linear, such as the start of an oscillation.

        Those lead out of a hollow in which the others, far out of phase, hold the search.
        """
        values = np.array([self.values(individual) for individual, _ in runs])
        errors, order = np.array([bias for _, bias in runs]), np.arange(len(runs))
        errors = np.clip(errors / np.abs(errors[len(runs) // 2]).max(), -1e30, 1e30)  # for squares
        response = fit_response(values, errors, self.fields)
        if rng.random() < REWEIGHTED:
            unpredictable = response.left_out_errors / response.left_out_errors.mean()
            errors /= np.sqrt(unpredictable + log_uniform(rng, EVENNESS))
            order = np.argsort(squares(errors), kind="stable")
            response = fit_response(values[order], errors[order], self.fields)
        return response, [runs[k][0] for k in order]

    def _mutate(
        self, response: Response, left: float, best: Trees, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[Trees]]:
        """A change that no run has tried, and formulas that are close to it, if there are any."""
        tries = self.mutations(response, best, rng)
        changes = np.array([mutation.change for mutation in tries])
        unknown = response.unknown(changes)
        novelty = ((unknown * changes) @ response.scale**-2) / squares(changes / response.scale)
        k = np.argmax(np.nan_to_num(novelty) * [mutation.merit for mutation in tries])
        squared = log_uniform(rng, MUTATION) * left / response.effect(unknown[k])
        reach = MOST_REACH * response.reach / np.sum((unknown[k] / response.scale) ** 2)
        amount = rng.choice([-1, 1]) * np.sqrt(min(squared, reach))
        if not (term := tries[k].term):
            return amount * unknown[k], []
        trees = list(best)
        trees[term[0]] = call("+", best[term[0]], call("*", free(amount), term[1]))
        return amount * unknown[k], [trees]

    def mutations(
        self, response: Response, best: Trees, rng: np.random.Generator
    ) -> list[Mutation]:
        space, monomial, found = self.space, rng.random() < MONOMIALS, []
        for part in rng.integers(self.fields, size=TRIES).tolist():
            scope = list(space.parts.scopes[part])
            change = np.zeros((self.fields, space.probes.shape[1]))
            if monomial:
                factors = rng.choice(scope, rng.poisson(DEGREE)).tolist() if scope else []
                term = chained("*", [*map(variable, factors)] or [ONE])
                change[part] = space.probes[factors].prod(axis=0)
                found.append(Mutation(change.ravel(), SIMPLER ** len(factors), (part, term)))
            else:
                places = (space.probes[scope] - space.box[scope, :1]) / np.diff(space.box[scope])
                phases = WAVENUMBER * rng.standard_normal(len(scope)) @ places + rng.uniform(
                    0, math.tau
                )
                change[part] = np.cos(phases)
                found.append(Mutation(change.ravel() * response.scale))
        return found

    def express(self, starts: list[Trees], model: Surrogate, price: float) -> Individual | None:
        """Refits each start to the model, and breeds from the best."""
        offspring, rng = self.offspring, new_state(self.seed, 3, len(self.history.trials))
        written = [genes for genes in map(self.space.genome.write, starts) if genes is not None]
        refitted = (
            offspring.breed(offspring.parents([genes]), model, price, rng) for genes in written
        )
        children = sorted(filter(None, refitted), key=lambda child: child.predicted)
        for _ in range(ROUNDS if children else 0):
            parents = offspring.parents([child.chromosome for child in children[:MATES]])
            if child := offspring.breed(parents, model, price, rng, MATINGS, IMMIGRANTS, LINEAGE):
                children = sorted([*children, child], key=lambda child: child.predicted)
        return next(
            filter(None, (offspring.finish(c, model, SLACK) for c in children[:FINALISTS])), None
        )
