"""A saved state goes on exactly, and a damaged one is refused."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from arrays import find_formulas

from dimorph.errors import InputError
from dimorph.model.model_file import dumps, loads
from dimorph.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (600, 3))
Y = X[:, 0] ** 1.3 / X[:, 1] + np.sin(3 * X[:, 2]) + RNG.normal(0, 0.05, 600)


def search(evaluations, previous=None, y=Y, **options):
    previous = previous and loads(dumps(previous)).models[0]
    return find_formulas(X, y, max_evaluations=evaluations, previous=previous, **options)


def outcome(result):
    return (
        result.front,
        result.chosen,
        result.run.evaluations,
        result.run.stop,
    )


@pytest.fixture(scope="module")
def saved():
    return search(6000)


@pytest.mark.parametrize(
    "settings",
    [None, "ggep", Settings(islands=2, restarts=False), Settings(islands=20)],
    ids=["default", "ggep", "two", "many"],
)
def test_any_pieces_on_any_threads_add_up_to_the_whole(settings):
    pieces, state = [(0, 2), (900, 2), (1, 1), (14_099, 1), (15_000, 2), (30_000, 1)], None
    for evaluations, n_jobs in pieces:
        result = search(evaluations, state, settings=settings, n_jobs=n_jobs)
        state = result
    assert outcome(result) == outcome(search(60_000, settings=settings))


def test_a_solved_search_stays_solved():
    y = X[:, 0] / X[:, 1]
    first = search(50_000, y=y)
    assert first.run.stop == "exact"
    assert outcome(search(50_000, first, y)) == outcome(first)


def test_other_data_are_refused(saved):
    with pytest.raises(InputError, match="other data"):
        search(0, saved, Y + (np.arange(600) == 7))


def test_other_settings_restart_from_what_they_allow_of_the_front(saved):
    with pytest.warns(UserWarning, match="other settings"):
        result = search(0, saved, max_size=60)
    assert result.front[-1].loss < 1.1 * saved.front[saved.chosen].loss
    with pytest.warns(UserWarning, match="other settings"):
        result = search(2000, saved, operators=["+", "*"], max_size=9)
    for member in result.front:
        assert not any(word in repr(member.tree) for word in ("'/'", "pow", "sin", "cos", "exp"))


def places(value, path=()):
    """The path to each part of a state. Of a list, the first and the last stand for all."""
    if path:
        yield path
    if isinstance(value, dict):
        for key in value:
            yield from places(value[key], (*path, key))
    elif isinstance(value, list) and value:
        for index in {0, len(value) - 1}:
            yield from places(value[index], (*path, index))


def damaged(model, path, value):
    state = part = copy.deepcopy(model.state)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return replace(model, state=state)


def test_any_change_to_the_islands_is_refused(saved):
    for path in places(saved.state["search"], ("search",)):
        with pytest.raises(InputError, match="damaged"):
            search(1000, damaged(saved, path, "?"))


@pytest.mark.filterwarnings("ignore:the saved search used")
@pytest.mark.parametrize("value", [None, "?", [], 10**400])
def test_damage_elsewhere_is_refused_or_does_no_harm(saved, value):
    for path in places({key: part for key, part in saved.state.items() if key != "search"}):
        try:
            result = search(0, damaged(saved, path, value))
        except InputError:
            continue
        assert result.front[result.chosen].loss <= 1.05 * Y.var(), path
        assert 0 <= result.run.evaluations < 10**6, path
        assert result.run.seconds >= 0, path


@pytest.mark.parametrize("state", [{}, [], "state", 3])
def test_something_else_is_refused(saved, state):
    with pytest.raises(InputError, match="damaged"):
        search(0, replace(saved, state=state))
