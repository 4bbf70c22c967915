"""An island: a population on its own sample. An epoch is state in, state out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from dimorph.formula.tree import Node, call
from dimorph.kernels import rules as r
from dimorph.kernels import symbols as s
from dimorph.kernels.columns import Sample
from dimorph.kernels.evolution import Population, evolve
from dimorph.kernels.ranking import Ranking
from dimorph.kernels.workspace import workspace
from dimorph.search.karva import decode, encode
from dimorph.search.knobs import K
from dimorph.search.sampling import Recipe, Sampled
from dimorph.search.settings import Settings

# How much likelier than the others an operator is drawn, where genes are edited.
_LIKELIHOOD = {
    "*": 12,
    "/": 9,
    "+": 7,
    "-": 7,
    "square": 4,
    "sqrt": 2,
    "sin": 2,
    "cos": 2,
    "exp": 2,
}
_GENDERS = {"none": r.NO_GENDER, "sign": r.BY_SIGN, "random": r.BY_CHANCE}
_NO_TRACE = np.zeros(0)
KNOBS = {
    0: 0.2,
    1: 0.22,
    2: 0.6,
    3: 0.76,
    4: 0.9,
    5: 0.18,
    6: 0.4,
    7: 0.35,
    10: 0.45,
    11: 0.3,
    12: 0.55,
    13: 0.8,
    14: 0.5,
    15: 0.1,
    16: 0.0,
    17: 1.0,
    18: 0.0,
}


def make_rules(
    settings: Settings, operators: Sequence[str], variables: int, max_size: int
) -> np.ndarray:
    """The kernels' record of the settings, with the plain link."""
    rules = np.zeros(1, r.RULES)
    for name in r.RULES.names or ():
        if isinstance(value := getattr(settings, name, None), int | float):
            rules[name] = value
    female = settings.female_tournament_share
    for name, share in [
        ("tournament", settings.tournament_share),
        ("female_tournament", settings.tournament_share if female is None else female),
    ]:
        rules[name] = max(1, round(share * settings.population))
    likelihood = (_LIKELIHOOD | K.get("like", {})) if settings.edit else {}
    codes = [s.CODES[name] for name in operators for _ in range(likelihood.get(name, 1))]
    rules["operators"][0, : len(codes)], rules["operator_count"] = codes, len(codes)
    rules["allowed"] = sum(1 << code for code in set(codes))
    rules["constant_count"] = -1 if settings.constants is None else len(settings.constants)
    rules["constants"][0, : len(settings.constants or ())] = settings.constants or ()
    rules["length"], rules["outputs"] = 2 * settings.head + 1, 1
    rules["variables"], rules["max_size"] = variables, max_size
    rules["gender"], rules["tolerance"] = _GENDERS[settings.gender], -math.inf
    for k, v in KNOBS.items():
        rules["knobs"][0, k] = K.get(str(k), v)
    return rules


def rules_for(recipe: Recipe, common: np.ndarray) -> np.ndarray:
    rules = common.copy()
    if recipe.kind != "plain":
        rules["link"] = r.PRODUCT if recipe.link.product else r.SUM
    rules["parsimony"], rules["tuning"] = recipe.parsimony, recipe.tuning
    rules["bounded"], rules["max_size"] = recipe.bounded, recipe.max_size
    rules["variables"], rules["terms"] = len(recipe.terminals) or common["variables"], recipe.terms
    return rules


def _copy(records: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes much faster."""
    return records.view(np.uint8).copy().view(records.dtype)


def run_epoch(
    population: Population, sample: Sample, rules: np.ndarray, evaluations: int
) -> tuple[Population, int]:
    """The population after an epoch, and the evaluations spent. The arguments stay as they are."""
    ranking = Ranking(*map(np.copy, population.ranking))
    after = Population(*(ranking if isinstance(p, Ranking) else _copy(p) for p in population))
    return after, evolve(workspace(), after, sample, rules, evaluations, _NO_TRACE)


@dataclass(frozen=True)
class Island:
    recipe: Recipe
    sampled: Sampled
    rules: np.ndarray
    population: Population
    quota: int  # the evaluations of its next epoch
    age: int = 0  # the evaluations since it started
    improved: int = 0  # its age when its best cost last fell
    cost: float = math.inf

    @property
    def leader(self) -> np.void:
        return self.population.chromosomes[self.population.ranking.order[0]]

    def after(self, population: Population, spent: int) -> Island:
        cost, age = float(population.ranking.costs[population.ranking.order[0]]), self.age + spent
        if cost < self.cost - K.get("gain", 0.02):
            return replace(self, population=population, age=age, improved=age, cost=cost)
        return replace(self, population=population, age=age)

    def formula(self, chromosome: np.void, operators: Collection[str]) -> Node:
        length = int(self.rules["length"][0])
        symbols, constants = chromosome["symbols"], chromosome["constants"]
        genes = [
            decode(symbols[at : at + length].tolist(), constants[at : at + length].tolist())
            for gene, at in enumerate(range(0, int(self.rules["genes"][0]) * length, length))
            if chromosome["active"] >> gene & 1
        ]
        genes = [self.sampled.widened(gene) for gene in genes]
        if self.recipe.kind == "plain":
            return reduce(lambda a, b: call("+", a, b), genes)
        return self.sampled.formula(genes, operators)

    def champions(self) -> Iterator[np.void]:
        """Those that are the best for some price on size: the lower hull of log error by size."""
        champions = self.population.champions
        logs = np.log(champions["error"] + 1e-300)
        sizes = np.flatnonzero(logs < np.inf)
        while len(sizes):
            size, sizes = sizes[0], sizes[1:]
            yield champions[size]
            sizes = sizes[logs[sizes] < logs[size]]
            if len(sizes):
                sizes = sizes[np.argmin((logs[sizes] - logs[size]) / (sizes - size)) :]


def settle(island: Island, genes: Sequence[Node], slot: int) -> None:
    """Writes the genes that fit into a slot of a population that has not yet started."""
    rules, chromosome = island.rules[0], island.population.chromosomes[slot]
    length, count = int(rules["length"]), 0
    chromosome["symbols"][:] = s.VARIABLE
    for gene in genes:
        symbols, constants = encode(island.sampled.narrowed(gene))
        if count < rules["genes"] and (symbols[rules["head"] :] >= s.CONSTANT).all():
            place = slice(count * length, count * length + len(symbols))
            chromosome["symbols"][place], chromosome["constants"][place] = symbols, constants
            count += 1
    chromosome["active"] = (1 << count) - 1
