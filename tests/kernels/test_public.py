"""Each family of kernels at work. CI runs this file again with DIMORPH_PUBLIC_NUMBA=1."""

import numpy as np

from dimorph import Search, SymbolicRegressor
from dimorph.studies.recombination import Setting, run_settings


def test_a_search_of_a_table():
    X = np.random.default_rng(0).uniform(1, 3, (100, 2))
    y = 2.5 * X[:, 0] * np.exp(-0.7 * X[:, 1])
    model = SymbolicRegressor(random_state=0, max_evaluations=200_000).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-6)


def test_a_search_by_ask_and_tell():
    search, x = Search(["x"], ranges={"x": (1, 2)}, random_state=0), np.linspace(1, 2, 20)
    for _ in range(60):
        (candidate,) = search.ask()
        errors = 3 * x - candidate.formulas["formula"](x)
        search.tell(candidate.id, errors @ errors, errors)
    assert search.best.cost < 0.01


def test_bit_strings():
    (outcome,) = run_settings([Setting("uniform", 1, 100, 0.001, 100, 60)], runs=1)
    assert outcome.final_fitness > 0.95
