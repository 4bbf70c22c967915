"""A plane channel that training adds to the user's cases, so that a closure keeps the log law."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from dimorph.turbulence.openfoam import cases
from dimorph.turbulence.openfoam.baseline import Baseline, converge
from dimorph.turbulence.openfoam.reference import Reference

NAME = "the built-in channel"
REYNOLDS = 10_900  # of the bulk flow, for 590 of the friction velocity
HEIGHTS = np.linspace(0.1, 0.99, 50) ** 2


def guard(home: Path, library: Path) -> Baseline:
    """Its reference is SST's own profile, which is tuned to such flows."""
    points = Reference.at({"y": HEIGHTS})
    with tempfile.TemporaryDirectory() as case:
        cases.write_case("channel", case, REYNOLDS)
        baseline = converge(Path(case), points, home, library)
    velocity = baseline.solution.velocity * [1, np.nan, np.nan]
    return replace(baseline, name=NAME, reference=points._replace(velocity=velocity))
