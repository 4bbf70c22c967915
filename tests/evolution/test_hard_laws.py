"""The parts of the search that hard tables need."""

import numpy as np
import pytest
from arrays import find_formulas

from dimorph import Formula
from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.island import COMPOUNDS
from dimorph.evolution.screening import Screen
from dimorph.evolution.symmetry import Symmetries
from dimorph.formula.evaluate import evaluate, expanded
from dimorph.formula.operator_sets import DEFAULT_OPERATORS
from dimorph.formula.tree import call, constant, operators_in, size, variable, walk
from dimorph.inference.archive import Archive
from dimorph.inference.links import OUTERS, Link
from dimorph.structure.scalar import Structure

NAMES = ("a", "b", "c", "d", "e")
X = np.random.default_rng(0).uniform(1, 3, (1000, 5))


def tree(text):
    return Formula.parse(text, NAMES).tree


def structure(text):
    return Structure.of(X, evaluate(tree(text), X.T), loss="mse")


def fitter(text):
    return Archipelago(structure(text)).fitter


@pytest.mark.parametrize(
    ("law", "groups"),
    [
        ("a**2*e/(1 + b*c/d)", {"b*c/d"}),
        ("d*sqrt(1 + a/b**2)", {"b**2/a"}),
        ("e*log(3 + a*b)*(c + d)", {"a*b", "c/d"}),
        ("e/(20 + (a - b)**2 + (c + d)**2)", {"a - b", "c + d"}),
    ],
)
@np.errstate(all="ignore")  # as in a search
def test_a_laws_groups_are_among_the_reductions(law, groups):
    symmetries = Symmetries(structure(law).part, DEFAULT_OPERATORS)
    found = [{str(Formula(g, NAMES)) for g in r.groups} for r in symmetries.reductions]
    assert groups in found


@np.errstate(all="ignore")  # as in a search
def test_the_monomial_leaves_a_function_of_the_group():
    law = "a**2*e/(1 + b*c/d)"
    (group,), monomial = Symmetries(structure(law).part, DEFAULT_OPERATORS).draw(
        np.random.default_rng(0)
    )
    rest = np.log(evaluate(tree(law), X.T) / evaluate(monomial, X.T))
    u = np.log(evaluate(group, X.T))
    assert np.polyval(np.polyfit(u, rest, 8), u) == pytest.approx(rest, abs=1e-3)


def test_screening_sees_columns_that_act_only_together():
    rng = np.random.default_rng(0)
    wide = rng.uniform(-1, 1, (1000, 300))
    screen = Screen(Structure.of(wide, wide[:, 7] * wide[:, 150] * wide[:, 299]).part)
    assert sum({7, 150, 299} <= set(screen.draw(constant(0), 5, rng)) for _ in range(20)) > 10


def test_a_law_is_found_among_idle_columns():
    wide = np.random.default_rng(0).uniform(1, 5, (1000, 203))
    result = find_formulas(wide, wide[:, 5] * wide[:, 99] / (wide[:, 202] + 1.5))
    used = {n.column for n in walk(result.front[result.chosen].tree) if n.op == "variable"}
    assert (result.run.stop, used) == ("exact", {5, 99, 202})


def test_a_regime_of_one_row_in_a_thousand_is_not_lost():
    many = np.random.default_rng(0).uniform(0, 1, (60_000, 2))
    y = many[:, 0] + 300 * np.maximum(many[:, 1] - 0.999, 0)
    result = find_formulas(many, y, operators="+ - * / max")
    assert result.run.stop == "exact"
    assert evaluate(result.front[result.chosen].tree, many.T) == pytest.approx(y, abs=1e-9)


def test_a_refit_follows_a_curved_valley_to_its_end():
    start = tree("0.183*a/(exp(0.123*b) + 0.02*b + 0.8) + 0.3*c/(exp(0.2*d) - 0.9)")
    law = "0.17*a/(exp(0.11*b) + 0.04*b + 0.7) + 0.21*c/(exp(0.15*d) - 0.93)"
    assert fitter(law).fit(start, 20).error < 1e-24


def test_a_local_search_takes_shared_powers_out_of_brackets():
    clumsy = "a*(b**4 - 3*b**5)/(b**6*c)"
    front = Archive(fitter(clumsy))
    polished = front.local_search(front.fitter.fit(tree(clumsy)))
    assert polished.size <= size(tree("a*(1 - 3*b)/(b**2*c)"))
    assert front.fitter.is_exact(polished)


def test_a_local_search_divides_a_bracket_by_a_coefficient():
    own = fitter("a*b/(c + 1.7)")
    start = own.fit(tree("0.59*a*b/(0.59*c + 1)"))
    assert Archive(own).local_search(start).size == size(tree("a*b/(c + 1.7)"))


def test_constants_that_nearly_cancel_reach_their_least_squares():
    x = np.random.default_rng(0).random(50_000)
    y = 500 * np.maximum(0, x - 0.999) + np.random.default_rng(1).normal(0, 0.003, len(x))
    guess = "515*max(x0, 0.99901) - 514.49"
    result = find_formulas(x[:, None], y, guesses=[guess], max_evaluations=0)
    slope, kink, _ = Formula(result.front[result.chosen].tree, ("a",)).constants
    assert slope == pytest.approx(np.polyfit(x[x > kink], y[x > kink], 1)[0], abs=0.2)


def test_a_local_search_straightens_a_function_that_is_nearly_linear():
    rng = np.random.default_rng(0)
    x = np.r_[rng.random(3000), rng.uniform(0.999, 1, 100)]
    y = 500 * np.maximum(0, x - 0.999) + rng.normal(0, 0.01, len(x))
    own = Archipelago(Structure.of(x[:, None], y, operators="default max")).fitter
    start = own.fit(tree("4.666 - 3.0546e49*exp(-112.515*max(a, 0.999006))"))
    assert Archive(own).local_search(start).size == size(tree("500*max(a, 0.999) - 499.5"))


@pytest.mark.parametrize("op", "+*")
def test_a_sum_or_product_of_four_functions_is_found(op):
    law = op.join(["log(a)", "cos(7.3*b)", "(1 + 0.4*c**2)", "(d/(d + 1.3))"])
    result = find_formulas(X[:, :4], evaluate(tree(law), X.T), max_evaluations=400_000)
    assert result.run.stop == "exact"


@pytest.mark.parametrize("outer", OUTERS)
def test_each_outer_link_inverts(outer):
    u = np.linspace(1.1, 3, 9) if evaluate(outer, [np.array([2.0])])[0] > 1.2 else X[:9, 0] / 4
    y = evaluate(outer, [u])
    assert Link(outer).inverted(X[:9].T, y)[0] == pytest.approx(u)


@pytest.mark.parametrize("compound", COMPOUNDS)
def test_a_compound_is_written_out_in_the_usual_operators(compound):
    gene = call("*", variable(1), call(compound, tree("a/4" if "tangent" in compound else "a")))
    assert operators_in(expanded(gene, 50)) <= {*DEFAULT_OPERATORS, "neg"}
    assert evaluate(expanded(gene, 50), X.T) == pytest.approx(evaluate(gene, X.T))


def test_two_peaks_in_two_variables_are_found():
    law = "2*exp(-9*(a - 1.5)**2 - 7*(b - 2.4)**2) + exp(-6*(a - 2.5)**2 - 11*(b - 1.6)**2)"
    result = find_formulas(X[:, :2], evaluate(tree(law), X.T), max_evaluations=50_000)
    assert result.run.stop == "exact"


def test_a_real_power_under_a_link_is_found():
    y = evaluate(tree("1 - exp(-0.3*a**1.4/b)"), X.T)
    stops = [find_formulas(X, y, seed=seed, max_evaluations=100_000).run.stop for seed in range(5)]
    assert stops.count("exact") >= 3  # about one seed in eight needs far longer


def test_a_term_that_repeats_over_the_columns_is_found():
    wide = np.random.default_rng(0).uniform(0.25, 10, (500, 6))
    y = np.sin(10 * np.log(wide)).sum(axis=1)
    assert find_formulas(wide, y, max_evaluations=200_000).run.stop == "exact"
