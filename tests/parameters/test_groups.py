import pickle

import numpy as np
import pytest

from dimorph.errors import InputError
from dimorph.model.intervals import interval
from dimorph.options import LOG_ODDS

rng = np.random.default_rng(0)
x, z = rng.uniform(0.1, 3, (2, 120))
scatter = 1 + 0.01 * rng.normal(size=120)
code = np.arange(120) % 4
LABELS = {"batch": np.array(list("abcd"))[code]}
SATURATION = "top*x/(half + x)"


def test_the_search_finds_one_form_and_the_constant_that_differs(fitted):
    y = (2 + code) * x**1.3 * scatter
    model = fitted({"x": x}, y, LABELS | {"day": np.arange(120) // 40})
    formula = pickle.loads(pickle.dumps(model.entry().formula))
    assert formula.groups.columns == ("batch",)
    np.testing.assert_allclose(
        [values for _, values in formula.by_group.values()], [[2, 3, 4, 5]], rtol=0.02
    )
    np.testing.assert_allclose(formula({"x": x} | LABELS), y / scatter, rtol=0.02)
    assert formula.in_group({"batch": "c"})(x)[2] == formula.at(x[:, None], LABELS)[2]
    assert model.entry().loss == pytest.approx(np.mean((formula({"x": x} | LABELS) - y) ** 2))
    low, high = interval(model.rivals, x[:, None], 0.9, True, LABELS)
    assert 0.8 < np.mean((low < y) & (y < high)) < 0.98
    with pytest.raises(InputError, match="no group 'e' in batch"):
        formula({"x": [1.0], "batch": ["e"]})


def test_an_exact_law_is_exact_in_every_group(fitted):
    y = (2 + code) * x / (0.3 + 0.2 * code**2 + x)
    model = fitted({"x": x}, y, LABELS, max_evaluations=500_000)
    assert (model.run.stop, len(model.entry().formula.by_group)) == ("exact", 2)
    np.testing.assert_allclose(model.entry().formula({"x": x} | LABELS), y, rtol=1e-9)


@pytest.mark.parametrize("count", [2, 6, 1000])
@pytest.mark.parametrize("differing", [(), ("half",), ("top", "half")])
def test_the_evidence_decides_which_constants_differ(fitted, count, differing):
    rng, groups = np.random.default_rng(count), np.repeat(range(count), 10)
    spread = np.linspace(0.7, 1.4, count)
    top, half = (rng.permutation(spread)[groups] ** (name in differing) for name in ("top", "half"))
    x = rng.uniform(0.1, 5, len(groups))
    y = top * x / (half + x) + 0.003 * rng.normal(size=len(x))
    formula = fitted({"x": x}, y, {"g": groups}, template=SATURATION, loss="mse").entry().formula
    assert tuple(formula.by_group) == differing
    assert np.std(formula.at(x[:, None], {"g": groups}) - y) < 0.0045


def test_a_redundant_factor_hides_no_difference(fitted):
    y = ((1 + 0.2 * code) * x**2 + (2 - 0.3 * code**2 / 3) * z) * scatter
    entry = fitted({"x": x, "z": z}, y, LABELS, template="k*(a*x**2 + b*z)").entry()
    np.testing.assert_allclose(entry.formula({"x": x, "z": z} | LABELS), y / scatter, rtol=0.02)


def test_each_group_gets_its_own_starts_where_it_needs_them(fitted):
    y = 2 * np.sin((3 + 4 * code) * x) + scatter
    formula = fitted({"x": x}, y, LABELS, template="a*sin(w*x) + c").entry().formula
    np.testing.assert_allclose(
        [values for _, values in formula.by_group.values()], [[3, 7, 11, 15]], rtol=1e-3
    )


def test_a_template_with_a_function_and_groups(fitted):
    entry = fitted({"x": x, "z": z}, z * x**1.5 + code, LABELS, template="z*f(x) + c").entry()
    assert entry.formula.by_group
    np.testing.assert_allclose(entry.filling.parts["f"](x), x**1.5, rtol=1e-8)
    found = {c.group: c.value for c in entry.parameters if c.name == "c"}
    assert found == pytest.approx({"a": 0, "b": 1, "c": 2, "d": 3}, abs=1e-8)


def test_a_shape_holds_in_every_group(fitted):
    y = 5 + (code - 0.5) * x * scatter
    for entry in fitted(
        {"x": x}, y, LABELS, constraints=["rises with x"], max_evaluations=3000
    ).front:
        for label in "abcd":
            assert (np.diff(entry.formula.in_group(label)(np.sort(x))) >= -1e-14).all()


@pytest.mark.parametrize("template", [None, "f(x) + c"])
def test_half_and_half_is_the_whole_search(fitted, template):
    given = {"x": x}, (1 / (1 + x) + code) * scatter, LABELS
    first = fitted(*given, template=template, max_evaluations=6000)
    second = fitted(*given, template=template, max_evaluations=6000, previous=first)
    assert second.front == fitted(*given, template=template, max_evaluations=12_000).front


def test_the_log_odds_may_differ_by_group(fitted):
    rng, groups = np.random.default_rng(0), np.arange(3000) % 3
    x = rng.uniform(-3, 3, 3000)
    y = 1.0 * (rng.logistic(size=3000) < 2 * x + 2 * groups - 1)
    formula = fitted({"x": x}, y, {"g": groups}, template="a*x + b", loss=LOG_ODDS).entry().formula
    np.testing.assert_allclose(formula.constants, [2, -1, 1, 3], atol=0.5)


def test_a_group_with_no_optimum_spoils_no_other(fitted):
    rng, (groups, t) = np.random.default_rng(0), np.indices((12, 12)).reshape(2, -1)
    sigmoid = rng.uniform(150, 400, 12)[groups] * np.exp(-np.exp(-0.3 * (t - 3)))
    y = np.where(groups < 3, 40 * np.exp(0.1 * t + 0.01 * t**2), sigmoid) * rng.normal(1, 0.02, 144)
    values = fitted({"x": t * 1.0}, y, {"g": groups}, template="gompertz").entry().formula
    errors = values.at(np.c_[t * 1.0], {"g": groups}) / y - 1
    assert np.abs(errors[groups >= 3]).max() < 0.1
