import numpy as np
import pandas as pd
import pytest

from dimorph.errors import InputError
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.workspace import workspace
from dimorph.studies.gender import runs
from dimorph.studies.gender.cells import MAIN, METHODS, Cell, plan
from dimorph.studies.gender.problems import named_problem, table_problem
from dimorph.studies.gender.runs import Reading, mean_courses, run_batch, run_cells
from dimorph.studies.gender.tables import (
    bootstrap,
    share_interval,
    summarize,
    to_json,
    with_interval,
)

P1, P2, P3, SINE = map(named_problem, ["1", "2", "3", "sine"])


@pytest.mark.parametrize(
    ("problem", "rows", "expected"),
    [
        (P1, 10, (5, 5, 0, 0.06, 0.3, 0.2, 0.01)),
        (P2, 10, (4, 6, 0, 2 / 54, 0.7, 0, 1e-4)),
        (P3, 625, (5, 5, 2, 2 / 55, 0.3, 0.2, 1e-20)),
    ],
)
def test_the_engine_gets_table_i_and_every_row(problem, rows, expected):
    cell = Cell(problem, "ggep", 200)
    names = ["head", "genes", "constant_count", "mutation", "one_point", "two_point", "tolerance"]
    assert cell.rules[names][0].item() == expected
    assert cell.rules[["tournament", "children", "operator_count"]][0].item() == (20, 100, 4)
    assert np.count_nonzero(cell.sample.weights) == rows


def test_the_grid_and_its_extension():
    grid = plan([P1, P2, P3])
    assert len(grid) == 3 * (6 + 9 + 9)
    further = [c for c in plan([P1, P2, P3, SINE], extended=True) if c.method not in MAIN]
    places = {(c.problem.name, c.population) for c in further}
    assert places == {("1", 200), ("2", 200), ("2", 800), ("3", 200), ("3", 800)}
    assert len({Cell(P3, method, 200).rules.tobytes() for method in METHODS}) == len(METHODS)


def test_every_method_gets_the_same_evaluations():
    readings = run_cells([Cell(SINE, method, 40, 60) for method in METHODS], 2, n_jobs=1)
    assert readings.evaluations.tolist() == [640, 1040, 1240] * 2 * len(METHODS)


def test_a_reading_is_the_best_of_the_generations_that_fit_the_budget():
    cell, late = Cell(P2, "ggep", 20, 100), 0
    for run in range(10):
        island, spent, best = cell.start(0, run), [0], []
        for _ in range(101):
            more = evolve(workspace(), island, cell.sample, cell.rules, 1, np.zeros(0))
            spent.append(spent[-1] + more)
            best.append(island.ranking.costs.min())
        for reading in run_batch(cell, 0, range(run, run + 1)):
            last = max(0, np.searchsorted(spent[1:], reading.budget, side="right") - 1)
            assert reading.best_fitness == pytest.approx(best[last], abs=P2.tolerance)
            late += last < reading.generations
    assert late


def test_a_long_run_serves_a_shorter_count_on_any_number_of_cores():
    long = run_cells([Cell(P2, "ggep", 40, 100)], 25, n_jobs=2).query("generations <= 50")
    short, other = (run_cells([Cell(P2, "ggep", 40, 50)], 25, seed, n_jobs=1) for seed in (0, 1))
    assert list(long.best_fitness) == list(short.best_fitness) != list(other.best_fitness)


def test_gender_by_sign_beats_both_others_on_problem_2():
    readings = run_cells([Cell(P2, method, 60) for method in MAIN], 150, n_jobs=1)
    gep, ggep, random = (row["success_rate"] for row in to_json(summarize(readings)))
    assert ggep > max(gep, random) > 0.15


def test_a_study_resumes_from_a_torn_journal_and_reuses_nothing_else(tmp_path, monkeypatch):
    journal, cell = tmp_path / "journal", Cell(P2, "gep", 20, 30)
    whole = run_cells([cell], 30, n_jobs=1, journal=journal)
    journal.write_bytes(journal.read_bytes()[:-20])
    batches, real = [], runs.run_batch
    monkeypatch.setattr(runs, "run_batch", lambda *job: batches.append(job) or real(*job))
    for _ in range(2):
        assert run_cells([cell], 30, n_jobs=1, journal=journal).best_fitness.equals(
            whole.best_fitness
        )
        assert len(batches) == 1
    run_cells([cell], 10, seed=1, journal=journal)
    run_cells([Cell(P2, "gep", 20, 31), Cell(P2, "ggep", 20, 30)], 10, journal=journal)
    for y in (P3.y, P3.y**2):  # a table that changed under the same name
        run_cells([Cell(table_problem("a", P3.X, y), "gep", 20, 2)], 10, journal=journal)
    assert len(batches) == 6


def test_the_measures_follow_equations_7_and_8():
    ends = [(0.0, True, 1.0), (0.01, True, 1.0), (0.5, False, 3.0), (1.49, False, 3.0)]
    gep = pd.DataFrame(Reading(run, 30, 320, 320, *end) for run, end in enumerate(ends))
    gep = gep.assign(**Cell(P1, "gep", 20, 30).keys)
    (summary,) = to_json(summarize(gep))
    expected = {"success_rate": 0.5, "success_speed": 0.25, "mean_best_fitness": 0.5, "seconds": 2}
    for name, value in expected.items():
        low, high = summary[f"{name}_interval"]
        assert low < summary[name] == value < high
    both = pd.concat([gep, gep.assign(method="ggep", best_fitness=0.8 * gep.best_fitness)])
    changes = [row["against_gep"] for row in to_json(summarize(both.assign(success=None)))]
    assert changes == [None, pytest.approx(-0.2)]


def test_the_interval_of_a_share_is_wilsons():
    newcombes = {(81, 263): (0.2553, 0.3662), (0, 20): (0, 0.1611), (29, 29): (0.8830, 1)}
    for counts, expected in newcombes.items():
        assert share_interval(*counts) == pytest.approx(expected, abs=5e-5)


def test_the_bootstrap_covers_the_true_mean():
    samples = np.random.default_rng(0).exponential(size=(300, 100))
    covered = [
        low < 1 < high for _, low, high in (with_interval(bootstrap(pd.Series(s))) for s in samples)
    ]
    assert 0.9 < np.mean(covered) < 0.98


def test_a_table_is_scaled_and_must_vary():
    problem = table_problem("t", np.column_stack([1e200 * P3.X[:, 0], np.ones(625)]), 5 + P3.y)
    assert problem.X.shape == (625, 1)
    assert (np.mean(problem.X**2), problem.y.mean(), problem.y.var()) == pytest.approx((1, 0, 1))
    with pytest.raises(InputError, match="must vary"):
        table_problem("t", P3.X, np.ones(625))


def test_following_a_population_shows_the_balance_that_gender_keeps():
    means = mean_courses([Cell(P2, m, 60, 20) for m in ("gep", "ggep")], 8, 0, n_jobs=1)
    gep, ggep = (means[means.method == m].set_index("generation") for m in ("gep", "ggep"))
    assert ggep.rarer_sign[10:].mean() > 40 > gep.rarer_sign[10:].mean()
    assert gep.diversity[20] < gep.diversity[0] <= 100
