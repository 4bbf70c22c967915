import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = "--seed 0 --jobs 1 --max-evaluations 600"


def decay(start=5.0, count=40):
    """A turns into B."""
    t, rng = np.linspace(0, 6, count), np.random.default_rng(round(start))
    a = start * np.exp(-0.63 * t)
    noisy = np.c_[a, 1 + start - a] * rng.normal(1, 0.005, (count, 2))
    return pd.DataFrame({"A": noisy[:, 0], "time [s]": t, "B": noisy[:, 1]})


def found(dimorph, line):
    result = json.loads(dimorph(f"dynamics {line} {QUICK} --json").out)
    return result, [own["formula"] for own in result["equations"]]


def test_from_files_to_a_model_a_report_exports_and_a_simulation(dimorph):
    decay().to_csv("one.csv", index=False)
    decay(2.0)[["B", "A", "time [s]"]].to_csv("two.csv", index=False)
    output = dimorph(f"dynamics one.csv two.csv {QUICK} --out model.json --report page.html")
    assert "80 rows in 2 runs to explain A and B over time [s]" in output.err
    assert re.search(r"dA/dt = -0.6[23]\d*\*A\ndB/dt = 0.6[23]\d*\*A\n", output.out)
    page = Path("page.html").read_text(encoding="utf-8")
    assert "A over time" in page and "Phase portrait" in page
    assert "formula_dB_dt(" in dimorph("export model.json --to c").out

    Path("new.csv").write_text("time [s],A,B\n0,10,0\n1,,\n0,1,1\n2,,\n")
    simulated = pd.read_csv(io.StringIO(dimorph("predict model.json new.csv").out))
    assert simulated.A_predicted.tolist() == pytest.approx([10, 5.326, 1, 0.2837], rel=0.01)
    rates = pd.read_csv(io.StringIO(dimorph("predict model.json new.csv --target dB/dt").out))
    assert rates["dB/dt_predicted"][0] == pytest.approx(6.3, rel=0.01)
    Path("late.csv").write_text("time [s],A,B\n0,10,\n1,2,3\n")
    assert "line 2 starts a run" in dimorph("predict model.json late.csv", status=2).err
    band = pd.read_csv(io.StringIO(dimorph("predict model.json new.csv --interval 0.9").out))
    assert ((band.A_high - band.A_low) / band.A_predicted).tolist() == pytest.approx(
        [0.017] * 4, rel=0.3
    )


def test_runs_in_one_file_with_gaps(dimorph):
    table = pd.concat([decay().assign(batch="a", n=1), decay(2.0).assign(batch="b", n=2)])
    table.iloc[5::4, 0] = np.nan
    table.to_csv("labelled.csv", index=False)
    table.drop(columns="batch").to_csv("numbered.csv", index=False)
    result, formulas = found(dimorph, "labelled.csv --ignore n")
    assert len(result["starts"]) == 2 and result["rows"] == 80
    assert found(dimorph, "numbered.csv --group n")[1] == formulas
    assert "line 42: times must rise" in dimorph("dynamics numbered.csv", status=2).err


def test_dates_inputs_and_a_template(dimorph):
    table = decay().rename(columns={"time [s]": "Date"})
    table["Date"] = pd.date_range("2024-01-01", periods=40)
    table.to_csv("daily.csv", index=False)
    result, formulas = found(dimorph, "daily.csv --inputs A --template B=k*A")
    assert result["states"] == ["B"] and formulas[0].endswith("*A")
    assert result["constants"][0]["value"] == pytest.approx(0.63 * 6 / 39 / 86_400, rel=0.01)


def test_only_labels_name_runs(dimorph):
    """Neither dates that every run repeats do, nor a column that is left out."""
    dates = pd.date_range("2024-01-01", periods=40).strftime("%Y/%m/%d")
    table = pd.concat([decay().assign(batch="a"), decay(2.0).assign(batch="b")])
    table = table.assign(Date=[*dates] * 2, shift=["day", "night"] * 40).drop(columns="time [s]")
    table.to_csv("daily.csv", index=False)
    assert len(found(dimorph, "daily.csv --ignore shift --template A=-k*A;B=k*A")[0]["starts"]) == 2
    table.assign(Date="01/02/2024").to_csv("unclear.csv", index=False)
    assert "written like 2024-03-01" in dimorph("dynamics unclear.csv", status=2).err


def test_bad_input_and_outputs(dimorph):
    decay(count=5).to_csv("short.csv", index=False)
    decay().to_csv("one.csv", index=False)
    assert "too few points" in dimorph("dynamics short.csv", status=2).err
    assert "no column 'hour'" in dimorph("dynamics one.csv --time hour", status=2).err
    assert "law.csv: no column 'time [s]'" in dimorph("dynamics one.csv law.csv", status=2).err
    assert "already uses" in dimorph("dynamics one.csv --out one.csv", status=2).err


@pytest.mark.parametrize("shift", [7.0, 0.07])  # the runs follow on in time, or they alternate
def test_each_run_is_predicted_from_its_own_start(dimorph, shift):
    later = decay(2.0).assign(run=2)
    later["time [s]"] += shift
    pd.concat([decay().assign(run=1), later]).sort_values("time [s]").to_csv("r.csv", index=False)
    dimorph(f"dynamics r.csv --group run {QUICK} --out model.json")
    table = pd.read_csv(io.StringIO(dimorph("predict model.json r.csv").out))
    assert table.A_predicted.tolist() == pytest.approx(table.A.tolist(), rel=0.03)


def test_hidden_states_constants_by_run_and_resuming(dimorph):
    t, rng = np.array([0, 0.5, 1, 2, 4, 7, 12, 24]), np.random.default_rng(0)
    runs = {"ann": (4.0, 0.7), "bob": (5.0, 1.9), "eve": (3.0, 1.2)}
    rows = [
        (name, dose, time, 2 * dose * k / (k - 0.1) * (np.exp(-0.1 * time) - np.exp(-k * time)))
        for name, (dose, k) in runs.items()
        for time in t
    ]
    table = pd.DataFrame(rows, columns=["who", "dose", "t", "C"])
    table.assign(C=table.C + rng.normal(0, 0.03, len(table))).to_csv("levels.csv", index=False)
    template = "--template A'=-ka*A;C'=ka*A/V-ke*C;A(0)=dose;C(0)=0"
    line = f"dynamics levels.csv --inputs dose {QUICK} --out model.json"
    shown = dimorph(f"{line} {template} --derive half=log(2)/ke --report page.html").out
    assert re.search(r"ka +bob +1\.[89]", shown) and re.search(r"half +[67]\.\d", shown)
    assert "A over time" in Path("page.html").read_text(encoding="utf-8")
    assert "Resuming" in dimorph(f"{line} --resume").err

    table[table.t > 1].drop(columns="C").to_csv("later.csv", index=False)
    later = pd.read_csv(io.StringIO(dimorph("predict model.json later.csv").out))
    assert later.C_predicted.tolist() == pytest.approx(table.C[table.t > 1].tolist(), rel=0.03)


def test_what_does_not_fit_is_no_finding(dimorph):
    steps = np.random.default_rng(0).normal(size=(40, 2))
    pd.DataFrame(steps, columns=["x", "y"]).to_csv("noise.csv", index_label="t")
    shown = dimorph(f"dynamics noise.csv {QUICK}").out
    assert "Nothing fits" in shown and "dx/dt" not in shown and "%" not in shown
