import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dimorph.kernels import bitstrings
from dimorph.kernels.bitstrings import BLOCK_CROSSOVER, NO_CROSSOVER, UNIFORM_CROSSOVER, Scheme
from dimorph.kernels.rng import new_state

quick = settings(max_examples=40, deadline=None, derandomize=True)
shapes = {
    "size": st.integers(2, 9),
    "blocks": st.sampled_from([1, 3, 63, 64, 65, 130]),
    "block": st.integers(1, 6),
}


def bred(size, scheme, seed=0):
    population = bitstrings.new_population(size, scheme, new_state(seed))
    bitstrings.breed(population, scheme)
    parents = bitstrings.unpack(population.parents, scheme)
    return population, parents, bitstrings.unpack(population.children, scheme)


@quick
@given(**shapes, crossover=st.integers(0, 2), rate=st.sampled_from([0.0, 0.1, 1.0]))
def test_scores_count_the_odd_blocks(size, blocks, block, crossover, rate):
    population, _, children = bred(size, Scheme(blocks, block, crossover, rate))
    bitstrings.count_odd_blocks(population.children, block, population.scores)
    expected = (children.reshape(2 * size, blocks, block).sum(axis=2) % 2).sum(axis=1)
    assert population.scores.tolist() == expected.tolist()


@quick
@given(**shapes, rate=st.sampled_from([0.0, 1.0]))
def test_rates_of_zero_and_one_flip_no_bit_and_every_bit(size, blocks, block, rate):
    _, parents, children = bred(size, Scheme(blocks, block, NO_CROSSOVER, rate))
    assert np.array_equal(children, parents.repeat(2, axis=0) ^ bool(rate))


def test_bits_flip_independently_and_equally_often():
    _, parents, children = bred(10_000, Scheme(70, 3, NO_CROSSOVER, 0.05))
    flips = children ^ parents.repeat(2, axis=0)
    assert flips.mean(axis=0) == pytest.approx(np.full(210, 0.05), abs=0.007)
    assert flips.sum(axis=1).var() == pytest.approx(210 * 0.05 * 0.95, rel=0.05)


@quick
@given(**shapes, crossover=st.sampled_from([UNIFORM_CROSSOVER, BLOCK_CROSSOVER]))
def test_each_bit_or_block_comes_from_one_of_two_mates(size, blocks, block, crossover):
    _, parents, children = bred(size, Scheme(blocks, block, crossover, 0.0))
    unit = block if crossover == BLOCK_CROSSOVER else 1
    for index, child in enumerate(children):
        mother = 2 * (index // 4)
        mates = parents[[mother, (mother + 1) % size]]
        assert (mates == child).reshape(2, -1, unit).all(axis=2).any(axis=0).all()


@pytest.mark.parametrize(("crossover", "tosses"), [(UNIFORM_CROSSOVER, 210), (BLOCK_CROSSOVER, 70)])
def test_crossover_tosses_a_fair_coin_for_each_bit_or_block(crossover, tosses):
    scheme = Scheme(70, 3, crossover, 0.0)
    population = bitstrings.new_population(4000, scheme, new_state(0))
    population.parents[0::2] = 0
    population.parents[1::2] = ~np.uint64(0)
    bitstrings.breed(population, scheme)
    from_father = bitstrings.unpack(population.children, scheme)
    assert from_father.mean(axis=0) == pytest.approx(np.full(210, 0.5), abs=0.025)
    assert from_father.mean(axis=1).var() == pytest.approx(0.25 / tosses, rel=0.06)


@quick
@given(st.lists(st.integers(0, 3), min_size=4, max_size=40))
def test_selection_keeps_the_better_half(scores):
    size = len(scores) // 2
    population, _, _ = bred(size, Scheme(5, 2, NO_CROSSOVER, 0.5))
    population.scores[:] = scores[: 2 * size]
    for _ in range(2):  # the second call starts from the first one's tally
        bitstrings.select(population)
        kept = population.survivors
        assert len(set(kept)) == size
        assert sorted(population.scores[kept]) == sorted(population.scores)[size:]
        assert np.array_equal(population.parents, population.children[kept])


def test_tied_children_are_equally_likely_in_every_place():
    population, _, _ = bred(3, Scheme(5, 1, NO_CROSSOVER, 0.0))
    population.scores[:] = [1, 1, 2, 1, 0, 1]
    counts = np.zeros((3, 6))
    for _ in range(6000):
        bitstrings.select(population)
        counts[np.arange(3), population.survivors] += 1
    expected = np.tile([1, 1, 2, 1, 0, 1], (3, 1)) / 6
    assert counts / 6000 == pytest.approx(expected, abs=0.02)


@quick
@given(**shapes)
def test_diversity_is_the_distance_between_neighbours(size, blocks, block):
    scheme = Scheme(blocks, block, NO_CROSSOVER, 0.0)
    population, parents, _ = bred(size, scheme)
    expected = (parents[0 : size - 1 : 2] != parents[1::2]).mean()
    assert bitstrings.diversity(population.parents, scheme) == pytest.approx(expected)


@quick
@given(**shapes)
def test_the_memory_estimate_is_what_is_allocated(size, blocks, block):
    population, _, _ = bred(size, Scheme(blocks, block, NO_CROSSOVER, 0.0))
    allocated = sum(array.nbytes for array in population) - population.rng.nbytes
    assert bitstrings.population_bytes(size, blocks, block) == allocated


def slow_run(size, scheme, generations, rng):
    shape = (scheme.blocks, scheme.block)
    parents = list(rng.random((size, *shape)) < 0.5)
    curve = []
    for _ in range(generations):
        if scheme.crossover == NO_CROSSOVER:
            children = parents + parents
        else:
            coins = shape if scheme.crossover == UNIFORM_CROSSOVER else (scheme.blocks, 1)
            children = [
                np.where(rng.random(coins) < 0.5, parents[mother], parents[father])
                for mother, father in rng.permutation(size).reshape(-1, 2)
                for _ in range(4)
            ]
        children = [child ^ (rng.random(shape) < scheme.mutation_rate) for child in children]
        scores = np.array([(child.sum(axis=1) % 2).mean() for child in children])
        best = np.lexsort((rng.random(2 * size), scores))[size:]
        parents = [children[index] for index in best]
        curve.append(scores[best].mean())
    return curve


@pytest.mark.parametrize("crossover", [NO_CROSSOVER, UNIFORM_CROSSOVER, BLOCK_CROSSOVER])
@pytest.mark.parametrize("block", [1, 3])
def test_evolution_follows_the_slow_version(crossover, block):
    scheme, runs = Scheme(70, block, crossover, 0.004), 20
    rng = np.random.default_rng(0)
    slow = np.array([slow_run(16, scheme, 25, rng) for _ in range(runs)])
    fast = np.empty((400, 25, 2))
    for run, history in enumerate(fast):
        bitstrings.evolve(bitstrings.new_population(16, scheme, new_state(run)), scheme, history)
    error = fast[..., 0].std(axis=0) / np.sqrt(runs)
    assert (np.abs(fast[..., 0].mean(axis=0) - slow.mean(axis=0)) < 4 * error).all()
