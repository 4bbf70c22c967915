"""An island: a population on its own sample. An epoch is state in, state out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dimorph.evolution.kernel_settings import add_operators
from dimorph.evolution.minibatch import Configuration, Minibatch
from dimorph.formula.operator_sets import KINKS
from dimorph.formula.tree import Node, chained
from dimorph.hyperparameters import TUNED
from dimorph.kernels import rules as r
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import decode, encode
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.gep.population import Population
from dimorph.kernels.gep.ranking import Ranking
from dimorph.kernels.lsq.columns import Sample
from dimorph.kernels.workspace import workspace

HANDFUL = 32  # rows
LEAST_GAIN, FEW_NODES = 0.02, 6  # in cost, which is the logarithm of the error
_NO_TRACE = np.zeros(0)


def rules_for(configuration: Configuration, common: np.ndarray) -> np.ndarray:
    rules = common.copy()
    if configuration.kind != "plain":
        rules["link"] = r.PRODUCT if configuration.link.product else r.SUM
    rules["parsimony"] = configuration.parsimony
    rules["tuning"] = TUNED.tuned_by_chance if configuration.tuning else 0.0
    rules["bounded"], rules["max_size"] = configuration.bounded, configuration.max_size
    rules["outputs"] = len(configuration.outputs)
    if configuration.kinks:
        add_operators(rules, KINKS)
    return rules


def _copy(records: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes much faster."""
    return records.view(np.uint8).copy().view(records.dtype)


def run_epoch(
    population: Population, sample: Sample, rules: np.ndarray, evaluations: int
) -> tuple[Population, int]:
    """The population after an epoch, and the evaluations spent. The arguments stay as they are."""
    ranking = Ranking(*map(np.copy, population.ranking))
    copies = {name: _copy(part) for name, part in population._asdict().items() if name != "ranking"}
    after = Population(ranking=ranking, **copies)
    return after, evolve(
        workspace(rules["definitions"]), after, sample, rules, evaluations, _NO_TRACE
    )


@dataclass(frozen=True)
class Island:
    configuration: Configuration
    batch: Minibatch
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
        # A gain that a few more nodes could buy is no sign of life.
        if cost < self.cost - max(LEAST_GAIN, FEW_NODES * self.configuration.parsimony):
            return replace(self, population=population, age=age, improved=age, cost=cost)
        return replace(self, population=population, age=age)

    def formula(self, chromosome: np.void, operators: Collection[str]) -> Node:
        length = int(self.rules["length"][0])
        symbols, constants = chromosome["symbols"], chromosome["constants"]
        active = [k for k in range(self.rules["genes"][0]) if chromosome["active"] >> k & 1]
        places = [slice(k * length, (k + 1) * length) for k in active]
        genes = [decode(symbols[at].tolist(), constants[at].tolist(), operators) for at in places]
        genes = [self.batch.widened(gene) for gene in genes]
        if self.configuration.kind == "plain":
            return chained("+", genes)
        owners = (k % len(self.configuration.outputs) for k in active)
        return self.batch.formula(list(zip(owners, genes, strict=True)), operators)

    def champions(self) -> Iterator[np.void]:
        """Those that are the best for some price on size: the lower hull of log error by size.

        On few rows the hull runs straight to a formula that interpolates, so all of them count.
        """
        champions = self.population.champions
        logs = np.log(champions["error"] + 1e-300)
        sizes = np.flatnonzero(logs < np.inf)
        while len(sizes):
            size, sizes = sizes[0], sizes[1:]
            yield champions[size]
            sizes = sizes[logs[sizes] < logs[size]]
            if len(sizes) and self.configuration.rows > HANDFUL:
                sizes = sizes[np.argmin((logs[sizes] - logs[size]) / (sizes - size)) :]


def immigrate(
    island: Island, genes: Sequence[tuple[int, Node]], slot: int, operators: Collection[str] = ()
) -> None:
    """Writes the genes that fit, each with its output, into a population that has not started."""
    rules, chromosome = island.rules[0], island.population.chromosomes[slot]
    chromosome["symbols"][:] = s.VARIABLE
    for output, gene in genes:
        symbols, constants = encode(island.batch.narrowed(gene), operators)
        of_output = range(output, rules["genes"], rules["outputs"])
        vacant = [k for k in of_output if not chromosome["active"] >> k & 1]
        if vacant and (symbols[rules["head"] :] >= s.CONSTANT).all():
            place = slice(vacant[0] * rules["length"], vacant[0] * rules["length"] + len(symbols))
            chromosome["symbols"][place], chromosome["constants"][place] = symbols, constants
            chromosome["active"] |= 1 << vacant[0]
