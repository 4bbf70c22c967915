"""The correction of the production of k: in a frozen fit, in `predict` and in each routine."""

import ctypes
import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dimorph.closure import Closure, anisotropy
from dimorph.turbulence.flows import GRADIENT

RNG = np.random.default_rng(0)
GRADIENTS, SHIELDS = RNG.normal(size=(12, 3, 3)), np.r_[0, RNG.uniform(size=11)]
WRAPPER = """
subroutine wrapped(grad, tau, shield, b, production) bind(c)
  use dimorph_formula, only: formula
  double precision :: grad(3,3), b(3,3), production
  double precision, value :: tau, shield
  call formula(transpose(grad), tau, shield, b, production)
end subroutine
"""


@pytest.fixture
def closure(closure_of):
    return replace(closure_of(T1="-0.09", Pk="2*(I1 + I2) + 1"), reach=3)


def test_it_is_shielded_and_bounded(closure):
    shares = closure.production(GRADIENTS, 1.0, {"shield": SHIELDS})
    assert shares[0] == 0
    assert [min(shares[1:] / SHIELDS[1:]), max(shares[1:] / SHIELDS[1:])] == pytest.approx([-1, 2])
    for text in (str(closure), closure.export("text"), closure.export("latex")):
        assert "(1 + shield*gk)" in text


def test_python(closure):
    namespace = {}
    exec(closure.export("python"), namespace)
    b, shares = namespace["formula"](GRADIENTS, np.ones(12), SHIELDS)
    np.testing.assert_allclose(b, closure.predict(GRADIENTS, 1.0, {"shield": SHIELDS}), atol=1e-12)
    np.testing.assert_allclose(shares, closure.production(GRADIENTS, 1.0, {"shield": SHIELDS}))


@pytest.mark.parametrize(
    ("language", "compiler", "file", "name"),
    [("c", "gcc", "a.c", "formula"), ("fortran", "gfortran", "a.f90", "wrapped")],
)
def test_compiled(closure, tmp_path, language, compiler, file, name):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    (tmp_path / file).write_text(closure.export(language) + (WRAPPER if name == "wrapped" else ""))
    subprocess.run([compiler, "-shared", "-fPIC", file, "-o", "a.so"], cwd=tmp_path, check=True)
    routine, array = ctypes.CDLL(str(tmp_path / "a.so"))[name], np.ctypeslib.ndpointer(float)
    routine.argtypes = array, ctypes.c_double, ctypes.c_double, array, array
    found = np.empty((12, 1))
    for gradient, shield, share in zip(GRADIENTS, SHIELDS, found, strict=True):
        routine(gradient, 1.0, shield, np.empty(9), share)
    np.testing.assert_allclose(found[:, 0], closure.production(GRADIENTS, 1.0, {"shield": SHIELDS}))


def test_a_frozen_fit_finds_it_beside_the_stress(dimorph, closure_of, flow_table):
    table = flow_table(closure_of(T1="-0.1").predict, plane=True)
    gradient = table[list(GRADIENT)].to_numpy().reshape(-1, 3, 3)
    stress = table[["uu", "uv", "uw", "uv", "vv", "vw", "uw", "vw", "ww"]].to_numpy()
    work = (anisotropy(stress.reshape(-1, 3, 3)) * gradient).sum(axis=(1, 2))
    table["u_tau"] = np.linspace(0, 0.8, len(table))
    shield = np.maximum(1 - 4 * table["u_tau"] ** 2 / table["k"], 0)
    table["kDeficit"] = 0.4 * shield * -2 * table["k"] * work
    table.to_csv("flow.csv", index=False)
    line = "closure flow.csv --max-evaluations 1e5 --seed 1 --jobs 1 --json"
    result = json.loads(dimorph(f"{line} --out c.json").out)
    assert result["coefficients"] == {"T1": "-0.1", "Pk": "0.4"}
    assert json.loads(dimorph(f"{line} --out c.json --resume").out)["formula"] == result["formula"]
    predicted = pd.read_csv(io.StringIO(dimorph("predict c.json flow.csv").out))
    np.testing.assert_allclose(predicted["production_predicted"], 0.4 * shield, atol=1e-12)
    assert json.loads(dimorph(f"{line} --no-production").out)["coefficients"] == {"T1": "-0.1"}


def test_the_standard_closures_go_by_their_names(dimorph):
    assert "g1 = -0.09" in dimorph("export sst").out
    assert "Warning" not in dimorph("export qcr2000 --to openfoam --out model").err
    # Spalart's form: the stress less 0.3 times its commutator with the unit rotation
    gradient = GRADIENTS[0] - np.trace(GRADIENTS[0]) / 3 * np.eye(3)
    linear = Closure.load("sst").predict(gradient[None], 2.0)[0]
    turn = (gradient - gradient.T) / np.linalg.norm(gradient)
    wanted = linear - 0.3 * (turn @ linear + linear @ turn.T)
    np.testing.assert_allclose(Closure.load("qcr2000").predict(gradient[None], 2.0)[0], wanted)


def test_a_closure_that_is_written_by_hand_can_be_saved(closure, tmp_path):
    closure.save(tmp_path / "c.json")
    assert str(Closure.load(tmp_path / "c.json")) == str(closure)
