import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.spatial.transform import Rotation
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

from dimorph import BasisRegressor, InputError, load
from dimorph.cli.main import run
from dimorph.model.basis_rows import Basis, stack

RNG = np.random.default_rng(0)
X, T = RNG.uniform(1, 2, (60, 2)), RNG.normal(size=(60, 3, 4))
Y = 2 * X[:, :1] * T[:, 0] + T[:, 2] / X[:, 1:]
NOISY = Y + RNG.normal(0, 0.1, Y.shape)


def quick(**parameters):
    return BasisRegressor(**{"max_evaluations": 30_000, "random_state": 0} | parameters)


@pytest.mark.parametrize("shape", [(4,), (2, 2), ()])
def test_vectors_tensors_and_scalars(shape):
    size = int(np.prod(shape))
    basis, y = T[..., :size].reshape(60, 3, *shape), Y[:, :size].reshape(60, *shape)
    model = BasisRegressor(random_state=0).fit(X, y, basis=basis)
    assert [str(g) for g in model.formulas_] == ["2*x0", "0", "1/x1"]
    assert str(model.formula_) == "2*x0*T1 + 1/x1*T3"
    np.testing.assert_allclose(model.predict(X, basis=basis), y, atol=1e-14)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_the_front_has_the_loss_over_all_components(loss):
    weights = np.linspace(0, 2, 60)
    model = quick(loss=loss).fit(X, NOISY, weights, basis=T)
    for row in model.front_.itertuples():
        predicted = model.predict(X, T, size=row.size)
        errors = np.abs(predicted - NOISY) ** (2 if loss == "mse" else 1)
        assert row.loss == pytest.approx(np.average(errors.mean(axis=1), weights=weights), 1e-6)
        r2 = r2_score(NOISY, predicted, sample_weight=weights, multioutput="variance_weighted")
        assert row.r2 == pytest.approx(r2, abs=1e-6)
    chosen = model.front_.query("chosen")["r2"].item()
    assert model.score(X, NOISY, weights, basis=T) == pytest.approx(chosen)
    assert list(model.constants_["value"]) == list(model.formula_.constants)


def test_weight_zero_drops_a_point_and_two_repeats_it():
    weights, spoiled = np.r_[0, 2, np.ones(58)], NOISY + 99 * (np.arange(60) == 0)[:, None]
    rows = np.r_[1, 1:60]
    repeated = quick().fit(X[rows], NOISY[rows], basis=T[rows])
    assert quick().fit(X, spoiled, weights, basis=T).formulas_ == repeated.formulas_


def test_rows_do_not_depend_on_the_frame_or_on_repeated_components():
    turn, names = Rotation.from_rotvec([1, 2, 3]).as_matrix(), ("a", "b")
    y, basis = NOISY[:, :3], T[:, :2, :3]
    plain = stack(X, y, None, Basis(basis, names), squared=True)
    turned = stack(X, y @ turn, None, Basis(basis @ turn, names), squared=True)
    np.testing.assert_allclose(np.c_[turned.X, turned.y], np.c_[plain.X, plain.y], atol=1e-13)
    padded = [np.concatenate([a, a, 0 * a], axis=-1) for a in (y, basis)]
    assert len(stack(X, padded[0], None, Basis(padded[1], names), squared=True).y) == 120


def test_a_point_where_the_basis_vanishes_gets_a_finite_prediction():
    x, basis = np.vstack([X, [1, 0]]), np.concatenate([T, np.zeros((1, 3, 4))])
    model = quick().fit(x, np.vstack([NOISY, np.zeros(4)]), basis=basis)
    assert np.isfinite(model.predict(x, basis)).all()


def test_saving_and_the_commands(tmp_path, capsys):
    frame, path = pd.DataFrame(X, columns=["T1", "wall dist"]), tmp_path / "model.json"
    model = quick().fit(frame, NOISY, basis=T)
    model.save(path)
    for again in (load(path), pickle.loads(pickle.dumps(model))):
        assert again.formulas_ == model.formulas_
        np.testing.assert_array_equal(again.predict(frame, T), model.predict(frame, T))
    resumed = load(path).set_params(warm_start=True).fit(frame, NOISY, basis=T)
    assert resumed.formulas_ == quick(max_evaluations=60_000).fit(frame, NOISY, basis=T).formulas_

    assert run(["export", str(path), "--to", "python"]) == 0
    namespace = {}
    exec(capsys.readouterr().out, namespace)
    exported = namespace["formula"](X[:, :1], X[:, 1:], *T.swapaxes(0, 1))
    np.testing.assert_allclose(exported, model.predict(frame, T))

    table = tmp_path / "table.csv"
    frame.to_csv(table, index=False)
    assert run(["predict", str(path), str(table)]) == 2
    assert "a row for each point and component" in capsys.readouterr().err
    frame.assign(TT1=T[:, 0, 0], TT2=T[:, 1, 0], TT3=T[:, 2, 0]).to_csv(table, index=False)
    assert run(["predict", str(path), str(table), "--out", str(tmp_path / "out.csv")]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["y_predicted"], exported[:, 0])

    document = json.loads(path.read_text())
    for basis in (None, [], ["a", "a", "b"], ["T1", "a", "b"], ["a", "b"]):
        path.write_text(json.dumps(document | {"basis": basis}))
        with pytest.raises(InputError, match="damaged"):
            load(path)


@pytest.mark.parametrize("guess", ["1*x0*T1 + 3/x1*T3", "T3/x1 + T1*x0*1.5", "1.5*(x0*T1 + T3/x1)"])
def test_a_guess_in_any_linear_form(guess, tmp_path):
    model = quick(guesses=[guess], max_evaluations=0).fit(X, NOISY, basis=T)
    assert model.score(X, NOISY, basis=T) > 0.9
    assert list(model.constants_["value"]) == list(model.formula_.constants)
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").formulas_ == model.formulas_


def test_cross_validation_routes_the_basis():
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(quick(), X, NOISY, cv=2, params={"basis": T}).min() > 0.95


@pytest.mark.parametrize(
    ("y", "basis", "weights"),
    [
        (Y, T[1:], None),
        (Y, T[..., 1:], None),
        (Y, T[:, :0], None),
        (Y, np.tile(T, (1, 6, 1)), None),
        (Y, T * np.nan, None),
        (Y + np.inf, T, None),
        (Y, T, np.zeros(60)),
        (Y, T, np.ones((60, 4))),
    ],
)
def test_bad_input(y, basis, weights):
    with pytest.raises(ValueError, match=r"basis|weight|Input y"):
        quick().fit(X, y, weights, basis=basis)


def test_intervals_hold_each_component_and_suggestions_are_points():
    model = quick(max_evaluations=10_000).fit(X, NOISY, basis=T)
    assert model.noise_.absolute == pytest.approx(0.1, rel=0.2)
    low, high = model.predict_interval(X, T)
    assert 0.84 < ((low < NOISY) & (high > NOISY)).mean() < 0.96
    telling = T * np.where(np.arange(60) == 17, 30, 1)[:, None, None]
    assert model.suggest(X, telling).tolist() == [17]


def test_a_limit_on_shape_is_refused():
    X = np.random.default_rng(0).uniform(1, 2, (20, 2))
    with pytest.raises(InputError, match="none on shape"):
        BasisRegressor(constraints=["rises with x0"]).fit(X, X, basis=np.stack([X, X**2], 1))


def test_a_template_may_tie_coefficients_and_leave_one_out(tmp_path):
    rng = np.random.default_rng(0)
    x, basis = rng.uniform(0.5, 2, (100, 1)), rng.normal(size=(100, 4, 2))
    y = 2 * x * basis[:, 0] - 0.7 * (x * basis[:, 1] + basis[:, 2]) + rng.normal(0, 0.01, (100, 2))
    template = "f(x0)*T1 - k*(x0*T2 + T3) + g(x0)*T4"
    model = BasisRegressor(template=template, max_evaluations=3000, random_state=0)
    model.fit(x, y, basis=basis).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert [f([1.5])[0] for f in model.formulas_] == pytest.approx([3, -1.05, -0.7, 0], abs=0.01)
    assert model.derive("k").value[0] == pytest.approx(0.7, abs=0.005)
    with pytest.raises(InputError, match="sum of formulas times T1"):
        BasisRegressor(template="a*T1*T2").fit(x, y, basis=basis)


@pytest.mark.parametrize("template", [None, "a*x**2*T1 + b*T2 + c*x*T3"])
def test_each_coefficient_has_its_own_constants_by_group(template, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(1, 3, 90), "rig": np.tile(["a", "b", "c"], 30)})
    basis, weights = rng.normal(size=(90, 3, 3)), np.r_[0, np.ones(89)]
    first, last = np.tile([1.2, 2.1, 3.4], 30) * X.x**2, np.tile([-0.7, 0.4, 1.9], 30) * X.x
    exact = np.einsum("ke,kec->kc", np.c_[first, np.full(90, 0.8), last], basis)
    y = exact + rng.normal(0, 0.01, exact.shape)
    fitted = BasisRegressor(template=template, max_evaluations=300_000, random_state=0)
    fitted.fit(X, y, weights, basis=basis).save(tmp_path / "model.json")
    for model in (fitted, load(tmp_path / "model.json")):
        assert [len(formula.by_group) for formula in model.formulas_] == [1, 0, 1]
        assert model.formulas_[2](X) == pytest.approx(last, abs=0.02)
        assert model.predict(X, basis) == pytest.approx(exact, abs=0.05)
        component = X.assign(T1=basis[:, 0, 0], T2=basis[:, 1, 0], T3=basis[:, 2, 0])
        assert model.formula_(component) == pytest.approx(model.predict(X, basis)[:, 0])
        low, high = model.predict_interval(X, basis)
        assert 0.8 < np.mean((low < y) & (y < high)) < 0.98
        assert model.constants_["group"].count() == 6
        assert len(model.suggest(X, basis, 3)) == 3
