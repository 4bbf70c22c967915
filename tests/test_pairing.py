import runpy
from pathlib import Path

import numpy as np
import pytest

from dimorph import InputError, pair_by_gender
from dimorph.studies.gender.problems import named_problem

COSTS = np.array([3, 1, 1, np.nan, 7, 2, np.inf, 2, 0.5])
ERRORS = np.array([1, 2, 3, 4, 5, -1, -2, -3, -4.0])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_each_gender_wins_its_own_real_tournaments(size):
    pairs = pair_by_gender(COSTS, ERRORS, 20_000, tournament_size=size, random_state=0)
    for won, members in zip(pairs.T, (range(5), range(5, 9)), strict=True):
        drawn = np.random.default_rng(1).choice(members, (20_000, size))
        expected = drawn[np.arange(20_000), np.nan_to_num(COSTS, nan=99)[drawn].argmin(axis=1)]
        assert set(won) <= set(members)
        assert (
            np.abs(np.bincount(won, minlength=9) - np.bincount(expected, minlength=9)).max() < 400
        )


@pytest.mark.parametrize("error", [0, np.nan, np.inf, -np.inf])
def test_an_error_with_no_sign_gives_a_random_gender(error):
    rng = np.random.default_rng(0)
    draws = [pair_by_gender([0, 1, 1], [error, 1, -1], 9, random_state=rng) for _ in range(300)]
    assert not any((pairs == 0).any(axis=0).all() for pairs in draws)
    assert np.mean([0 in pairs[:, 0] for pairs in draws]) == pytest.approx(0.5, abs=0.1)


def test_one_gender_alone_still_breeds():
    assert set(pair_by_gender([1, 2], [-1, -1], 99, random_state=0)[:, 0]) == {0, 1}
    assert pair_by_gender([1], [1], 2).tolist() == [[0, 0], [0, 0]]
    assert pair_by_gender([1], [1], 0).shape == (0, 2)


def test_a_seed_repeats():
    first, again, other = (pair_by_gender(COSTS, ERRORS, 30, random_state=s) for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([1, 2], [1], 1), {}, "shapes"),
        (([], [], 1), {}, "shapes"),
        (([[1]], [[1]], 1), {}, "shapes"),
        ((["a"], [1], 1), {}, "must be numbers"),
        (([1], [1], 1.5), {}, "pairs"),
        (([1], [1], 1), {"tournament_size": 0}, "tournament_size"),
    ],
)
def test_bad_input(arguments, options, cause):
    with pytest.raises(InputError, match=cause):
        pair_by_gender(*arguments, **options)


def test_the_deap_example_improves_on_its_first_population():
    pytest.importorskip("deap")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "deap_gender.py"))
    for name in ("without_gender", "with_gender", "random_gender"):
        first, later = (example["evolve"](named_problem("2"), example[name], n, 0) for n in (0, 8))
        assert later < first
