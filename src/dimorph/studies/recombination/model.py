"""One setting of the model, and one run of it."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from dimorph.errors import InputError
from dimorph.kernels import bitstrings
from dimorph.kernels.rng import new_state
from dimorph.settings import whole_number
from dimorph.studies.jobs import stop_if_cancelled

Fitness = Callable[[np.ndarray], ArrayLike]

_CROSSOVERS = ("none", "uniform", "block")  # in the order of the kernel's codes
_WORDS_BETWEEN_CHECKS = 50_000_000  # about a tenth of a second
_WORDS_PER_FLIP = 500  # the work of flipping all bits of a word, against that of crossing it


@dataclass(frozen=True)
class Setting:
    """One choice of the model's parameters.

    Fitness is the share of blocks of odd parity, so blocks of 1 give the linear fitness.
    """

    crossover: str  # "none", "uniform", or "block", which keeps blocks whole
    block: int
    genome_length: int
    mutation_rate: float  # for each bit
    population: int = 500
    generations: int = 2500
    clones: bool = False  # start from copies of one random genome

    def __post_init__(self) -> None:
        if self.crossover not in _CROSSOVERS:
            raise InputError(f"the crossover must be none, uniform or block, not {self.crossover}")
        whole_number("the block size", self.block, 1)
        whole_number("the genome length", self.genome_length, 1)
        whole_number("the population", self.population, 2)
        whole_number("the number of generations", self.generations, 1)
        if not (isinstance(self.mutation_rate, Real) and 0 <= self.mutation_rate <= 1):
            raise InputError(f"the mutation rate must be from 0 to 1, not {self.mutation_rate}")
        if self.genome_length % self.block:
            raise InputError(
                f"a block of {self.block} bits does not divide a genome of {self.genome_length}"
            )

    @property
    def blocks(self) -> int:
        """The count of blocks in a genome."""
        return self.genome_length // self.block


def working_bytes(setting: Setting, fitness: Fitness | None = None) -> int:
    """Returns the memory that one run needs while it lasts."""
    size, blocks, block = int(setting.population), int(setting.blocks), int(setting.block)
    # A user's function gets a byte for each bit, and unpacking makes one copy on the way.
    # The 4 is those two copies of the children, who are twice as many as the parents.
    unpacked = 4 * size * blocks * block if fitness else 0
    return bitstrings.population_bytes(size, blocks, block) + unpacked


def usual_setting(
    crossover: str, block: int | None, length: int | None, rate: float | None, *size: int
) -> Setting:
    """Returns a setting whose `size` is the population and the generations.

    What is None is as in the paper: the linear fitness on 1,000 bits, or else 100 blocks; and
    mutation in one genome of four.
    """
    if block is None:
        block = 1
    if length is None:
        length = 1000 if block == 1 else 100 * block
    if rate is None:
        rate = 0.25 / (length or 1)  # `Setting` refuses a length of 0 in words
    population, generations = size
    return Setting(crossover, block, length, rate, population, generations)


def simulate(setting: Setting, seed: int, run: int, fitness: Fitness | None = None) -> np.ndarray:
    """Makes one run. It returns the parents' mean fitness and diversity, from generation 0 on."""
    crossover = _CROSSOVERS.index(setting.crossover)
    rate = float(setting.mutation_rate)
    scheme = bitstrings.Scheme(int(setting.blocks), int(setting.block), crossover, rate)
    population = bitstrings.new_population(setting.population, scheme, new_state(seed, run))
    if setting.clones:
        population.parents[1:] = population.parents[0].copy()
    parents, scores = population.parents, population.scores
    history = np.empty((setting.generations + 1, 2))  # its columns are fitness and diversity
    history[0, 1] = bitstrings.diversity(parents, scheme)
    if fitness:  # a generation at a time, since the kernel cannot call it
        history[0, 0] = _evaluate(fitness, bitstrings.unpack(parents, scheme)).mean()
        for row in history[1:]:
            stop_if_cancelled()
            bitstrings.breed(population, scheme)
            values = _evaluate(fitness, bitstrings.unpack(population.children, scheme))
            scores[:] = np.unique(values, return_inverse=True)[1]  # ranks, with ties kept
            bitstrings.select(population)
            row[:] = values[population.survivors].mean(), bitstrings.diversity(parents, scheme)
    else:
        bitstrings.count_odd_blocks(parents, scheme.block, scores)
        history[0, 0] = scores[: len(parents)].mean() / scheme.blocks
        # The kernel runs `stride` generations at a time, so that Ctrl-C is noticed in between.
        work = population.children.size * (1 + _WORDS_PER_FLIP * rate)
        stride = max(1, int(_WORDS_BETWEEN_CHECKS / work))
        for start in range(1, len(history), stride):
            stop_if_cancelled()
            bitstrings.evolve(population, scheme, history[start : start + stride])
    return history


def _evaluate(fitness: Fitness, genomes: np.ndarray) -> np.ndarray:
    """Calls a user's fitness function, and checks what it returns."""
    values = np.asarray(fitness(genomes))
    if values.shape != (len(genomes),) or values.dtype.kind not in "biuf":
        raise InputError(
            f"the fitness function must return one real number for each of its {len(genomes)} "
            f"rows, but it returned {values.dtype} of shape {values.shape}"
        )
    if not np.isfinite(values).all():
        raise InputError(
            "the fitness function returned NaN or infinity: give a failed genome a low number"
        )
    return values
