"""MacKay's model on packed bit strings: double the population, then keep its better half.

A genome of K blocks of b bits is stored as b planes of ceil(K/64) words. Plane j holds bit j of
every block, so the XOR of the planes holds every block's parity and popcount gives the fitness.
Blocks of one bit give the linear fitness. The bits that pad a plane are always zero.
"""

from typing import NamedTuple

import numpy as np

from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.rng import INCREMENT, Rng, below, bits, gap, mix
from dimorph.kernels.simd.lanes import copy_array, popcount

NO_CROSSOVER, UNIFORM_CROSSOVER, BLOCK_CROSSOVER = range(3)


class Scheme(NamedTuple):
    blocks: int
    block: int  # bits in a block
    crossover: int
    mutation_rate: float


class BitPopulation(NamedTuple):
    parents: np.ndarray  # (N, words)
    children: np.ndarray  # (2N, words)
    scores: np.ndarray  # (2N,) whole numbers below len(tally), one for each child
    survivors: np.ndarray  # (N,) the child that each parent was
    tally: np.ndarray  # scratch for `select`: how many children have each score
    rng: Rng


def genome_words(blocks: int, block: int) -> int:
    """Returns the count of 64-bit words in a genome."""
    return block * ((blocks + 63) // 64)


def population_bytes(size: int, blocks: int, block: int) -> int:
    """Returns the memory that `new_population` takes."""
    individuals = 3 * size  # the parents and their children, each with one word beside its genome
    tally = max(blocks + 1, 2 * size)
    return 8 * (individuals * (genome_words(blocks, block) + 1) + tally)


def new_population(size: int, scheme: Scheme, rng: Rng) -> BitPopulation:
    """Returns parents whose every bit is a coin toss."""
    words = genome_words(scheme.blocks, scheme.block)
    population = BitPopulation(
        parents=np.empty((size, words), np.uint64),
        children=np.empty((2 * size, words), np.uint64),
        scores=np.zeros(2 * size, int),
        survivors=np.zeros(size, int),
        tally=np.zeros(max(scheme.blocks + 1, 2 * size), int),
        rng=rng,
    )
    _randomize(population.parents, scheme, rng)
    return population


def unpack(genomes: np.ndarray, scheme: Scheme) -> np.ndarray:
    """Returns booleans of shape (genomes, G), in which each block's bits are neighbours."""
    octets = genomes.astype("<u8", copy=False).view(np.uint8)
    octets = octets.reshape(len(genomes), scheme.block, -1)
    planes = np.unpackbits(octets, axis=2, count=scheme.blocks, bitorder="little")
    return planes.transpose(0, 2, 1).reshape(len(genomes), -1).view(np.bool_)


@kernel
def _randomize(genomes: np.ndarray, scheme: Scheme, rng: Rng) -> None:
    """Tosses a coin for each bit but those that pad a plane."""
    plane_words = genomes.shape[1] // scheme.block
    # A plane's last word is shifted down, so that its unused high bits are zero.
    padding = np.uint64(64 * plane_words - scheme.blocks)
    for i in range(len(genomes)):
        for w in range(genomes.shape[1]):
            word = bits(rng)
            genomes[i, w] = word >> padding if w % plane_words == plane_words - 1 else word


@inlined
def _cross(
    mother: np.ndarray, father: np.ndarray, child: np.ndarray, period: int, key: np.uint64
) -> None:
    """Crosses two genomes by a random mask, which repeats every `period` words.

    The mask is a function of the index, so the loop vectorizes.
    """
    for start in range(0, len(child), period):
        for w in range(period):
            at = np.uint64(start + w)
            mask = mix(key + np.uint64(w) * INCREMENT)
            child[at] = (mother[at] & mask) | (father[at] & ~mask)


@helper
def _mutate(genomes: np.ndarray, scheme: Scheme, rng: Rng) -> None:
    """Flips each bit at the rate of mutation, by jumping from one flip to the next."""
    plane_words = genomes.shape[1] // scheme.block
    length = scheme.blocks * scheme.block
    position = gap(rng, scheme.mutation_rate)  # of the next flip, from this genome's start
    for i in range(len(genomes)):
        while position < length:
            plane, block = divmod(position, scheme.blocks)
            genomes[i, plane * plane_words + block // 64] ^= np.uint64(1) << block % 64
            position += 1 + gap(rng, scheme.mutation_rate)
        position -= length


@kernel
def breed(population: BitPopulation, scheme: Scheme) -> None:
    """Makes two children for each parent, or four for each pair of neighbours, all mutated.

    `select` leaves the parents in random order, so neighbours are random mates. The last of an
    odd number has its two children with the first.
    """
    parents, children = population.parents, population.children
    size, words = parents.shape
    # With the same mask on every plane, all bits of a block come from one parent.
    period = words // scheme.block if scheme.crossover == BLOCK_CROSSOVER else words
    for i in range(2 * size):
        if scheme.crossover == NO_CROSSOVER:
            copy_array(children[i], parents[i // 2])
        else:
            mother = 2 * (i // 4)
            father = mother + 1 if mother + 1 < size else 0
            _cross(parents[mother], parents[father], children[i], period, bits(population.rng))
    _mutate(children, scheme, population.rng)


@kernel
def count_odd_blocks(genomes: np.ndarray, block: int, scores: np.ndarray) -> None:
    """Writes each genome's count of blocks with odd parity into `scores`."""
    plane_words = genomes.shape[1] // block
    for i in range(len(genomes)):
        genome = genomes[i]
        count = 0
        if block == 1:  # a loop of its own, which vectorizes
            for w in range(plane_words):
                count += popcount(genome[w])
        else:
            for w in range(plane_words):
                parity = np.uint64(0)
                for plane in range(block):
                    parity ^= genome[np.uint64(plane * plane_words + w)]
                count += popcount(parity)
        scores[i] = count


@kernel
def select(population: BitPopulation) -> None:
    """Makes the better half of the children the parents, in random order. Ties fall at random."""
    scores, survivors, tally = population.scores, population.survivors, population.tally
    size = len(survivors)

    # All above the score `cut` survive, and the `tied` who have it draw for the `places` left.
    cut = 0
    for score in scores:
        tally[score] += 1
        cut = max(cut, score)
    places = size
    while tally[cut] < places:
        places -= tally[cut]
        cut -= 1
    tied = tally[cut]

    kept = 0
    for i in range(len(scores)):
        tally[scores[i]] = 0  # ready for the next call
        survives = scores[i] > cut
        if scores[i] == cut:
            survives = below(population.rng, tied) < places
            places -= survives
            tied -= 1
        if survives:
            slot = below(population.rng, kept + 1)  # which shuffles them
            survivors[kept] = survivors[slot]
            survivors[slot] = i
            kept += 1
    for i in range(size):
        copy_array(population.parents[i], population.children[survivors[i]])


@kernel
def diversity(parents: np.ndarray, scheme: Scheme) -> float:
    """Returns the share of bits in which two neighbours differ, averaged over the pairs."""
    pairs = len(parents) // 2
    different = 0
    for pair in range(pairs):
        first, second = parents[2 * pair], parents[2 * pair + 1]
        for w in range(len(first)):
            different += popcount(first[w] ^ second[w])
    return different / (pairs * scheme.blocks * scheme.block)


@kernel
def evolve(population: BitPopulation, scheme: Scheme, history: np.ndarray) -> None:
    """Runs a generation for each row of `history`, and writes its mean fitness and diversity."""
    for generation in range(len(history)):
        breed(population, scheme)
        count_odd_blocks(population.children, scheme.block, population.scores)
        select(population)
        total = 0
        for child in population.survivors:
            total += population.scores[child]
        history[generation, 0] = total / (len(population.survivors) * scheme.blocks)
        history[generation, 1] = diversity(population.parents, scheme)
