from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dimorph.studies.recombination import Setting, corrected, run_settings, theory
from dimorph.studies.recombination.tables import predict
from dimorph.studies.recombination.theory import Pairs


def test_the_papers_steps_at_known_values():
    assert theory.asexual_step(0.75, 100, 0.01) == pytest.approx(0.745 + 0.007939, abs=1e-6)
    assert theory.sexual_step_as_printed(0.5, 100) == pytest.approx(0.5 + 2.82095, abs=1e-5)
    assert theory.sexual_step(0.5, 100) == pytest.approx(0.5 + 0.0282095, abs=1e-7)
    assert theory.recombine(Pairs(0.5, 0.1)) == pytest.approx((0.49, 0.09))
    assert theory.select(Pairs(0.3, 0.2), 100) == pytest.approx((0.32394, 0.21596), abs=1e-5)


def test_the_papers_recursion_needs_an_imbalance_and_then_passes_one():
    assert theory.sexual_pairs(100, 500)[1:] == pytest.approx(0.5399, abs=1e-4)
    assert theory.sexual_pairs(100, 500, imbalance=0.03).max() > 1


def test_corrected_breeding_agrees_with_listing_every_case():
    pairs, m = Pairs(0.5, 0.1), 0.07
    shares = {(0, 0): 0.5, (1, 1): 0.1, (0, 1): 0.2, (1, 0): 0.2}
    children = dict.fromkeys(shares, 0.0)
    for mother, father, donors, flips in product(shares, repeat=4):
        child = tuple((mother, father)[donors[i]][i] ^ flips[i] for i in range(2))
        chance = m ** sum(flips) * (1 - m) ** (2 - sum(flips)) / 4
        children[child] += shares[mother] * shares[father] * chance
    bred = corrected.mutate(corrected.recombine(pairs), m)
    assert bred == pytest.approx((children[0, 0], children[1, 1]))


def test_a_block_flips_when_an_odd_number_of_its_bits_do():
    assert corrected.block_flip_rate(3, 0.1) == pytest.approx(3 * 0.1 * 0.9**2 + 0.1**3)


@pytest.mark.parametrize(
    ("setting", "tolerance"),
    [
        (Setting("none", 1, 1000, 0.00025, generations=1500), 0.03),
        (Setting("none", 1, 1000, 0.006, generations=500), 0.03),
        (Setting("uniform", 1, 1000, 0.00025, generations=200), 0.01),
        (Setting("uniform", 1, 1000, 0.006, generations=200), 0.01),
        (Setting("none", 5, 500, 0.006, generations=200), 0.03),
        (Setting("block", 10, 1000, 0.006, generations=100), 0.01),
        (Setting("uniform", 2, 200, 0.0001, generations=150), 0.06),
    ],
)
def test_the_corrected_theory_follows_the_simulation(setting, tolerance):
    (outcome,) = run_settings([setting], n_jobs=1)
    assert np.abs(predict(setting)["corrected"] - outcome.fitness.mean(axis=0)).max() < tolerance


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    crossover=st.sampled_from(["none", "uniform", "block"]),
    block=st.integers(1, 3),
    blocks=st.sampled_from([1, 2, 40]),
    rate=st.sampled_from([0, 1e-9, 0.01, 0.5, 1]),
    population=st.sampled_from([2, 3, 500]),
)
def test_the_corrected_fitness_is_always_a_share(crossover, block, blocks, rate, population):
    curves = predict(Setting(crossover, block, block * blocks, rate, population, 60))
    assert all(np.isfinite(curve).all() for curve in curves.values())
    assert np.all(np.abs(curves.get("corrected", 0.5) - 0.5) <= 0.5 + 1e-9)
