"""An island: a population on its own sample. An epoch is state in, state out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dimorph.evolution.kernel_settings import make_rules
from dimorph.evolution.minibatch import FEW_ROWS, Configuration, Minibatch
from dimorph.formula.evaluate import expanded
from dimorph.formula.operator_sets import KINKS
from dimorph.formula.parser import define
from dimorph.formula.tree import Node, chained, constants_in, substituted
from dimorph.hyperparameters import TUNED
from dimorph.inference.linear_algebra import TINY
from dimorph.kernels import rules as r
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import decode, encode
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.gep.population import Population, new_population
from dimorph.kernels.rng import new_state
from dimorph.kernels.workspace import workspace
from dimorph.settings import Settings
from dimorph.structure.part import Part
from dimorph.structure.scalar import Structure

# Common functions that some islands get as one symbol each. Edits seldom build one: its argument
# stands twice, or its parts gain nothing until all are there.
COMPOUNDS = (
    define("area_sine(u) = log(u + sqrt(u**2 + 1))"),
    define("area_cosine(u) = log(u + sqrt(u**2 - 1))"),
    define("area_tangent(u) = log((1 + u)/(1 - u))"),
    define("peak(u) = exp(-u**2)"),
    define("approach(u) = 1 - exp(-u)"),
    define("log_of_one_plus(u) = log(1 + u)"),
)
EXTRA_NODES = 2  # that an island charges for one
UNPRINTED = (0.5, 1, 2)  # numbers of a link that become a root, nothing or a square
HANDFUL = 32  # rows
BREEDING_ROWS = 128  # breeding a child takes as long as evaluating it on so many
LEAST_GAIN, FEW_NODES = 0.02, 6  # in cost, which is the logarithm of the error
_NO_TRACE = np.zeros(0)


def _copy(state: Any) -> Any:
    """Copies a named tuple of arrays. NumPy copies bytes much faster than it does records."""
    if isinstance(state, np.ndarray):
        return state.view(np.uint8).copy().view(state.dtype)
    return state._make(map(_copy, state))


class PackedIsland(NamedTuple):
    """An island for another process or for a file. Its sample is built again from the table."""

    number: int
    configuration: Configuration
    age: int
    improved: int
    cost: float
    population: bytes

    def packed(self) -> PackedIsland:
        return self


@dataclass(frozen=True)
class Island:
    """A population with the rows, the link and the rules under which it evolves."""

    number: int  # of the job that started it
    configuration: Configuration
    batch: Minibatch
    rules: np.ndarray
    operators: Collection[str]
    population: Population
    age: int = 0  # the evaluations since it started
    improved: int = 0  # its age when its best cost last fell
    cost: float = math.inf

    @property
    def leader(self) -> np.void:
        return self.population.chromosomes[self.population.ranking.order[0]]

    def evolved(self, quota: int) -> Island:
        """Returns a copy of the island after one more epoch."""
        population = _copy(self.population)
        work, sample = workspace(self.rules["definitions"]), self.batch.sample
        spent = evolve(work, population, sample, self.rules, self._scaled(quota), _NO_TRACE)

        ranking, age = population.ranking, self.age + spent
        cost = float(ranking.costs[ranking.order[0]])
        # A gain that a few more nodes could buy is no sign of life.
        if cost < self.cost - max(LEAST_GAIN, FEW_NODES * self.configuration.parsimony):
            return replace(self, population=population, age=age, improved=age, cost=cost)
        return replace(self, population=population, age=age)

    def _scaled(self, quota: int) -> int:
        """Scales a quota of evaluations, so that an epoch takes as long on any count of rows."""
        rows = max(FEW_ROWS, min(self.configuration.rows, self.batch.part.data.seen))
        return quota * (BREEDING_ROWS + FEW_ROWS) // (BREEDING_ROWS + rows)

    def has_stalled(self, quota: int) -> bool:
        """Tells whether its best cost has not fallen for long, so that it should restart."""
        patience = max(self._scaled(quota), TUNED.patience_share * self.improved, TUNED.patience)
        return self.age - self.improved >= patience

    def whole(self, chromosome: np.void) -> Node:
        """Returns the whole model's formula, with this chromosome's as its part."""
        symbols, constants = chromosome["symbols"], chromosome["constants"]
        length, genes = int(self.rules["length"][0]), []
        for k in range(self.rules["genes"][0]):
            # Bit k says whether gene k is in use. The genes lie end to end, and belong to the
            # outputs in turn.
            if chromosome["active"] >> k & 1:
                at = slice(k * length, (k + 1) * length)
                gene = decode(symbols[at].tolist(), constants[at].tolist(), self.operators)
                if self.configuration.compounds:
                    gene = expanded(gene, math.inf)
                output = k % len(self.configuration.outputs)
                genes.append((output, substituted(gene, self.batch.terminals)))
        if self.configuration.kind == "plain":
            return self.batch.part.whole(chained("+", (gene for _, gene in genes)))
        return self.batch.part.whole(self.batch.formula(genes, self.operators))

    def packed(self) -> PackedIsland:
        """Packs the population as a mask and the words that are not 0, which most are."""
        words = np.concatenate([*map(_words, _state(self.population))])
        used = words != 0
        population = np.packbits(used).tobytes() + words[used].tobytes()
        return PackedIsland(
            self.number, self.configuration, self.age, self.improved, self.cost, population
        )

    def champions(self) -> Iterator[np.void]:
        """Yields those that are best at some price on size: the lower hull of log error by size.

        On few rows the hull runs straight to a formula that interpolates. So there it yields each
        one that beats all smaller ones.
        """
        champions = self.population.champions
        logs = np.log(champions["error"] + TINY)
        sizes = np.flatnonzero(logs < np.inf)
        while len(sizes):
            size, sizes = sizes[0], sizes[1:]
            yield champions[size]
            sizes = sizes[logs[sizes] < logs[size]]
            if len(sizes) and self.configuration.rows > HANDFUL:
                # The hull's next corner is the one to which the error falls most steeply.
                sizes = sizes[np.argmin((logs[sizes] - logs[size]) / (sizes - size)) :]


def _state(population: Population) -> tuple[np.ndarray, ...]:
    """Returns all arrays that an epoch changes, but for mere scratch."""
    chromosomes, ranking, _, *others = population
    # The parents and the ranking's later arrays are the scratch.
    return chromosomes, *ranking[:5], *others


# Returns a flat view of an array's memory in words of 64 bits. Writing to it changes the array.
def _words(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint64)


def built(number: int, configuration: Configuration, structure: Structure, part: Part) -> Island:
    """Returns a new island, whose first population is yet to be drawn."""
    settings, operators = structure.settings, structure.gene_operators
    if configuration.compounds:
        operators = (*operators, *COMPOUNDS)
    batch = Minibatch(part, structure.likelihood, configuration, settings.sections)
    rules = _common_rules(settings, tuple(operators), configuration.kinks).copy()
    if configuration.kind != "plain":
        rules["link"] = r.PRODUCT if configuration.link.product else r.SUM
    rules["tuning"] = TUNED.tuned_by_chance if configuration.tuning else 0.0
    rules["parsimony"] = configuration.parsimony
    rules["bounded"], rules["max_size"] = configuration.bounded, configuration.max_size
    rules["variables"], rules["outputs"] = len(batch.terminals), len(configuration.outputs)
    if (most := structure.constraints.max_constants) is not None:
        # The link's own constants count toward the limit.
        of_link = sum(abs(value) not in UNPRINTED for value in constants_in(batch.link.outer))
        rules["limits_constants"], rules["most_constants"] = True, most - of_link
    population = new_population(rules[0], new_state(configuration.seed))
    return Island(number, configuration, batch, rules, operators, population)


@lru_cache(4)
def _common_rules(settings: Settings, operators: tuple[str, ...], kinks: bool) -> np.ndarray:
    """Returns the rules that many islands share, in which a compound counts as more nodes."""
    operators += KINKS if kinks else ()
    # Each island sets its own count of variables and its limit on size.
    rules = make_rules(settings, operators, 0, 0)
    for op, code in alphabet(operators).codes.items():
        if op in COMPOUNDS:
            rules["surcharges"][0, code] = EXTRA_NODES
    return rules


def unpacked(packed: PackedIsland, structure: Structure, part: Part) -> Island:
    """Builds the island again, and puts its population back."""
    island = built(packed.number, packed.configuration, structure, part)
    arrays = [*map(_words, _state(island.population))]
    ends = np.cumsum([*map(len, arrays)])
    words = np.zeros(ends[-1], np.uint64)
    raw = np.frombuffer(packed.population, np.uint8)
    # The mask comes first, with one bit for each word.
    mask, used = np.split(raw, [math.ceil(len(words) / 8)])
    words[np.unpackbits(mask, count=len(words)).view(bool)] = used.view(np.uint64)
    for array, content in zip(arrays, np.split(words, ends[:-1]), strict=True):
        array[:] = content
    return replace(island, age=packed.age, improved=packed.improved, cost=packed.cost)


def immigrate(island: Island, genes: Sequence[tuple[int, Node]]) -> None:
    """Writes the genes that fit into the first chromosome of a new island.

    Each gene comes with the number of its output.
    """
    rules, chromosome = island.rules[0], island.population.chromosomes[0]
    chromosome["symbols"][:] = s.VARIABLE
    for output, gene in genes:
        symbols, constants = encode(island.batch.narrowed(gene), island.operators)
        of_output = range(output, rules["genes"], rules["outputs"])
        # Bit k of "active" says whether gene k is in use.
        vacant = [k for k in of_output if not chromosome["active"] >> k & 1]
        # A gene fits if no operator falls into its tail. Operators have the codes below CONSTANT.
        if vacant and (symbols[rules["head"] :] >= s.CONSTANT).all():
            place = slice(vacant[0] * rules["length"], vacant[0] * rules["length"] + len(symbols))
            chromosome["symbols"][place], chromosome["constants"][place] = symbols, constants
            chromosome["active"] |= 1 << vacant[0]
