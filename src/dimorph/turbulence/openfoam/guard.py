"""Flows that training adds to the user's, so that a closure does no harm where SST is right.

Two are plane channels, as friction answers differently at a low Reynolds number. The third is a
flat plate's boundary layer, which then separates at a step. Each one's reference is from SST.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dimorph.turbulence.openfoam.baseline import Baseline, converge
from dimorph.turbulence.openfoam.cases import write_case
from dimorph.turbulence.openfoam.objective import Share, within
from dimorph.turbulence.openfoam.reference import MEASURED, PRESSURE, Reference

# The share by which each value may change. That of a pressure is of its range.
TOLERANCES = {"U": 0.03, "friction": 0.02, "wall_pressure": 0.2, "drag": 0.08, "reattachment": 0.08}
# For each quantity, its points (x, y)
_WALL = {"friction": [(0, 0)]}
_CHANNEL = _WALL | {"U": [(0, y) for y in np.linspace(0.05, 0.95, 10)]}
_STEP = {
    "friction": [(x, 1) for x in range(-45, -10, 5)],
    "wall_pressure": [(x, 0) for x in range(1, 13)],
    "drag": [(1, 0)],
    "reattachment": [(1, 0)],
}
_FLOWS = ("channel", 2800, _WALL), ("channel", 40_000, _CHANNEL), ("step", 40_000, _STEP)


def guards(home: Path, weight: float) -> Iterator[Share]:
    """Yields each built-in flow's share of the cost. Their baselines are kept in `home`."""
    for flow, reynolds, places in _FLOWS:
        names = [name for name, points in places.items() for _ in points]  # one for each point
        x, y = np.concatenate(list(places.values())).T
        points = Reference.of({"x": x, "y": y, "weight": np.ones(len(x))})
        with TemporaryDirectory() as case:
            # The channels resolve the wall layer, so the step need not, and converges far sooner.
            write_case(flow, case, reynolds, wall_functions=flow == "step")
            sst = converge(Path(case), points, home)
        # Each point keeps SST's value of its own quantity alone.
        values = np.where(np.equal.outer(names, MEASURED), sst.measured(sst.solution), np.nan)
        sizes = np.abs(values)
        pressures = values[:, PRESSURE]
        sizes[:, PRESSURE] = np.fmax.reduce(pressures) - np.fmin.reduce(pressures)  # skips NaN
        name = f"the built-in {flow} at Re {reynolds}"
        baseline = Baseline(name, sst.folder, points._replace(values=values))
        yield within(baseline, sizes * [TOLERANCES.get(name, 0) for name in MEASURED], weight)
