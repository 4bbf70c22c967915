import json
import math
import pickle

import numpy as np
import pytest

from dimorph import Formula, InputError, Search, Settings
from dimorph.blackbox import history
from dimorph.blackbox.proposers.breeding import Breeding

X = np.linspace(0.05, 3, 40)


def judge(law):
    """Sees a formula only through its running integral."""
    reference = np.cumsum(Formula.parse(law, ["x"])(X))

    @np.errstate(all="ignore")
    def run(candidate):
        errors = (reference - np.cumsum(candidate.formulas["formula"](X))) / reference.std()
        return np.mean(errors**2), errors.reshape(2, -1).mean(axis=1)

    return run


def new(seed=0, **changes):
    return Search(["x"], **{"ranges": {"x": (0, 3)}, "random_state": seed} | changes)


def drive(search, run, runs, batch=10):
    asked = []
    for _ in range(runs // batch):
        candidates = search.ask(batch)
        for candidate in reversed(candidates):
            search.tell(candidate.id, *run(candidate))
        asked += candidates
    return asked


@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_a_law_is_fitted_from_costs_alone_in_any_unit(scale):
    run, searches = judge(f"{scale}*(1.7*x - 0.6*x**2)"), [new(seed) for seed in range(3)]
    for search in searches:
        drive(search, lambda candidate: run(candidate)[:1], 250)
    assert np.median([search.best.cost for search in searches]) < 5e-3


@pytest.mark.parametrize("offset", [-50.0, 1000.0])
def test_a_cost_may_be_negative_or_mostly_constant(offset):
    run, searches = judge("2*exp(-1.5*x)"), [new(seed) for seed in range(3)]
    for search in searches:
        drive(search, lambda candidate: [run(candidate)[0] + offset], 200)
    assert np.median([search.best.cost for search in searches]) - offset < 2e-3


def test_guesses_come_first_and_their_constants_are_tuned():
    guesses = ["0.3*x*(1 - exp(-x/1.2))", "x*0.3*(1 - exp(-x/1.2))", Formula.parse("x")]
    costs = []
    for seed in range(3):
        search = new(seed, guesses=guesses)
        asked = drive(search, judge("0.41*x*(1 - exp(-x/0.7))"), 150)
        assert [str(c.formulas["formula"]) for c in asked[:2]] == [guesses[0], "x"]
        costs.append(search.best.cost)
    assert np.median(costs) < 1e-5


def test_operators_of_ones_own_and_of_a_guess(tmp_path):
    operators = ["+", "*", "sat(a) = a/(1 + a)"]
    search = new(operators=operators, guesses=["sat(2*x)", "g(x) where g(a) = exp(-0.5*a)"])
    asked = drive(search, judge("2*(3*x)/(1 + 3*x) + exp(-0.8*x)"), 300)
    assert search.best.cost < 1e-4 and sum("sat(" in c.texts["formula"] for c in asked) > 20
    search.save(tmp_path / "search.json")
    assert Search.load(tmp_path / "search.json").ask(5) == search.ask(5)


def test_each_output_gets_its_formula():
    points = np.random.default_rng(0).uniform(1, 2, (30, 2))
    wanted = {"a": 3 * points[:, 0], "b": -0.5 * points[:, 1]}

    def run(candidate):
        errors = np.array([wanted[name] - f(points) for name, f in candidate.formulas.items()])
        return np.mean(errors**2), errors.mean(axis=1)

    search = Search(["u", "v"], ["a", "b"], ranges={"u": (1, 2), "v": (1, 2)}, random_state=0)
    drive(search, run, 400)
    assert search.best.cost < 1e-3 * np.var(wanted["a"])


@pytest.mark.parametrize("settings", [None, "gep", "ggep", Settings(tuning=False, population=4)])
def test_candidates_are_new_finite_small_and_as_printed(settings):
    search = new(ranges={"x": (-1, 3)}, settings=settings, max_size=20)
    formulas = [c.formulas["formula"] for c in drive(search, judge("x**2 - x"), 250)]
    grid = np.linspace(-1, 3, 401)
    values = np.array([formula(grid) for formula in formulas])
    assert len(formulas) == 250 and np.isfinite(values).all()
    for k in range(1, 250):
        assert not np.isclose(values[:k], values[k], rtol=1e-12, atol=0).all(axis=1).any()
    assert all(f.size <= 20 for f in formulas)
    assert np.array_equal([Formula.parse(str(f), ["x"])(grid) for f in formulas], values)


def test_a_finite_space_runs_out():
    search = new(operators=["+"], max_size=3, settings=Settings(constants=(), genes=1, head=1))
    assert sorted(str(c.formulas["formula"]) for c in search.ask(5)) == ["2*x", "x"]


def test_failures_are_ordinary_results():
    search, run = new(), judge("2*x")
    failures = [None, math.nan, math.inf, -math.inf]
    for candidate, cost in zip(search.ask(40), failures * 10, strict=True):
        search.tell(candidate.id, cost, bias=math.nan)
    assert (search.best, search.front, search.failed) == (None, [], 40)
    drive(search, lambda c: run(c) if c.id % 3 else [None], 200)
    assert search.best.cost < 1e-6


@pytest.mark.parametrize("cost", [0.0, 1.0, 1e308, -1e308, 5e-324])
def test_flat_and_extreme_costs(cost):
    for run in (lambda c: (cost, 0), lambda c: (cost * (-1) ** c.id, [cost, -cost])):
        assert len(drive(new(), run, 50)) == 50


def test_the_front_holds_the_best_of_each_size():
    search, run = new(), judge("sin(2*x) + x")
    told = [(c.size, run(c)[0]) for c in drive(search, run, 150)]
    wanted = {(s, c) for s, c in told if all(d > c for t, d in told if t <= s and d != c)}
    assert [(c.size, c.cost) for c in search.front] == sorted(wanted)
    assert search.best.cost == min(cost for _, cost in told)


@pytest.mark.parametrize("sections", [1, 2, 9])
def test_the_bias_gives_the_gender(sections):
    search = new(settings=Settings(population=48, tuning=False))
    drive(search, lambda c: (1 + c.id % 7, [(-1) ** c.id] * sections), 60)
    ranking = search._breeding.ranking
    living = ranking.costs < math.inf
    male = 2 ** min(sections, 4) - 1
    assert set(ranking.genders[living]) == {0, male}
    assert (ranking.genders[living] == male * (ranking.errors[living, 0] > 0)).all()


@pytest.mark.parametrize("settings", [None, Settings.preset("ggep", population=20)])
def test_saving_and_pickling_change_nothing(tmp_path, settings):
    search, run = new(guesses=["x"], settings=settings), judge("x/(1 + x)")
    search.add("0.5*x", 0.3, [0.1, -0.2])
    drive(search, lambda c: run(c) if c.id % 9 else [None], 80)
    waiting = search.ask(3)
    search.save(tmp_path / "search.json")
    copies = [Search.load(tmp_path / "search.json"), pickle.loads(pickle.dumps(search))]
    courses = []
    for each in (search, *copies):
        assert each.pending == waiting
        for candidate in waiting:
            each.tell(candidate.id, *run(candidate))
        courses.append((drive(each, run, 50), each.front))
    assert courses[0] == courses[1] == courses[2]


@pytest.mark.parametrize("changes", [{}, {"template": "x*f(x)"}], ids=["plain", "template"])
def test_loading_breeds_nothing_and_repeats_a_restart(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(history, "PATIENCE", 20)
    search, run, path = new(**changes), judge("x/(1 + x) + sin(9*x)"), tmp_path / "search.json"
    (late,) = search.ask()
    while search.history.runs >= search.told - 10:
        drive(search, run, 10)
    search.save(path)
    Search.load(path).save(path)
    with monkeypatch.context() as patch:
        patch.delattr(Breeding, "attempt")
        loaded = Search.load(path)
    courses = []
    for each in (search, loaded):
        each.tell(late.id, *run(late))
        courses.append((drive(each, run, 40), each.front, each.chosen))
    assert courses[0] == courses[1]


def test_a_search_that_cannot_be_repeated_keeps_its_results(tmp_path):
    search, run, path = new(), judge("x/(1 + x)"), tmp_path / "search.json"
    asked = drive(search, run, 60) + search.ask(2)
    search.save(path)
    saved = json.loads(path.read_text())
    saved["arguments"]["random_state"] = 1
    path.write_text(json.dumps(saved))
    loaded = Search.load(path)
    assert (loaded.front, loaded.pending) == (search.front, search.pending)
    assert not {str(c.texts) for c in asked} & {str(c.texts) for c in drive(loaded, run, 60)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "damaged"), ("[]", "damaged"), ('{"format": "dimorph search", "version": 2}', "later")],
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "search.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        Search.load(tmp_path / "search.json")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"variables": []}, "variables"),
        ({"variables": ["x", "x"]}, "twice"),
        ({"outputs": list("abcdefghijklmnopq")}, "1 to 16"),
        ({"ranges": {"y": (0, 1)}}, "not a variable"),
        ({"ranges": {"x": (1, 0)}}, "lesser first"),
        ({"ranges": {"x": (0, math.inf)}}, "finite"),
        ({"guesses": ["x", "y"]}, "number 2: there is no variable 'y'"),
        ({"guesses": ["log(-x)"]}, "not finite"),
        ({"guesses": ["x + 1"], "max_size": 2}, "max_size"),
        ({"guesses": ["x"], "outputs": ["a", "b"]}, "each output"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_arguments(changes, cause):
    with pytest.raises(InputError, match=cause):
        Search(**{"variables": ["x"]} | changes)


def test_a_bad_tell_loses_nothing():
    search = new()
    search.ask(2)
    search.tell(np.int64(0), np.float32(2), bias=np.array([1, -1]))
    for call, cause in [
        ((0, 1.0), "told before"),
        ((2, 1.0), "never asked"),
        ((1, "1.0"), "cost"),
        ((1, [1, 2]), "one number"),
        ((1, 1.0, 0.5), "sections"),
    ]:
        with pytest.raises(InputError, match=cause):
            search.tell(*call)
    search.tell(1, 1)
    assert (search.best.id, search.best.cost, search.pending) == (1, 1.0, [])
