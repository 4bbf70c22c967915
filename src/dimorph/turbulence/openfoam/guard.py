"""Two flows that training adds to the user's, so that a closure does no harm where SST is right.

One is a plane channel. The other is a flat plate's boundary layer, which then separates at a step.
The reference of each is SST's own solution.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dimorph.turbulence.openfoam import cases
from dimorph.turbulence.openfoam.baseline import converge
from dimorph.turbulence.openfoam.objective import Share
from dimorph.turbulence.openfoam.reference import MEASURED, Reference

# The share by which each value may change. That of a pressure is of its range.
TOLERANCES = {"U": 0.03, "friction": 0.02, "wall_pressure": 0.2, "drag": 0.08, "reattachment": 0.08}
# Each flow's Reynolds number, and for each quantity its points (x, y)
_FLOWS: dict[str, tuple[float, dict[str, list[tuple[float, float]]]]] = {
    "channel": (10_900, {"U": [(0, y) for y in np.linspace(0.05, 0.95, 10)], "friction": [(0, 0)]}),
    "step": (
        40_000,
        {
            "friction": [(x, 1) for x in range(-45, -10, 5)],
            "wall_pressure": [(x, 0) for x in range(1, 13)],
            "drag": [(1, 0)],
            "reattachment": [(1, 0)],
        },
    ),
}


def guards(home: Path, library: Path, weight: float) -> Iterator[Share]:
    for flow, (reynolds, places) in _FLOWS.items():
        names = [name for name, points in places.items() for _ in points]
        x, y = np.concatenate([*places.values()]).T
        points = Reference.of({"x": x, "y": y, "weight": np.ones(len(x))})
        with tempfile.TemporaryDirectory() as case:
            # The channel resolves the wall layer, so the step need not, and converges far sooner.
            cases.write_case(flow, case, reynolds, wall_functions=flow == "step")
            baseline = converge(Path(case), points, home, library)
        is_held = np.equal.outer(names, MEASURED)
        reference = points._replace(values=np.where(is_held, baseline.measured(), np.nan))
        baseline = replace(baseline, name=f"the built-in {flow}", reference=reference)
        sizes = np.abs(reference.values)
        sizes[:, MEASURED.index("wall_pressure")] = np.ptp(baseline.levelled(reference.values))
        allowed = sizes * [TOLERANCES.get(name, 0.0) for name in MEASURED]
        yield Share.guarding(baseline, allowed, weight)
