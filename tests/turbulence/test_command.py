"""`dimorph closure`, and `predict` and `export` on its model, as a user runs them."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import BasisRegressor, load
from dimorph.closure import Closure, anisotropy
from dimorph.turbulence.flows import GRADIENT

QUICK = "--max-evaluations 3e4 --seed 1 --jobs 1"


def arrays(table):
    stress = table["uu uv uw uv vv vw uw vw ww".split()].to_numpy().reshape(-1, 3, 3)  # noqa: SIM905
    gradient = table[list(GRADIENT)].to_numpy().reshape(-1, 3, 3)
    return gradient, (table["k"] / table["epsilon"]).to_numpy(), anisotropy(stress)


def test_a_planted_closure_is_recovered_exactly(dimorph, closure_of, flow_table):
    planted = closure_of(T1="-0.18/(I1 + 2)", T2="0.03*I2", T4="0.02")
    flow_table(planted.predict).to_csv("flow.csv", index=False)
    result = json.loads(dimorph("closure flow.csv --seed 1 --jobs 1 --json").out)
    assert result["stop"] == "exact"
    assert len(result["tensors"]) == 10
    assert result["coefficients"] == {name: str(g) for name, g in planted.terms.items()}


def test_each_file_counts_equally_and_the_figures_are_right(dimorph, closure_of, flow_table):
    shear = flow_table(closure_of(T1="-0.1").predict, rows=30, plane=True)
    small = flow_table(closure_of(T1="-0.5").predict, rows=30, plane=True)
    pd.concat([shear] * 9).to_csv("large.csv", index=False)
    small.to_csv("small.csv", index=False)
    line = f"closure large.csv small.csv --test small.csv --max-size 3 --json {QUICK}"
    result = json.loads(dimorph(line).out)
    assert result["coefficients"] == {"T1": "-0.3"}
    assert (result["tensors"], result["variables"]) == (["T1", "T2", "T3"], ["I1", "I2"])

    gradient, tau, b = arrays(small)
    strain = tau[:, None, None] * (gradient + gradient.mT) / 2
    limited = -0.3 * strain / np.maximum(np.linalg.eigvalsh(0.3 * strain)[:, 2:, None] / 0.333, 1)
    rms = np.sqrt(np.mean((b - limited) ** 2))
    assert result["test_rms"] == pytest.approx(rms)
    assert result["rms"] == pytest.approx(np.hypot(result["files"][0]["rms"], rms) / 2**0.5)
    assert result["files"][2] == {
        "file": "small.csv",
        "role": "test",
        "rows": 30,
        "rms": pytest.approx(rms),
        "boussinesq_rms": pytest.approx(np.sqrt(np.mean((b + 0.09 * strain) ** 2))),
        "unrealizable": 0,
        "boussinesq_unrealizable": np.mean(np.linalg.eigvalsh(-0.09 * strain)[:, 0] < -1 / 3),
    }
    assert not np.allclose(limited, -0.3 * strain)


def test_features_the_model_and_the_report(dimorph, closure_of, flow_table):
    planted = closure_of(["y"], T1="-0.05*y", T2="0.02")
    table = flow_table(planted.predict, plane=True).rename(columns={"epsilon": "diss"})
    table.assign(**{"<b>y": table["y"]}).to_csv("flow.csv", index=False)
    line = f"closure flow.csv --map epsilon=diss --out m.json --report r.html {QUICK}"
    out = dimorph(line, "--features", "<b>y").out
    assert "\nb = g1*T1 + g2*T2\ng1 = -0.05*`<b>y`\ng2 = 0.02\n" in out
    assert "not yet proven in a solver" in out
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<b>y" not in page
    assert all(text in page for text in ("Barycentric map", "Anisotropy", "pure subroutine"))

    assert isinstance(load("m.json"), BasisRegressor)
    assert dimorph("export m.json --to c").out == Closure.load("m.json").export("c")
    new = pd.read_csv("flow.csv").drop(columns=["uu", "uv", "vv"])
    new.loc[4, "dUdy"] = np.nan
    new.to_csv("new.csv", index=False)
    out, err = dimorph("predict m.json new.csv")
    wanted = (table["uv"] / (2 * table["k"])).mask(table.index == 4)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["b_uv_predicted"], wanted, atol=1e-12)
    assert "line 6" in err


def noisy_shear(flow_table):
    """Like a wall layer, it keeps its anisotropy as the shear fades, which calls for 1/I1."""
    rng = np.random.default_rng(0)
    table = flow_table(lambda gradient, *_: np.zeros_like(gradient), rows=60)
    table[list(GRADIENT)] = 0.0
    table["dUdy"] = np.geomspace(0.01, 10, 60)
    excess = table["k"] * rng.normal(0.4, 0.01, 60)
    return table.assign(uu=table["uu"] + excess, vv=table["vv"] - excess)


@pytest.mark.parametrize(("options", "bound"), [([], 0.085), (["--a-priori"], 0.02)])
def test_no_closure_of_the_front_has_a_pole_or_a_peak(dimorph, flow_table, options, bound):
    noisy_shear(flow_table).to_csv("flow.csv", index=False)
    line = "closure flow.csv --max-evaluations 2e5 --seed 1 --jobs 1 --json --out m.json"
    result = json.loads(dimorph(line, "--max-constants", "5", *options).out)
    assert result["rms"] < bound < 0.09 < result["front"][0]["rms"]
    shear = np.zeros((2000, 3, 3))
    shear[1:, 0, 1] = np.geomspace(1e-9, 1e3, 1999)
    for row in result["front"]:
        b = Closure.load("m.json", row["size"]).predict(shear, 1.0)
        assert np.isfinite(b).all()
        assert np.abs(b[shear[:, 0, 1] < 0.01]).max() < 0.4
        assert row["n_constants"] <= 5


def test_two_halves_make_the_whole(dimorph, closure_of, flow_table):
    table = flow_table(closure_of(["y"], T1="-0.05*y", T5="0.01").predict, rows=40)
    table.assign(uv=table["uv"] + 0.01 * np.sin(table.index)).to_csv("flow.csv", index=False)
    start = "closure flow.csv --features y --tensors T1-T3,5,6 --seed 1 --json --max-evaluations"
    whole = json.loads(dimorph(f"{start} 8e4").out)
    dimorph(f"{start} 4e4 --out m.json")
    rest = dimorph("closure flow.csv --out m.json --resume --json --max-evaluations 4e4")
    assert json.loads(rest.out)["front"] == whole["front"]
    assert whole["tensors"] == ["T1", "T2", "T3", "T5", "T6"]
    assert "closure model" in dimorph("fit flow.csv --out m.json --resume", status=2).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tensors T11", "T1 to T10"),
        ("--invariants T1", "I1 to I5"),
        ("--features nu", "no column 'nu'"),
        ("--features I1", "cannot be named"),
        ("--max-constants -1", "constants"),
        ("--map dUdy=0", "zero in every row"),
        ("--out flow.csv", "already uses"),
    ],
)
def test_bad_input_is_one_line(dimorph, flow_table, options, cause):
    noisy_shear(flow_table).assign(I1=1.0).to_csv("flow.csv", index=False)
    (line,) = dimorph(f"closure flow.csv {options} {QUICK}", status=2).err.splitlines()
    assert cause in line
