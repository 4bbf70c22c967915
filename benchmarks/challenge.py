"""One closure for the Closure Challenge (arXiv:2603.28884). It needs OpenFOAM to be set up.

    python benchmarks/challenge.py DATA WORK train [--out general.json] [--runs N] [--scrambled]
    python benchmarks/challenge.py DATA WORK score [--model general.json] [--cases NAME,...]
    python benchmarks/challenge.py DATA WORK harm [--model general.json] [--finer]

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
from pathlib import Path

import numpy as np
import pandas as pd

from dimorph.blackbox.external.job import Failed
from dimorph.cli.main import run
from dimorph.closure import Closure, solve, write_case
from dimorph.turbulence.openfoam import baseline as baselines
from dimorph.turbulence.openfoam import staging, walls
from dimorph.turbulence.openfoam.baseline import Baseline, converge, verdict
from dimorph.turbulence.openfoam.objective import Objective
from dimorph.turbulence.openfoam.reference import Reference

GENERAL = Path(__file__).parents[1] / "examples" / "closures" / "general.json"
# A short hill, a long one, a low one and two ducts: the cells along and across, and the weight. The
# score is an absolute error, so a case with more error left to remove weighs more.
TRAINING = {
    "alpha_05_4071_3036": (36, 28, 1),
    "alpha_15_13929_3036": (36, 28, 3),
    "alpha_10_12000_2024": (36, 24, 6),
    "AR_1_Ret_180": (16, 16, 4),
    "AR_5_Ret_180": (24, 16, 4),
}
VALIDATION = {
    "alpha_05_7071_2024": (36, 24),
    "alpha_10_6000_4048": (36, 32),
    "alpha_15_10929_4048": (36, 32),
    "AR_3_Ret_180": (21, 16),
    "AR_7_Ret_180": (26, 16),
}
# The form came from a model's trials on training cases. The search starts with c1 and c2 at 0.
# More of `vortex` would suit the short hill, but keeps the long one from converging on fine meshes.
TEMPLATE = """
g1 = -0.09 - 0.22*c1*near_wall*shield*(1 - vortex);
g2 = -0.016 + c2*near_wall*(viscous**2 - 0.035);
gk = c1*near_wall*(min(I1, -I2) - 21*vortex)
"""
ITERATIONS, TOLERANCE = 2000, baselines.TOLERANCE  # of a run on a test case
SST_TOLERANCE = 1e-3  # SST starts from the Challenge's solution, which drifts in the widest duct
ROWS = 1500  # of each reference
DUCT_VISCOSITY, DUCT_HALF_HEIGHT = 1.5e-5, 1e-3
STEP_HEIGHTS = {"backwardFacingStep2D": 0.0127, "pitzDaily": 0.0254}
HUMP, HUMP_CELLS, HUMP_VISCOSITY = "NASA_2DWMH", (622, 83), 1.5537e-05
HUMP_BLOCK = """vertices ((0 0 0) (1 0 0) (1 0 1) (0 0 1) (0 -1 0) (1 -1 0) (1 -1 1) (0 -1 1));
blocks (hex (0 1 2 3 4 5 6 7) (%d %d 1) simpleGrading (1 1 1));
defaultPatch { name sides; type empty; }
boundary
(
    inlet { type patch; faces ((0 4 7 3)); }
    bottom { type wall; faces ((0 1 5 4)); }
    outlet { type patch; faces ((1 2 6 5)); }
    top { type symmetry; faces ((3 7 6 2)); }
);
"""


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
    for name, (*cells, weight) in TRAINING.items():
        table, case = coarse(options.data, options.work, name, *cells)
        words += [table, "--openfoam", case, "--case-weight", weight]
    for name, cells in VALIDATION.items():
        table, case = coarse(options.data, options.work, name, *cells)
        words += ["--test", table, "--test-openfoam", case]
    if options.scrambled:
        scramble(np.random.default_rng(options.seed))
    folder = options.work / f"{'scrambled' if options.scrambled else 'runs'}-{options.seed}"
    words += ["--runs", options.runs, "--seed", options.seed, "--jobs", 1]
    words += ["--template", TEMPLATE]
    words += ["--folder", folder, "--out", options.out, *options.more]
    raise SystemExit(run([*map(str, words)]))


def scramble(rng: np.random.Generator) -> None:
    """Each error of each run gets a random sign, which leaves its cost as it is."""
    signed = Objective.result

    def result(objective: Objective, folder: Path) -> tuple[float, np.ndarray]:
        cost, errors = signed(objective, folder)
        return cost, errors * rng.choice([-1, 1], len(errors))

    Objective.result = result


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
        if int(name.split("_")[1]) > 10:  # only diffusion spreads a change over its width
            substitute(case / "system/fvSolution", r"U 0\.95;(.*) 0\.9;", r"U 0.98;\1 0.97;")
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


def hump(data: Path, work: Path) -> Path:
    """Its file of faces may be missing, so they are made anew over its own points.

    Those stand in upright columns, and its cells are numbered row by row, as blockMesh's are.
    """
    given, case = source(data, HUMP), work / f"test-{HUMP}"
    shutil.rmtree(case, ignore_errors=True)
    write_case("step", case, 1 / HUMP_VISCOSITY)
    for name in ("fvSchemes", "fvSolution"):
        shutil.copy(given / "system" / name, case / "system")
    for variable in staging.FIELDS:
        shutil.copy(staging.times(given)[-1] / variable, case / "0")
    substitute(case / "0/omega", r"blended +0;", "")
    substitute(case / "system/blockMeshDict", r"(?s)vertices.*", HUMP_BLOCK % HUMP_CELLS)
    subprocess.run(["blockMesh"], cwd=case, check=True, capture_output=True)
    text = (given / "constant/polyMesh/points").read_text()
    x, y, z = np.array(re.findall(r"\((\S+) (\S+) (\S+)\)", text), float).T
    in_front = np.flatnonzero(y > y.mean())
    columns = in_front[np.argsort(x[in_front])].reshape(HUMP_CELLS[0] + 1, -1)
    by_rows = np.take_along_axis(columns, np.argsort(z[columns]), 1).T.ravel()
    lines = [f"({x[n]} {side} {z[n]})" for side in (y.max(), y.min()) for n in by_rows]
    listed = "\n".join(["", str(len(lines)), "(", *lines, ")"])
    substitute(case / "constant/polyMesh/points", r"(?s)\n\d+\n\(.*\)", listed)
    return case


def at_the_end(closure: Closure, baseline: Baseline) -> tuple[np.ndarray, str]:
    """The velocity at the points, converged or not, and how the run ended."""
    with tempfile.TemporaryDirectory() as scratch:
        case = Path(shutil.copytree(baseline.folder, Path(scratch, "case"), symlinks=True))
        (case / "verdict.txt").unlink()
        end = float(staging.times(case)[-1].name) + ITERATIONS
        with (case / "system/controlDict").open("a") as file:
            file.write(f"endTime {end}; writeControl runTime; writeInterval {ITERATIONS};")
            file.write("writeFormat ascii;")
        with (case / "system/monitorDict").open("a") as file:
            file.write(f"tolerance {TOLERANCE};")
        baseline.run(closure, case)
        moved = re.findall(r"moved by (\S+)", (case.parent / "log.simpleFoam").read_text())[-1]
        iterations, outcome = verdict(case)
        outcome += f" in {iterations or ITERATIONS} iterations, last change {float(moved):.2g}"
        if iterations:
            return baseline.read(case).points.velocity, outcome
        cells = baseline.solution.points.cell.astype(int)
        return field(staging.times(case)[-1] / "U")[cells], outcome


def score(options: argparse.Namespace) -> None:
    from closure_challenge import case_names, evaluation_points
    from closure_challenge.eval import evaluate_individual_case

    closure, places = Closure.load(options.model), (options.data, options.work)
    baselines.TOLERANCE = SST_TOLERANCE
    for name in options.cases or case_names():
        case = hump(*places) if name == HUMP else on_its_own_mesh(*places, name)
        points = dict(zip("xyz", evaluation_points(name).T, strict=True))
        del points["y" if name == HUMP else "x" if name.startswith("AR") else "z"]
        baseline = converge(case, Reference.of(points), options.work / "baselines")
        assert baseline.inside.all()
        sst = evaluate_individual_case(name, baseline.solution.points.velocity)
        velocity, outcome = at_the_end(closure, baseline)
        ours = evaluate_individual_case(name, velocity)
        print(f"{name}: {ours:.4f}, SST {sst:.4f}, ratio {ours / sst:.3f}; {outcome}", flush=True)


def tutorial(work: Path, name: str, fineness: int) -> Path:
    """At a fineness of 1, the plate has an eighth of its cells each way, and the steps half."""
    given = Path(os.environ["WM_PROJECT_DIR"], "tutorials/incompressible/simpleFoam", name)
    shutil.rmtree(case := work / name, ignore_errors=True)
    mesh = case / "system/blockMeshDict"
    if name.startswith("channel"):
        write_case("channel", case, float(name.removeprefix("channel")), 48 * fineness)
        return case
    if name in STEP_HEIGHTS:
        shutil.copytree(given, case)
    else:
        for part in ("common", "kOmegaSST"):
            shutil.copytree(given / "setups.orig" / part, case, dirs_exist_ok=True)
        (case / "system/blockMeshDict.template").rename(mesh)
        substitute(mesh, "GRADING", "30000")  # for a y+ below 1

    def coarser(block: re.Match) -> str:
        share = fineness / (2 if name in STEP_HEIGHTS else 8)
        along, across = (max(2, int(int(cells) * share)) for cells in block.groups()[1:])
        return f"{block[1]}({along} {across} 1)"

    substitute(mesh, r"(hex\s*\([^)]*\)[^(]*)\(\s*(\d+) (\d+) 1\)", coarser)
    return case


def harm(options: argparse.Namespace) -> None:
    closure, point = Closure.load(options.model), Reference.of({"x": [0.1], "y": [0.01]})
    for name in options.cases or [
        "channel2800",
        "channel125000",
        "turbulentFlatPlate",
        *STEP_HEIGHTS,
    ]:
        case = tutorial(options.work, name, 2 if options.finer else 1)
        baseline = converge(case, point, options.work / "baselines")
        try:
            ours, sst = baseline.solve(closure).walls, baseline.solution.walls
        except Failed as failure:
            print(failure, flush=True)
            continue
        if name in STEP_HEIGHTS:
            ends = [walls.summary(f)["reattachment"] / STEP_HEIGHTS[name] for f in (ours, sst)]
            figure = f"reattaches at {ends[0]:.3f} steps, SST at {ends[1]:.3f}"
        else:
            turbulent = (sst.centre[:, 1] < 1e-9) & (sst.centre[:, 0] > 0.1)
            ratios = walls.friction(ours[turbulent]) / walls.friction(sst[turbulent])
            figure = f"friction over SST's {ratios.min():.4f} to {ratios.max():.4f}"
        print(f"{name}: {figure}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=["train", "score", "harm"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scrambled", action="store_true")
    parser.add_argument("--finer", action="store_true")
    parser.add_argument("--out", default="general.json")
    parser.add_argument("--model", default=GENERAL)
    parser.add_argument("--cases", type=lambda text: text.split(","))
    options, more = parser.parse_known_args()
    options.more = more  # for `dimorph closure`
    options.work.mkdir(exist_ok=True)
    {"train": train, "score": score, "harm": harm}[options.part](options)


if __name__ == "__main__":
    main()
