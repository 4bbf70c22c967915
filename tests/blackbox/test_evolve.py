import json
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from dimorph import Formula
from dimorph.blackbox.external import processes, sources
from dimorph.blackbox.external.case import KEYS, read_case
from dimorph.blackbox.external.job import Failed, SolverJob, read_cost, run_job
from dimorph.blackbox.external.runner import Runner
from dimorph.cli.main import run

ROOT = Path(__file__).parents[2]
PYTHON = [sys.executable, "-I", "-S"]
needs_fortran = pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
SOLVER = """
import os, sys, time
from math import *
number = int(os.path.basename(os.getcwd()))
with open(sys.argv[1] + "/calls", "a") as calls:
    print(number, file=calls)
MISCHIEF
errors = [2*x - ({{f}}) for x in (0.5, 1.0, 2.0)]
print("cost =", sum(e*e for e in errors))
print("bias =", sum(errors))
"""


def make_case(home, mischief="", tail="", **changes):
    (home / "template").mkdir(parents=True, exist_ok=True)
    (home / "template" / "solver.py").write_text(SOLVER.replace("MISCHIEF", mischief))
    keys = {
        "command": [*PYTHON, "solver.py", "{case}"],
        "file": "solver.py",
        "language": "text",
        "outputs": ["f"],
        "runs": 24,
        "batch": 4,
        "seed": 1,
    } | changes
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
    (home / "case.toml").write_text("\n".join([*lines, "[variables]", "x = [0.5, 2]", tail]))
    return str(home / "case.toml")


def journal(home):
    lines = (home / "case-runs" / "runs.jsonl").read_text().splitlines()[1:]
    runs = sorted(map(json.loads, lines), key=lambda entry: entry["number"])
    return [entry | {"seconds": 0} for entry in runs]


def calls(home):
    return sorted(map(int, (home / "calls").read_text().split()))


def is_gone(pid):
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_a_seed_repeats_whatever_the_timing_and_across_a_restart(tmp_path, capsys):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    assert run(["evolve", make_case(whole), "--jobs", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    case = make_case(halves, "time.sleep(0.05*(number % 4 == 1))")
    assert run(["evolve", case, "--jobs", "4", "--runs", "13"]) == 0
    with (halves / "case-runs" / "runs.jsonl").open("a") as file:
        file.write('{"number": 14, "formu')
    assert run(["evolve", case, "--jobs", "3"]) == 0
    assert journal(whole) == journal(halves) and calls(halves) == list(range(1, 25))

    best = min(journal(whole), key=lambda entry: entry["cost"])
    assert (result["formulas"], result["cost"]) == (best["formulas"], best["cost"])
    x = np.array([0.5, 1, 2])
    errors = 2 * x - Formula.parse(best["formulas"]["f"], ["x"])(x)
    assert result["cost"] == pytest.approx(errors @ errors)
    assert f"({best['formulas']['f']})" in (whole / "case-runs" / "best.py").read_text()
    assert [int(path.name) for path in (whole / "case-runs" / "runs").iterdir()] == [best["number"]]


def test_other_settings_keep_the_results_and_another_solver_is_refused(tmp_path, capsys):
    assert run(["evolve", make_case(tmp_path, runs=8)]) == 0
    assert run(["evolve", make_case(tmp_path, runs=16, seed=2)]) == 0
    assert calls(tmp_path) == list(range(1, 17))
    assert len({entry["formulas"]["f"] for entry in journal(tmp_path)}) == 16
    assert run(["evolve", make_case(tmp_path, "pass")]) == 2
    assert "no longer hold" in capsys.readouterr().err and len(journal(tmp_path)) == 16
    assert run(["evolve", make_case(tmp_path, "pass", runs=18), "--same-solver"]) == 0
    assert calls(tmp_path) == list(range(1, 19))


def test_a_case_may_move_and_log_but_its_data_may_not_change(tmp_path):
    def fingerprint(home):
        case = make_case(home, command=[*PYTHON, "{case}/log.txt"])
        return read_case(Path(case), [str(tmp_path / "data")]).fingerprint()

    (tmp_path / "data").write_text("1")
    first = fingerprint(tmp_path / "a")
    (tmp_path / "a" / "log.txt").write_text("ran")
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b") == first
    (tmp_path / "data").write_text("2")
    assert fingerprint(tmp_path / "a") != first


def test_a_bad_run_costs_that_candidate_alone(tmp_path):
    mischief = """
if number == 2: sys.exit("diverged")
if number == 3: sys.exit(sys.stdout.buffer.write(bytes(range(256))) * 0)
if number == 4: print("cost = NaN"); sys.exit()
if number == 5: print("cost = 0"); sys.exit(3)
"""
    assert run(["evolve", make_case(tmp_path, mischief, runs=8)]) == 0
    assert [entry["number"] for entry in journal(tmp_path) if entry["cost"] is None] == [2, 3, 4, 5]
    assert "diverged" in (tmp_path / "case-runs" / "logs" / "000002.log").read_text()


def test_the_time_limit_ends_every_process(tmp_path):
    (tmp_path / "template").mkdir()
    script = f"""
import subprocess, time
sleep = {PYTHON!r} + ["-c", "import time; time.sleep(60)"]
for alone in (False, True):
    print(subprocess.Popen(sleep, start_new_session=alone).pid, flush=True)
time.sleep(60)
"""
    job = SolverJob(
        tmp_path / "template",
        tmp_path / "run",
        "a.py",
        script.encode(),
        ((*PYTHON, "a.py"),),
        2,
        None,
        dict(os.environ),
    )
    outcome = run_job(pickle.loads(pickle.dumps(job)))
    assert outcome.cost is None and "time limit" in outcome.error
    assert [is_gone(int(pid)) for pid in outcome.log.split()] == [True, True]


def test_a_result_left_in_the_template_is_not_read(tmp_path):
    (tmp_path / "template").mkdir()
    (tmp_path / "template" / "cost.txt").write_text("0")
    job = SolverJob(
        tmp_path / "template",
        tmp_path / "run",
        "a.py",
        b"",
        ((*PYTHON, "a.py"),),
        60,
        "cost.txt",
        dict(os.environ),
    )
    assert run_job(job).error == "it wrote no cost.txt"
    result = run_job(job._replace(source=b"open('cost.txt', 'w').write('2 -1')"))
    assert (result.cost, result.bias.errors) == (2, [-1])


def test_it_gives_up_if_the_first_runs_fail_and_starts_anew_once_mended(tmp_path, capsys):
    assert run(["evolve", make_case(tmp_path, "sys.exit('no licence')", give_up_after=5)]) == 2
    message = capsys.readouterr().err
    assert "no licence" in message and "all failed" in message and len(calls(tmp_path)) <= 9
    assert run(["evolve", make_case(tmp_path, runs=4)]) == 0
    assert [entry["error"] for entry in journal(tmp_path)] == [""] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_stop_ends_the_solvers_and_keeps_what_finished(tmp_path):
    hang = "if number == 3 and not os.path.exists(pid := sys.argv[1] + '/pid'):\n"
    hang += "    open(pid, 'w').write(str(os.getpid())); time.sleep(60)"
    case = make_case(tmp_path, hang, runs=10, jobs=2)
    path = tmp_path / "case-runs" / "runs.jsonl"
    with subprocess.Popen([sys.executable, "-m", "dimorph", "evolve", case]) as process:
        while process.poll() is None and not (path.exists() and path.read_text().count("\n") == 6):
            time.sleep(0.02)
        assert run(["evolve", case]) == 2  # the folder is in use
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and is_gone(int((tmp_path / "pid").read_text()))
    assert run(["evolve", case]) == 0
    assert calls(tmp_path) == sorted([3, *range(1, 11)])


def test_on_windows_ctrl_c_is_no_failure_and_a_bat_starts(tmp_path, monkeypatch):
    """Windows is played by a Popen that notes its arguments, and by shutil.which's answer."""
    started, which = [], shutil.which

    class Windows(subprocess.Popen):
        def __init__(self, command, creationflags, **options):
            started.append((command[0], creationflags))
            program = sys.executable if command[0].endswith(".BAT") else command[0]
            super().__init__([program, *command[1:]], **options)

        def poll(self):
            return processes.INTERRUPTED if (status := super().poll()) == 58 else status

    monkeypatch.setattr(processes, "sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))
    monkeypatch.setattr(subprocess, "Popen", Windows)
    bat = {"solve": r"C:\tools\solve.BAT"}
    monkeypatch.setattr(shutil, "which", lambda name, **path: bat.get(name) or which(name, **path))
    command = ["solve", "solver.py", "{case}"]
    case = make_case(tmp_path, "if number == 3: sys.exit(58)", command=command, batch=1)
    assert run(["evolve", case]) == 0
    assert [(entry["number"], entry["error"]) for entry in journal(tmp_path)] == [(1, ""), (2, "")]
    assert started[0] == (bat["solve"], 0x200)  # CREATE_NEW_PROCESS_GROUP


def test_many_errors_in_a_file_with_points_a_restart_and_a_report(tmp_path, capsys):
    many = """
with open("errors.dat", "w") as file:
    print("# reference less result", file=file)
    for x in (0.5 + k/2000 for k in range(3000)):
        print(f"{2*x - ({{f}}):.9e}".replace("e", "D"), file=file)
"""
    results = []
    for home, stops in ((tmp_path / "whole", ["16"]), (tmp_path / "<b>", ["11", "16"])):
        case = make_case(home, many, bias_file="errors.dat", points="inputs.csv")
        (home / "inputs.csv").write_text("z;x\n" + "".join(f"0;1,{k}\n" for k in range(10)))
        for runs in stops:
            capsys.readouterr()
            words = ["--runs", runs, "--json", "--report", str(home / "report.html")]
            assert run(["evolve", case, *words]) == 0
        results.append((journal(home), json.loads(capsys.readouterr().out)))
    assert results[0] == results[1] and calls(home) == list(range(1, 17))
    assert "blend" in {entry["origin"] for entry in journal(home)}
    assert (home / "case-runs" / "runs.jsonl").stat().st_size < 16 * 4000
    assert len(list((home / "case-runs" / "errors").iterdir())) == len(results[0][1]["front"])
    page = (home / "report.html").read_text(encoding="utf-8")
    assert all(caption in page for caption in ("against runs", "against size", "Signed errors"))
    assert results[0][1]["chosen"]["formulas"]["f"] in (home / "case-runs/chosen.py").read_text()
    assert run(["evolve", case, "--report", str(home / "inputs.csv")]) == 2


def test_any_executor_will_do(tmp_path):
    class Pickling(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*pickle.loads(pickle.dumps(call)))

    case = read_case(Path(make_case(tmp_path, runs=3)))
    with closing(Runner(case)) as runner, Pickling(2) as executor:
        runner.resume()
        runner.run(executor)
    assert (runner.search.told, runner.search.failed) == (3, 0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"comand": "x"}, "unknown key comand: did you mean command?"),
        ({"command": None}, "command is missing"),
        ({"command": "make && ./solver"}, "command: no shell"),
        ({"command": ["no-such-solver"]}, "command: there is no program"),
        ({"command": ["a", 1]}, "command must"),
        ({"template": "nowhere"}, "template: there is no folder"),
        ({"folder": "template/runs"}, "folder and template"),
        ({"file": "../solver.py"}, "file must"),
        ({"language": "cobol"}, "language must"),
        ({"language": "python"}, "file: solver.py holds {{f}}"),
        ({"outputs": ["g"]}, "no mark {{g}}"),
        ({"outputs": ["a b"], "language": "c"}, "outputs: 'a b'"),
        ({"outputs": ["l", "L"], "language": "fortran"}, "outputs: Fortran"),
        ({"time_limit": "1h"}, "time_limit must"),
        ({"runs": 0}, "runs must"),
        ({"guesses": ["2*y"]}, "guesses, number 1"),
        ({"operators": ["plus"]}, "operator"),
        ({"constraints": ["rises with z"]}, "no variable 'z'"),
        ({"points": "none.csv"}, "cannot read"),
        ({"bias_file": "solver.py"}, "different files"),
        ({"max_size": True}, "max_size must"),
        ({"tail": "y = [1, 0]"}, "the range of 'y' must"),
        ({"tail": "jobs = 2"}, "jobs fell under [variables]"),
        ({"tail": "[settings]\ngender = 'x'"}, "settings: gender"),
        ({"tail": "y = "}, "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, capsys, changes, cause):
    assert run(["evolve", make_case(tmp_path, **changes)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "case-runs").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "case-runs" / "runs").mkdir(parents=True)
    assert run(["evolve", make_case(tmp_path)]) == 2
    assert [path.name for path in (tmp_path / "case-runs").iterdir()] == ["runs"]


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("step 1\ncost = 9\n COST=  1.5D-03\r\nbias: -1 2\ndone", (1.5e-3, [-1, 2])),
        ("cost 0.1234-105\nbias = [0.5, -2.]", (0.1234e-105, [0.5, -2])),
        ("cost function evaluated\ncost = -3\nbias = nan", (-3, [math.nan])),
        (" 2.5 -1\n", (2.5, [-1])),
        *((text, None) for text in ("", "cost = 1,5", "1,5", "cost = 1 2", "cost = ****", "1\n2")),
        ("cost = 1\ncost = Infinity", None),
        ("cost = 1\ncost NaN", None),
    ],
)
def test_a_solvers_output(text, result):
    if result:
        np.testing.assert_equal(read_cost(text), result)
    else:
        with pytest.raises(Failed):
            read_cost(text)


@pytest.mark.parametrize(
    ("compiler", "file", "form"),
    [
        ("gfortran", "a.f90", "{{formulas}}use dimorph_formula\nprint *, f(2d0), g(2d0)\nend"),
        (
            "cc",
            "a.c",
            '#include <stdio.h>\n{{ formulas }}int main() {printf("%f %f", f(2), g(2));}',
        ),
    ],
)
def test_several_outputs_compile(tmp_path, compiler, file, form):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    formulas = {"f": Formula.parse("min(x, 1)"), "g": Formula.parse("min(x**3, 9)")}
    language = sources.SUFFIXES[Path(file).suffix]
    (tmp_path / file).write_bytes(sources.fill(form.encode(), formulas, language))
    subprocess.run([compiler, file, "-o", "a", "-lm"], cwd=tmp_path, check=True)
    assert list(map(float, subprocess.check_output([tmp_path / "a"]).split())) == [1, 8]


@needs_fortran
def test_the_channel_example(tmp_path, monkeypatch, capsys):
    """On its own profile, then on a file: with no mixing length, the flow is a parabola."""
    shutil.copytree(ROOT / "examples" / "channel", tmp_path / "channel")
    monkeypatch.chdir(tmp_path)
    case = Path("channel", "case.toml")
    case.write_text('guesses = ["0.41*(1 - exp(-y_plus/26))", "0"]\n' + case.read_text())
    assert run(["evolve", str(case), "--runs", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cost"] < 4
    rows = "".join(f"{50 * (y - y * y / 2)},{y},{50 * y}\r\n" for y in np.linspace(0, 1, 21))
    Path("laminar.csv").write_bytes(f"\ufeffU,y,y_plus\r\n{rows}".encode())
    assert run(["evolve", str(case), "laminar.csv", "--runs", "2", "--folder", "a", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["formulas"] == {"slope": "0"} and result["cost"] < 1e-4


def test_the_manual_names_every_key():
    page = (ROOT / "docs" / "how-to" / "solver.md").read_text(encoding="utf-8")
    assert [key for key in KEYS if f"`{key}`" not in page] == []


def test_a_folder_with_other_files_needs_force(tmp_path, capsys):
    (tmp_path / "case-runs").mkdir()
    (mine := tmp_path / "case-runs" / "notes.txt").write_text("mine")
    case = make_case(tmp_path, runs=1)
    assert (run(["evolve", case]), "--force" in capsys.readouterr().err) == (2, True)
    assert (run(["evolve", case, "--force"]), mine.read_text()) == (0, "mine")


def test_a_job_carries_only_the_variables_that_the_case_names(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    monkeypatch.setenv("LICENCE", "mine")
    case = read_case(Path(make_case(tmp_path, environment=["LICENCE", "THREADS=4"])))
    job = case.job({"f": Formula.parse("x")}, tmp_path)
    assert job.environment == {"LICENCE": "mine", "THREADS": "4"}
    assert b"secret" not in pickle.dumps(job)


def test_an_edited_best_file_and_a_strangers_journal_are_not_lost(tmp_path):
    case, folder = make_case(tmp_path, runs=2), tmp_path / "case-runs"
    folder.mkdir()
    (folder / "runs.jsonl").write_text('{"mine": 1}')
    assert (run(["evolve", case]), (folder / "runs.jsonl").read_text()) == (2, '{"mine": 1}')
    (folder / "runs.jsonl").unlink()
    assert run(["evolve", case]) == 0
    (folder / "best.py").write_text("mine")
    assert run(["evolve", case, "--runs", "3"]) == 0
    assert [path.read_text() for path in folder.glob("*-kept-*")] == ["mine"]
