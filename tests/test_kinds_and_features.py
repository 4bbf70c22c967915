"""Every kind of fit against every feature. Each works, or is refused with its reason.

All kinds are given the law f = 2.5*x, or 1.5*x in a second group.
"""

import inspect
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import (
    BasisRegressor,
    DynamicsRegressor,
    InputError,
    Search,
    SymbolicClassifier,
    SymbolicRegressor,
    load,
)

ROWS = 400
rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, ROWS)
site = np.tile(["a", "b"], ROWS // 2)
noise = rng.normal(0, 0.02, ROWS)
elements = rng.normal(size=(ROWS, 1, 2))


class Table:
    estimator, template, tolerance = SymbolicRegressor, "k*x", 0.02

    def __init__(self, grouped=False, **parameters):
        self.X = pd.DataFrame({"x": x, "site": site} if grouped else {"x": x})
        self.law = x * (np.where(site == "a", 2.5, 1.5) if grouped else 2.5)
        self.model = self.estimator(max_evaluations=3000, random_state=0, **parameters)
        self.fit(self.model)

    def fit(self, model):
        return model.fit(self.X, self.law + noise)

    @staticmethod
    def units():
        return ["m", "m"]

    @property
    def formula(self):
        return self.model.formulas_[0]

    def interval(self):
        """The bounds, and what they should hold."""
        return *self.model.predict_interval(self.X, 0.9), self.law + noise


class Outputs(Table):
    template = "u = k*x; v = k*x**2"

    def fit(self, model):
        self.Y = pd.DataFrame({"u": self.law + noise, "v": self.law * x + noise[::-1]})
        return model.fit(self.X, self.Y)

    @staticmethod
    def units():
        return ["m", "m", "m**2"]

    def interval(self):
        return *self.model.predict_interval(self.X, 0.9), self.Y.to_numpy()


class Classifier(Table):
    estimator, tolerance = SymbolicClassifier, 0.3

    def fit(self, model):
        # More readings of each row, since a label says little.
        X, law = pd.concat([self.X] * 8), np.tile(self.law, 8)
        return model.fit(X, np.random.default_rng(1).logistic(size=len(law)) < law)

    @staticmethod
    def units():
        return ["1", "1"]

    def interval(self):
        return *self.model.decision_interval(self.X, 0.999), self.law


class Basis(Table):
    estimator, template = BasisRegressor, "k*x*T1"

    def fit(self, model):
        self.Y = self.law[:, None] * elements[:, 0] + np.c_[noise, noise[::-1]]
        return model.fit(self.X, self.Y, basis=elements)

    def interval(self):
        return *self.model.predict_interval(self.X, elements, 0.9), self.Y


class Dynamics(Table):
    estimator, template = DynamicsRegressor, "dx/dt = k*x"

    def fit(self, model):
        self.times = np.linspace(0, 1, 40)
        rates = [2.5, 1.5] if "site" in self.X else [2.5]
        errors = noise[:80].reshape(2, -1)
        self.runs = [
            pd.DataFrame({"x": np.exp(rate * self.times) + error})
            for rate, error in zip(rates, errors, strict=False)
        ]
        return model.fit(self.times, self.runs)

    @staticmethod
    def units():
        return {"x": "m", "t": "s"}

    def interval(self):
        low, high = self.model.simulate_interval(self.model.starts_[0], self.times, level=0.9)
        return low, high, self.runs[0].to_numpy()


class Solver:
    template, tolerance = "k*x", 0.02

    def __init__(self, **parameters):
        if unknown := {*parameters} - {*inspect.signature(Search).parameters}:
            raise InputError(f"a solver gives a cost and no rows, so there are no {min(unknown)}")
        self.model = self.fit(Search(["x"], ranges={"x": (-1, 1)}, random_state=0, **parameters))

    def fit(self, search):
        for _ in range(12):
            for candidate in search.ask(4):
                errors = 2.5 * x[:20] - candidate.formulas["formula"](x[:20])
                search.tell(candidate.id, np.mean(errors**2), bias=errors)
        return search

    @property
    def formula(self):
        return self.model.best.formulas["formula"]


def groups(kind):
    formula = kind(grouped=True).formula
    slopes = [formula.in_group(labels[0])({"x": 1.0}) for labels in formula.groups.labels]
    assert slopes == pytest.approx([2.5, 1.5], abs=kind.tolerance)


def template(kind):
    fit = kind(template=kind.template)
    assert fit.formula.size == 3
    assert fit.formula({"x": 1.0}) == pytest.approx(2.5, abs=kind.tolerance)
    if kind is Outputs:  # they share its names
        assert len({formula.constants for formula in fit.model.formulas_}) == 1


def units(kind):
    fit = kind(units=True if kind is Solver else kind.units())
    assert fit.formula({"x": 1.0}) == pytest.approx(2.5, abs=kind.tolerance)
    with pytest.raises(InputError, match="furlong_per"):
        kind(units={"x": "furlong_per"})


def limits(kind):
    if kind is Basis:  # a sum of vectors neither rises nor falls
        assert not kind(constraints=["formula size <= 3"]).formula.used_variables
    else:
        formula = kind(constraints=["falls with x"]).formula
        assert formula({"x": 1.0}) <= formula({"x": 0.9})


def intervals(kind):
    if kind is Solver:
        kind(intervals=True)
    low, high, readings = kind().interval()
    assert ((low <= readings) & (readings <= high)).mean() > 0.8
    assert np.median(high - low) < 10 * kind.tolerance


def resume(kind):
    fit = kind()
    with tempfile.TemporaryDirectory() as folder:
        fit.model.save(path := Path(folder, "saved.json"))
        if kind is Solver:
            assert fit.fit(Search.load(path)).told > fit.model.told
        else:
            resumed = fit.fit(load(path).set_params(warm_start=True))
            assert resumed.n_evaluations_ > fit.model.n_evaluations_


def export(kind):
    exec(kind().formula.export("python"), code := {})
    assert code["formula"](np.array(1.0)) == pytest.approx(2.5, abs=kind.tolerance)


REFUSED = {
    (Basis, units): "its elements come with none",
    (Solver, groups): "no rows",
    (Solver, units): "no rows",
    (Solver, intervals): "no rows",
}


@pytest.mark.parametrize("feature", [groups, template, units, limits, intervals, resume, export])
@pytest.mark.parametrize("kind", [Table, Outputs, Classifier, Basis, Dynamics, Solver])
def test_a_feature_works_or_is_refused_with_a_reason(kind, feature):
    if reason := REFUSED.get((kind, feature)):
        with pytest.raises(InputError, match=reason):
            feature(kind)
    else:
        feature(kind)
