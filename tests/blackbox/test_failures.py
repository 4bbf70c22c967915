"""A search learns from its failed runs."""

import numpy as np

from dimorph import Search
from dimorph.blackbox.proposers import proposer

X = np.linspace(0, 1, 30)
LAW = 1 + 0.3 * np.sin(5 * X)


def failures(seed):
    """Of a solver that diverges far from the law, and has an error that no formula removes."""
    guesses = ["1", "1.1", "1 + 0.1*x", "1 + 0.1*x**2"]
    search = Search(["x"], ranges={"x": (0, 1)}, guesses=guesses, random_state=seed)
    for _ in range(60):
        (candidate,) = search.ask()
        errors = np.r_[LAW - candidate.formulas["formula"](X[:, None]), 3]
        is_stable = np.abs(errors[:-1]).max() < 0.5
        search.tell(candidate.id, errors @ errors if is_stable else None, errors)
    return search.failed


def test_fewer_runs_fail(monkeypatch):
    screened = sum(map(failures, range(2)))
    monkeypatch.setattr(proposer, "screened", lambda proposals, *_: next(proposals, None))
    assert screened < 0.7 * sum(map(failures, range(2)))


def test_it_looks_at_other_scales_while_every_run_fails():
    def runs_to_a_success(seed):
        search = Search(["x"], ranges={"x": (0, 1)}, random_state=seed)
        while not search.best and search.told < 150:
            (candidate,) = search.ask()
            size = np.abs(candidate.formulas["formula"](X[:, None])).max()
            search.tell(candidate.id, 1.0 if 1e-8 < size < 1e-5 else None)
        return search.told

    assert np.median([runs_to_a_success(seed) for seed in range(5)]) < 60
