"""Blending by signed error, and what came with it: long biases, points, constraints, `chosen`."""

import numpy as np
import pandas as pd
import pytest

from dimorph import Formula, InputError, Search, Settings
from dimorph.blackbox.bias import Bias
from dimorph.blackbox.probes import pick_probes
from dimorph.blackbox.proposers.blending import Blending
from dimorph.blackbox.response import fit_response
from dimorph.formula.template import Template

X = np.linspace(0.05, 3, 120)


def solver(law, x=X, noise=0.0):
    """Sees a formula only through its running integral."""
    reference = np.cumsum(Formula.parse(law, ["x"])(x))
    spread = reference.std()
    reference += noise * spread * np.random.default_rng(0).standard_normal(len(x))

    @np.errstate(all="ignore")
    def run(candidate):
        errors = (reference - np.cumsum(candidate.formulas["formula"](x))) / spread
        return np.mean(errors**2), errors

    return run


def new(seed=0, **changes):
    return Search(["x"], **{"ranges": {"x": (0, 3)}, "random_state": seed} | changes)


def drive(search, run, runs):
    asked = []
    while len(asked) < runs:
        asked += (batch := search.ask(4))
        assert len(batch) == 4
        for candidate in batch:
            search.tell(candidate.id, *run(candidate))
    return asked


def median_cost(run, runs, **changes):
    searches = [new(seed, **changes) for seed in range(3)]
    for search in searches:
        drive(search, run, runs)
    return np.median([search.best.cost for search in searches])


def test_it_is_the_signs_that_pay():
    run, rng = solver("3*x*exp(-x) - 0.5"), np.random.default_rng(0)

    def scrambled(candidate):
        cost, errors = run(candidate)
        return cost, errors * rng.choice([-1, 1], len(errors))

    controls = [median_cost(each, 48) for each in (scrambled, lambda c: run(c)[:1])]
    controls.append(median_cost(run, 48, settings=Settings(gender="none")))
    assert median_cost(run, 48) < min(1e-3, min(controls) / 10)


@pytest.mark.parametrize("seed", range(8))
def test_the_blend_cancels_errors_that_are_linear(seed):
    rng = np.random.default_rng(seed)
    basis, senses = rng.normal(size=(3, 32)), rng.normal(size=(50, 32))
    behaviours = 5 + (rng.normal(size=(20, 3)) + 1) @ basis
    errors = (5 - behaviours) @ senses.T
    order = np.argsort((errors**2).sum(axis=1))
    response = fit_response(behaviours[order, None], errors[order])
    target, left = response.blend(0.1)
    assert np.sum((senses @ (target - 5)) ** 2) < 0.1 * response.errors @ response.errors

    model, change = response.surrogate(target, left, 1.0), rng.normal(size=32)
    miss = (np.diag(model.scale) + model.left.T @ model.right) @ (target + change) - model.target
    assert left * miss @ miss == pytest.approx(response.effect(change), rel=1e-3)
    assert response.effect(basis[0]) == pytest.approx(np.sum((senses @ basis[0]) ** 2), rel=0.3)


def test_an_oscillation_that_is_far_out_of_phase_is_found():
    @np.errstate(all="ignore")
    def swing(force):
        grid = np.linspace(-3, 3, 200)
        table, x, v, path = force(grid), np.array([0.5, 1.5, 2.5]), 0.0, []
        for _ in range(40):
            v += 0.08 * np.interp(x, grid, table)
            path.append(x := x + 0.08 * v)
        return np.array(path)

    reference = swing(lambda x: -9.81 * np.sin(x))

    def run(candidate):
        errors = (reference - swing(candidate.formulas["formula"])) / reference.std()
        return np.mean(errors**2), errors

    assert median_cost(run, 100, ranges={"x": (-3, 3)}) < 1e-2


def test_failed_runs_and_missing_biases_do_not_stop_it():
    run = solver("2*x/(0.5 + x)")

    def fragile(candidate):
        if candidate.formulas["formula"](X).min() < 0:
            return [None]
        return run(candidate)[: 1 + (candidate.id % 5 > 0)]

    assert median_cost(fragile, 60) < 1e-3


def test_runs_go_to_breeding_where_the_bias_misleads():
    law, other, shares = solver("2*x/(0.5 + x)"), solver("-5*x"), []
    for run in (law, lambda c: (law(c)[0], other(c)[1])):
        searches = [new(seed) for seed in range(3)]
        for search in searches:
            drive(search, run, 60)
        shares.append(np.mean([t.origin == "blend" for s in searches for t in s.history.trials]))
    assert shares[0] > 0.6 and shares[1] < shares[0] - 0.15


@pytest.mark.parametrize("count", [257, 5000, 100_000])
def test_a_summary_is_linear_and_keeps_lengths_in_any_order(count):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, count)
    smooth, other = np.sin(5 * x), rng.normal(size=count)
    a, b, both, mixed = (
        Bias.of(e).summary for e in (smooth, other, smooth - 2 * other, rng.permutation(smooth))
    )
    np.testing.assert_allclose(both, a - 2 * b, atol=1e-5 * np.abs(both).max())
    assert a @ a == pytest.approx(smooth @ smooth, rel=0.01)
    assert mixed @ mixed == pytest.approx(smooth @ smooth, rel=0.4)


def test_a_long_bias_is_kept_for_the_front_and_loading_repeats_no_blend(tmp_path, monkeypatch):
    search, run = new(), solver("2*x/(0.5 + x)", np.linspace(0.05, 3, 100_000))
    drive(search, run, 24)
    waiting = search.ask(3)
    np.testing.assert_array_equal(search.best.bias, run(search.best)[1])
    search.save(path := tmp_path / "search.json")
    assert path.stat().st_size < 1.1e6 * len(search.front) + 5000 * 24
    with monkeypatch.context() as patch:
        patch.delattr(Blending, "attempt")
        loaded = Search.load(path)
    assert (loaded.front, loaded.pending) == (search.front, waiting)
    assert drive(loaded, run, 12) == drive(search, run, 12)
    with pytest.raises(InputError, match="limit is 100,000"):
        search.tell(waiting[0].id, 1.0, np.ones(100_001))


def test_points_take_the_place_of_the_box(tmp_path):
    t = np.random.default_rng(0).uniform(0, 2, 5000)
    frame = pd.DataFrame({"idle": "text", "b": 2 * t, "a": t})
    search = Search(["a", "b"], points=frame, guesses=["2*a", "b", "a*b"], random_state=0)
    asked = search.ask(30)
    assert [c.texts["formula"] for c in asked[:2]] == ["2*a", "a*b"]  # b is 2*a on the points
    assert all(np.isfinite(c.formulas["formula"](np.c_[t, 2 * t])).all() for c in asked)
    search.save(tmp_path / "search.json")
    assert Search.load(tmp_path / "search.json").ask(5) == search.ask(5)
    rare = np.r_[np.random.default_rng(0).random(50_000), 40.0][None]
    assert pick_probes(rare, 1).max() == 40 and np.median(pick_probes(rare, 1)) < 1


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ({"a": [1, 2]}, "no column 'b'"),
        (np.ones((5, 3)), "a column for each"),
        ([[1, 2], [np.nan, 3]], "finite"),
        ([[1, 2], [1, 3]], "state its range"),
        ([["x", "y"]] * 2, "real numbers"),
    ],
)
def test_bad_points(points, cause):
    with pytest.raises(InputError, match=cause):
        Search(["a", "b"], points=points)


def test_every_candidate_obeys_the_constraints(tmp_path):
    search = new(constraints=["rises with x", "formula >= 0", "no exp in exp", "constants <= 3"])
    asked = drive(search, solver("2*x/(0.5 + x)"), 60)
    for formula in (candidate.formulas["formula"] for candidate in asked):
        values = formula(np.linspace(0, 3, 200))
        assert values.min() >= 0 and np.diff(values).min() >= -1e-12 and len(formula.constants) <= 3
    assert search.best.cost < 1e-2
    search.save(tmp_path / "search.json")
    assert Search.load(tmp_path / "search.json").ask(4) == search.ask(4)
    with pytest.raises(InputError, match="guesses, number 1: it cannot be proved"):
        new(constraints=["rises with x"], guesses=["-x"])


def test_narrow_bounds_far_from_one_are_met():
    asked = drive(new(constraints=["1000 < formula < 1001"]), solver("1000.2 + 0.2*x"), 16)
    assert all(abs(c.formulas["formula"](X) - 1000.5).max() < 0.5 for c in asked)


def test_a_constraint_holds_for_the_output_that_it_names():
    search = new(outputs=["y", "b"], constraints=["y < 0", "b > 0", "size <= 7"])
    for y, b in (candidate.formulas.values() for candidate in search.ask(10)):
        assert y(X).max() < 0 < b(X).min() and max(y.size, b.size) <= 7


@pytest.mark.parametrize("noisy", ["reference", "solver", "neither"])
def test_chosen_leaves_out_what_fits_only_noise(noisy):
    run, rng = solver("1.5*x", noise=0.1 * (noisy == "reference")), np.random.default_rng(0)
    if noisy == "neither":
        run = solver("1.5*x + 0.05*x**2")

    def scattered(candidate):
        return [run(candidate)[0] + 0.01 * (1 + 0.2 * rng.standard_normal())]

    # With a noisy solver, about one search in six chooses a longer formula.
    seeds = range(9 if noisy == "solver" else 3)
    searches = [new(seed, guesses=["x"]) for seed in seeds]
    assert searches[0].chosen is None
    for search in searches:
        drive(search, scattered if noisy == "solver" else run, 100)
    sizes = [search.chosen.size for search in searches]
    if noisy == "neither":
        assert min(sizes) > 3 and np.median([search.chosen.cost for search in searches]) < 1e-6
    else:
        assert np.median(sizes) == 3 < np.mean([search.best.size for search in searches])


@pytest.mark.parametrize(
    ("template", "guess"),
    [("top*x/(half + x)", "1*x/(1 + x)"), ("x*f(1 + x/2) + c", "x*(1/(1 + x/2)) + 0.3")],
)
def test_a_template_is_kept_and_its_gaps_are_filled(template, guess, tmp_path):
    run, form, costs = solver("2*x/(0.5 + x)"), Template.parse(template, ["x"]), []
    for seed in range(3):
        search = new(seed, template=template, guesses=[guess])
        search.add("sin(x)", 5.0)  # which has another form
        assert all(form.matched(c.formulas["formula"].tree) for c in drive(search, run, 40))
        costs.append(search.best.cost)
    assert np.median(costs) < 1e-3
    search.save(tmp_path / "search.json")
    assert drive(Search.load(tmp_path / "search.json"), run, 8) == drive(search, run, 8)


def test_each_function_of_a_template_sees_only_its_arguments():
    template = {"p": "f(a) + g(b)", "q": "k*f(b)"}
    search = Search(["a", "b"], ["p", "q"], template=template, random_state=0)
    corners = np.array([[1.0, 2], [1, 3], [4, 2], [4, 3]])
    for p, q in (candidate.formulas.values() for candidate in search.ask(40)):
        assert p(corners) @ [1, -1, -1, 1] == pytest.approx(0, abs=1e-9 * np.abs(p(corners)).max())
        assert "a" not in q.used_variables


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"template": "2*x"}, "unknown names"),
        ({"template": "f(log(-x))"}, "not finite"),
        ({"template": "f(x)", "outputs": ["a", "b"]}, "for each output"),
        ({"template": "x*f(x)", "guesses": ["sin(x)"]}, "must be the template"),
    ],
)
def test_bad_templates(changes, cause):
    with pytest.raises(InputError, match=cause):
        new(**changes)


def test_a_rough_candidate_has_few_digits():
    search = Search(["a", "b"], operators=["+", "-", "*"], random_state=0)
    constants = [value for c in search.ask(80) for value in c.formulas["formula"].constants]
    assert [value for value in constants if float(f"{value:.7g}") != value] == []
