"""What needs no OpenFOAM: the exported folder, the references, and the refusals."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dimorph import Formula, InputError, Search
from dimorph.closure import solve, write_case
from dimorph.io.table import read_table
from dimorph.options import Options
from dimorph.turbulence.model import SST
from dimorph.turbulence.openfoam.baseline import _SAMPLE
from dimorph.turbulence.openfoam.export import FEATURES, write_library
from dimorph.turbulence.openfoam.plan import Plan, over_sst
from dimorph.turbulence.openfoam.reference import read_reference

RELEASED = str(Path(__file__).parents[1] / "released" / "0.1.0" / "closure.json")


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_the_exported_routine_agrees_with_predict(closure_of, tmp_path):
    bare = closure_of(["idle one", "y", "viscous"], T1="0.1*viscous - 0.1", T2="-0.05*y*I1")
    closure = replace(bare, reach=3, k_ratio=1.5)
    write_library(closure, tmp_path, "mine")
    assert "field named y." in (tmp_path / "README").read_text("utf-8")
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"dimorphSST" in p.read_bytes()]
    subprocess.run(["g++", "-shared", "-fPIC", "closure.C", "-o", "c.so"], cwd=tmp_path, check=True)

    array = np.ctypeslib.ndpointer(float)

    class Exported(ctypes.Structure):
        _fields_ = (
            ("evaluate", ctypes.CFUNCTYPE(ctypes.c_double, array, ctypes.c_double, array, array)),
            ("features", ctypes.POINTER(ctypes.c_char_p)),
            ("k_ratio", ctypes.c_double),
        )

    exported = Exported.in_dll(ctypes.CDLL(str(tmp_path / "c.so")), "mine_closure")
    assert (exported.features[:3], exported.k_ratio) == ([b"y", b"viscous", None], 1.5)
    for gradient in np.random.default_rng(0).normal(size=(20, 3, 3)):
        exported.evaluate(gradient, 1.2, np.array([0.7, 0.4]), b := np.empty((3, 3)))
        wanted = closure.predict(gradient[None], 1.2, {"y": 0.7, "viscous": 0.4})
        np.testing.assert_allclose(b, wanted[0], atol=1e-12)


def test_export_writes_only_its_own_folder(dimorph):
    out, err = dimorph("export --to openfoam --out model", RELEASED)
    assert 'libs ("libdimorphSST.so");' in out
    assert "has no limits" in err
    before = Path("model/model.C").stat().st_mtime_ns
    dimorph("export --to openfoam --out model", RELEASED)
    assert Path("model/model.C").stat().st_mtime_ns == before

    for options, cause in [
        ("", "name one with --out"),
        ("--out .", "already holds other files"),
        ("--out model/README", "it is a file"),
        ("--out other --name a;b", "cannot name a model"),
    ]:
        assert cause in dimorph(f"export --to openfoam {options}", RELEASED, status=2).err


def test_a_feature_must_be_able_to_name_a_field(closure_of, tmp_path):
    with pytest.raises(InputError, match="cannot name a field"):
        write_library(closure_of(['a"b'], T1='`a"b`'), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_reference_may_lack_axes_and_components(tmp_path):
    (tmp_path / "r.csv").write_text("Y,U_x,U:2,weight\n0.1,1,3,2\n0.2,,3,1\n0.3,2,4,1\n")
    reference = read_reference(read_table(tmp_path / "r.csv"), {})
    assert reference.absent == (True, False, True)
    np.testing.assert_equal(reference.values[:, :3], [[1, np.nan, 3], [2, np.nan, 4]])
    assert reference.weights.tolist() == [2, 1]
    assert "line 3" in reference.notes[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("r.csv --openfoam duct", "micromamba create"),
        ("r.csv --openfoam .", "no system/controlDict"),
        ("r.csv r.csv --openfoam duct", "once for each reference"),
        ("r.csv --openfoam duct --map U=y,y=speed", "speed"),
        ("r.csv --openfoam duct --features nu", "'nu' is none of them"),
        ("r.csv --openfoam duct --runs 0", "--runs"),
        ("r.csv --openfoam duct --preset best", "unknown preset"),
        ("r.csv --openfoam duct --folder duct", "must lie apart"),
        ("r.csv --openfoam duct --folder .", "already holds other files"),
        ("r.csv --openfoam duct --time-limit 5", "does not go with --openfoam"),
        ("r.csv --openfoam duct --folder a$b", "cannot run in"),
        ("r.csv --openfoam duct --test r.csv", "--test-openfoam"),
        ("r.csv --openfoam duct --case-weight 1 --case-weight 2", "once for each --openfoam"),
        ("r.csv --openfoam duct --case-weight 0", "positive"),
        ("r.csv --openfoam duct --template b=1", "g1 to g10 and gk"),
        ("r.csv --openfoam duct --template g2=-0.01", "constants"),
        ("r.csv --openfoam duct --template g2=f(I1)", "'f'"),
        ("r.csv --channel-weight 0", "needs --openfoam"),
    ],
)
def test_training_refuses_before_it_writes(dimorph, monkeypatch, line, cause):
    monkeypatch.delenv("WM_PROJECT_DIR", raising=False)
    write_case("duct", "duct", 2500)
    Path("r.csv").write_text("y,U\n0.1,0.5\n0.5,1\n")
    (message,) = dimorph(f"closure {line}", status=2).err.splitlines()
    assert cause in message
    assert sorted(path.name for path in Path().iterdir()) == ["duct", "r.csv"]


@pytest.mark.parametrize("mark", [":", "_"])
def test_a_reference_as_paraview_saves_it(tmp_path, mark):
    text = '"U:0","U:1","U:2","p","Points:0","Points:1","Points:2"\n1,2,3,0,4,5,6\n'
    (tmp_path / "r.csv").write_text(text.replace(":", mark))
    reference = read_reference(read_table(tmp_path / "r.csv"), {})
    assert (reference.values[:, :3].tolist(), reference.points.tolist()) == (
        [[1, 2, 3]],
        [[4, 5, 6]],
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("processor0/constant/polyMesh/faces", "only in its processor folders"),
        ("processors4/constant/polyMesh/faces.gz", "only in its processor folders"),
        ("constant/polyMesh/faces processor0/constant/polyMesh/faces", "only in its processor"),
        ("constant/polyMesh/faces 3/polyMesh/faces", "after its fields"),
        ("system/snappyHexMeshDict", "blockMesh alone does not make it"),
        ("constant/momentumTransport", "openfoam.org"),
    ],
)
def test_a_case_is_not_run_on_another_mesh_or_fork(dimorph, files, cause):
    write_case("duct", "duct", 2500)
    for path in (Path("duct", name) for name in files.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("r.csv").write_text("y,U\n0.1,0.5\n0.5,1\n")
    assert cause in dimorph("closure r.csv --openfoam duct", status=2).err


def test_the_other_fork_is_named_when_it_is_set_up(tmp_path, monkeypatch):
    monkeypatch.setenv("WM_PROJECT_VERSION", "12")
    with pytest.raises(InputError, match=r"OpenFOAM 12 from openfoam\.org"):
        solve(SST, tmp_path, {"y": [0.5]})


def test_a_users_folder_is_not_taken_for_that_of_the_runs(dimorph):
    write_case("duct", "duct", 2500)
    Path("r.csv").write_text("y,U\n0.1,0.5\n0.5,1\n")
    Path("mine/baselines").mkdir(parents=True)
    line = "closure r.csv --openfoam duct --folder mine"
    assert "already holds other files" in dimorph(line, status=2).err


def cells(shield):
    rng = np.random.default_rng(0)
    found = np.zeros(200, _SAMPLE)
    found["gradient"][:, :2, :2], found["time_scale"] = rng.normal(size=(200, 2, 2)), 1
    for name in FEATURES:
        found[name] = rng.uniform(size=200)
    found["shield"] *= shield
    return found


def first_runs(flow, template):
    plan = Plan([], [], None, True, [], template, Options(), None, 1, 1)
    arguments = plan.search(plan.names([flow]), flow, 10)
    return [run.texts for run in Search(**arguments).ask(len(arguments["guesses"]))]


def test_only_a_separated_flow_brings_the_production():
    sst, start, *steps = first_runs(cells(shield=0), {})
    assert (sst, start) == ({"g1": "-0.09", "g2": "0"}, {"g1": "-0.09", "g2": "-0.016"})
    assert len(steps) == 2 * 4  # along 1, I1, I2 and viscous
    assert any("vortex" in run["gk"] for run in first_runs(cells(shield=1), {}))


def test_a_template_starts_at_zero_and_moves_each_constant():
    runs = first_runs(cells(shield=1), {"g1": "-0.09 + a*shield", "gk": "b*exp(I2)"})
    g1, gk = np.array([[Formula.parse(g).constants[-1] for g in run.values()] for run in runs]).T
    assert ((g1 != 0).tolist(), np.sign(gk).tolist()) == ([0, 1, 0], [0, 0, 1])


def test_a_case_is_not_written_over(tmp_path):
    write_case("hill", tmp_path, 5600)
    with pytest.raises(InputError, match="not empty"):
        write_case("channel", tmp_path, 5600)


def test_a_frozen_guess_takes_its_settings_along(closure_of):
    frozen = replace(closure_of(T1="0.01*I1 - 0.1", T2="-0.02"), k_ratio=1.5, least_viscosity=1)

    def values(k_ratio):
        texts = over_sst(frozen, k_ratio).values()
        return [Formula.parse(g, ["I1"])(np.array([[0.0], [8.0]])) for g in texts]

    np.testing.assert_allclose(values(1.0), [[-0.15, -0.09], [-0.03, -0.03]])
    np.testing.assert_allclose(values(1.5)[0], [-0.1, -0.06])


def test_a_limit_on_all_outputs_together(tmp_path):
    search = Search(["x"], ["a", "b"], max_size=9, max_total_size=10, random_state=0)
    for _ in range(10):
        for candidate in search.ask(4):
            assert candidate.size <= 10
            search.tell(candidate.id, 1 / candidate.size)
    assert search.best.size > 6
    search.save(tmp_path / "s.json")
    assert max(c.size for c in Search.load(tmp_path / "s.json").ask(20)) <= 10
