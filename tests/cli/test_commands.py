"""`fit`, `predict` and `export`, as a user runs them."""

import csv
import datetime
import io
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dimorph import Formula, Settings, SymbolicRegressor, load

QUICK = "--max-evaluations 2e4 --seed 1 --jobs 1"
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


def test_fit_prints_the_front_and_the_formula(dimorph):
    out, err = dimorph(f"fit law.csv {QUICK}")
    (marked,) = [line for line in out.splitlines() if line.startswith(">")]
    assert marked.endswith(" 3*T/`[b]t`")
    assert "\ny = 3*T/`[b]t`\n" in out
    assert "Using 60 rows" in err
    assert "seed 1" in err


def test_json_agrees_with_the_data_and_the_estimator(dimorph):
    result = json.loads(dimorph(f"fit noisy.csv --ignore error --json {QUICK}").out)
    table = pd.read_csv("noisy.csv", engine="pyarrow")  # which rounds correctly
    X = table[result["variables"]]
    model = SymbolicRegressor(max_evaluations=20000, random_state=1).fit(X, table["y"])
    assert (result["target"], result["rows"]) == ("y", 60)
    assert (result["formula"], result["size"]) == (str(model.formula_), model.formula_.size)
    assert result["r2"] == pytest.approx(model.score(X, table["y"]))
    assert 0.003 < result["constants"][0]["standard_error"] < 0.03


def test_error_bars_and_a_test_file(dimorph):
    table = pd.read_csv("noisy.csv")
    other = table.assign(y=table["y"] + 0.2).iloc[:20, ::-1]
    other.to_csv("other.csv", index=False)
    result = json.loads(dimorph(f"fit noisy.csv --sigma error --test other.csv --json {QUICK}").out)
    assert (result["degrees_of_freedom"], result["test_rows"]) == (59, 20)
    for row in result["front"]:
        formula = Formula.parse(row["formula"])
        assert row["chi2"] == pytest.approx((((formula(table) - table["y"]) / 0.1) ** 2).sum())
        assert row["test_loss"] == pytest.approx(((formula(other) - other["y"]) ** 2).mean())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "cannot read absent.csv"),
        ("fit .", "cannot read ."),
        ("fit law.csv --target z", "no column 'z' for --target"),
        ("fit law.csv --target 0", "a position from 1 to 4"),
        ("fit law.csv --time-limit soon", "--time-limit"),
        ("fit law.csv --time-limit -1", "greater than 0"),
        ("fit law.csv --operators +,frob", "'frob'"),
        ("fit law.csv --preset x", "unknown preset"),
        ("fit law.csv --seed -1", "seed should be greater"),
        ("fit law.csv --frob", "No such option"),
        ("fit law.csv --out law.csv", "already uses that file"),
        ("fit law.csv --out a --report a", "already uses that file"),
        ("fit law.csv --out absent/model.json", "no folder"),
        ("fit law.csv --header " + "9" * 30, "--header takes"),
        ("fit law.csv --header -1", "--header"),
        ("fit law.csv --resume", "needs --out"),
        ("fit noisy.csv --test law.csv", "needs a column 'error'"),
        ("predict law.csv law.csv", "not a dimorph model"),
        ("export", "Missing argument"),
    ],
)
def test_bad_input_is_one_line_and_status_2(dimorph, line, message):
    out, err = dimorph(line, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("guess", ["sin(" * 490 + "T" + ")" * 490, "+".join("T" * 499)], ids=len)
@pytest.mark.parametrize("options", ["", "--unit T=m,idle=m,[b]t=m,y=m"])
def test_a_deep_guess_is_refused_in_one_line(dimorph, guess, options):
    err = dimorph(f"fit law.csv {QUICK} {options} --guess {guess}", status=2).err
    assert err.splitlines()[-1].startswith("dimorph: guess 1")


def test_predict_matches_by_name_and_counts_rows_out_of_range(dimorph):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    Path("new.csv").write_text("id;[b]t;T\n007;1,5;1,5\n008;1,5;5\n009;;1,5\n010;0;1,5\n")
    out, err = dimorph("predict model.json new.csv")
    assert (
        out == "id,[b]t,T,y_predicted\n007,1.5,1.5,3.0\n008,1.5,5,10.0\n009,,1.5,\n010,0,1.5,inf\n"
    )
    assert "outside the training range: 2 of 4" in err
    assert "missing: 1 (line 4)" in err
    assert "no finite value: 1 (line 5)" in err
    constant = pd.read_csv(io.StringIO(dimorph("predict model.json new.csv --size 1").out))
    assert (
        constant["y_predicted"].tolist() == [float(dimorph("export model.json --size 1").out)] * 4
    )


@pytest.mark.parametrize("text", ["t,[b]t\n1,2\n", "1,2,3\n", "T\n1\n"])
def test_predict_never_guesses_a_column(dimorph, text):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    Path("new.csv").write_text(text)
    assert "--columns" in dimorph("predict model.json new.csv", status=2).err


def test_predict_without_a_header(dimorph):
    table = pd.read_csv("law.csv")
    table.iloc[:, ::-1].to_csv("bare.csv", index=False, header=False)
    dimorph(f"fit bare.csv --target 1 --out model.json {QUICK}")
    for text, options in [("0,2,9,4", ""), ("2,9,4", ""), ("4,2,9", "--columns 2,3,1")]:
        Path("new.csv").write_text(text)
        assert dimorph(f"predict model.json new.csv {options}").out.endswith(",6.0\n")


def test_text_stays_text_in_a_written_table(dimorph):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    Path("new.csv").write_text("=1+1,T,[b]t\n@SUM(A1),-1,1\n=2+2,2,1\n")
    rows = list(csv.reader(io.StringIO(dimorph("predict model.json new.csv").out)))
    assert [row[:2] for row in rows] == [["'=1+1", "T"], ["'@SUM(A1)", "-1"], ["'=2+2", "2"]]
    dimorph("predict model.json new.csv --out new.xlsx")
    sheet = openpyxl.load_workbook("new.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][::2]] == [
        ("=1+1", "s"),
        ("=2+2", "s"),
    ]
    dimorph("predict model.json new.xlsx --out new.parquet")
    assert pd.read_parquet("new.parquet").iloc[1].tolist() == ["=2+2", 2, 1, 6, 6]


@pytest.mark.parametrize(
    "labels", [["nominal", "min", "max"], ["a", "#1", "#B"], ["#1", "#2", "#3"]]
)
def test_predict_gives_a_row_for_each_row(dimorph, labels):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    rows = zip([*labels, "Total", "gap"], [2, 1, 3, 6, "n.d."], [1, 1, 1, 3, 1], strict=True)
    pd.DataFrame(rows, columns=["case", "T", "[b]t"]).to_csv("new.csv", index=False)
    table = pd.read_csv(io.StringIO(dimorph("predict model.json new.csv").out))
    assert table["case"].tolist() == [*labels, "Total", "gap"]
    np.testing.assert_array_equal(table["y_predicted"], [6, 3, 9, 6, np.nan])


def test_predict_keeps_the_types_of_a_workbooks_cells(dimorph):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    rows = [
        ("when", "at", "ok", "id", "mixed", "T", "[b]t"),
        (datetime.datetime(2024, 3, 1, 12, 30), datetime.time(8), True, "007", 5, 2 / 3, 1),
        (datetime.datetime(2024, 3, 2), datetime.time(9), False, "12", "leak", 2, 4),
        (None, datetime.time(10), True, "8", "#N/A", 1, 3),
    ]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("new.xlsx")
    dimorph("predict model.json new.xlsx --out out.xlsx")
    written = list(openpyxl.load_workbook("out.xlsx").active.values)
    assert repr([row[:-1] for row in written]) == repr(rows)
    dimorph("predict model.json out.xlsx --out out.parquet")
    dimorph("predict model.json out.parquet --out again.parquet")
    again = pd.read_parquet("again.parquet")
    assert (again["ok"].tolist(), again["mixed"][0]) == ([True, False, True], "5")
    assert again["y_predicted_again_again"].tolist() == [2, 1.5, 1]


def test_predict_reads_its_own_output(dimorph):
    Path("minus.csv").write_text(
        "-x;share;y\n" + "".join(f"{i},5;-{i},5%;{2 * i + 1}\n" for i in range(9))
    )
    dimorph(f"fit minus.csv --ignore share --out model.json {QUICK}")
    dimorph("predict model.json minus.csv --out once.csv")
    lines = dimorph("predict model.json once.csv").out.splitlines()
    assert lines[:2] == ["'-x,share,y,y_predicted,y_predicted_again", "0.5,-0.5%,1,1.0,1.0"]


@pytest.mark.parametrize(
    "line",
    [
        f"fit law.csv {QUICK} --out old.json",
        f"fit law.csv {QUICK} --report old.html",
        "predict model.json law.csv --out old.csv",
        "predict model.json law.csv --out old.xlsx",
        *(f"export model.json --out old.{suffix}" for suffix in ("c", "py", "f90", "tex", "txt")),
        "export model.json --to excel --out old.txt",
    ],
)
def test_an_output_replaces_only_an_unchanged_one_of_its_kind(dimorph, line):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    old = Path(line.split()[-1])
    script = b"import numpy as np\n\ndef formula(x):\n    return x\n\n"
    others = [
        b"Call the lab",
        b"1,2,3",
        b"12345",
        b"x,y_predicted\n1,2\n",
        b'{"a": 1}',
        b"<!doctype html>\n<p>Mine",
        script,
    ]
    others += [
        Path("noisy.csv").read_bytes(),
        *[Path("model.json").read_bytes()] * ("json" not in old.name),
    ]
    for content in others:
        old.write_bytes(content)
        assert "--force" in dimorph(line, status=2).err
        assert old.read_bytes() == content
    dimorph(line, "--force")
    assert old.read_bytes() != content
    dimorph(line, *["--size", "1"] * ("fit" not in line))
    dimorph(line)
    edited = old.read_bytes() + b"\n"
    old.write_bytes(edited)
    assert "--force" in dimorph(line, status=2).err
    assert old.read_bytes() == edited


def test_no_output_replaces_an_input(dimorph, monkeypatch):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    os.link("law.csv", "link.csv")
    with Path("law.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        for line in (
            "fit - --out law.csv",
            "fit law.csv --report link.csv",
            "closure law.csv --out law.csv",
            "predict model.json law.csv --out model.json",
            "export model.json --out model.json",
        ):
            assert "already uses that file" in dimorph(line, "--force", status=2).err


def test_export(dimorph):
    dimorph(f"fit law.csv --out model.json {QUICK}")
    out, err = dimorph("export model.json --to excel")
    assert (out, "[b]t in C2" in err) == ("=3*A2/C2\n", True)
    dimorph("export model.json --name ratio --out ratio.f90")
    assert Path("ratio.f90").read_text() == load("model.json").formula_.export("fortran", "ratio")


def test_resume_keeps_the_options_and_refuses_other_data(dimorph):
    options = "--target T --sigma error --operators +-*/ --seed 3 --json"
    whole = json.loads(dimorph(f"fit noisy.csv {options} --max-evaluations 20000").out)
    dimorph(f"fit noisy.csv {options} --max-evaluations 10000 --out model.json")
    resumed = dimorph("fit noisy.csv --out model.json --resume --max-evaluations 10000 --json")
    assert json.loads(resumed.out)["front"] == whole["front"]

    saved = Path("model.json").read_bytes()
    pd.read_csv("noisy.csv")[1:].to_csv("fewer.csv", index=False)
    for name in ("fewer.csv", "law.csv"):
        assert "other data" in dimorph(f"fit {name} --out model.json --resume", status=2).err
    assert Path("model.json").read_bytes() == saved


def test_islands_are_a_setting_that_the_model_keeps(dimorph):
    dimorph("fit noisy.csv --islands 3 --preset gep --max-evaluations 2000 --out model.json")
    assert load("model.json").settings == Settings.preset("gep", islands=3)
    assert "islands should be" in dimorph("fit noisy.csv --islands 0", status=2).err


def start_long_run(before=""):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"from dimorph.cli import main, running\n{before}\nmain.main()"
    )
    arguments = shlex.split("fit noisy.csv --time-limit 100 --jobs 1 --json --out model.json")
    process = subprocess.Popen([sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE)
    while not Path("model.json").exists():
        assert process.poll() is None
        time.sleep(0.01)
    return process


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_best_so_far(dimorph, stop):
    with start_long_run("running.FIRST_CHECKPOINT = 0") as process:
        process.send_signal(stop)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["stop"]) == (0, "interrupt")
    assert str(load("model.json").formula_) == result["formula"]


def test_a_killed_run_leaves_a_file_that_resumes(dimorph):
    """The run saves without pause, so that most kills fall inside a write."""
    endless = (
        "save = running.save; running.FIRST_CHECKPOINT = 0\n"
        "running.save = lambda *args: [save(*args) for _ in range(20)]\n"
    )
    rng = random.Random(0)
    for _ in range(50 if os.environ.get("DIMORPH_THOROUGH") else 1):
        Path("model.json").unlink(missing_ok=True)
        with start_long_run(endless) as process:
            time.sleep(rng.expovariate(10))
            process.kill()
        before = load("model.json").n_evaluations_
        out = dimorph("fit noisy.csv --out model.json --resume --max-evaluations 9000 --json").out
        assert json.loads(out)["evaluations"] > before


def test_a_failed_save_still_prints_the_result(dimorph, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr("dimorph.cli.running.FIRST_CHECKPOINT", 0)
    out, err = dimorph(f"fit law.csv --out model.json {QUICK}", status=2)
    assert "y = 3*T/`[b]t`" in out
    assert "The search goes on" in err
    assert err.endswith("cannot write model.json: No space left on device\n")
