"""Tournaments, pairing, replacement and the flood, against versions that follow the text."""

from collections import Counter

import numpy as np
import pytest

from dimorph.evolution.kernel_settings import make_rules
from dimorph.kernels.gep.mating import select_parents
from dimorph.kernels.gep.ranking import new_ranking
from dimorph.kernels.gep.survival import accept, flood
from dimorph.kernels.jit import kernel
from dimorph.kernels.rng import new_state
from dimorph.settings import Settings


@kernel
def _select(ranking, parents, settings, rng):
    select_parents(ranking, parents, settings[0], rng)


@kernel
def _accept(ranking, settings, rng):
    accept(ranking, settings[0].children, settings[0], rng)


@kernel
def _flood(ranking, settings):
    return flood(ranking, settings[0])


def ranked(costs, genders, population=None, **changes):
    """The first `population` are the living, and the rest their children."""
    population = population or len(costs)
    settings = Settings.preset("ggep", population=population, **changes)
    ranking = new_ranking(population, settings.children, settings.genders, settings.sections)
    ranking.costs[: len(costs)], ranking.genders[: len(costs)] = costs, genders
    ranking.kin[:] = np.arange(len(ranking.kin))
    ranking.order[:population] = np.argsort(ranking.costs[:population], kind="stable")
    return ranking, make_rules(settings, ("+",), 1, 9)


def pairs(ranking, rules, count=10_000, seed=0):
    parents = np.zeros(2 * count, np.int64)
    _select(ranking, parents, rules, new_state(seed))
    return parents.reshape(-1, 2)


def shares(slots, count):
    return np.bincount(np.ravel(slots), minlength=count) / np.size(slots)


def real_tournaments(costs, members, size, count=20_000):
    drawn = np.random.default_rng(0).choice(members, (count, size))
    return drawn[np.arange(count), np.asarray(costs)[drawn].argmin(axis=1)]


COSTS = [3, 1, 1, 7, 1, np.inf, 2, 5, 5, 0.5, np.inf, 4]
GENDERS = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0])


@pytest.mark.parametrize("size", [1, 2, 6])
def test_winners_are_those_of_real_tournaments_also_among_ties(size):
    won = pairs(*ranked(COSTS, 0, gender="none", tournament_share=size / 12))
    expected = shares(real_tournaments(COSTS, range(12), size), 12)
    assert shares(won, 12) == pytest.approx(expected, abs=0.015)


def test_each_gender_holds_half_the_tournaments_under_its_own_pressure():
    won = pairs(*ranked(COSTS, GENDERS, tournament_share=4 / 12, female_tournament_share=2 / 12))
    assert (GENDERS[won].sum(axis=1) == 1).all()
    for gender, size in [(0, 2), (1, 4)]:
        expected = shares(real_tournaments(COSTS, np.flatnonzero(gender == GENDERS), size), 12)
        assert shares(won[GENDERS[won] == gender], 12) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("gender", [0, 1])
def test_a_gender_that_is_alone_breeds_within_itself(gender):
    won = pairs(*ranked(COSTS, gender, tournament_share=0.25))
    expected = shares(real_tournaments(COSTS, range(12), 3), 12)
    assert shares(won, 12) == pytest.approx(expected, abs=0.015)


def test_a_single_female_is_in_every_pair():
    assert (pairs(*ranked(COSTS, np.arange(12) != 5), 100) == 5).any(axis=1).all()


@pytest.mark.parametrize("seed", range(10))
def test_many_genders_meet_the_most_opposite_that_lives(seed):
    rng = np.random.default_rng(seed)
    genders = rng.integers(8, size=12)
    won = genders[pairs(*ranked(rng.random(12), genders, sections=3), 200, seed)]
    for first, second in won.tolist():
        assert (first ^ second).bit_count() == max(
            (first ^ g).bit_count() for g in genders.tolist()
        )
    turns = Counter(won[:, 0].tolist())
    assert set(turns) == set(genders)
    assert max(turns.values()) - min(turns.values()) <= 1


def test_without_cross_mating_the_same_winners_pair_at_random():
    won = pairs(*ranked(COSTS, GENDERS, cross_mating=False))
    assert sorted(won.flat) == sorted(pairs(*ranked(COSTS, GENDERS)).flat)
    assert np.mean(GENDERS[won].sum(axis=1) == 1) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("size", [1, 2, 6])
def test_shared_tournaments_pair_across_for_as_long_as_they_can(size):
    won = pairs(*ranked(COSTS, GENDERS, separate_tournaments=False, tournament_share=size / 12))
    expected = shares(real_tournaments(COSTS, range(12), size), 12)
    assert shares(won, 12) == pytest.approx(expected, abs=0.015)
    assert np.sum(GENDERS[won].sum(axis=1) == 1) == np.bincount(GENDERS[won].flat).min()


@pytest.mark.parametrize("seed", range(10))
def test_the_fittest_winner_chooses_the_mate_that_cancels_its_error(seed):
    rng = np.random.default_rng(seed)
    costs, errors = rng.random(30), rng.normal(size=30)
    left = pairs(*ranked(costs, errors > 0), 8, seed).ravel().tolist()
    expected = []
    while left:
        left.remove(chooser := min(left, key=costs.__getitem__))
        others = [other for other in left if errors[other] * errors[chooser] < 0]
        left.remove(mate := min(others, key=lambda other: abs(errors[other] + errors[chooser])))
        expected.append([chooser, mate])
    ranking, rules = ranked(costs, errors > 0, mate_choice=8)
    ranking.errors[:30, 0] = errors
    assert pairs(ranking, rules, 8, seed).tolist() == expected


@pytest.mark.parametrize("choice", [2, 100])
def test_mate_choice_stays_across_genders_where_errors_are_unknown(choice):
    ranking, rules = ranked(COSTS, GENDERS, mate_choice=choice)
    ranking.errors[:] = np.nan
    assert (GENDERS[pairs(ranking, rules, 100)].sum(axis=1) == 1).all()


def survivors(costs, genders, population, seed=0, **changes):
    ranking, rules = ranked(costs, genders, population, **changes)
    _accept(ranking, rules, new_state(seed))
    assert sorted(ranking.order) == list(range(len(costs)))
    living = ranking.order[:population]
    assert ranking.costs[living].tolist() == sorted(np.asarray(costs)[living])
    return living


def replace_slowly(costs, genders, population, size, rng):
    old, placed = list(range(population)), []
    best = {min((i for i in old if genders[i] == g), key=costs.__getitem__) for g in set(genders)}
    for child in range(population, len(costs)):
        counts = Counter(genders[i] for i in old + placed)
        spare = [i for i in old if i not in best]
        larger = max(sorted({genders[i] for i in spare}), key=counts.__getitem__)
        members = rng.choice([i for i in spare if genders[i] == larger], size)
        old.remove(max(members, key=costs.__getitem__))
        placed.append(child)
    return old + placed


@pytest.mark.parametrize("gender", ["none", "sign"])
def test_replacement_follows_the_text(gender):
    costs = [*COSTS, 9, 0.1, 9, np.inf, 2, 2]
    genders = [*GENDERS, 1, 0, 0, 1, 1, 1] if gender == "sign" else [0] * 18
    ranking, rules = ranked(costs, genders, 12, gender=gender, tournament_share=0.25)
    fast, state, rng = [], new_state(0), np.random.default_rng(0)
    for _ in range(2000):
        copy = type(ranking)(*map(np.copy, ranking))
        _accept(copy, rules, state)
        fast.append(copy.order[:12])
    slow = [replace_slowly(costs, genders, 12, 3, rng) for _ in range(2000)]
    assert 12 * shares(fast, 18) == pytest.approx(12 * shares(slow, 18), abs=0.05)


def test_replacement_favours_the_rarer_gender_unless_switched_off():
    costs, genders = np.arange(30.0), np.array([1] * 16 + [0] * 4 + [1, 0] * 5)
    assert genders[survivors(costs, genders, 20, tournament_share=1)].sum() == 11
    off = survivors(costs, genders, 20, tournament_share=1, balance_replacement=False)
    assert genders[off].sum() == 15


@pytest.mark.parametrize("contest", [False, True])
@pytest.mark.parametrize("sections", [1, 3])
def test_the_best_of_each_gender_always_survives(sections, contest):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        costs = np.where(rng.random(40) < 0.2, np.inf, rng.integers(12, size=40))
        genders = rng.integers(2**sections, size=40)
        changes = {"sections": sections, "contest": contest, "mating_share": 1}
        living = survivors(costs, genders, 20, seed, **changes)
        old = living[living < 20]
        for gender in set(genders[:20]):
            best = costs[:20][genders[:20] == gender].min()
            assert costs[old[genders[old] == gender]].min() == best
        if contest:
            assert (costs[living] <= np.sort(costs[:20])).all()
        else:
            assert len(old) == len(set(genders[:20]))


def test_in_a_contest_only_the_best_of_kin_keeps_its_cost():
    ranking, rules = ranked([1, 2, 3, 4, 1.5, 2.5], 0, 4, gender="none", contest=True)
    ranking.kin[4:] = ranking.kin[1], ranking.kin[0]
    _accept(ranking, rules, new_state(0))
    living = ranking.costs[ranking.order[:4]].tolist()
    assert living[:2] == [1, 1.5]
    assert not {2, 2.5} & set(living)


@pytest.mark.parametrize("share", [0.3, 0.5, 1])
def test_the_flood_takes_the_worse_share_of_each_gender_that_has_grown_alike(share):
    floods = Counter()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        genders = rng.permutation(20) < rng.integers(1, 20)
        costs = 10.0 ** rng.integers(-9, 9) * (1 + rng.random(2)[1 * genders] * rng.random(20))
        costs[rng.integers(20)] = np.inf
        expected = []
        for gender in (0, 1):
            own = sorted(np.flatnonzero(genders == gender), key=costs.__getitem__)
            finite = costs[own][costs[own] < np.inf]
            alike = len(finite) > 0 and finite.std() < 0.1 * finite.mean()
            expected += own[max(1, len(own) - int(share * len(own))) :] if alike else []
            floods[bool(alike)] += 1
        ranking, rules = ranked(costs, genders, flood_share=share)
        drowned = _flood(ranking, rules)
        assert ranking.spare[:drowned].tolist() == expected
    assert min(floods[True], floods[False]) > 20
