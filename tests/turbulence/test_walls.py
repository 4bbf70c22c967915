"""Quantities at walls, and what they cost, on made-up faces."""

from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from dimorph import InputError
from dimorph.blackbox.bias import Bias
from dimorph.io.table import read_table
from dimorph.turbulence.openfoam import walls
from dimorph.turbulence.openfoam.baseline import _SAMPLE, Baseline, Solution
from dimorph.turbulence.openfoam.objective import Objective, against_sst, within
from dimorph.turbulence.openfoam.reference import Reference, read_reference

X = np.arange(0.5, 10)
NAN = np.nan


def floor(shear, pressure=0.0, patch=0, y=0.0):
    faces = np.zeros(len(X), walls.FACE).view(np.recarray)
    faces.patch, faces.p = patch, pressure
    faces.centre[:, 0], faces.centre[:, 1], faces.area[:, 1], faces.shear[:, 0] = X, y, -2, shear
    return faces


def flow(count, faces):
    points = np.zeros(count, _SAMPLE).view(np.recarray)
    points.volume = points.velocity = 1
    return Solution(points, points, faces)


@dataclass(frozen=True)
class Given(Baseline):
    faces: np.recarray = None

    @property
    def solution(self):
        return flow(len(self.reference.points), self.faces)

    def judged(self, case):
        return self.solution


@pytest.mark.parametrize(
    ("shear", "end"),
    [
        (X - 6.2, 6.2),
        ([1, -1, 1, 1, -1, -1, -1, 3, 1, 1], 6.75),  # the longer of two bubbles
        (-X, 9.5),
        (1 + (X - 3.5) ** 2, 3.5),  # where one would begin
    ],
)
def test_reattachment(shear, end):
    assert walls.bubble(floor(shear))[1] == pytest.approx(end)


def test_each_point_is_of_the_nearest_wall():
    faces = np.r_[floor(X - 4, X), floor(1, patch=1, y=3)].view(np.recarray)
    faces.area[0] = -2, 0, 0  # the face of a step, which the pressure pushes upstream
    found = walls.at_points(faces, Reference.of({"x": [2.25, 7], "y": [0, 3]}))
    np.testing.assert_allclose(found, [[-1.75, 2.25, 19, 4], [1, 0, 20, 0.5]])
    assert walls.summary(faces)["reattachment"] == 4
    assert np.isnan(walls.summary(floor(1))["reattachment"])


def test_a_reference_mixes_velocities_and_walls(tmp_path):
    text = "x,y,U,friction,reattachment\n1,1,2,,\n2,0,,0.1,\n3,0,,,6\n4,1,,,\n"
    (tmp_path / "r.csv").write_text(text)
    reference = read_reference(read_table(tmp_path / "r.csv"), {})
    assert reference.quantities == ["velocity", "friction", "reattachment"]
    assert reference.given.sum(axis=1).tolist() == [1, 1, 1]
    assert "line 5" in reference.notes[-1]

    (tmp_path / "r.csv").write_text("x,friction\n1,0\n2,\n")
    with pytest.raises(InputError, match="friction is zero in every row"):
        read_reference(read_table(tmp_path / "r.csv"), {})


def cost_of(share, solution):
    with mock.patch.object(Given, "judged", return_value=solution):
        return Objective({"case": share}).result(Path())[0]


def test_each_quantity_counts_equally_and_a_pressure_has_no_level():
    columns = {"x": [1.5, 2.5, 3.5], "U": [3, NAN, NAN], "wall_pressure": [NAN, 101, 104]}
    baseline = Given("case", None, Reference.of(columns), floor(1, X))
    share = against_sst(baseline, 1.0)

    def cost(pressure):
        return cost_of(share, flow(3, floor(1, pressure)))

    assert [cost(X), cost(3 * X - 50)] == pytest.approx([1, 0.5])
    errors = share.errors(baseline.solution)
    assert Objective({"case": share}).rms(errors) == pytest.approx([2])


@pytest.mark.parametrize(("change", "is_harmful"), [(1.019, False), (1.021, True), (0.979, True)])
def test_passing_a_tolerance_anywhere_costs_more_than_sst(change, is_harmful):
    reference = Reference.of({"x": X, "friction": X})
    baseline = Given("guard", None, reference, floor(X))
    share = within(baseline, 0.02 * reference.values, 0.1)
    changed = flow(len(X), floor(X * np.r_[change, np.ones(9)]))
    cost = cost_of(share, changed)
    assert (cost > 1) == is_harmful


def test_the_errors_of_a_guard_keep_their_size_in_the_summary_of_a_large_reference():
    measured = np.random.default_rng(0).normal(0, 0.005, 10)
    guard = Given("guard", None, Reference.of({"x": X, "friction": 1 + measured}), floor(1))
    large = Given("case", None, Reference.of({"x": np.ones(9000), "U": [2] * 9000}), floor(1))
    allowed = 0.02 * np.ones_like(guard.reference.values)
    objective = Objective({"guard": within(guard, allowed, 100), "case": against_sst(large, 1e-9)})
    cost, errors = objective.result(Path())
    assert np.sum(Bias.of(errors).summary ** 2) == pytest.approx(errors @ errors, rel=0.05)
    assert cost == pytest.approx(100 * np.mean((measured / 0.02) ** 2))
    assert objective.rms(errors)[1] == pytest.approx(1)
