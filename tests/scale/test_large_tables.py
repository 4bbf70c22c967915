import tracemalloc

import numpy as np
import pytest
from arrays import find_formulas

from dimorph import Formula, SymbolicRegressor
from dimorph.formula.evaluate import evaluate
from dimorph.inference.dataset import Dataset
from dimorph.inference.scores import WORST_ROWS, find_worst_rows, losses_of
from dimorph.parallel.blocks import block_values
from dimorph.structure.scalar import Structure

ROWS = 150_000
TEXTS = ["2", "a", "a*b", "exp(a*b) + a*b", "a*b", "log(a - 1.5)", "a**1.5/(b + 2)"]
TREES = [Formula.parse(text, ["a", "b", "c"]).tree for text in TEXTS]


def noisy(rows=ROWS):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (rows, 3))
    return X, X[:, 0] * X[:, 1] + rng.normal(0, 0.01, rows), rng.integers(0, 3, rows) * 1.0


def all_losses(loss):
    return losses_of(TREES, loss, range(loss.data.count))


def likelihood(loss, *arrays):
    return Structure.of(*arrays, loss=loss).likelihood


def test_a_block_gives_each_trees_own_values():
    columns = noisy(100)[0].T.copy()
    with np.errstate(all="ignore"):
        found = [block_values(tree, dict(enumerate(columns)), 100) for tree in TREES]
    for k, tree in enumerate(TREES):
        np.testing.assert_array_equal(found[k], evaluate(tree, columns))


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
def test_passes_depend_on_neither_order_nor_threads(loss):
    X, y, weights = noisy()
    X[weights == 0] = -1  # where one of the trees is not finite
    order = np.argsort(y)
    one = Dataset(X, y, weights)
    other = Dataset(np.asfortranarray(X[order]), y[order], 3 * weights[order], threads=2)
    assert (one.fingerprint, one.mean, one.spread) == (other.fingerprint, other.mean, other.spread)
    assert np.array_equal(
        all_losses(likelihood(loss, X, y, weights)),
        all_losses(likelihood(loss, X[order], y[order], weights[order])),
    )
    assert find_worst_rows(one, likelihood(loss, X, y, weights), TREES[2], ROWS) == find_worst_rows(
        other, likelihood(loss, X[order], y[order], weights[order]), TREES[2], ROWS
    )


@pytest.mark.parametrize("power", [1, 2])
def test_a_pass_gives_the_plain_weighted_mean(power):
    X, y, weights = noisy(2 * ROWS)
    X[weights == 0] = -1
    kept = weights > 0
    errors = [np.abs(evaluate(tree, X[kept].T) - y[kept]) ** power for tree in TREES]
    expected = np.nan_to_num(np.average(errors, axis=1, weights=weights[kept]), nan=np.inf)
    loss = likelihood(["mae", "mse"][power - 1], X, y, weights)
    np.testing.assert_allclose([each.loss for each in all_losses(loss)], expected, 1e-9)


def test_the_worst_rows_are_the_worst():
    table = Dataset(*noisy()[:2])
    rows = slice(table.seen)
    errors = np.abs(evaluate(TREES[2], table.inputs(rows)) - table.y[rows])
    assert find_worst_rows(table, likelihood("mse", *noisy()[:2]), TREES[2], ROWS).rows == tuple(
        np.argsort(-errors)[:WORST_ROWS]
    )


def test_exact_means_on_every_row():
    X = noisy(400_000)[0]
    y = X[:, 0] * X[:, 1]
    assert find_formulas(X, y, max_evaluations=30_000).run.stop == "exact"
    for error in 1.0, 2.0, 3.0:  # each puts the row at another place in the table's order
        y[7] += error
        assert find_formulas(X, y, max_evaluations=30_000).run.stop == "evaluations"


def test_a_memory_mapped_table_is_never_copied(tmp_path):
    X = np.random.default_rng(0).uniform(1, 2, (1_000_000, 12))
    y, weights = X[:, 0] * X[:, 1], (X[:, 2] > 1.1) * 1.0
    np.save(tmp_path / "X.npy", X)
    model = SymbolicRegressor(max_evaluations=20_000, random_state=0).fit(X[:50], y[:50])
    tracemalloc.start()
    model.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert str(model.formula_) == "x0*x1" and peak < 0.7 * X.nbytes


def test_exact_means_on_every_row_with_units_too():
    X = noisy(600)[0][:, :2]
    law = X[:, 0] + 2 * X[:, 1]
    spoiled = (law + 9 * (np.arange(600) == row) for row in range(600))
    y = next(y for y in spoiled if Dataset(X, y).y[540:].max() > 9)  # in a row kept unseen
    model = SymbolicRegressor(max_evaluations=20_000, units=["m", "m", "m"], random_state=0)
    assert [model.fit(X, target)._model.run.stop for target in (law, y)] == ["exact", "evaluations"]
