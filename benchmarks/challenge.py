"""One closure for the Closure Challenge (arXiv:2603.28884). It needs OpenFOAM to be set up.

    python benchmarks/challenge.py DATA WORK train [--out general.json] [--runs 60] [--scrambled]
    python benchmarks/challenge.py DATA WORK score [--model general.json] [--cases NAME,...]
    python benchmarks/challenge.py DATA WORK harm [--model general.json] [--cases NAME,...]

DATA is the folder `data` of github.com/rmcconke/closure-challenge-benchmark, and WORK keeps the
cases and the runs. `train` reads only training and validation cases. `score` runs the test cases on
their own meshes, and needs the package closure-challenge. `harm` runs OpenFOAM's tutorials.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dimorph import Formula
from dimorph.blackbox.external.job import Failed
from dimorph.cli.main import run
from dimorph.closure import Closure, solve, write_case
from dimorph.io.table import read_table
from dimorph.model.model_file import load, save
from dimorph.turbulence.openfoam import baseline as baselines
from dimorph.turbulence.openfoam import programs, staging, walls
from dimorph.turbulence.openfoam.baseline import Baseline, converge
from dimorph.turbulence.openfoam.objective import Objective
from dimorph.turbulence.openfoam.reference import Reference, read_reference

GENERAL = Path(__file__).parents[1] / "examples" / "closures" / "general.json"
# A short hill, a long one, a low one and two ducts, each with its cells along and across
TRAINING = {
    "alpha_05_4071_3036": (24, 28),
    "alpha_15_13929_3036": (36, 28),
    "alpha_10_12000_2024": (36, 24),
    "AR_1_Ret_180": (16, 16),
    "AR_3_Ret_180": (21, 16),
}
VALIDATION = {
    "alpha_05_10071_4048": (36, 32),
    "alpha_15_7929_2024": (32, 24),
    "AR_7_Ret_180": (26, 16),
}
# From a model's trials on the training hills and on OpenFOAM's backward-facing step
GUESS = {"T1": "-0.09", "T2": "-0.016", "Pk": "low_re*(1.1 - 5*vortex)"}
ITERATIONS = 1000  # the most on a test case
ROWS = 1500  # of each reference
DUCT_VISCOSITY, DUCT_HALF_HEIGHT = 1.5e-5, 1e-3
STEP_HEIGHT = 0.0127


def source(data: Path, name: str) -> Path:
    return next(data.glob(f"**/{name}/constant")).parent


def field(path: Path, width: int = 3) -> np.ndarray:
    count, _, rest = path.read_text().partition("List<")[2].partition(">")[2].partition("(")
    numbers = rest.replace("(", " ").replace(")", " ").split()[: width * int(count)]
    return np.array(numbers, float).reshape(-1, width)


def substitute(path: Path, pattern: str, replacement, count: int = 0) -> None:
    text, found = re.subn(pattern, replacement, path.read_text(), count=count)
    assert found, (path, pattern)
    path.write_text(text)


def bulk_velocity(duct: Path) -> float:
    """That of its SST solution, which the case imposes."""
    speeds = field(staging.times(duct)[-1] / "U")[:, 0]
    return float(np.average(speeds, weights=field(duct / "constant/V", 1)[:, 0]))


def coarse(data: Path, work: Path, name: str, along: int, across: int) -> list[Path]:
    """A case and its reference: the DNS, moved by what the coarse mesh does to SST."""
    given, case, table = source(data, name), work / name, work / f"{name}.csv"
    if table.exists():
        return [table, case]
    shutil.rmtree(case, ignore_errors=True)
    dns, sst = field(given / "0/U_LES"), field(staging.times(given)[-1] / "U")
    mesh = case / "system/blockMeshDict"
    if name.startswith("AR"):
        bulk, aspect = bulk_velocity(given), int(name.split("_")[1])
        write_case("duct", case, round(bulk * DUCT_HALF_HEIGHT / DUCT_VISCOSITY), across)
        substitute(mesh, r"(\(\d+ [01]) 1\)(?=.*\);\nblocks)", rf"\1 {aspect})")
        grading = f"(1 {across} {along}) simpleGrading (1 60 {60 * aspect})"
        substitute(mesh, r"\(1 \d+ \d+\) simpleGrading \(.*?\)", grading)
        # Its axis is at the origin, where ours has its walls.
        places = [0, 1, aspect] - field(given / "constant/C") / DUCT_HALF_HEIGHT
        dns, sst, axes = dns * [1, -1, -1] / bulk, sst * [1, -1, -1] / bulk, "yz"
    else:
        write_case("hill", case, 5600)
        shutil.copyfile(given / "system/blockMeshDict", mesh)
        lower = round(0.57 * across)
        for cells, grading in ((lower, 30), (across - lower, 0.025)):
            block = f"({along} {cells} 1) simpleGrading (1 {grading} 1)"
            substitute(mesh, r"\(120 65 1\) simpleGrading \(.*?\)", block, count=1)
        substitute(case / "constant/fvOptions", r"Ubar \(\S+", "Ubar (0.72")
        substitute(case / "system/fvSolution", r"U 0\.9;", "U 0.85;")
        places, axes = field(given / "0/C"), "xy"
    rows = np.sort(np.random.default_rng(0).choice(len(places), ROWS, replace=False))
    points = {axis: places[rows, "xyz".index(axis)] for axis in axes}
    velocity = dns[rows] + solve(Closure.load("sst"), case, points) - sst[rows]
    components = dict(zip("UVW" if axes == "yz" else "UV", velocity.T, strict=False))
    reference = pd.DataFrame(points | components | {"weight": 1}).dropna()
    reference.to_csv(table, index=False, float_format="%.6g")
    return [table, case]


def train(options: argparse.Namespace) -> None:
    words: list[object] = ["closure"]
    for name, cells in TRAINING.items():
        table, case = coarse(options.data, options.work, name, *cells)
        words += [table, "--openfoam", case]
    for name, cells in VALIDATION.items():
        table, case = coarse(options.data, options.work, name, *cells)
        words += ["--test", table, "--test-openfoam", case]
    if options.scrambled:
        signed, rng = Objective.errors, np.random.default_rng(options.seed)
        Objective.errors = lambda *run: (e := signed(*run)) * rng.choice([-1, 1], len(e))
    folder = options.work / f"{'scrambled' if options.scrambled else 'runs'}-{options.seed}"
    words += ["--runs", options.runs, "--seed", options.seed, "--jobs", 1, "--invariants", "I1"]
    words += ["--no-finer"]  # the test cases have finer meshes
    terms = {name: Formula.parse(g, ["low_re", "vortex"]) for name, g in GUESS.items()}
    Closure(terms).save(guess := options.work / "guess.json")
    words += ["--guess", guess, "--folder", folder, "--out", options.out, *options.more]
    if status := run([*map(str, words)]):
        raise SystemExit(status)
    validate(options.out, options.work, folder / "baselines")


def validate(path: Path, work: Path, home: Path) -> None:
    """Moves the choice to the best closure of the front that converges on the validation cases."""
    (model,), library = load(path).models, programs.library(print)
    references = {name: read_reference(read_table(work / f"{name}.csv"), {}) for name in VALIDATION}
    cases = [converge(work / name, table, home, library) for name, table in references.items()]
    for index in range(model.chosen, -1, -1):
        closure = Closure.of(model, model.front[index].size)
        try:
            errors = [b.rms(b.solve(closure, library))["velocity"] for b in cases]
        except Failed as failure:
            print(f"Size {model.front[index].size}: {failure}")
            continue
        print(closure, errors, [b.rms(b.solution)["velocity"] for b in cases], sep="\n")
        save(replace(model, chosen=index), path)
        return


def on_its_own_mesh(data: Path, work: Path, name: str) -> Path:
    """With its own schemes and its SST solution, but with linear solvers that are faster."""
    given, case = source(data, name), work / f"test-{name}"
    shutil.rmtree(case, ignore_errors=True)
    write_case("duct" if name.startswith("AR") else "hill", case, 5600)
    shutil.copytree(given / "constant/polyMesh", case / "constant/polyMesh")
    shutil.copy(given / "system/fvSchemes", case / "system")
    for variable in staging.FIELDS:
        shutil.copy(staging.times(given)[-1] / variable, case / "0")
    if name.startswith("AR"):
        substitute(case / "constant/transportProperties", r"nu .*", f"nu {DUCT_VISCOSITY};")
        substitute(case / "constant/fvOptions", r"Ubar \(\S+", f"Ubar ({bulk_velocity(given)}")
        # Nothing varies along its one periodic cell, and a long one converges sooner.
        stretching = ["transformPoints", "-scale", "(1000 1 1)"]
        subprocess.run(stretching, cwd=case, check=True, capture_output=True)
    else:
        shutil.copy(given / "constant/transportProperties", case / "constant")
        shutil.copy(given / "system/fvOptions", case / "constant")
        shutil.copy(staging.times(given)[-1] / "phi", case / "0")
        # The skewed cells on the slopes make an unrelaxed pressure diverge.
        substitute(case / "system/fvSolution", "{ equations", "{ fields { p 0.5; } equations")
        substitute(case / "system/fvSolution", r" 0\.9;", " 0.95;")
    return case


def at_the_end(closure: Closure, baseline: Baseline, library: Path) -> tuple[np.ndarray, str]:
    """The velocity in the cells of the points, converged or not, and how the run ended."""
    with tempfile.TemporaryDirectory() as scratch:
        case = Path(shutil.copytree(baseline.folder, Path(scratch, "case"), symlinks=True))
        (case / "verdict.txt").unlink()
        end = float(staging.times(case)[-1].name) + ITERATIONS
        with (case / "system/controlDict").open("a") as file:
            file.write(f"endTime {end}; writeControl runTime; writeInterval {ITERATIONS};")
            file.write("writeFormat ascii;")
        baselines._run(closure, library, case.parent, baseline.name)
        moved = re.findall(r"moved by (\S+)", (case.parent / "log.simpleFoam").read_text())[-1]
        cells = baseline.solution.points.cell.astype(int)
        assert baseline.inside.all()
        outcome = f"{baselines.verdict(case)}, last change {float(moved):.2g}"
        return field(staging.times(case)[-1] / "U")[cells], outcome


def score(options: argparse.Namespace) -> None:
    from closure_challenge import case_names, evaluation_points
    from closure_challenge.eval import evaluate_individual_case

    closure, library = Closure.load(options.model), programs.library(print)
    baselines.TOLERANCE, baselines.WINDOW = 1e-3, 40  # a change that is small beside the errors
    for name in options.cases or [name for name in case_names() if "NASA" not in name]:
        case = on_its_own_mesh(options.data, options.work, name)
        points = dict(zip("xyz", evaluation_points(name).T, strict=True))
        del points["x" if name.startswith("AR") else "z"]
        baseline = converge(case, Reference.of(points), options.work / "baselines", library)
        sst = evaluate_individual_case(name, baseline.solution.points.velocity)
        velocity, outcome = at_the_end(closure, baseline, library)
        ours = evaluate_individual_case(name, velocity)
        print(f"{name}: {ours:.4f}, SST {sst:.4f}, ratio {ours / sst:.3f}; {outcome}", flush=True)


def tutorial(work: Path, name: str) -> Path:
    """The plate has an eighth of its cells each way, and y+ below 1. The step has half."""
    given = Path(os.environ["WM_PROJECT_DIR"], "tutorials/incompressible/simpleFoam", name)
    shutil.rmtree(case := work / name, ignore_errors=True)
    if name.startswith("channel"):
        write_case("channel", case, float(name.removeprefix("channel")), 96)
    elif name == "turbulentFlatPlate":
        for part in ("common", "kOmegaSST"):
            shutil.copytree(given / "setups.orig" / part, case, dirs_exist_ok=True)
        mesh = (case / "system/blockMeshDict.template").rename(case / "system/blockMeshDict")
        substitute(mesh, "GRADING", "30000")
        substitute(mesh, r"(\d+) 385 1\)", lambda cells: f"{int(cells[1]) // 8} 48 1)")
    else:
        shutil.copytree(given, case)
    if name == "backwardFacingStep2D":
        substitute(
            case / "system/blockMeshDict",
            r"(hex \([^)]*\)\s*)\((\d+) (\d+) 1\)",
            lambda block: f"{block[1]}({max(2, int(block[2]) // 2)} {int(block[3]) // 2} 1)",
        )
    return case


def harm(options: argparse.Namespace) -> None:
    closure, library = Closure.load(options.model), programs.library(print)
    usual = "channel2800,channel125000,turbulentFlatPlate,backwardFacingStep2D,pitzDaily"
    for name in options.cases or usual.split(","):
        case, point = tutorial(options.work, name), Reference.of({"x": [0.1], "y": [0.01]})
        baseline = converge(case, point, options.work / "baselines", library)
        try:
            ours, sst = baseline.solve(closure, library).walls, baseline.solution.walls
        except Failed as failure:
            print(failure, flush=True)
            continue
        if name in ("backwardFacingStep2D", "pitzDaily"):
            ends = [walls.summary(faces)["reattachment"] for faces in (ours, sst)]
            ends = np.divide(ends, 0.0254 if name == "pitzDaily" else STEP_HEIGHT)
            print(f"{name}: reattaches at {ends[0]:.3f} steps, SST at {ends[1]:.3f}", flush=True)
        else:
            turbulent = (sst.centre[:, 1] < 1e-9) & (sst.centre[:, 0] > 0.1)
            ratios = walls.friction(ours[turbulent]) / walls.friction(sst[turbulent])
            print(
                f"{name}: friction over SST's {ratios.min():.4f} to {ratios.max():.4f}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=["train", "score", "harm"])
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=4)
    parser.add_argument("--scrambled", action="store_true")
    parser.add_argument("--out", default="general.json")
    parser.add_argument("--model", default=GENERAL)
    parser.add_argument("--cases", type=lambda text: text.split(","))
    options, more = parser.parse_known_args()
    options.more = more  # for `dimorph closure`
    options.work.mkdir(exist_ok=True)
    {"train": train, "score": score, "harm": harm}[options.part](options)


if __name__ == "__main__":
    main()
