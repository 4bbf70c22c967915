"""The model in a real OpenFOAM: `pytest -m openfoam`."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dimorph import Formula, InputError
from dimorph.closure import Closure, anisotropy, solve, write_case
from dimorph.turbulence.model import SST
from dimorph.turbulence.openfoam.export import write_library
from dimorph.turbulence.openfoam.staging import needed_folders

pytestmark = [
    pytest.mark.openfoam,
    pytest.mark.skipif(not shutil.which("wmake"), reason="OpenFOAM is not set up"),
]
EXAMPLE = Path(__file__).parents[2] / "examples" / "openfoam_duct.py"
TERMS = {"T1": "-0.1", "T2": "-0.1/(I1 + 1)", "Pk": "0.5"}
CLOSURE = Closure({name: Formula.parse(g, ["I1"]) for name, g in TERMS.items()}, reach=8)
DECOMPOSITION = """FoamFile { format ascii; class dictionary; object decomposeParDict; }
numberOfSubdomains 2; method simple; coeffs { n (1 2 1); }
"""
FUNCTIONS = """
functions
{
    stress { type turbulenceFields; libs (fieldFunctionObjects); field R; writeControl writeTime; }
    gradient { type grad; libs (fieldFunctionObjects); field U; writeControl writeTime; }
}
"""


def call(case, *command, **variables):
    done = subprocess.run(
        command, cwd=case, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]


def field(case, name):
    text = (case / "600" / name).read_text().partition("boundaryField")[0]
    count, body = re.search(r"(\d+)\s*\((.*)\)", text.partition("List<")[2], re.DOTALL).groups()
    return np.array(re.findall(r"[^\s()]+", body), float).reshape(int(count), -1)


@pytest.fixture(scope="module")
def duct(tmp_path_factory):
    """Makes a case as the exported README says, but with the library's full path."""
    model = tmp_path_factory.mktemp("model")
    write_library(CLOSURE, model, "trial")
    # Optimizing it would take longer than all its runs. Training's build is optimized.
    call(model, "wmake", "libso", FOAM_USER_LIBBIN=str(model), FOAM_EXTRA_CXXFLAGS="-O0")

    def make(case, reynolds, wall_functions=False, flow="duct"):
        write_case(flow, case, reynolds, 14, wall_functions)
        with (case / "system" / "controlDict").open("a") as file:
            file.write(f'libs ("{model}/libtrial.so"); endTime 600; writeInterval 600;{FUNCTIONS}')
        properties = case / "constant" / "turbulenceProperties"
        properties.write_text(properties.read_text().replace("kOmegaSST", "trial"))
        call(case, "blockMesh")
        return case

    return make


@pytest.mark.xdist_group("exported")
@pytest.mark.parametrize(("reynolds", "wall_functions"), [(2500, False), (1e5, True)])
def test_the_solver_has_the_stress_of_predict(duct, tmp_path, reynolds, wall_functions):
    call(case := duct(tmp_path, reynolds, wall_functions), "simpleFoam")
    U = field(case, "U").reshape(14, 14, 3)
    np.testing.assert_allclose(U, U.transpose(1, 0, 2)[..., [0, 2, 1]], atol=1e-3)
    assert 0.005 < np.abs(U[..., 1]).max() < 0.03
    assert U[4, 4, 1] < 0  # into the corner

    k, gradient = field(case, "k")[:, 0], field(case, "grad(U)").reshape(-1, 3, 3).mT
    stress = field(case, "turbulenceProperties:R")[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]]
    wanted = CLOSURE.predict(gradient, field(case, "nut")[:, 0] / (0.1 * k), {"shield": 0})
    np.testing.assert_allclose(anisotropy(stress.reshape(-1, 3, 3)), wanted, atol=1e-3)


@pytest.mark.xdist_group("exported")
@pytest.mark.parametrize("flow", ["duct", "hill"])
def test_two_ranks_agree_with_one(duct, tmp_path, flow):
    call(serial := duct(tmp_path / "serial", 2500, flow=flow), "simpleFoam")
    case = duct(tmp_path / "parallel", 2500, flow=flow)
    (case / "system" / "decomposeParDict").write_text(DECOMPOSITION)
    call(case, "decomposePar")
    call(case, "mpirun", "-np", "2", "simpleFoam", "-parallel")
    call(case, "reconstructPar")
    np.testing.assert_allclose(field(case, "U"), field(serial, "U"), atol=1e-3)


@pytest.mark.xdist_group("cached")
def test_training_on_the_example(dimorph):
    runpy.run_path(str(EXAMPLE))
    solution = Path("duct/system/fvSolution")  # this would end every run at its first iteration
    solution.write_text(solution.read_text() + 'SIMPLE { residualControl { ".*" 10; } }')
    files = sorted(Path("duct").rglob("*"))
    line = "closure duct.csv --openfoam duct --seed 1 --jobs 1 --json --no-finer"
    line += " --channel-weight 0 --runs"
    dimorph(f"{line} 8 --out", "my duct.json")
    out, err = dimorph(f"{line} 14 --out", "my duct.json")
    assert "Resuming after 8 runs" in err
    assert "Converging" not in err
    result = json.loads(out[out.index("{") :])
    assert result["runs"] == 14
    sst = json.loads(Path("my-duct-runs/search/runs.jsonl").read_text().splitlines()[1])
    assert sst["cost"] == pytest.approx(1, abs=0.02)
    assert result["rms"][-1] < 0.3 * result["cases"][-1]["sst_rms"]
    assert sorted(Path("duct").rglob("*")) == files
    assert all(path.is_symlink() for path in Path("my-duct-runs").glob("search/runs/*/*/constant"))

    table = np.genfromtxt("duct.csv", delimiter=",", names=True)
    velocity = solve(Closure.load("my duct.json"), "duct", {"y": table["y"], "z": table["z"]})
    unconverged = 5e-4  # what two runs of one closure may differ by
    error = np.sqrt(np.mean((velocity[:, 0] - table["U"]) ** 2))
    assert error < 1.5 * result["rms"][-1] + unconverged
    assert (
        "another --folder" in dimorph(f"{line} 9 --tensors 1 --out", "my duct.json", status=2).err
    )


@pytest.mark.xdist_group("cached")
def test_the_production_is_shielded_in_an_attached_layer(tmp_path):
    write_case("channel", tmp_path, 10_000, 24)
    doubled = Closure({"T1": Formula.parse("-0.09", ["I1"]), "Pk": Formula.parse("1", ["I1"])})
    points = {"y": [0.01, 0.1, 0.9]}
    np.testing.assert_array_equal(solve(doubled, tmp_path, points), solve(SST, tmp_path, points))


@pytest.mark.xdist_group("exported")
def test_training_on_a_wall_is_proved_on_other_cases(dimorph):
    """SST's bubble is too long, and only more production can shorten it without harm."""
    for name, reynolds in (("hill", 5600), ("other", 4000)):
        write_case("hill", name, reynolds, 14)
    Path("r.csv").write_text("x,y,reattachment\n4,0,4.7\n")
    line = "closure r.csv --openfoam hill --test r.csv --test-openfoam other --runs 3 --jobs 1"
    template = "g1 = -0.09 + a; gk = b*near_wall"
    result = json.loads(dimorph(f"{line} --json --out c.json --template", template).out)
    assert "Pk" in result["coefficients"]
    scores = result["scores"]
    assert [score["role"] for score in scores] == [*["guard"] * 3, "training", "test", "finer"]
    for score in scores[3:]:
        ours, sst = score["errors"]["reattachment"]
        assert ours < sst
        assert score["walls"]["reattachment"][1] == pytest.approx(4.7 + sst)
    ours, sst = scores[1]["walls"]["friction"]
    assert ours == pytest.approx(sst, rel=0.02)
    assert sst == pytest.approx(0.073 / 2 * (2 * 40_000) ** -0.25, rel=0.08)  # Dean's law
    # More eddy viscosity everywhere shortens the bubble too, but is harmful.
    viscous = json.loads(Path("c-runs/search/runs.jsonl").read_text().splitlines()[2])
    assert Formula.parse(viscous["formulas"]["g1"], ["I1"])(np.ones((1, 1))) < -0.09
    assert viscous["cost"] > 1.5

    printed = dimorph("predict c.json r.csv --openfoam other").out
    assert f"{scores[4]['walls']['reattachment'][0]:.4g}" in printed


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.xdist_group("cached")
def test_a_case_as_users_keep_it_runs_as_a_plain_one(tmp_path):
    write_case("channel", plain := tmp_path / "plain", 3000, 20)
    write_case("channel", case := tmp_path / "study" / "case", 500, 20)
    shutil.copy(plain / "system/blockMeshDict", case / "system")
    (case / "settings.txt").write_text("reynolds 3000; last 50;")
    (case.parent / "shared").write_text("speed 1;")
    edit(
        case / "constant/transportProperties",
        "nu 0.002;",
        '#include "../settings.txt"\nnu #eval{1.0/$reynolds};',
    )
    edit(case / "0/U", "internalField uniform (1 ", "internalField uniform ($speed ")
    edit(case / "0/U", "dimensions", '#include "<case>/../shared"\ndimensions')
    edit(case / "system/controlDict", "endTime 2000", '#include "../settings.txt"\nendTime $last')
    with (case / "system/controlDict").open("a") as file:
        file.write("functions\n{\n    #includeFunc nowhere\n}\n")
    for name in ("system/controlDict", "constant/turbulenceProperties"):
        edit(case / name, "}\n\n", "}\n#inputMode protect\n")
    (case / "system/unread").write_text('#include "nowhere"')
    (case / "constant/geometry").symlink_to("nowhere")
    (case / "0").rename(case / "0.orig")
    (case / "0").mkdir()
    (case / "0/.gitkeep").touch()
    files = {path: path.lstat().st_mtime_ns for path in case.parent.rglob("*")}

    points = {"y": [0.05, 0.5]}
    np.testing.assert_allclose(solve(CLOSURE, case, points), solve(CLOSURE, plain, points), 0, 1e-9)
    assert {path: path.lstat().st_mtime_ns for path in case.parent.rglob("*")} == files


@pytest.mark.xdist_group("cached")
def test_a_mesh_that_was_refined_in_parallel_is_told_from_a_decomposed_one(tmp_path):
    write_case("hill", tmp_path, 2500, 6)
    (tmp_path / "system/decomposeParDict").write_text(DECOMPOSITION)
    call(tmp_path, "blockMesh")
    call(tmp_path, "decomposePar")
    assert needed_folders(tmp_path)
    call(tmp_path, "mpirun", "-np", "2", "refineMesh", "-overwrite", "-parallel")
    with pytest.raises(InputError, match="only in its processor folders"):
        needed_folders(tmp_path)


@pytest.mark.xdist_group("cached")
def test_a_case_that_starts_at_rest_trains(dimorph):
    """OpenFOAM's own pitzDaily, with a third of the cells each way."""
    tutorials = Path(os.environ["WM_PROJECT_DIR"], "tutorials")
    shutil.copytree(tutorials / "incompressible/simpleFoam/pitzDaily", "pitz")
    mesh = Path("pitz/system/blockMeshDict")
    coarser = re.sub(
        r"\((\d+) (\d+) 1\)(?=\s+\w+Grading)",
        lambda cells: f"({int(cells[1]) // 3} {int(cells[2]) // 3} 1)",
        mesh.read_text(),
    )
    mesh.write_text(coarser)
    Path("r.csv").write_text("x,y,U\n0.05,0.01,9\n0.1,0.01,8\n0.2,0,6\n")
    line = "closure r.csv --openfoam pitz --runs 2 --jobs 1 --json --no-finer --channel-weight 0"
    assert json.loads(dimorph(line).out)["failed"] == 0


@pytest.mark.xdist_group("cached")
@pytest.mark.parametrize(("g1", "outcome"), [("0", "laminar"), ("log(I1 - 3)", "diverged|failed")])
def test_a_bad_run_is_a_failure(tmp_path, g1, outcome):
    write_case("channel", tmp_path, 3000, 20)
    assert np.isfinite(solve(SST, tmp_path, {"y": [0.5, 0.7, 2]})[:, 0]).tolist() == [1, 1, 0]
    with pytest.raises(InputError, match=outcome):
        solve(Closure({"T1": Formula.parse(g1, ["I1"])}), tmp_path, {"y": [0.5]})
