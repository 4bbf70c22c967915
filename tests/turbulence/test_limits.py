"""What holds for a limited closure at every gradient, and what a frozen fit keeps to."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dimorph import Formula, InputError
from dimorph.closure import Closure, pope_basis
from dimorph.turbulence.choice import FEWEST, MOST, independent_points
from dimorph.turbulence.flows import GRADIENT, Flow
from dimorph.turbulence.tensors import unrealizable
from dimorph.turbulence.training import training_problem

RNG = np.random.default_rng(0)
WILD = RNG.normal(size=(3000, 3, 3)) * 10.0 ** RNG.uniform(-12, 100, (3000, 1, 1))
WILD[:1000] = RNG.normal(size=(1000, 3, 3))
WILD[0] = 0
QUICK = "--max-evaluations 3e4 --seed 1 --jobs 1"


def strain(gradient):
    return pope_basis(gradient, 1.0, (), ["T1"])[1][:, 0]


@pytest.mark.parametrize(
    "texts", [{"T1": "0.3"}, {"T1": "I3 - 0.1", "T2": "exp(I1)", "T4": "1", "T10": "I5"}]
)
def test_limited_is_realizable_and_dissipative(closure_of, texts):
    bare = closure_of(**texts)
    assert unrealizable(bare.predict(WILD[:1000], 1.0)).any()
    b, S = replace(bare, reach=8).predict(WILD, 1.0), strain(WILD)
    assert not unrealizable(b).any()
    assert ((b * S).sum(axis=(1, 2)) <= 1e-9 * np.abs(S).max(axis=(1, 2))).all()
    np.testing.assert_allclose(np.trace(b, axis1=1, axis2=2), 0, atol=1e-9)


def test_the_limiter_leaves_an_admissible_b_alone(closure_of):
    bare = closure_of(T1="-0.2/(2 + I1)", T2="-0.1/(2 + I1 - I2)")
    wanted = bare.predict(WILD[:1000], 1.0)
    np.testing.assert_allclose(replace(bare, reach=10).predict(WILD[:1000], 1.0), wanted)


@pytest.mark.parametrize("settings", [{"reach": 0}, {"reach": "1); evil("}, {"k_ratio": None}])
def test_settings_must_be_numbers(closure_of, settings):
    with pytest.raises(InputError, match="positive number"):
        replace(closure_of(T1="-0.09"), **settings)


def shear_flow(count=300):
    gradient = np.zeros((count, 3, 3))
    gradient[:, 0, 1] = np.linspace(0.01, 5, count)
    b = np.tile(np.diag([0.4, -0.25, -0.15]), (count, 1, 1))
    return Flow("shear", gradient, np.ones(count), {}, b, {}, [], np.ones(count))


@pytest.mark.parametrize(
    ("formula", "tame"),
    [
        ("-0.7/(I1 + 4)*T1 - 0.4/(I1 + 2)*T2", True),
        ("0.667/(7.5e-13 + I1)*T3", False),  # a near-pole
        ("0.5*T3 + 0.5*T4", False),  # large terms that cancel
        ("0.01*tanh(1000*(I1 - 6))*T2", False),  # a step
    ],
)
def test_what_a_fit_may_not_do(formula, tame):
    problem = training_problem([shear_flow()], ["T1", "T2", "T3", "T4"])
    assert problem.basis.domain.is_tame(Formula.parse(formula, problem.columns).tree) is tame


def test_a_finer_mesh_is_no_more_evidence():
    for count in (300, 3000):
        flow = shear_flow(count)
        assert FEWEST <= independent_points(flow, np.sin(flow.gradient)) <= MOST
        assert independent_points(flow, RNG.normal(size=flow.b.shape)) is None


def test_a_weak_secondary_flow_brings_no_more_tensors():
    gradient = RNG.normal(0, 0.01, (500, 3, 3))
    gradient[:, 0, 1:] = RNG.normal(size=(500, 2)) + 2
    problem = training_problem([shear_flow(500)._replace(gradient=gradient)])
    assert (problem.basis.names, problem.variables) == (("T1", "T2", "T3"), ("I1",))


def test_a_fit_is_limited_and_knows_the_baseline(dimorph, closure_of, flow_table):
    table = flow_table(closure_of(T1="-0.1", T2="-0.03").predict, plane=True)
    table["uv"] += 0.01 * np.sin(table.index)
    table.assign(k_rans=table["k"] / 1.5).to_csv("flow.csv", index=False)
    out = dimorph(f"closure flow.csv --out m.json {QUICK}").out
    assert "no eigenvalue is below -0.333" in out
    assert "kRatio 1.5, leastViscosity 1." in out
    assert not unrealizable(Closure.load("m.json").predict(WILD, 1.0)).any()

    table.assign(k_rans=table["k"] * 1000).to_csv("flow.csv", index=False)
    assert "factor of 5" in dimorph("closure flow.csv", status=2).err
    assert (
        json.loads(dimorph(f"closure flow.csv --map k_rans=0 --json {QUICK}").out)["k_ratio"] == 1
    )


@pytest.mark.parametrize(("g1", "limited"), [("-0.05", True), ("0.05", False)])
def test_an_exact_law_is_limited_unless_its_data_are_not(
    dimorph, closure_of, flow_table, g1, limited
):
    table = flow_table(closure_of(T1=g1).predict)
    table.to_csv("flow.csv", index=False)
    result = json.loads(dimorph(f"closure flow.csv --json {QUICK}").out)
    assert result["rms"] < 1e-12
    assert ((result["reach"] or 0) > 100 * table[list(GRADIENT)].abs().max(axis=None)) == limited


def test_a_released_closure_stays_unlimited():
    closure = Closure.load(Path(__file__).parents[1] / "released" / "0.1.0" / "closure.json")
    assert closure.settings == {"reach": None, "k_ratio": 1, "least_viscosity": 0}
