"""The paper's engine as a whole: its score, its genders and its first population."""

from dataclasses import replace

import numpy as np
import pytest

from dimorph.formula.evaluate import evaluate
from dimorph.kernels.expr.karva import decode
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.gep.population import BALANCING_TRIES
from dimorph.kernels.workspace import workspace
from dimorph.studies.gender.cells import Cell
from dimorph.studies.gender.problems import StudyProblem, named_problem
from dimorph.studies.gender.runs import run_cells

X = np.random.default_rng(0).uniform(-2, 2, (203, 2))
Y = np.sin(X[:, 0]) + X[:, 1] ** 2 - 1


def evolved(generations, method="ggep", population=60, X=X, y=Y, seed=0, **changes):
    cell = Cell(StudyProblem("test", X, y, changes=changes), method, population)
    island, trace = cell.start(seed, 0), np.zeros(generations + 1)
    spent = evolve(workspace(), island, cell.sample, cell.rules, 2**62, trace)
    return island, island.ranking.order[:population], trace, spent


def residual(chromosome, genes, X=X, y=Y):
    symbols, constants = chromosome["symbols"].tolist(), chromosome["constants"].tolist()
    trees = [decode(symbols[at:], constants[at:]) for at in range(0, 11 * genes, 11)]
    with np.errstate(all="ignore"):
        return y - sum(evaluate(tree, X.T) for tree in trees)


@pytest.mark.parametrize("generations", [0, 12])
@pytest.mark.parametrize("sections", [1, 3])
@pytest.mark.parametrize("genes", [1, 3, 5])
def test_cost_errors_and_gender_are_those_of_the_added_genes(genes, sections, generations):
    island, living, _, _ = evolved(generations, genes=genes, sections=sections)
    ranking, parts = island.ranking, np.array_split(np.argsort(X[:, 0]), sections)
    for slot in living:
        errors = residual(island.chromosomes[slot], genes)
        if not np.isfinite(errors).all():
            assert ranking.costs[slot] == np.inf
            continue
        assert ranking.costs[slot] == pytest.approx(np.mean(errors**2), rel=1e-9)
        signed = np.array([errors[part].sum() / len(Y) for part in parts])
        assert ranking.errors[slot] == pytest.approx(signed, rel=1e-7)
        assert ranking.genders[slot] == sum(int(e > 0) << k for k, e in enumerate(signed))
    assert ranking.costs[living].tolist() == sorted(ranking.costs[living])
    assert np.isfinite(ranking.costs[living]).sum() > 10


def test_a_failure_and_a_mean_error_of_zero_get_a_random_gender():
    x = np.array([[-1.0], [0.0], [1.0]])
    options = {"X": x, "y": 8 * x[:, 0], "genes": 1, "balance_first": False}
    island, living, _, _ = evolved(0, population=3000, sign_threshold=1e-12, **options)
    ranking = island.ranking
    for chosen in (ranking.costs[living] == np.inf, ranking.errors[living, 0] == 0):
        assert chosen.sum() > 200
        assert ranking.genders[living][chosen].mean() == pytest.approx(0.5, abs=0.1)


def test_the_threshold_takes_the_sign_from_slight_mean_errors_only():
    island, living, _, _ = evolved(0, population=200, genes=1, sign_threshold=0.3)
    living = living[island.ranking.costs[living] < np.inf]
    errors = np.array([residual(island.chromosomes[slot], 1) for slot in living])
    slight = np.abs(errors.mean(axis=1)) < 0.3 * np.sqrt(np.mean(errors**2, axis=1))
    assert 0 < slight.mean() < 1
    assert ((island.ranking.errors[living, 0] == 0) == slight).all()


def test_random_gender_ignores_the_error():
    island, living, _, _ = evolved(0, "random", 2000, y=Y + 50)
    undershoots = living[island.ranking.errors[living, 0] > 0]
    assert island.ranking.genders[undershoots].mean() == pytest.approx(0.5, abs=0.05)


def test_the_first_population_is_balanced_unless_switched_off():
    island, living, _, spent = evolved(0, population=200, y=Y + 5)
    assert island.ranking.genders[living].sum() == 100
    assert spent > 200
    island, living, _, spent = evolved(0, population=200, y=Y + 5, balance_first=False)
    assert island.ranking.genders[living].sum() > 130
    assert spent == 200


def test_balancing_gives_up_where_one_gender_cannot_exist():
    options = {"y": Y + 1e6, "genes": 1, "head": 1, "constants": ()}
    island, living, _, spent = evolved(0, X=X + 3, **options)
    assert island.ranking.genders[living].all()
    assert spent == 60 * (1 + BALANCING_TRIES)


@pytest.mark.parametrize("method", ["gep", "ggep", "random"])
def test_the_best_is_never_lost_and_a_flood_costs_evaluations(method):
    options = {"balance_first": False, "flood_share": 1}
    _, _, trace, spent = evolved(40, method, flood_threshold=0, **options)
    assert (np.diff(trace) <= 0).all()
    assert trace[-1] < trace[0]
    assert spent == 60 + 40 * 30
    _, _, trace, spent = evolved(40, method, flood_threshold=1, **options)
    assert (np.diff(trace) <= 0).all()
    assert spent > 60 + 40 * 30


@pytest.mark.parametrize(
    ("problem", "population", "generations", "genes", "least"),
    [("1", 30, 50, 3, 0.9), ("2", 50, 100, 7, 0.6)],
)
def test_ferreiras_problems_are_solved_about_as_often_as_she_reports(
    problem, population, generations, genes, least
):
    rates = ("is_transposition", "ris_transposition", "gene_transposition", "gene_recombination")
    changes = dict.fromkeys(rates, 0.1) | {"one_point": 0.5, "mutation": 2 / (13 * genes)}
    changes |= {"genes": genes, "head": 6, "constants": (), "mating_share": 1}
    cell = Cell(replace(named_problem(problem), changes=changes), "gep", population, generations)
    assert run_cells([cell], 100, n_jobs=1).groupby("run").success.last().mean() > least
